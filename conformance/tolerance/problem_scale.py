"""The scale of a case's problem, beside which a result is small or not. It follows from values, not from formulas."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lodcheck.conformance.cases.bounds import within_bounds
from lodcheck.conformance.cases.grouping import Grouping
from lodcheck.conformance.operators.case import Case, float_arrays, map_floats
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reference.lod_tensor import Array, rows_of
from lodcheck.reference.signature import Scope

ORDINARY = 16.0  # the largest magnitude of an ordinary input


@dataclass(frozen=True)
class ProblemScale:
    """The scale of one pass. Each method takes a result's name, and gives a value for each element's sequence."""

    operator: Operator
    case: Case
    groupings: dict[str, Grouping]  # of the pass's results
    evaluate: Callable[[Case], dict[str, Array]]  # the pass
    is_backward: bool

    @cached_property
    def clipped_results(self) -> dict[str, Array]:
        """The magnitudes of the results with the inputs clipped to [-1, 1], where nothing saturates.

        A result far below them may be absorbed, as one is that a kernel takes from 1. A large input is also
        clipped alone, since the others may scale what was absorbed.
        """
        large = [[name] for name, sizes in self._inputs.items() if sizes.max(initial=0) > ORDINARY / 2]
        runs = [self._with_clipped(names) for names in [list(self._inputs), *large * (len(large) > 1)]]
        return {name: np.max([_finite_sizes(run[name]) for run in runs], axis=0) for name in runs[0]}

    def _with_clipped(self, names: list[str]) -> dict[str, Array]:
        own = {name: self.case.inputs[name] for name in names}
        clipped = map_floats(own, lambda rows: np.clip(np.nan_to_num(rows), -1, 1))
        return self.evaluate(within_bounds(self.operator, self.case.with_inputs(**clipped)))

    def unsaturated(self, name: str) -> Array:
        """The largest of `clipped_results`. A state may also be computed as the one that came in, less what is gone."""
        grouping, entering = self.groupings[name], self.case.grads if self.is_backward else self.case.inputs
        states = [
            grouping.largest(_finite_sizes(rows))
            for other, rows in float_arrays(entering).items()
            if rows.shape == grouping.shape and self._is_state(other) and self._is_state(name)
        ]
        return grouping.spread(grouping.gather([grouping.largest(self.clipped_results[name]), *states]))

    def _is_state(self, name: str) -> bool:
        return name in self.operator.tensors and self.operator.tensors[name].scope is Scope.SEQUENCES

    def output(self, name: str) -> Array:
        """The scale of an output: that of the clipped inputs, or of their results."""
        grouping = self.groupings[name]
        return np.maximum(
            grouping.spread(np.minimum(grouping.gather(self._inputs.values()), 1)), self.unsaturated(name)
        )

    def gradient(self, name: str) -> Array:
        """The scale of a gradient: upstream x output / input.

        An ordinary input counts as 1, since it may be an exponent, which scales no term.
        """
        grouping = self.groupings[name]
        own = np.maximum(grouping.gather([self._inputs[name]]) / ORDINARY, 1)
        return grouping.spread(grouping.gather(self._losses) / own)

    def largest_input(self, name: str) -> Array:
        return self.groupings[name].spread(self.groupings[name].gather(self._inputs.values()))

    def cancelling_terms(self, name: str) -> Array:
        """An upper estimate of the terms of a gradient: upstream x output, over its own input or times another."""
        grouping = self.groupings[name]
        own = grouping.gather([self._inputs[name]])
        factor = np.maximum(np.where(own > 0, 1 / own, 1), grouping.gather(self._inputs.values()))
        return grouping.spread(grouping.gather(self._losses) * factor)

    @cached_property
    def _inputs(self) -> dict[str, Array]:
        """Each float input's largest magnitude in each sequence."""
        return {
            name: self._grouping(name, self.case.inputs[name]).largest(_finite_sizes(rows))
            for name, rows in float_arrays(self.case.inputs).items()
            if name in self.operator.tensors  # single steps also get the states before them
        }

    @cached_property
    def _losses(self) -> list[Array]:
        """For each output with an upstream gradient: their largest product, times the root of a row's size."""
        outputs, losses = self.operator.run_forward(self.case), []
        for name, upstream in self.case.grads.items():
            products = _finite_sizes(upstream * rows_of(outputs[name]))
            losses.append(
                self._grouping(name, outputs[name]).largest(products)
                * math.sqrt(math.prod(upstream.shape[1:]))
            )
        return losses

    def _grouping(self, name: str, value: object) -> Grouping:
        return Grouping.of(self.operator.tensors[name].scope, value)


def _finite_sizes(values: Array) -> Array:
    return np.where(np.isfinite(values), np.abs(values), 0.0)
