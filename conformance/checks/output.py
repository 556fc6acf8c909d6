"""`output`: the backend's forward pass agrees with the reference."""

from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Inconclusive, Passed, Stop
from lodcheck.conformance.operators.case import Case, Tensors
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.tolerance.comparison import check_structure, compare
from lodcheck.conformance.tolerance.expectation import Expectation
from lodcheck.conformance.tolerance.rounding import Rounding, rounding_on

# Beyond this many rows, a recurrence's reference is slow and its rounding errors pile up.
MANY_ROWS = 500


def check_output(session: Session, operator: Operator, case: Case) -> Passed:
    return compare_outputs(operator, case, rounding_on(session, case.dtype), session.forward(case))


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
            check_structure(name, blank, outputs[name], operator.dtype_of(name, rounding.dtype), "forward")
    if single_steps := operator.as_single_steps(operator.as_understood(case), outputs):
        return compare(Expectation(*single_steps, rounding, "forward"), outputs)
    if undecided:
        raise undecided
    return compare(Expectation(operator, case, rounding, "forward"), outputs)
