"""The faults of one search: whether a failure is a new one, and if so its confirmation and explanation."""

import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, replace
from typing import Any

from lodcheck.conformance import checks
from lodcheck.conformance.cases.affording import work_of
from lodcheck.conformance.cases.building import build
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.features import features_of
from lodcheck.conformance.cases.files import check_arguments
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Declined, Failure, Passed, Verdict
from lodcheck.conformance.explain.faults import Fault
from lodcheck.conformance.explain.inference import Inference
from lodcheck.conformance.explain.probing import Evidence
from lodcheck.conformance.explain.severity import Reading, is_ordinary, rate_apart, rated, reading_of
from lodcheck.conformance.explain.shrinking import shrink_within
from lodcheck.conformance.explain.study import study
from lodcheck.conformance.explain.trials import NEW_SHAPES, Trial, Trials, judged
from lodcheck.conformance.operators.case import Case
from lodcheck.conformance.running.options import Options
from lodcheck.conformance.running.tally import Tally
from lodcheck.conformance.search.planning import Cell
from lodcheck.conformance.tolerance.elements import CLEARLY_INSIDE
from lodcheck.reports.model.conditions import Condition, all_hold
from lodcheck.reports.model.identity import is_side_of, may_show_as
from lodcheck.reports.model.run import FINITE_DIFFERENCES, INTERMITTENT, Finding, Result, Signature

REPEATS, TWIN_SEEDS = 3, 30


class FaultList:
    def __init__(self, session: Session, cell: Cell, domain: Domain, tally: Tally, options: Options) -> None:
        self._session, self._cell, self._domain, self._tally = session, cell, domain, tally
        self._operator, self._check = domain.operator, checks.CHECKS[cell.check]
        self._explain, self._announce_to, self._cases_dir = (
            options.explain,
            options.announce,
            options.cases_dir,
        )
        self._explained, self._share_to_explain = options.explained, options.share_to_explain
        self.found: list[Fault] = []
        self.unexplained: list[Fault] = []  # the failure that is being explained, if any
        self.passed: list[Recipe] = []
        self.leads: list[Recipe] = []  # to other faults that an explanation came upon, for the search to try
        self._first_files: set[str] = set()  # of failures as they were announced

    @property
    def new(self) -> int:
        return sum(not fault.known for fault in self.found)

    @property
    def is_costly(self) -> bool:
        """Whether time counts for more than findings that do not depend on the order of the searches."""
        return self._tally.result.few_shapes or self._session.deadline < math.inf

    @property
    def _earlier(self) -> list[Finding]:
        """What other searches of the operator have found."""
        return [*self._explained, *self._session.memo.get(("findings", self._cell.op), ())]

    def findings(self) -> list[Finding]:
        """It saves their cases, and calls the backend no more."""
        faults, earlier = self.found + self.unexplained, self._earlier
        findings = [fault.finding(self._session.name, self._cell.check, self._cases_dir) for fault in faults]
        for finding in findings:
            sides = (each for each in earlier if each.known is None and is_side_of(finding, each))
            if finding.known is None and (plain := next(sides, None)):
                finding.fault = plain.fault
        rate_apart([(each, fault.readings) for each, fault in zip(findings, faults, strict=True)], earlier)
        for path in self._first_files - {finding.case_file for finding in findings}:
            with suppress(OSError):  # a smaller case has taken its place
                os.unlink(path)
        return findings

    def repeated_by(self, recipe: Recipe, case: Case) -> Trial | None:
        """Its trial, if it is expected to show a wrong result that has been found, and it does."""
        faults = [fault for fault in self.found if fault.failure.kind == "fail"]
        features = features_of(self._operator, case, has_failed=True) if faults else {}
        if not any(fault.expects(features) for fault in faults):
            return None
        with self._session.in_haste():
            trial = judged(self._session, self._check, recipe, case)
        if not isinstance(trial.verdict, Failure):  # a share that is recorded has all its noise runs
            return trial if trial.share <= CLEARLY_INSIDE else None
        trial.features = features
        covered = self._tally.known_as(trial) or any(
            not fault.known and fault.covers(trial) for fault in faults
        )
        return trial if covered or trial.failure.kind != "fail" else None

    def would_repeat(self, case: Case) -> bool:
        """Only a crash or a hang is not worth repeating. A wrong result may be wrong in a new way too."""
        features = features_of(self._operator, case)
        faults = [fault for fault in self.found if fault.failure.kind != "fail" and fault.expects(features)]
        # A crash that has only shown on edge cases is graver if it shows on this one.
        if not faults or (is_ordinary(case) and all(rated(f.met)[0] == "edge" for f in faults)):
            return False
        expected = [fault.failure for fault in faults]
        verdict: Verdict = Declined("")
        if self._check.forward and all(failure.phase == "backward" for failure in expected):
            verdict = self._check.judge(self._session, replace(case, grads={}))
        return not isinstance(verdict, Failure) or verdict.signature in (each.signature for each in expected)

    def record(self, trial: Trial) -> None:
        if trial.failure.kind != "fail" and trial.recipe.rows < 1000:
            # The reference has not seen this case yet. If it raises too, the kernel is not the one to blame.
            check_arguments(self._operator, replace(trial.case, grads={}))
        reading = self._reading(trial)
        fault = self._fault_of(trial, reading)
        fault.met.append(reading)
        if fault not in self.found:
            self.found.append(fault)
            if self.is_costly and fault.evidence.failing:
                finding = fault.finding(self._session.name, self._cell.check, None)
                self._session.memo.setdefault(("findings", self._cell.op), []).append(finding)

    def _reading(self, trial: Trial) -> Reading:
        """Finite differences magnify rounding, so only the reference can say how far off the gradient is."""
        if trial.failure.signature == ("backward", FINITE_DIFFERENCES):
            direct = judged(self._session, checks.GRADIENT, trial.recipe, trial.case)
            trial = direct if isinstance(direct.verdict, Failure) else trial
        return replace(reading_of(trial), features=dict(trial.features))  # so that the case is not kept

    def _fault_of(self, trial: Trial, reading: Reading) -> Fault:
        """One that has been found, or a new one."""
        if entries := self._tally.known_as(trial):
            return next((f for f in self.found if f.known in entries), None) or Fault(trial, known=entries[0])
        if fault := next((fault for fault in self.found if not fault.known and fault.covers(trial)), None):
            fault.occurrences += 1
            return fault
        if not self._explain or self._check is checks.HUGE:  # each variation would take minutes
            return Fault(trial)
        model = next((each for each in self._earlier if self._is_shown_by(each, trial, reading)), None)
        if model is None:
            return self._investigate(trial)
        self._session.impatient |= trial.failure.kind == "timeout"
        return Fault(self._smaller(trial, model), inference=Inference(model.conditions, 0), model=model)

    def _is_shown_by(self, model: Finding, trial: Trial, reading: Reading) -> bool:
        """Whether the failure is the fault of another check or dtype, and so needs only shrinking here."""
        failure = trial.failure
        # A study that found nothing within its few shapes or seconds would find no more here.
        one_study_will_do = self.is_costly and model.signature == failure.signature
        if not (model.explained or model.conditions or one_study_will_do) or model.known is not None:
            return False
        if not (may_show_as(model, failure.signature) and all_hold(model.conditions, trial.features)):
            return False
        if reading.severity == "major" != model.severity and not reading.is_near_rounding:
            return False
        # A wrong forward pass accounts for wrong gradients only in a case where it is wrong.
        return model.phase == failure.phase or isinstance(
            checks.OUTPUT.judge(self._session, replace(trial.case, grads={})), Failure
        )

    def _smaller(self, trial: Trial, model: Finding) -> Trial:
        """The model's own case, if that fails here too."""
        trials = self._trials_for(trial, shapes=0)

        def is_inside(other: Trial) -> bool:
            return all_hold(model.conditions, other.features)

        if model.recipe:
            record: dict[str, Any] = {**trial.recipe.choices, **model.recipe}
            choices = {axis: record[axis] for axis in trial.recipe.choices}
            own = Recipe(self._cell.op, self._cell.dtype, tuple(record["lengths"]), choices, record["seed"])
            if (found := trials.failing(own, 2)) and is_inside(found):
                return found
        is_dear = self.is_costly or trial.failure.kind == "timeout" or not trial.rebuilds
        return trial if is_dear else shrink_within(trials, trial, is_inside)

    def _trials_for(self, trial: Trial, shapes: int = NEW_SHAPES) -> Trials:
        trials = Trials(
            self._session, self._check, self._domain, self._is_new_fault(trial.failure.signature), shapes
        )
        trials.most_work, now = max(trials.most_work, work_of(self._operator, trial.recipe)), time.monotonic()
        trials.until = now + (self._session.deadline - now) * self._share_to_explain
        return trials

    def _announce(self, trial: Trial) -> None:
        told = self._session.memo.setdefault("announced", set())
        if self._announce_to and (key := (self._cell.op, trial.failure.signature)) not in told:
            told.add(key)
            folder, (op, dtype, check) = self._cases_dir, astuple(self._cell)
            before = {str(path) for path in folder.glob(f"{op}-{dtype}-{check}-*")} if folder else set()
            finding = Fault(trial).finding(self._session.name, self._cell.check, folder)
            self._first_files |= {finding.case_file} - before if finding.case_file else set()
            self._announce_to(Result(self._session.name, op, dtype, check, finding.kind, findings=[finding]))

    def _investigate(self, trial: Trial) -> Fault:
        signature, hang = trial.failure.signature, trial.failure.kind == "timeout"
        alike = [
            fault
            for fault in self.found
            if fault.failure.signature == signature and not (fault.known or fault.model)
        ]
        self._session.impatient |= hang
        if not hang and not self._repeats(trial):
            return self._intermittent(trial, alike)
        self._announce(trial)
        if costly := [fault for fault in alike if fault.repeatable and not fault.explained]:
            costly[0].learn(trial, self._passed_trials())
            return costly[0]

        trials, elsewhere = self._trials_for(trial), self._conditions_elsewhere(signature)
        # A case from a file is studied through a recipe that fails as it does, if there is one.
        twins = [trial] if trial.rebuilds else trials.attempts(trial.recipe, TWIN_SEEDS)
        studied = twins and trials.shows_fault(twins[-1])
        others = (f for f in self.found if f.repeatable and not f.known and f.failure.signature == signature)
        context = tuple(self._tally.known), tuple(tuple(f.conditions) for f in others), elsewhere
        fault = Fault(trial, Evidence([trial]))
        if studied:
            fault = study(trials, twins[-1], self._passed_trials, context)
            for lead in fault.evidence.leads:  # it may have been studied in another check or dtype
                self.leads.append(
                    replace(trial.recipe.choosing(**lead.choices), lengths=lead.lengths, seed=lead.seed)
                )
        # Studies are shared between searches, and each search counts its own cases.
        return next((earlier for earlier in alike if earlier.absorb(fault)), replace(fault, met=[]))

    def _intermittent(self, trial: Trial, alike: list[Fault]) -> Fault:
        if earlier := next((fault for fault in alike if not fault.repeatable), None):
            earlier.occurrences += 1
            return earlier
        return Fault(trial, repeatable=False, hints=[INTERMITTENT])

    def _repeats(self, trial: Trial) -> bool:
        times = REPEATS if trial.recipe.rows < 1000 and trial.failure.kind == "fail" else 1
        verdicts = (self._check.judge(self._session, trial.case) for _ in range(times))
        return all(
            isinstance(each, Failure) and each.signature == trial.failure.signature for each in verdicts
        )

    def _is_new_fault(self, signature: Signature) -> Callable[[Trial], bool]:
        elsewhere = self._conditions_elsewhere(signature)
        return lambda trial: (
            trial.failure.signature == signature
            and not any(all_hold(conditions, trial.features) for conditions in elsewhere)
            and not self._tally.known_as(trial)
            and not any(fault.covers(trial) for fault in self.found if not fault.known)
        )

    def _conditions_elsewhere(self, signature: Signature) -> tuple[tuple[Condition, ...], ...]:
        """Of the faults like it that spare this dtype. A variation in another may fail for their reason."""
        return tuple(
            dict.fromkeys(
                tuple(each.conditions)
                for each in self._explained
                if each.signature == signature
                and not all_hold(
                    (c for c in each.conditions if c.feature == "dtype"), {"dtype": self._cell.dtype}
                )
            )
        )

    def _passed_trials(self) -> list[Trial]:
        small = [recipe for recipe in self.passed if recipe.rows < 1000]
        return [
            Trial(self._operator, recipe, build(self._operator, recipe), Passed()) for recipe in small[-60:]
        ]
