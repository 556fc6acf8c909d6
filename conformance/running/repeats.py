"""Judges a case of the search, and spares the work that would only show a fault again."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lodcheck.conformance.cases.features import features_of
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.checks import Check
from lodcheck.conformance.checks.output import compare_outputs
from lodcheck.conformance.checks.upstream import with_usable_upstream
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Failure, Passed, Stop
from lodcheck.conformance.explain.faults import Fault
from lodcheck.conformance.explain.severity import is_ordinary, rated
from lodcheck.conformance.explain.trials import Trial, judged
from lodcheck.conformance.operators.case import Case
from lodcheck.conformance.running.tally import Tally
from lodcheck.conformance.tolerance.elements import CLEARLY_INSIDE

_ENOUGH_OCCURRENCES = 12  # of a settled fault in one search, to have met every tensor that it reaches


class Repeats:
    """`found` is the search's own list of faults, which grows."""

    def __init__(self, session: Session, check: Check, tally: Tally, found: Sequence[Fault]) -> None:
        self._session, self._check, self._tally, self._found = session, check, tally, found

    def judged(self, recipe: Recipe, case: Case, shuns_crashes: bool) -> Trial | None:
        """The case's trial, or None if it is skipped. The faults whose conditions it meets decide how it is judged."""
        session, operator = self._session, self._session.operators[case.op]
        features = features_of(operator, case, has_failed=True) if self._found else {}
        expected = [fault for fault in self._found if fault.expects(features)]
        wrong = [fault for fault in expected if fault.failure.kind == "fail"]
        if shuns_crashes and self._would_crash_again(case, [f for f in expected if f not in wrong]):
            return None
        if not wrong:
            return judged(session, self._check, recipe, case)
        trial = Trial(operator, recipe, case, Passed())
        often = (fault for fault in wrong if trial.is_large or fault.occurrences >= _ENOUGH_OCCURRENCES)
        try:
            if self._survives(case, {fault.failure.phase for fault in often if fault.is_settled}):
                return None
        except Stop as stop:
            if isinstance(stop.verdict, Failure) and stop.verdict.is_fatal:  # it may not come a second time
                return replace(trial, verdict=stop.verdict)
        with session.with_few_runs():
            trial = judged(session, self._check, recipe, case)
        if isinstance(trial.verdict, Failure):
            trial.features = features
        return trial if self._is_conclusive(trial, wrong) else judged(session, self._check, recipe, case)

    def _would_crash_again(self, case: Case, crashes: Sequence[Fault]) -> bool:
        """Whether the case shows no other fault before the crash or hang that it is expected to repeat."""
        # A crash that has only shown on edge cases is graver if it shows on this one.
        if not crashes or (is_ordinary(case) and all(rated(fault.met)[0] == "edge" for fault in crashes)):
            return False
        if not (self._check.forward and all(fault.failure.phase == "backward" for fault in crashes)):
            return True
        verdict = self._check.judge(self._session, replace(case, grads={}))
        return not isinstance(verdict, Failure) or any(
            verdict.signature == f.failure.signature for f in crashes
        )

    def _survives(self, case: Case, settled_phases: set[str]) -> bool:
        """Calls the kernel, but gives the values of a settled pass no reference. Raises `Stop` with anything new.

        False if no pass of this case is settled.
        """
        session, check, operator = self._session, self._check, self._session.operators[case.op]
        ends_forward = check.forward and "forward" in settled_phases
        if not (ends_forward or ("backward" in settled_phases and case.grads and check.backward)):
            return False
        outputs = session.forward(case)
        if not ends_forward:
            with np.errstate(all="ignore"):
                if check.forward:
                    compare_outputs(session, operator, case, outputs)
                usable = with_usable_upstream(session, operator, case, outputs)
            for route in session.support(case.op).routes:
                session.backward(usable, route)
        return True

    def _is_conclusive(self, trial: Trial, wrong: Sequence[Fault]) -> bool:
        """Whether a verdict from few noise runs may stand. A new failure, or a share that is recorded, has them all."""
        if not isinstance(trial.verdict, Failure):
            return trial.share <= CLEARLY_INSIDE
        is_found = any(not fault.known and fault.covers(trial) for fault in wrong)
        return is_found or bool(self._tally.known_as(trial)) or trial.failure.kind != "fail"
