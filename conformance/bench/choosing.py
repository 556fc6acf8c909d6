"""From `--set` and `--width` to the workloads of operators."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product

from lodcheck.backends.limits import word
from lodcheck.backends.storage import PAGE_SIZE, pageable
from lodcheck.conformance.bench.defined import DefinedWorkload
from lodcheck.conformance.bench.workload import PREFILL, in_phase
from lodcheck.conformance.cases.choices import checked_choice, recipe_of
from lodcheck.conformance.errors import UsageError, spelt
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reference.signature import Scope
from lodcheck.reference.sizes import names_in
from lodcheck.reports.model.conditions import Value

MODERATE_SIZE = 8
Wishes = Mapping[str, Sequence[Value]]  # axis -> the values to time


def read_wishes(items: Sequence[str], operators: Sequence[Operator]) -> dict[str, Wishes]:
    """For each operator, the items of `--set` that name one of its choices."""
    wishes: dict[str, dict[str, list[Value]]] = {operator.name: {} for operator in operators}
    for item in items:
        name, _, text = (part.strip() for part in item.partition("="))
        if not (name and text):
            raise UsageError(f"--set is {item!r:.60}; expected NAME=VALUE")
        if not (known := [key for operator in operators for key in _axes_by_key(operator)]):
            raise UsageError(
                "--set applies only to the sizes, attributes and inputs of operators, "
                "and not to the workloads that --help lists"
            )
        name = spelt("choice", name, known)
        for operator in operators:
            if axis := _axes_by_key(operator).get(name):
                value = checked_choice(
                    operator,
                    axis,
                    text if text in operator.axes.get(axis, ()) else _number(text),
                )
                wishes[operator.name].setdefault(axis, []).append(value)
    return dict(wishes)


def width_of(operator: Operator) -> str | None:
    """The size that `--width` chooses: if it can be, the last in the first float tensor that is not shared."""
    tensors = sorted(operator.tensors.values(), key=lambda t: (t.integer, t.scope is Scope.SHARED))
    names = (name for tensor in tensors for dim in reversed(tensor.dims) for name in names_in(dim))
    return next((name for name in names if name in operator.sizes), None)


def allowed_sizes(operator: Operator, size: str, wanted: Sequence[int]) -> list[Value]:
    """Each size as it is, or else the nearest that the operator declares."""
    allowed = [each for each in operator.size_limits.get(size, wanted) if isinstance(each, int)]
    return [min(allowed, key=lambda each: abs(each - value)) for value in wanted]


def defined_workloads(
    operator: Operator, wishes: Wishes, dtype: str, lengths: tuple[int, ...], seed: int, phase: str = PREFILL
) -> Iterator[DefinedWorkload]:
    """A workload for each combination of the values asked for. Its name shows those that are not sizes."""
    lengths, context = in_phase(lengths, phase)
    usual: Mapping[str, Value] = {
        **{size: allowed_sizes(operator, size, [MODERATE_SIZE])[0] for size in operator.sizes},
        **dict.fromkeys(operator.optional_axes, True),
    }
    usual = usual if operator.real_choices is None else operator.real_choices
    for values in product(*map(dict.fromkeys, wishes.values())):
        wished = dict(zip(wishes, values, strict=True))
        recipe = recipe_of(operator, dtype, lengths, seed, **{**usual, **wished})
        sizes = {size: recipe[size] for size in (*operator.sizes, PAGE_SIZE) if size in recipe.choices}
        shown = ", ".join(f"{axis}={word(v)}" for axis, v in wished.items() if axis not in sizes)
        name = f"{operator.name}({shown})" if shown else operator.name
        yield DefinedWorkload(
            name, dtype, lengths, sizes, seed, operator.outline(), recipe.choices, context=context
        )


def _axes_by_key(operator: Operator) -> dict[str, str]:
    """An optional input goes by its own name too. The values are always ordinary ones."""
    own_names = {tensor.name: tensor.axis for tensor in operator.inputs if tensor.axis}
    axes = [*operator.axes, *[PAGE_SIZE] * bool(pageable(operator))]
    return {axis: axis for axis in axes if axis != "values"} | own_names


def _number(text: str) -> Value:
    """The number that a text spells, or else the text."""
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        return float(text) if math.isfinite(float(text)) else text
    return text
