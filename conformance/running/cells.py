"""The search for one check, operator and dtype. It goes on past each fault, outside that fault's conditions."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from lodcheck.conformance import checks
from lodcheck.conformance.cases.building import build
from lodcheck.conformance.cases.features import features_of
from lodcheck.conformance.checks import CHECKS
from lodcheck.conformance.checks.upstream import with_usable_upstream
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Declined, Failure, Inconclusive, Passed, Stop, Verdict
from lodcheck.conformance.explain.faults import Fault
from lodcheck.conformance.explain.probing import Evidence
from lodcheck.conformance.explain.study import study
from lodcheck.conformance.explain.trials import Trial, Trials
from lodcheck.conformance.known.entries import KnownFailure
from lodcheck.conformance.operators.builtin import OPERATORS
from lodcheck.conformance.operators.case import Case, Recipe
from lodcheck.conformance.running.tally import Tally
from lodcheck.conformance.search.large import substitutes
from lodcheck.conformance.search.planning import Profile, planned, search_space
from lodcheck.reports.model.conditions import all_hold
from lodcheck.reports.model.run import KnownUse, Result

MOST_FAULTS = 6
MOST_EXPENSE = 4000  # of deaths and hangs; see Session.expense
REPEATS = 3
# Declined and skipped cases are replaced by others, up to this many times the budget.
DRAWS_PER_CASE, FEWEST_DRAWS = 8, 100


@dataclass(frozen=True)
class Task:
    op: str
    dtype: str
    check: str


@dataclass(frozen=True)
class Options:
    profile: Profile
    seed: int = 0
    known: tuple[KnownFailure, ...] = ()
    cases_dir: Path | None = None
    explain: bool = True  # False: stop at the first failure, as it is


def search(session: Session, task: Task, options: Options) -> Result:
    started = time.monotonic()
    result = _Search(session, task, options).run()
    result.seconds = round(time.monotonic() - started, 3)
    return result


class _Search:
    def __init__(self, session: Session, task: Task, options: Options) -> None:
        self._session, self._task, self._options = session, task, options
        self._operator, self._check = OPERATORS[task.op], CHECKS[task.check]
        self._support = session.support(task.op)
        self._domain = search_space(self._operator, self._support, self._check)
        result = Result(session.name, task.op, task.dtype, task.check, "unsupported")
        self._tally = Tally(result, self._check.backward, self._operator.ragged)
        self._faults: list[Fault] = []
        self._passed: list[Recipe] = []
        self._known = {
            entry: KnownUse(entry.number, entry.reason)
            for entry in options.known
            if entry.applies_to(session.name, task.op, task.dtype, task.check)
        }

    def run(self) -> Result:
        result, options, task = self._tally.result, self._options, self._task
        lacks_backward = self._check is checks.GRADIENT and not self._support.routes
        if task.dtype not in self._support.dtypes or lacks_backward:
            return result
        budget = options.profile.budget(self._operator, self._check, task.dtype)
        plan = planned(self._domain, self._check, task.dtype, options.profile, options.seed)
        last_expense = self._session.expense + MOST_EXPENSE
        try:
            for recipe in islice(plan, max(FEWEST_DRAWS, DRAWS_PER_CASE * budget)):
                if not self._try(recipe) and self._check is checks.SCALE:
                    any(self._try(other) for other in substitutes(self._domain, recipe))
                spent = result.cases + result.inconclusive + result.skipped / 3
                if (
                    (spent >= budget and self._check is not checks.SCALE)
                    or sum(not fault.known for fault in self._faults)
                    >= (MOST_FAULTS if options.explain else 1)
                    or self._session.expense > last_expense
                ):
                    break
        finally:
            self._session.impatient = False
        if any(not fault.known for fault in self._faults):  # it may have left state behind for the next check
            self._session.restart()
        result.findings = [
            fault.finding(self._session.name, task.check, options.cases_dir) for fault in self._faults
        ]
        result.known_uses = [use for use in self._known.values() if use.cases]
        return self._tally.finish()

    def _try(self, recipe: Recipe) -> bool:
        """False if the backend declined it."""
        case = build(self._operator, recipe)
        if self._faults and self._would_repeat_a_fault(case):
            self._tally.result.skipped += 1
            return True
        trial = Trial(recipe, case, self._check.judge(self._session, case))
        if isinstance(trial.verdict, Inconclusive) and self._check is not checks.SCALE:
            trial = self._redrawn(trial)
        self._tally.add(trial.verdict, trial.recipe)
        if isinstance(trial.verdict, Passed):
            self._passed.append(trial.recipe)
            for entry, use in self._known.items():
                use.cases += entry.was_tried_by(trial.verdict) and all_hold(entry.conditions, trial.features)
        elif isinstance(trial.verdict, Failure):
            self._record(trial)
        return not isinstance(trial.verdict, Declined)

    def _redrawn(self, trial: Trial) -> Trial:
        """Other values in the same structure: these came too near a kink, or into chaos."""
        recipe = replace(trial.recipe, seed=trial.recipe.seed + 1)
        case = build(self._operator, recipe)
        return Trial(recipe, case, self._check.judge(self._session, case))

    def _would_repeat_a_fault(self, case: Case) -> bool:
        """If so, the case is still run as far as it can show something else: a crash, or a forward fault."""
        features = features_of(self._operator, case)
        expected = [fault.failure for fault in self._faults if fault.expects(features)]
        if not expected:
            return False
        verdict: Verdict = Declined("")
        if self._check.forward and all(failure.phase == "backward" for failure in expected):
            verdict = self._check.judge(self._session, replace(case, grads={}))
        elif all(failure.kind == "fail" for failure in expected):
            verdict = self._survives(case)
        return not isinstance(verdict, Failure) or verdict.signature in (each.signature for each in expected)

    def _survives(self, case: Case) -> Verdict:
        try:
            outputs = self._session.forward(case)
            if case.grads:
                usable = with_usable_upstream(self._session, self._operator, case, outputs)
                self._session.backward(usable, self._support.routes[0])
        except Stop as stop:
            return stop.verdict
        return Passed()

    def _record(self, trial: Trial) -> None:
        if entries := self._known_as(trial):
            for entry in entries:
                self._known[entry].cases += 1
                self._known[entry].failures += 1
            if not any(fault.known in entries for fault in self._faults):
                self._faults.append(Fault(trial, known=entries[0]))
        elif fault := next(
            (fault for fault in self._faults if not fault.known and fault.covers(trial)), None
        ):
            fault.occurrences += 1
        elif not self._options.explain:
            self._faults.append(Fault(trial))
        else:
            self._investigate(trial)

    def _known_as(self, trial: Trial) -> list[KnownFailure]:
        return [entry for entry in self._known if entry.covers(trial.failure, trial.features)]

    def _investigate(self, trial: Trial) -> None:
        signature, hang = trial.failure.signature, trial.failure.kind == "timeout"
        alike = [fault for fault in self._faults if fault.failure.signature == signature and not fault.known]
        self._session.impatient |= hang
        if not hang and not self._repeats(trial):
            self._add_intermittent(trial, alike)
            return
        # A fault that was too costly to vary takes its conditions from the search's own cases.
        if costly := [fault for fault in alike if fault.repeatable and not fault.explained]:
            costly[0].absorb(Fault(trial, Evidence([trial], self._passed_trials())), regardless=True)
            return

        trials = Trials(self._session, self._check, self._domain, self._is_new_fault(signature))
        fault = study(trials, trial, self._passed_trials)
        if not any(earlier.absorb(fault) for earlier in alike):
            self._faults.append(fault)

    def _add_intermittent(self, trial: Trial, alike: list[Fault]) -> None:
        if earlier := next((fault for fault in alike if not fault.repeatable), None):
            earlier.occurrences += 1
            return
        hint = (
            "The same case also passed: suspect a race, uninitialised memory, or state left by earlier calls."
        )
        self._faults.append(Fault(trial, repeatable=False, hints=[hint]))

    def _repeats(self, trial: Trial) -> bool:
        times = REPEATS if trial.recipe.rows < 1000 and trial.failure.kind == "fail" else 1
        verdicts = (self._check.judge(self._session, trial.case) for _ in range(times))
        return all(
            isinstance(each, Failure) and each.signature == trial.failure.signature for each in verdicts
        )

    def _is_new_fault(self, signature: tuple[str, str, str]) -> Callable[[Trial], bool]:
        return lambda trial: (
            trial.failure.signature == signature
            and not self._known_as(trial)
            and not any(fault.covers(trial) for fault in self._faults if not fault.known)
        )

    def _passed_trials(self) -> list[Trial]:
        small = [recipe for recipe in self._passed if recipe.rows < 1000]
        return [Trial(recipe, build(self._operator, recipe), Passed()) for recipe in small[-60:]]
