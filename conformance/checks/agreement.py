"""`output` and `gradient`: the backend agrees with the reference."""

from collections.abc import Callable
from dataclasses import replace

from lodcheck.conformance.checks.upstream import with_usable_upstream
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Declined, Failure, Inconclusive, Passed, Stop
from lodcheck.conformance.operators.case import Case, Tensors
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.tolerance.comparison import ALL_FREE, check_structure, compare
from lodcheck.conformance.tolerance.expectation import Expectation
from lodcheck.conformance.tolerance.rounding import Rounding, rounding_on
from lodcheck.reference.lod_tensor import rows_of

# Beyond this many rows, a recurrence's reference is slow and its rounding errors pile up.
MANY_ROWS = 500


def check_output(session: Session, operator: Operator, case: Case) -> Passed:
    return compare_outputs(operator, case, rounding_on(session, case.dtype), session.forward(case))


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


def compare_outputs(operator: Operator, case: Case, rounding: Rounding, outputs: Tensors) -> Passed:
    undecided = None
    if operator.as_single_steps is None or sum(case.lengths) <= MANY_ROWS:
        try:
            return compare(Expectation(operator, case, rounding, "forward"), outputs)
        except Stop as stop:
            if operator.as_single_steps is None or not isinstance(stop.verdict, Inconclusive):
                raise
            undecided = stop

    for name, blank in operator.blank_outputs(case).items():
        if name in outputs:
            check_structure(name, blank, outputs[name], rounding, "forward")
    if single_steps := operator.as_single_steps(case, outputs):
        return compare(Expectation(*single_steps, rounding, "forward"), outputs)
    if undecided:
        raise undecided
    return compare(Expectation(operator, case, rounding, "forward"), outputs)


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


def identical(first: Tensors, second: Tensors) -> bool:
    return first.keys() == second.keys() and not any(differs(first[name], second[name]) for name in first)


def differs(first: object, second: object) -> bool:
    a, b = rows_of(first), rows_of(second)
    return bool(a.shape != b.shape or a.dtype != b.dtype or a.tobytes() != b.tobytes())
