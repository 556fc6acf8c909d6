"""`extremes` for a kernel whose batches have padding: it then holds NaN."""

from dataclasses import replace

from lodcheck.conformance.checks.gradient import check_both_passes
from lodcheck.conformance.checks.sameness import because
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Failure, Passed, Stop
from lodcheck.conformance.operators.case import Case
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reports.model.run import NAN_IN_THE_PADDING

_ADVICE = "It is right with finite padding, as a kernel is that masks by multiplying: 0 x NaN is NaN. Select instead."


def with_nan_padding(case: Case) -> Case:
    return replace(case, padding=replace(case.padding, fill="nan"))


def check_extremes(session: Session, operator: Operator, case: Case) -> Passed:
    if not session.support(case.op).form.has_padding:
        return check_both_passes(session, operator, case)
    try:
        return check_both_passes(session, operator, with_nan_padding(case))
    except Stop as stop:
        if not isinstance(failure := stop.verdict, Failure):
            raise
    check_both_passes(session, operator, case)  # what is wrong with any padding is another fault
    failure = replace(failure, message=f"{failure.message} {_ADVICE}", also=())
    raise because(failure, NAN_IN_THE_PADDING, "With NaN in the padding")
