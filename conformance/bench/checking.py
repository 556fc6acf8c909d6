"""Whether what is timed is right, by the verdict of the conformance checks."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from lodcheck import reference
from lodcheck.backends.timed import Results, Task
from lodcheck.conformance.bench.process import Process, Refusal
from lodcheck.conformance.bench.workload import GATES, MODEL, Workload, model_parameters, part_of
from lodcheck.conformance.cases.dtypes import PRECISIONS
from lodcheck.conformance.execution.verdict import Failure, Stop
from lodcheck.conformance.operators.case import Case, Tensors
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.operators.registry import load_registry
from lodcheck.conformance.tolerance.comparison import compare
from lodcheck.conformance.tolerance.expectation import Expectation
from lodcheck.conformance.tolerance.rounding import rounding_of
from lodcheck.reference.lod_tensor import Array, LoDTensor, rows_of
from lodcheck.reference.signature import Shared
from lodcheck.reports.model.benchmark import Status
from lodcheck.reports.model.run import Phase

# The reference takes a row at a time. These bound its work to a few seconds.
MAX_ROWS = 8000
MAX_PRODUCTS = 3 * 10**8  # rows x D x D


def affordable_sequences(workload: Workload) -> Array:
    """A mask of as many sequences as the reference can take quickly: the longest first, then short ones."""
    lengths = np.array(workload.lengths)
    if workload.op not in (*GATES, MODEL):
        return np.ones(len(lengths), bool)
    budget = min(MAX_ROWS, MAX_PRODUCTS // workload.width**2) // workload.layers
    order = np.argsort(lengths, kind="stable")
    if lengths.max() <= budget:
        order = np.roll(order, 1)
    chosen = np.zeros(len(lengths), bool)
    spent = lengths[order].cumsum()
    chosen[order[(spent <= budget) | (spent == lengths[order])]] = True  # never none
    return chosen


class Checker:
    """Holds the reference's results for one workload, which serve all backends."""

    def __init__(self, workload: Workload, backward: bool, everything: bool) -> None:
        self._workload, self._backward = workload, backward
        self._chosen = np.ones(len(workload.lengths), bool) if everything else affordable_sequences(workload)
        self._rows = self._chosen.repeat(workload.lengths)
        self.rows = int(self._rows.sum())
        self._expectations: dict[tuple[Phase, str | None], Expectation] = {}

    def judge(self, process: Process) -> tuple[Status, str]:
        """The status of a warmed-up backend, and the reason for any other than "correct"."""
        precision = process.ask("precision", self._workload.dtype)
        if precision is not None and precision not in PRECISIONS:
            raise Refusal("crash", f"its precision is {precision!r}; expected one of {', '.join(PRECISIONS)}")
        try:
            if self._chosen.all():
                self._compare(process.ask("results"), precision)
            else:
                if self._workload.op != MODEL:
                    self._compare(self._rows_of_chosen(process.ask("results")), precision, complete=False)
                if self._workload.op == MODEL or self._backward:
                    # A loss, and a parameter's gradient, mix all sequences: these need a call of their own.
                    self._compare(process.ask("results_on", self._chosen), precision)
        except Stop as stop:
            if not isinstance(stop.verdict, Failure):
                return "unchecked", f"inconclusive: {stop.verdict.reason}"
            scope = "" if self._chosen.all() else "counting only the checked sequences, "
            return "wrong", scope + stop.verdict.message
        return "correct", ""

    def _compare(self, results: Results, precision: str | None, complete: bool = True) -> None:
        output, gradients = results
        with np.errstate(all="ignore"):
            compare(self._expectation("forward", precision), {self._operator.returned[0]: output})
            if self._backward:
                missing = compare(self._expectation("backward", precision), dict(gradients)).unsupported
                if missing and complete:
                    raise Refusal("unsupported", f"it does less work: it leaves out {min(missing)}")

    def _rows_of_chosen(self, results: Results) -> Results:
        def cut(name: str, value: Any) -> Array:
            rows: Array = rows_of(value)
            if rows.shape != (expected := (len(self._rows), self._workload.width)):
                message = f"{name} has shape {rows.shape}; expected {expected}"
                raise Stop(Failure("fail", "forward", "wrong shape", message))
            return np.compress(self._rows, rows, axis=0)

        output, gradients = results
        return cut("hidden", output), {
            "x": cut("the gradient of x", gradients["x"])
        } if "x" in gradients else {}

    def _expectation(self, phase: Phase, precision: str | None) -> Expectation:
        if (phase, precision) not in self._expectations:
            task, dtype = self._task, self._workload.dtype
            grads = {} if task.upstream is None else {self._operator.returned[0]: task.upstream}
            case = Case(task.op, dtype, dict(task.inputs), dict(task.attributes), grads)
            rounding = rounding_of(dtype, precision)
            self._expectations[phase, precision] = Expectation(self._operator, case, rounding, phase)
        return self._expectations[phase, precision]

    @cached_property
    def _task(self) -> Task:
        task = self._workload.task(self._backward, threads=1)
        return task if self._chosen.all() else part_of(task, self._chosen)

    @cached_property
    def _operator(self) -> Operator:
        operator = load_registry()[self._workload.op]
        if operator.name == MODEL:  # the suite's own model, with as many layers as this one has
            dims = {
                name: ("width", "classes") if name == "output.weight" else ()
                for name in model_parameters(self._task.inputs)
            }
            return replace(
                operator, inputs=(*operator.inputs[:2], *(Shared(*dims[n]).but(name=n) for n in dims))
            )
        return _with_projection(operator) if operator.name in GATES else operator


def _with_projection(operator: Operator) -> Operator:
    def forward(x: LoDTensor, input_weight: Array, **arguments: Any) -> Any:
        return operator.forward(reference.fc(x, input_weight), **arguments)

    def backward(grads: Tensors, x: LoDTensor, input_weight: Array, **arguments: Any) -> dict[str, Array]:
        gradients = operator.backward(grads, reference.fc(x, input_weight), **arguments)
        projection = reference.fc_grad({"out": gradients["x"]}, x, input_weight)
        return gradients | {"x": projection["x"], "input_weight": projection["weight"]}

    inputs = (*operator.inputs, Shared().but(name="input_weight"))
    return replace(operator, forward=forward, backward=backward, inputs=inputs, shapes=None)
