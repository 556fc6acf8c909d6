"""Whether what is timed is right, by the verdict of the conformance checks."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from lodcheck import reference
from lodcheck.backends.storage import Storage
from lodcheck.backends.timed import Results, Task
from lodcheck.conformance.bench.affording import affordable_sequences
from lodcheck.conformance.bench.built_in import GATES, MODEL, model_parameters
from lodcheck.conformance.bench.process import Process, Refusal
from lodcheck.conformance.bench.workload import Workload
from lodcheck.conformance.cases.dtypes import PRECISIONS
from lodcheck.conformance.cases.nearby import nearby_case
from lodcheck.conformance.execution.verdict import Failure, Stop
from lodcheck.conformance.operators.case import Case, Tensors, float_arrays
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.tolerance.comparison import compare
from lodcheck.conformance.tolerance.expectation import Expectation
from lodcheck.conformance.tolerance.mismatch import label
from lodcheck.conformance.tolerance.rounding import rounding_of
from lodcheck.reference.lod_tensor import Array, LoDTensor, rows_of
from lodcheck.reference.signature import Shared
from lodcheck.reports.model.benchmark import Status
from lodcheck.reports.model.run import Phase


class _Declared(NamedTuple):
    """What a backend says of its numbers."""

    precision: str | None
    tensor_dtypes: tuple[tuple[str, str], ...]
    codes: tuple[tuple[str, str], ...]
    scaled: tuple[str, ...]


class Checker:
    """Holds the reference's results for one workload, which serve all backends."""

    def __init__(self, workload: Workload, operator: Operator, backward: bool, everything: bool) -> None:
        self._workload, self._declared, self._backward = workload, operator, backward
        lengths = np.array(workload.lengths)
        self._chosen = np.ones(len(lengths), bool) if everything else affordable_sequences(workload, operator)
        self.rows = int(lengths[self._chosen].sum())
        self._expectations: dict[tuple[Phase, _Declared], Expectation] = {}

    def judge(self, process: Process) -> tuple[Status, str]:
        """The status of a warmed-up backend, and the reason for any other than "correct"."""
        if not self._chosen.any():
            return "unchecked", "every sequence is too much work for the definition; see --check all"
        precision = process.ask("precision", self._workload.dtype)
        if precision is not None and precision not in PRECISIONS:
            raise Refusal("crash", f"its precision is {precision!r}; expected one of {', '.join(PRECISIONS)}")
        declared = _Declared(precision, tuple(process.ask("tensor_dtypes").items()), *process.ask("codes"))
        results = process.ask("results")
        try:
            self._compare(process, results, declared, of_more=not self._chosen.all())
            required = {name for names in self._required.values() for name in names}
            if not self._chosen.all() and required - self._places.keys():
                # A loss, and a parameter's gradient, mix all sequences: these need a call of their own.
                self._compare(process, process.ask("results_of", self._part), declared)
        except Stop as stop:
            if not isinstance(stop.verdict, Failure):
                return "unchecked", f"inconclusive: {stop.verdict.reason}"
            scope = "" if self._chosen.all() else "counting only the checked sequences, "
            return "wrong", scope + stop.verdict.message
        for (phase, names), given in zip(self._required.items(), results, strict=True):
            if missing := [label(phase, name) for name in names if name not in given]:
                raise Refusal("unsupported", f"it does less work: it leaves out {min(missing)}")
        return "correct", ""

    def _compare(
        self, process: Process, results: Results, declared: _Declared, of_more: bool = False
    ) -> None:
        """With `of_more`, the results are those of the whole batch, and only the chosen sequences' are used."""
        for (phase, names), given in zip(self._required.items(), results, strict=True):
            actual = {name: given[name] for name in names if name in given}
            with np.errstate(all="ignore"):
                if of_more:
                    own = [name for name in actual if name in self._places]
                    actual = {n: self._cut(n, actual[n], self._expectation(phase, declared)) for n in own}
                if actual:
                    nearby = partial(self._nearby, process, phase, declared)
                    compare(self._expectation(phase, declared), actual, nearby)

    def _cut(self, name: str, value: Any, expectation: Expectation) -> Array:
        rows, places, phase = rows_of(value), self._places[name], expectation.phase
        if rows.shape != (expected := (len(places), *expectation.values[name].shape[1:])):
            message = f"{label(phase, name)} has shape {rows.shape}; expected {expected}"
            raise Stop(Failure("fail", phase, "wrong shape", message))
        return np.compress(places, rows, axis=0)

    def _expectation(self, phase: Phase, declared: _Declared) -> Expectation:
        if (phase, declared) not in self._expectations:
            self._expectations[phase, declared] = self._expectation_for(self._part, phase, declared)
        return self._expectations[phase, declared]

    def _expectation_for(self, task: Task, phase: Phase, declared: _Declared) -> Expectation:
        dtype, grads = self._workload.dtype, self._workload.by_output(task.upstream)
        case = Case(task.op, dtype, dict(task.inputs), dict(task.attributes), grads)
        storage = Storage(codes=dict(declared.codes), scaled=declared.scaled)
        operator = replace(self._operator, tensor_dtypes=dict(declared.tensor_dtypes), storage=storage)
        return Expectation(operator, case, rounding_of(dtype, declared.precision), phase)

    def _nearby(
        self, process: Process, phase: Phase, declared: _Declared, number: int
    ) -> tuple[Expectation, Tensors]:
        task, dtype = self._part, self._workload.dtype
        grads = self._workload.by_output(task.upstream)
        case = Case(task.op, dtype, dict(task.inputs), {}, grads)
        case = nearby_case(self._operator, case, number, rounding_of(dtype, declared.precision).epsilon)
        upstream = case.grads if isinstance(task.upstream, Mapping) else next(iter(case.grads.values()), None)
        task = replace(task, inputs=case.inputs, upstream=upstream)
        return self._expectation_for(task, phase, declared), process.ask("results_of", task)[
            phase == "backward"
        ]

    @cached_property
    def _part(self) -> Task:
        """The chosen sequences."""
        return self._whole if self._chosen.all() else self._workload.part_of(self._whole, self._chosen)

    @cached_property
    def _whole(self) -> Task:
        return self._workload.task(self._backward, threads=1)

    @cached_property
    def _places(self) -> dict[str, Array]:
        return self._workload.places(self._whole, self._chosen)

    @cached_property
    def _required(self) -> dict[Phase, list[str]]:
        """The outputs, then the inputs that get a gradient."""
        unused = [tensor.name for tensor in self._declared.inputs if tensor.lod_only]
        floats = [name for name in float_arrays(dict(self._whole.inputs)) if name not in unused]
        return {"forward": self._workload.outputs, "backward": floats if self._backward else []}

    @cached_property
    def _operator(self) -> Operator:
        operator = self._declared
        if operator.name == MODEL:  # the suite's own model, with as many layers as this one has
            dims = {
                name: ("width", "classes") if name == "output.weight" else ()
                for name in model_parameters(self._whole.inputs)
            }
            return replace(
                operator, inputs=(*operator.inputs[:2], *(Shared(*dims[n]).but(name=n) for n in dims))
            )
        return _with_projection(operator) if operator.name in GATES else operator


def _with_projection(operator: Operator) -> Operator:
    def forward(x: LoDTensor, input_weight: Array, **arguments: Any) -> Any:
        return operator.forward(reference.fc(x, input_weight), **arguments)

    def backward(grads: Tensors, x: LoDTensor, input_weight: Array, **arguments: Any) -> dict[str, Array]:
        gradients = operator.backward(grads, x=reference.fc(x, input_weight), **arguments)
        projection = reference.fc_grad({"out": gradients["x"]}, x, input_weight)
        return gradients | {"x": projection["x"], "input_weight": projection["weight"]}

    inputs = (*operator.inputs, Shared().but(name="input_weight"))
    return replace(operator, forward=forward, backward=backward, inputs=inputs, shapes=None)
