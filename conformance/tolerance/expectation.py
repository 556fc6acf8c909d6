"""What the reference says about one pass of one case, and which elements a backend is held to."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from lodcheck.conformance.cases.grouping import Grouping, Layout
from lodcheck.conformance.operators.case import Case, Tensors, float_arrays, widened
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.tolerance.allowance import Perturbed
from lodcheck.conformance.tolerance.rounding import Rounding
from lodcheck.reference.lod_tensor import Array, like, rows_of
from lodcheck.reports.model.run import Phase


class Expectation:
    """The reference's outputs, or its gradients, in float64 on the case's rounded inputs."""

    def __init__(self, operator: Operator, case: Case, rounding: Rounding, phase: Phase) -> None:
        self.operator, self.rounding, self.phase = operator, rounding, phase
        self.backward = phase == "backward"
        self.case = case.map_floats(widened)
        self.allowance = operator.allowance(case)
        self.tensors = self._run(self.case)
        if self.backward:  # a gradient is a plain array, but its rows are those of its input
            self.tensors = {name: like(case.inputs[name], rows) for name, rows in self.tensors.items()}
        self.values = {name: widened(rows_of(value)) for name, value in self.tensors.items()}
        self.groupings = {name: self._grouping(name, value) for name, value in self.tensors.items()}

    def evaluate(self, case: Case) -> dict[str, Array]:
        """The same pass on a changed copy of the case."""
        return {name: widened(rows_of(value)) for name, value in self._run(case).items()}

    def magnitude(self, name: str) -> Array:
        """The largest finite expected magnitude in each element's sequence."""
        values, grouping = self.values[name], self.groupings[name]
        return grouping.spread(grouping.largest(np.where(np.isfinite(values), np.abs(values), 0.0)))

    def upstream_scale(self, name: str) -> Array:
        """The largest upstream gradient in each element's sequence."""
        grouping = self.groupings[name]
        return grouping.spread(grouping.gather(self._upstream_by_group))

    def free(self, name: str) -> Array:
        """Where any value is right, as the table of non-finite values in docs/operators.md has it."""
        grouping = self.groupings[name]
        return (
            grouping.spread(grouping.gather(self._spoilt_groups) > 0)
            if self._spoilt_groups
            else np.zeros((), bool)
        )

    def _run(self, case: Case) -> Tensors:
        return self.operator.run_backward(case) if self.backward else self.operator.run_forward(case)

    def _grouping(self, name: str, value: Any) -> Grouping:
        tensors = self.operator.inputs if self.backward else self.operator.outputs
        return Grouping.of(next(tensor.layout for tensor in tensors if tensor.name == name), value)

    @cached_property
    def _upstream_by_group(self) -> list[Array]:
        outputs = (self.operator.blank_outputs or self.operator.run_forward)(self.case)
        return [
            Grouping.of(self.operator.tensors[name].layout, outputs[name]).largest(np.abs(gradient))
            for name, gradient in self.case.grads.items()
        ]

    @cached_property
    def _spoilt_groups(self) -> list[Array]:
        inputs = float_arrays(self.case.inputs)
        non_finite = [name for name, rows in inputs.items() if not np.isfinite(rows).all()]
        has_nan = any(np.isnan(inputs[name]).any() for name in non_finite)
        recurrent = isinstance(self.allowance, Perturbed) and self.allowance.recurrent
        limit = self.rounding.largest
        if recurrent:  # the states get multiplied and summed, so what is stored here overflows elsewhere
            limit = min(limit / 16, math.sqrt(self.rounding.accumulator_largest))

        spoilt = []
        for name, values in self.values.items():
            if (magnitudes := np.abs(values)).max(initial=0) <= limit:
                continue
            grouping = self.groupings[name]
            if self.backward and grouping.layout is Layout.SHARED:
                continue  # see `free`: a parameter's gradient follows the sequences, and never leads them
            undefined = np.isnan(values) & (not has_nan or self.backward)
            inherited = np.isinf(values) & bool(non_finite) & (not recurrent)
            spoilt.append(grouping.largest(undefined | ((magnitudes > limit) & ~inherited)))
        if self.backward:
            for name in non_finite:
                layout = self.operator.tensors[name].layout
                spoilt.append(Grouping.of(layout, self.case.inputs[name]).largest(~np.isfinite(inputs[name])))
            if recurrent and self._may_overflow(limit):
                spoilt += Expectation(self.operator, self.case, self.rounding, "forward")._spoilt_groups
        return spoilt

    def _may_overflow(self, limit: float) -> bool:
        """Whether the forward pass is worth running to see: only an unbounded activation lets states grow."""
        bounded = all(
            self.case.attributes.get(name) == self.operator.defaults[name]
            for name in self.operator.activations
        )
        return not bounded and limit < 1e100
