"""`gradient`: the backend's gradients agree with the reference's. `extremes` and `scale` judge both passes."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from lodcheck.conformance.checks.output import compare_outputs
from lodcheck.conformance.checks.overflow import check_overflow_shows, has_overflowed
from lodcheck.conformance.checks.passes import Passes
from lodcheck.conformance.checks.sameness import Sameness, identical
from lodcheck.conformance.checks.sampling import compare_result
from lodcheck.conformance.checks.upstream import with_usable_upstream
from lodcheck.conformance.execution import scenarios
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Declined, Failure, Passed, Stop, all_judged
from lodcheck.conformance.operators.case import Case, Tensors
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.tolerance.comparison import ALL_FREE, ALL_ZEROS
from lodcheck.conformance.tolerance.expectation import Expectation
from lodcheck.conformance.tolerance.rounding import rounding_on


def check_gradient(session: Session, operator: Operator, case: Case) -> Passed:
    return _judge_backward(session, operator, case, Passes(session, operator, case))


def check_both_passes(session: Session, operator: Operator, case: Case) -> Passed:
    passes = Passes(session, operator, case)
    passed = compare_outputs(session, operator, case, passes.outputs)
    if not case.grads:
        return passed
    return and_backward(passed, lambda: _judge_backward(session, operator, case, passes))


def and_backward(forward: Passed, judge_backward: Callable[[], Passed]) -> Passed:
    """The verdict on both passes.

    A backward pass that is declined, or whose gradients are undefined, leaves the forward verdict standing.
    """
    try:
        return forward | judge_backward()
    except Stop as stop:
        if isinstance(stop.verdict, Declined):
            return forward | _left_out(stop.verdict)
        if stop.verdict in (ALL_FREE, ALL_ZEROS):
            return forward
        raise


def on_every_route(session: Session, op: str, judge: Callable[[str], Passed | None]) -> Passed:
    """Judges each of the backend's ways to its gradients. The case is declined only if all of them decline."""
    routes, declined = session.support(op).routes, []

    def unless_declined(route: str) -> Passed | None:
        try:
            return judge(route)
        except Stop as stop:
            if not isinstance(stop.verdict, Declined):
                raise
            declined.append(stop.verdict)
            return _left_out(stop.verdict)

    passed = all_judged(partial(unless_declined, route) for route in routes)
    if len(declined) == len(routes):
        raise Stop(declined[0])
    return passed | Passed(backward=True)


def _left_out(declined: Declined) -> Passed:
    return Passed(declined="" if declined.foreseen else declined.reason)


def _judge_backward(session: Session, operator: Operator, case: Case, passes: Passes) -> Passed:
    case = with_usable_upstream(session, operator, case, passes.outputs)
    expectation = cache(
        partial(Expectation, operator, rounding=rounding_on(session, case.dtype), phase="backward")
    )
    seen: list[Tensors] = []
    trained: list[Tensors] = []  # the outputs that came with the pullback

    def compare_route(route: str) -> Passed | None:
        if route == "vjp" and session.support(case.op).two_forward_passes:
            step = session.call(scenarios.training_step, case, route)
            gradients = step.gradients
            trained.append(step.outputs)
            if step.stop:
                raise step.stop
        else:
            gradients = passes.gradients(case, route)
        if any(identical(gradients, earlier) for earlier in seen):
            return None
        seen.append(gradients)
        try:
            if has_overflowed(case):
                return check_overflow_shows(expectation, case, gradients)
            return compare_result(session, operator, case, route, gradients, lambda own, _: expectation(own))
        except Stop as stop:
            if isinstance(stop.verdict, Failure) and len(seen) > 1:
                raise _through(f"{case.op}_{route}", stop.verdict) from None
            raise

    passed = on_every_route(session, case.op, compare_route)
    if trained:
        _check_training_outputs(
            Sameness(session, operator, case, "forward"), case.op, passes.outputs, trained[0]
        )
    return passed


def _check_training_outputs(sameness: Sameness, op: str, plain: Tensors, trained: Tensors) -> None:
    """Training uses the outputs that come with the pullback, and no other check sees those."""
    try:
        failure = sameness.difference(plain, trained)
    except Stop:
        return  # wrong outputs of the plain function are for `output` to report
    if failure:
        raise _through(f"{op}_vjp", failure)


def _through(function: str, failure: Failure) -> Stop:
    return Stop(replace(failure, message=f"Through {function} only: {failure.message}"))
