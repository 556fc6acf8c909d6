"""What the reference says about one pass of one case, and which elements a backend is held to."""

import math
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from itertools import tee
from typing import Any

import numpy as np

from lodcheck.conformance.cases.grouping import Grouping
from lodcheck.conformance.operators.case import Case, Tensors, float_arrays, widened
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.tolerance.problem_scale import ProblemScale
from lodcheck.conformance.tolerance.rounding import Rounding
from lodcheck.conformance.tolerance.sharing import Entry
from lodcheck.reference.lod_tensor import Array, like, rows_of
from lodcheck.reference.signature import Scope
from lodcheck.reports.model.run import Phase

Allowances = dict[str, Array]  # tensor name -> an array that broadcasts against it


class Provisional(Allowances):
    """An estimate from part of a round of noise runs. It settles only a result that is far inside it."""


class Allowance:
    """A rule for how far a correct kernel may be from the reference."""

    recurrent = False  # states are stored in the dtype between steps, so 16-bit noise applies
    keeps_sign = False  # nothing cancels, so a result of the other sign is wrong however near it is
    rounds_to_nearest = True  # the nearest number of the dtype counts as no error at all
    follows_the_result = False  # its estimates depend on `Expectation.shares`
    follows_one_algorithm = False  # the reference's, so a right kernel with another may scatter beyond it

    def estimates(self, expectation: "Expectation") -> Iterator[Allowances]:
        """Ever wider and costlier allowances. A result is wrong only if it is beyond the last."""
        raise NotImplementedError

    def steady_floors(self, expectation: "Expectation") -> Allowances:
        """The steady error that each element may have however small its value is, as when a term is absorbed."""
        return {name: np.zeros(()) for name in expectation.values}

    def undefined_sequences(self, expectation: "Expectation") -> list[Array]:
        """Masks of the undefined sequences, in which any result is right. A sequence in any mask is undefined."""
        return expectation.undefined_by_non_finite()

    def required_nans(self, expectation: "Expectation") -> dict[str, Array]:
        """The elements that must be NaN even in an undefined sequence."""
        return {}


class Expectation:
    """The reference's outputs, or its gradients, in float64 on the case's rounded inputs."""

    def __init__(self, operator: Operator, case: Case, rounding: Rounding, phase: Phase) -> None:
        self.operator, self.rounding, self.phase = operator, rounding, phase
        self.backward = phase == "backward"
        self.case = operator.as_understood(case).map_floats(widened)
        self.allowance: Allowance = operator.allowance(case)
        self.shares: Allowances | None = None  # of the latest estimate, in the result that is being judged
        # The sequences whose steps may leave the dtype's range, as found so far.
        self.overflowing: list[Array] = []
        self.memo: dict[Any, Any] = {}  # what the allowance found out about this case
        self.view: Callable[[str, Array], Array] = lambda name, values: values  # see `through`
        run = partial(self._run, self.case)
        context = phase, case.dtype, operator.forward, operator.followed
        self._entry = rounding.shared.entry(self.case, context, run) if rounding.shared else Entry(run())
        self.tensors = self._entry.tensors
        if self.backward:  # a gradient is a plain array, but its rows are those of its input
            self.tensors = {name: like(case.inputs[name], rows) for name, rows in self.tensors.items()}
        self.values = {name: widened(rows_of(value)) for name, value in self.tensors.items()}
        self.groupings = {
            name: Grouping.of(operator.tensors[name].scope, value) for name, value in self.tensors.items()
        }

    def estimates(self) -> Iterator[Allowances]:
        if not self.rounding.shared or self.allowance.follows_the_result:
            return self.allowance.estimates(self)
        if self.rounding not in self._entry.estimates:
            self._entry.estimates[self.rounding] = tee(self.allowance.estimates(self), 1)[0]
        estimates: Iterator[Allowances] = copy(self._entry.estimates[self.rounding])
        return estimates

    def evaluate(self, case: Case) -> dict[str, Array]:
        """The same pass on a changed copy of the case."""
        return {name: widened(rows_of(value)) for name, value in self._run(case).items()}

    def magnitude(self, name: str) -> Array:
        """The largest finite expected magnitude in each element's sequence."""
        values, grouping, largest = self.values[name], self.groupings[name], self._largest[name]
        if not np.isfinite(self.peak(name)):
            largest = grouping.largest(np.where(np.isfinite(values), np.abs(values), 0.0))
        return grouping.spread(largest)

    def peak(self, name: str) -> float:
        """The largest expected magnitude of all; NaN if there is one."""
        return self._peaks[name]

    @cached_property
    def _peaks(self) -> dict[str, float]:
        return {name: float(largest.max(initial=0)) for name, largest in self._largest.items()}

    @cached_property
    def _largest(self) -> dict[str, Array]:
        return {name: self.groupings[name].largest(np.abs(values)) for name, values in self.values.items()}

    def upstream_scale(self, name: str) -> Array:
        """The largest upstream gradient in each element's sequence."""
        grouping = self.groupings[name]
        return grouping.spread(grouping.gather(self.upstream_by_group))

    @cached_property
    def scale(self) -> ProblemScale:
        return ProblemScale(self.operator, self.case, self.groupings, self.evaluate, self.backward)

    def undefined(self, name: str) -> Array:
        """Where any value is right, as docs/reference/operators.md has it for non-finite values."""
        places, limit = self.marked(name, self._undefined_groups), self.rounding.largest / 2
        if self._undefined_groups and name in self._required_nans:
            places = places & ~self._required_nans[name]
        # A parameter's gradient can overflow though no sequence's does.
        if self.backward and not self.peak(name) <= limit:
            places = places | ~(np.abs(self.values[name]) <= limit)
        return places

    @cached_property
    def _required_nans(self) -> dict[str, Array]:
        return self.allowance.required_nans(self)

    def through(self, view: Callable[[str, Array], Array]) -> "Expectation":
        """A copy whose values, and those of its noise runs, go through `view(name, values)` first."""
        seen = copy(self)
        seen.view, seen.values = view, {name: view(name, values) for name, values in self.values.items()}
        seen.rounding, seen.overflowing = replace(self.rounding, shared=None), []
        return seen

    def marked(self, name: str, marks: list[Array]) -> Array:
        """The elements whose sequence is marked in any of these. A parameter's gradient belongs to all."""
        grouping = self.groupings[name]
        return grouping.spread(grouping.gather(marks) > 0) if marks else np.zeros((), bool)

    def _run(self, case: Case) -> Tensors:
        case = self.operator.as_understood(case)
        return self.operator.run_backward(case) if self.backward else self.operator.run_forward(case)

    @cached_property
    def upstream_by_group(self) -> list[Array]:
        outputs = self.operator.blank_outputs(self.case)
        return [
            Grouping.of(self.operator.tensors[name].scope, outputs[name]).largest(np.abs(gradient))
            for name, gradient in self.case.grads.items()
        ]

    @cached_property
    def _undefined_groups(self) -> list[Array]:
        return self.allowance.undefined_sequences(self)

    def undefined_by_non_finite(self) -> list[Array]:
        inputs = float_arrays(self.case.inputs)
        non_finite = [name for name, rows in inputs.items() if not np.isfinite(rows).all()]
        has_nan = any(np.isnan(inputs[name]).any() for name in non_finite)
        given_infinity = bool(non_finite) or any(
            each in (np.inf, -np.inf) for each in self.case.attributes.values()
        )
        recurrent, limit = self.allowance.recurrent, self.rounding.largest
        if recurrent:  # the states get multiplied and summed, so what is stored here overflows elsewhere
            limit = min(limit / 16, math.sqrt(self.rounding.accumulator_largest))

        marks = []
        for name, values in self.values.items():
            if self.peak(name) <= limit:
                continue
            grouping = self.groupings[name]
            if self.backward and grouping.scope is Scope.SHARED:
                continue  # see `undefined`: a parameter's gradient follows the sequences, and never leads them
            undefined = np.isnan(values) & (not has_nan or self.backward)
            inherited = np.isinf(values) & given_infinity & (not recurrent)
            marks.append(grouping.largest(undefined | ((np.abs(values) > limit) & ~inherited)))
        if self.backward:
            for name in non_finite:
                scope = self.operator.tensors[name].scope
                masks = np.isneginf(inputs[name]) & (name in self.operator.masked_inputs())
                marks.append(
                    Grouping.of(scope, self.case.inputs[name]).largest(~np.isfinite(inputs[name]) & ~masks)
                )
            if recurrent and self._may_overflow(limit):
                marks += Expectation(self.operator, self.case, self.rounding, "forward")._undefined_groups
        return marks

    def _may_overflow(self, limit: float) -> bool:
        """Whether the forward pass is worth running to see: only an unbounded activation lets states grow."""
        bounded = all(
            self.case.attributes.get(name) == self.operator.defaults[name]
            for name in self.operator.activations
        )
        return not bounded and limit < 1e100
