"""`numeric_gradient`: central differences of the backend's own forward pass agree with its gradients.

One random direction per input costs two forward passes, however many elements that input has.
"""

import math
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice

import numpy as np

from lodcheck.backends.tape.differences import central_difference, norm
from lodcheck.conformance.cases.bounds import clipped_to
from lodcheck.conformance.checks.sameness import Sameness
from lodcheck.conformance.checks.upstream import with_usable_upstream
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Declined, Failure, Inconclusive, Passed, Stop, all_judged
from lodcheck.conformance.operators.case import Case, Tensors, float_arrays, widened
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.tolerance.comparison import check_structure
from lodcheck.conformance.tolerance.expectation import Expectation, Provisional
from lodcheck.conformance.tolerance.mismatch import label
from lodcheck.conformance.tolerance.rounding import rounding_on
from lodcheck.reference.lod_tensor import Array, like, rows_of

# Of the step at which rounding and curvature balance. The smaller ones stay clear of kinks and ties.
STEP_FACTORS = (1, 1 / 8, 1 / 64)
# An allowance beyond this share of the change itself says little about the gradient.
TOO_WIDE = 0.25


def check_numeric_gradient(session: Session, operator: Operator, case: Case) -> Passed:
    outputs, routes = session.forward(case), session.support(case.op).routes
    if routes:
        case = with_usable_upstream(session, operator, case, outputs)
    # Differences can only be taken of what it returns.
    case = replace(case, grads={name: rows for name, rows in case.grads.items() if name in outputs})
    if not case.grads:
        raise Stop(Declined("it does not return the output that has the upstream gradient"))
    differences = _Differences(session, operator, case)
    gradients = session.backward(case, routes[0]) if routes else differences.reference_gradients
    inputs = float_arrays(case.inputs)

    def check(name: str) -> None:
        if routes:
            dtype = operator.dtype_of(name, differences.rounding.dtype)
            check_structure(name, case.inputs[name], gradients[name], dtype, "backward")
        differences.check(name, widened(rows_of(gradients[name])), own=bool(routes))

    try:
        all_judged(partial(check, name) for name, rows in inputs.items() if name in gradients and rows.size)
    except Stop as stop:
        # If the forward pass is wrong, the gradients are not to blame for disagreeing with it.
        blamed = isinstance(stop.verdict, Failure) and stop.verdict.phase == "backward"
        if blamed and (failure := _failure_of(Sameness(session, operator, case, "forward"), outputs)):
            raise Stop(failure) from None
        raise
    missing = frozenset(label("backward", name) for name in inputs if name not in gradients)
    return Passed(unsupported=missing, backward=bool(routes))


def _failure_of(sameness: Sameness, outputs: Tensors) -> Failure | None:
    try:
        return sameness.failure(outputs)
    except Stop:  # the outputs cannot be judged
        return None


class _Differences:
    """Finite differences of the loss: the sum of the outputs, weighted by the upstream gradients."""

    def __init__(self, session: Session, operator: Operator, case: Case) -> None:
        self._session, self._operator, self._case = session, operator, case
        self.rounding = rounding_on(session, case.dtype)
        self._forward = Expectation(operator, case, self.rounding, "forward")
        self._estimates = (each for each in self._forward.estimates() if not isinstance(each, Provisional))
        self._noise = self._loss_noise(next(self._estimates))
        if any(np.any(self._forward.undefined(name)) for name in case.grads):
            raise Stop(Inconclusive("the forward pass overflows"))

    @cached_property
    def reference_gradients(self) -> Tensors:
        return self._operator.run_backward(self._forward.case)

    def check(self, name: str, gradient: Array, own: bool) -> None:
        rows, upstream = widened(rows_of(self._case.inputs[name])), self._forward.case.grads
        direction = np.random.default_rng(rows.size).choice([-1.0, -0.5, 0.5, 1.0], rows.shape)
        # A long row of a weight matrix moves a sum by the root of its length.
        size = self.rounding.epsilon ** (1 / 3) * min(1.0, norm(rows) / math.sqrt(rows.size) or 1.0)
        for factor in STEP_FACTORS:
            ends = [(rows + sign * factor * size * direction).astype(self.rounding.dtype) for sign in (1, -1)]
            ends = [clipped_to(self._operator.tensors[name], np.asarray(end)) for end in ends]
            unit = self._unit_change(widened(ends[0]) - widened(ends[1]))
            found = central_difference(partial(self._backend_outputs, name), upstream, gradient, *ends)
            rounding = self.rounding.epsilon * (2 * found.outputs + self.rounding.units * found.terms)
            if found.error <= self._noise + rounding and self._noise <= TOO_WIDE * max(found.terms, unit):
                return

            # The reference's own differences show how much of the error is curvature, a kink or a tie.
            exact = central_difference(
                partial(self._reference_outputs, name),
                upstream,
                widened(self.reference_gradients[name]),
                *ends,
            )
            allowance = self._confirmed_noise + rounding + 2 * exact.error
            if not allowance <= TOO_WIDE * max(exact.terms, unit):
                continue
            if found.error <= allowance:
                return
            source = "its gradient" if own else "the reference's gradient"
            message = (
                f"Along a random direction of {name}, its forward pass changes the loss by {found.measured:.6g}, "
                f"but {source} of {name} predicts {found.predicted:.6g}; the allowance is {allowance:.3g}."
            )
            raise Stop(
                Failure(
                    "fail",
                    "backward" if own else "forward",
                    "disagrees with finite differences",
                    message,
                    tensors=(name,) if own else (),
                )
            )
        raise Stop(Inconclusive("no step is both clear of kinks and above rounding"))

    def _with(self, name: str, rows: Array) -> Case:
        return self._case.with_inputs(**{name: like(self._case.inputs[name], rows)})

    def _reference_outputs(self, name: str, rows: Array) -> Tensors:
        return self._forward.evaluate(self._with(name, rows).map_floats(widened))

    def _backend_outputs(self, name: str, rows: Array) -> Tensors:
        outputs = self._session.forward(self._with(name, rows))
        for output in self._case.grads:
            if output not in outputs:
                raise Stop(Declined(f"it does not always return {output}"))
            dtype = self._operator.dtype_of(output, self.rounding.dtype)
            check_structure(output, self._forward.tensors[output], outputs[output], dtype, "forward")
        return outputs

    def _unit_change(self, step: Array) -> float:
        """The change that a derivative of 1 on one element would make: the scale where the gradient vanishes."""
        upstream = max(float(np.abs(rows).max(initial=0)) for rows in self._forward.case.grads.values())
        return upstream * float(np.abs(step).max())

    def _loss_noise(self, allowances: dict[str, Array]) -> float:
        """How far rounding may move the loss.

        Errors have random signs under random upstream gradients, so they add as squares.
        """
        return sum(norm(rows * allowances[name]) for name, rows in self._forward.case.grads.items())

    @cached_property
    def _confirmed_noise(self) -> float:
        return max([self._noise, *map(self._loss_noise, islice(self._estimates, 1))])
