"""`extremes` for a kernel whose batches have padding, pages or pools: their junk is then NaN."""

from contextlib import suppress
from dataclasses import replace

from lodcheck.backends.storing import junk_regions
from lodcheck.conformance.checks.gradient import check_both_passes
from lodcheck.conformance.checks.sameness import because
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Failure, Passed, Stop
from lodcheck.conformance.operators.case import Case
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reports.model.run import NAN_IN_THE_PADDING

_ADVICE = "It is right with finite padding. NaN survives a product with 0, in a mask or in the backward pass."


def with_nan_padding(operator: Operator, case: Case) -> Case:
    unseen = tuple(operator.unseen_rows(case, operator.storage.pages[0])) if operator.storage.pages else ()
    return replace(case, padding=replace(case.padding, fill="nan", unseen=unseen))


def check_extremes(session: Session, operator: Operator, case: Case) -> Passed:
    if not session.support(case.op).form.has_junk:
        return check_both_passes(session, operator, case)
    poisoned = with_nan_padding(operator, case)
    try:
        return check_both_passes(session, operator, poisoned)
    except Stop as stop:
        if not isinstance(failure := stop.verdict, Failure):
            raise
    check_both_passes(session, operator, case)  # what is wrong with any padding is another fault
    failure = replace(failure, message=f"{failure.message} {_ADVICE}", also=())
    raise because(failure, NAN_IN_THE_PADDING, f"With NaN in {_culprit(session, operator, poisoned)}")


def _culprit(session: Session, operator: Operator, poisoned: Case) -> str:
    for region in () if session.few_runs else junk_regions(operator.storage):
        with suppress(Stop):
            check_both_passes(
                session, operator, replace(poisoned, padding=replace(poisoned.padding, tamed=region))
            )
            return region
    return "the unused parts of its pages or pools" if operator.storage.is_indexed else "the padding"
