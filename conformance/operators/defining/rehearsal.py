"""Tries a definition on small cases before any kernel is judged by it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lodcheck.backends.tape.differences import central_difference
from lodcheck.conformance.cases.building import build
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.lods import relation_axis, up_to
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.operators.case import Case, float_arrays
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.operators.defining.allowance import EveryStep, Untraced
from lodcheck.conformance.operators.defining.batching import Mathematics
from lodcheck.conformance.operators.defining.work import Work
from lodcheck.conformance.operators.evaluation import DefinitionError, StepNoise
from lodcheck.conformance.operators.evaluation.errors import at_definition
from lodcheck.conformance.operators.evaluation.running import STEP_WORK
from lodcheck.conformance.tolerance.expectation import Allowance
from lodcheck.reference.lod_tensor import Array, like, rows_of
from lodcheck.reference.signature import Scope

_STEP_COSTS = {"numpy": 1.0, "torch": 3.0}
_DIFFERENCE_STEPS, _AGREEMENT = (1e-5, 1e-7), 1e-4


@dataclass(frozen=True)
class Rehearsed:
    allowance: Allowance
    works: list[list[Work]]  # with the first and with the last value of each attribute; by the longest LoD
    is_elementwise: bool
    masked_inputs: tuple[str, ...]

    def work(self, recipe: Recipe) -> float:
        return max(sum(work(recipe) for work in parts) for parts in self.works)


def rehearse(operator: Operator, mathematics: Mathematics) -> Rehearsed:
    """Tries a definition on small cases, to find its faults and traits. Raises `DefinitionError`."""
    domain = Domain.of(operator, {})
    allowed = {size: sorted(v for v in domain.axes[size] if isinstance(v, int)) for size in operator.sizes}
    middling = {size: values[:3][-1] for size, values in allowed.items()}
    settings = [{name: values[end] for name, values in operator.attribute_values.items()} for end in (0, -1)]
    settings = settings[: 1 + (settings[0] != settings[1])]

    def case_with(length: int, choices: Mapping[str, Any]) -> Case:
        everything = domain.simplest(**dict.fromkeys(operator.optional_axes, True), **choices) or {}
        return build(operator, Recipe(operator.name, "float64", (length,), everything | {"upstream": "all"}))

    samples = [case_with(5, middling | attributes) for attributes in settings]
    for case in samples:
        _check_outputs(mathematics, case)
        if mathematics.gradient:
            _check_gradient(mathematics, case)
    traceable = not mathematics.gradient or all(_can_trace(mathematics, case) for case in samples)

    def count(
        attributes: Mapping[str, Any], lengths: Mapping[str, int], sizes: Mapping[str, int]
    ) -> tuple[float, float]:
        if not traceable:  # assume the worst that is usual: a loop over the rows, and every pair of them
            return 4 * lengths[""], lengths[""] * max(lengths.values()) * math.prod(sizes.values())
        others = {relation_axis(lod): up_to(lengths[lod]) for lod in operator.other_lods}
        done = mathematics.traced(case_with(lengths[""], {**attributes, **sizes, **others}).arguments)
        return done.steps or 0, (done.work or 0) - STEP_WORK * (done.steps or 0)

    step_cost, lods = _STEP_COSTS[mathematics.library], ("", *operator.other_lods)
    works = [
        [Work(operator, allowed, partial(count, each), step_cost, lod) for lod in lods] for each in settings
    ]
    is_elementwise = operator.maps_one_input and all(_is_elementwise(mathematics, case) for case in samples)
    masked = tuple(
        tensor.name
        for tensor in operator.inputs
        if tensor.scope is not Scope.SHARED
        and not (tensor.integer or tensor.within)
        and all(_takes_masks(mathematics, case, tensor.name) for case in samples)
    )
    return Rehearsed(EveryStep(mathematics) if traceable else Untraced(), works, is_elementwise, masked)


def _takes_masks(mathematics: Mathematics, case: Case, name: str) -> bool:
    """Whether the outputs stay finite with -inf in the first and the last place, as for scores and gates."""
    rows = np.array(rows_of(case.inputs[name]))
    rows.flat[[0, -1]] = -np.inf
    arguments = case.arguments | {name: like(case.inputs[name], rows)}
    try:
        outputs = mathematics.forward(arguments).arrays
    except DefinitionError:
        return False
    return all(np.isfinite(array).all() for array in outputs.values())


def _is_elementwise(mathematics: Mathematics, case: Case) -> bool:
    """Whether each input value alone gives the result that it had among the others."""
    name, rows = next(iter(case.inputs)), rows_of(case.first)

    def result(values: Any) -> Any:
        arrays = mathematics.forward(case.arguments | {name: like(case.first, values)}).arrays
        return next(iter(arrays.values()))

    whole = result(rows)
    return all(np.allclose(result(np.full_like(rows, rows.flat[n])), whole.flat[n]) for n in (0, -2, -1))


def _check_outputs(mathematics: Mathematics, case: Case) -> None:
    first, second = (mathematics.forward(case.arguments).arrays for _ in range(2))
    for name, array in first.items():
        if np.isnan(array).any():
            raise at_definition(
                mathematics.function,
                f"The definition returned NaN in {name} for ordinary values.",
                "If an input has a range, as a logarithm's must, declare it: Rows(..., within=(0, None)).",
            )
        if not np.allclose(array, second[name], rtol=1e-9):
            raise at_definition(
                mathematics.function,
                f"The definition returned another {name} when it was called again.",
                "Make random numbers and any state inputs of the operator.",
            )


def _check_gradient(mathematics: Mathematics, case: Case) -> None:
    """A wrong gradient in the definition would be held against every right kernel."""
    gradients = mathematics.backward(case.grads, case.arguments).arrays

    def outputs_at(name: str, rows: Array) -> dict[str, Array]:
        return mathematics.forward(case.arguments | {name: like(case.inputs[name], rows)}).arrays

    for name, rows in float_arrays(case.inputs).items():
        direction = np.random.default_rng(0).standard_normal(rows.shape)
        along = partial(central_difference, partial(outputs_at, name), case.grads, gradients[name])
        found = {
            h: along(*(np.asarray(rows + end * direction) for end in (h, -h))) for h in _DIFFERENCE_STEPS
        }
        if not any(each.error <= _AGREEMENT * (2 * h + each.terms) for h, each in found.items()):
            h, first = next(iter(found.items()))
            raise at_definition(
                mathematics.gradient,
                f"The given gradient of {name} predicts a change of {first.predicted / (2 * h):.6g} along a random "
                f"direction, and the definition changes by {first.measured / (2 * h):.6g}.",
                "Correct it, or leave out gradient= to have it derived.",
            )


def _can_trace(mathematics: Mathematics, case: Case) -> bool:
    noise = StepNoise(np.random.default_rng(0), 1e-15, 1e-15, 0.0, math.inf)
    try:
        mathematics.forward(case.arguments, noise)
        mathematics.backward(case.grads, case.arguments, noise)
    except DefinitionError:
        return False
    return True
