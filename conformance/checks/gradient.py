"""`gradient`: the backend's gradients agree with the reference's. `extremes` and `scale` judge both passes."""

from collections.abc import Callable
from dataclasses import replace

from lodcheck.conformance.checks.output import compare_outputs
from lodcheck.conformance.checks.sameness import identical
from lodcheck.conformance.checks.upstream import with_usable_upstream
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Declined, Failure, Passed, Stop
from lodcheck.conformance.operators.case import Case, Tensors
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.tolerance.comparison import ALL_FREE, compare
from lodcheck.conformance.tolerance.expectation import Expectation
from lodcheck.conformance.tolerance.rounding import rounding_on


def check_gradient(session: Session, operator: Operator, case: Case) -> Passed:
    return _compare_gradients(session, operator, case, session.forward(case), session.support(case.op).routes)


def check_both_passes(session: Session, operator: Operator, case: Case) -> Passed:
    outputs, routes = session.forward(case), session.support(case.op).routes[-1:]
    passed = compare_outputs(operator, case, rounding_on(session, case.dtype), outputs)
    return and_backward(passed, lambda: _compare_gradients(session, operator, case, outputs, routes))


def and_backward(forward: Passed, judge_backward: Callable[[], Passed]) -> Passed:
    """A backward pass that is declined, or that a NaN sets free, leaves the forward verdict standing."""
    try:
        return forward | judge_backward()
    except Stop as stop:
        if isinstance(stop.verdict, Declined) or stop.verdict is ALL_FREE:
            return forward
        raise


def _compare_gradients(
    session: Session, operator: Operator, case: Case, outputs: Tensors, routes: tuple[str, ...]
) -> Passed:
    case = with_usable_upstream(session, operator, case, outputs)
    results = {route: session.backward(case, route) for route in routes}
    expectation, passed = Expectation(operator, case, rounding_on(session, case.dtype), "backward"), Passed()
    judged: list[Tensors] = []
    for route, gradients in results.items():
        if any(identical(gradients, earlier) for earlier in judged):
            continue
        try:
            passed |= compare(expectation, gradients)
        except Stop as stop:
            if isinstance(stop.verdict, Failure) and judged:
                message = f"Through {case.op}_{route} only: {stop.verdict.message}"
                raise Stop(replace(stop.verdict, message=message)) from None
            raise
        judged.append(gradients)
    return passed
