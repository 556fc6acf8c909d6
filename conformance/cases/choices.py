"""Operators, dtypes and choices as a user names them in Python."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from lodcheck.backends.errors import did_you_mean
from lodcheck.conformance.cases.building import FEW_SEQUENCES, UPSTREAM_VALUES
from lodcheck.conformance.errors import UsageError, chosen
from lodcheck.conformance.operators.builtin import OPERATORS
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.tolerance.rounding import DTYPES
from lodcheck.reports.model.conditions import Value


def operator_named(name: Any) -> Operator:
    if not isinstance(name, str):
        raise UsageError(f"op is {name!r:.60}; expected an operator's name, such as 'lstm'")
    return OPERATORS[chosen("operator", name, OPERATORS)[0]]


def dtype_name(dtype: Any) -> str:
    return chosen("dtype", dtype if isinstance(dtype, str) else np.dtype(dtype).name, DTYPES)[0]


def whole_number(what: str, value: Any, least: int = 0) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise UsageError(f"{what} is {value!r:.60}; expected an integer of at least {least}")
    return int(value)


def checked_choice(operator: Operator, axis: str, value: Any) -> Value:
    """Sizes and numbers may lie beyond those that the search draws. Any other value must be one of them."""
    axes = _axes(operator)
    if axis not in axes:
        raise UsageError(f"{operator.name} has no choice {axis!r}; {did_you_mean(axis, axes)}")
    drawn = axes[axis]
    if type(drawn[0]) is float and isinstance(value, Real):
        return float(value)
    if type(drawn[0]) is int and axis in operator.sizes and not axis.endswith(("rank", "lod_depth")):
        return whole_number(axis, value, least=min(drawn))
    wanted = value.lower() if isinstance(value, str) else value
    if np.ndim(wanted) or wanted not in drawn:
        raise UsageError(f"{axis} is {value!r:.60}; {did_you_mean(str(value), map(str, drawn))}")
    found: Value = drawn[drawn.index(wanted)]
    return found


def _axes(operator: Operator) -> Mapping[str, tuple[Any, ...]]:
    outputs = [tensor.name for tensor in operator.outputs if tensor.differentiable]
    return operator.axes | {
        "values": operator.regimes + operator.extremes,
        "upstream": (*outputs, "all", "returned", None),
        "upstream_values": (*UPSTREAM_VALUES, FEW_SEQUENCES),
    }
