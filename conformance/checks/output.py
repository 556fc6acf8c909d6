"""`output`: the backend's forward pass agrees with the reference."""

from collections.abc import Callable

from lodcheck.conformance.checks.sampling import compare_result
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Inconclusive, Passed, Stop
from lodcheck.conformance.operators.case import Case, Tensors
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.tolerance.comparison import ALL_ZEROS, check_structure
from lodcheck.conformance.tolerance.expectation import Expectation
from lodcheck.conformance.tolerance.rounding import rounding_on

# Beyond this many rows, a recurrence's reference is slow and its rounding errors pile up.
MANY_ROWS = 500


def check_output(session: Session, operator: Operator, case: Case) -> Passed:
    return compare_outputs(session, operator, case, session.forward(case))


def compare_outputs(session: Session, operator: Operator, case: Case, outputs: Tensors) -> Passed:
    rounding, undecided = rounding_on(session, case.dtype), None

    def judged(expect: Callable[[Case, Tensors], Expectation]) -> Passed:
        return compare_result(session, operator, case, None, outputs, expect)

    def as_a_whole(own: Case, _: Tensors) -> Expectation:
        return Expectation(operator, own, rounding, "forward")

    def by_steps(own: Case, results: Tensors) -> Expectation:
        for name, blank in operator.blank_outputs(own).items():
            if name in results:
                check_structure(
                    name, blank, results[name], operator.dtype_of(name, rounding.dtype), "forward"
                )
        if operator.as_single_steps and (
            steps := operator.as_single_steps(operator.as_understood(own), results)
        ):
            return Expectation(*steps, rounding, "forward")
        if undecided:
            raise undecided
        return as_a_whole(own, results)

    if operator.as_single_steps is None or sum(case.lengths) <= MANY_ROWS:
        try:
            return judged(as_a_whole)
        except Stop as stop:
            if (
                operator.as_single_steps is None
                or stop.verdict is ALL_ZEROS
                or not isinstance(stop.verdict, Inconclusive)
            ):
                raise
            undecided = stop
    return judged(by_steps)
