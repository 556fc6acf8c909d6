"""Calls of the backend on nearby cases, for the judge to make where one call cannot decide."""

from collections.abc import Callable

from lodcheck.conformance.execution.scenarios import phase_of
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Failure, Stop
from lodcheck.conformance.operators.case import Case, Tensors
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.tolerance.deviation import NearbyCall
from lodcheck.conformance.tolerance.expectation import Expectation
from lodcheck.conformance.tolerance.rounding import rounding_on


def nearby_calls(
    session: Session,
    operator: Operator,
    case: Case,
    route: str | None,
    expect: Callable[[Case, Tensors], Expectation] | None = None,
) -> NearbyCall:
    """The nearby calls of the forward pass, or of that route to the gradients.

    `expect` gets a case and the backend's result.
    """
    rounding = rounding_on(session, case.dtype)

    def call(number: int) -> tuple[Expectation, Tensors] | None:
        with session.nearby(case, number, rounding.epsilon) as near:
            if near is None:
                return None
            try:
                result = session.forward(near) if route is None else session.backward(near, route)
            except Stop as stop:
                if isinstance(stop.verdict, Failure):
                    raise
                return None
        return expect(near, result) if expect else Expectation(
            operator, near, rounding, phase_of(route)
        ), result

    return call
