"""Dtypes and choices as a user names them."""

from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any, cast

import numpy as np

from lodcheck.backends.errors import did_you_mean
from lodcheck.backends.limits import as_choice, word
from lodcheck.backends.storage import PAGE_SIZE
from lodcheck.conformance.cases.building import FEW_SEQUENCES, NON_FINITE_UPSTREAM, UPSTREAM_VALUES
from lodcheck.conformance.cases.domain import Domain, Limits
from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.cases.every_value import EVERY_VALUE
from lodcheck.conformance.cases.lods import EVERY_RELATION, relation_axis
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.cases.stored import possible_axes
from lodcheck.conformance.cases.values import STEEP
from lodcheck.conformance.errors import UsageError, chosen
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reports.model.conditions import Value


def dtype_name(dtype: Any) -> str:
    return chosen("dtype", dtype if isinstance(dtype, str) else np.dtype(dtype).name, DTYPES)[0]


def whole_number(what: str, value: Any, least: int = 0) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise UsageError(f"{what} is {value!r:.60}; expected an integer of at least {least}")
    return int(value)


def checked_choice(operator: Operator, axis: str, value: Any) -> Value:
    """Sizes and numbers may lie beyond those that the search draws. Any other value must be one of them."""
    axes = every_axis(operator)
    if axis not in axes:
        raise UsageError(f"{operator.name} has no choice {axis!r}; {did_you_mean(axis, axes)}")
    drawn, value = axes[axis], as_choice(value) if isinstance(value, tuple | float) else value
    if type(drawn[0]) is float and isinstance(value, Real):
        return float(value)
    if axis in operator.size_limits and value not in (allowed := operator.size_limits[axis]):
        raise UsageError(f"{axis} is {value!r:.60}; {operator.name} declares only {list(allowed)!s:.100}")
    if axis in operator.sizes or (axis == PAGE_SIZE and axis not in operator.axes):
        return whole_number(axis, value, least=min(drawn))
    for found in drawn if not np.ndim(value) else ():
        if found == value or (isinstance(value, str) and word(found).lower() == value.lower()):
            return cast(Value, found)
    if axis in operator.attribute_values and not np.ndim(value) and operator.admits(axis, value):
        return cast(Value, value)
    raise UsageError(f"{axis} is {value!r:.60}; {did_you_mean(str(value), map(str, drawn))}")


def recipe_of(operator: Operator, dtype: Any, lengths: Any, seed: Any = 0, **choices: Any) -> Recipe:
    """The recipe with these choices, and the simplest value of each other. Raises `UsageError`."""
    dtype, seed = dtype_name(dtype), whole_number("seed", seed)
    choices = {axis: checked_choice(operator, axis, value) for axis, value in choices.items()}
    batch = tuple(whole_number("a length", each) for each in lengths) if isinstance(lengths, Iterable) else ()
    if not batch:
        raise UsageError(f"lengths is {lengths!r}; expected a list with each sequence's number of rows")
    named: Limits = {axis: (choices[axis],) for axis in operator.optional_axes if axis in choices}
    completed = Domain.of(operator, named).simplest(**choices) or {}
    for axis, value in choices.items():
        if completed.get(axis) != value:
            raise UsageError(f"{axis}={value!r} does not go with the other choices")
    return Recipe(operator.name, dtype, batch, completed, seed)


def every_axis(operator: Operator) -> Mapping[str, tuple[Any, ...]]:
    """The operator's own axes, and those that the checks add."""
    outputs = [tensor.name for tensor in operator.outputs if not tensor.integer]
    return operator.axes | {
        **{axis: drawn for axis, drawn in possible_axes(operator).items() if axis not in operator.axes},
        **dict.fromkeys(map(relation_axis, operator.other_lods), EVERY_RELATION),
        "values": (
            *operator.regimes,
            *operator.extremes,
            *[EVERY_VALUE] * operator.maps_one_input,
            *[STEEP] * bool(operator.activations),
        ),
        "upstream": (*outputs, "all", "returned", None),
        "upstream_values": (*UPSTREAM_VALUES, *NON_FINITE_UPSTREAM, FEW_SEQUENCES),
    }
