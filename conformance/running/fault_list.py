"""The faults of one search: whether a failure is a new one, and if so its confirmation and explanation."""

import math
import os
import time
from contextlib import suppress
from dataclasses import astuple, replace
from functools import cache
from itertools import chain
from typing import Any

from lodcheck.conformance import checks
from lodcheck.conformance.cases.building import build
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.dtypes import DTYPES, finfo
from lodcheck.conformance.cases.files import check_arguments
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.checks.sameness import identical
from lodcheck.conformance.checks.upstream import with_usable_upstream
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Failure, Passed, Stop
from lodcheck.conformance.explain.faults import Fault
from lodcheck.conformance.explain.severity import Reading, rate_apart, reading_of
from lodcheck.conformance.explain.shrinking import shrink_within
from lodcheck.conformance.explain.study import Explanation, Study
from lodcheck.conformance.explain.trials import Trial, Trials, judged
from lodcheck.conformance.running.options import Options
from lodcheck.conformance.running.tally import Tally
from lodcheck.conformance.search.planning import Cell
from lodcheck.reports.model.conditions import Condition, all_hold
from lodcheck.reports.model.identity import is_side_of, may_show_as
from lodcheck.reports.model.run import FINITE_DIFFERENCES, INTERMITTENT, Counts, Finding, Result

_CONFIRMATIONS, _TWIN_SEEDS = 3, 30
_LEAST_PORTION = 0.25
_SHARE_FOR_A_REPEAT = 0.1  # of an explanation's budget, to shrink a fault that another search has explained


class FaultList:
    def __init__(self, session: Session, cell: Cell, domain: Domain, tally: Tally, options: Options) -> None:
        self._session, self._cell, self._domain, self._tally = session, cell, domain, tally
        self._operator, self._check = domain.operator, checks.CHECKS[cell.check]
        self._options, self._cases_dir = options, options.cases_dir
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
        return [*self._options.explained, *self._session.memo.get(("findings", self._cell.op), ())]

    def findings(self) -> list[Finding]:
        """The faults as findings. Their cases are saved, and the backend is not called."""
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

    def record(self, trial: Trial) -> None:
        if trial.failure.kind != "fail" and trial.recipe.rows < 1000:
            # The reference has not seen this case yet. If it raises too, the kernel is not the one to blame.
            check_arguments(self._operator, replace(trial.case, grads={}))
        reading = self._reading(trial)
        fault = self._fault_of(trial, reading)
        fault.met.append(reading)
        if fault not in self.found:
            self.found.append(fault)
            for sighting in [each for each in self.found if fault.accounts_for(each)]:
                self.found.remove(sighting)
                fault.met, fault.occurrences = (
                    fault.met + sighting.met,
                    fault.occurrences + sighting.occurrences,
                )
            if self.is_costly and fault.study:
                finding = fault.finding(self._session.name, self._cell.check, None)
                self._session.memo.setdefault(("findings", self._cell.op), []).append(finding)

    def _reading(self, trial: Trial) -> Reading:
        """Finite differences magnify rounding, so only the reference can say how far off the gradient is."""
        if trial.failure.signature == ("backward", FINITE_DIFFERENCES):
            direct = judged(self._session, checks.GRADIENT, trial.recipe, trial.case)
            trial = direct if isinstance(direct.verdict, Failure) else trial
        return replace(reading_of(trial), features=dict(trial.features))  # so that the case is not kept

    def _fault_of(self, trial: Trial, reading: Reading) -> Fault:
        """The fault that a failure shows: one that has been found, or a new one."""
        if entries := self._tally.known_as(trial):
            return next((f for f in self.found if f.known in entries), None) or Fault(trial, known=entries[0])
        if fault := next((fault for fault in self.found if not fault.known and fault.covers(trial)), None):
            fault.occurrences += 1
            return fault
        if not self._options.explain or self._check is checks.HUGE:  # each variation would take minutes
            return Fault(trial)
        widened = (self._with_this_dtype(each, trial) for each in self._earlier)
        model = next(
            (
                each
                for each in chain(self._earlier, filter(None, widened))
                if self._is_shown_by(each, trial, reading)
            ),
            None,
        )
        if model is None:
            return self._investigate(trial)
        self._session.impatient |= trial.failure.kind == "timeout"
        return Fault.repeating(model, self._smaller(trial, model))

    def _with_this_dtype(self, model: Finding, trial: Trial) -> Finding | None:
        """The model as it holds here, if only a wider allowance had hidden it: the same case fails in its dtype too."""
        own, finer = trial.recipe.dtype, str(model.features.get("dtype"))
        others = [each for each in model.conditions if each.feature != "dtype"]
        is_coarser = finfo(own).eps > finfo(finer).eps
        if not (
            is_coarser and others and len(others) < len(model.conditions) and all_hold(others, trial.features)
        ):
            return None
        case = replace(trial.case.map_floats(lambda rows: rows.astype(DTYPES[finer])), dtype=finer)
        twin = judged(self._session, self._check, replace(trial.recipe, dtype=finer), case)
        if not isinstance(twin.verdict, Failure) or twin.failure.signature != model.signature:
            return None
        if may_show_as(model, trial.failure.signature):  # here its forward pass may round to the right value
            model = replace(model, phase=trial.failure.phase, symptom=trial.failure.symptom)
        conditions = [Condition("dtype", (own,)), *others]
        return replace(model, conditions=conditions, counts=Counts(1, 1), passes=[])

    def _is_shown_by(self, model: Finding, trial: Trial, reading: Reading) -> bool:
        """Whether the failure is the fault of another check or dtype, and so needs only shrinking here."""
        failure = trial.failure
        if model.known is not None or not (model.explained or model.counts):
            return False
        if not (may_show_as(model, failure.signature) and all_hold(model.conditions, trial.features)):
            return False
        if reading.severity == "major" != model.severity and not reading.is_near_rounding:
            return False
        # A study that found no conditions would find none here, unless this case fails more dependably.
        if not (model.explained or self.is_costly) and self._trials_for(trial).is_dependable(trial):
            return False
        # A wrong forward pass accounts for wrong gradients only in a case where it is wrong.
        return model.phase == failure.phase or isinstance(
            checks.OUTPUT.judge(self._session, replace(trial.case, grads={})), Failure
        )

    def _smaller(self, trial: Trial, model: Finding) -> Trial:
        """A smaller failing case: that of the earlier finding, `model`, if it fails here too."""
        trials = self._trials_for(trial)

        def is_inside(other: Trial) -> bool:
            return all_hold(model.conditions, other.features)

        with trials.spending(_SHARE_FOR_A_REPEAT):
            if model.recipe:
                record: dict[str, Any] = {**trial.recipe.choices, **model.recipe}
                choices = {axis: record[axis] for axis in trial.recipe.choices}
                own = replace(
                    trial.recipe, lengths=tuple(record["lengths"]), choices=choices, seed=record["seed"]
                )
                if (found := trials.failing(own, 2)) and is_inside(found):
                    return found
            is_slow = self.is_costly or trial.failure.kind == "timeout" or not trial.rebuilds
            return trial if is_slow else shrink_within(trials, trial, is_inside)

    def _trials_for(self, first: Trial) -> Trials:
        """The trials for one explanation.

        In them a failure counts as the same fault unless an earlier one accounts for it.
        """
        signature, options = first.failure.signature, self._options
        others = [fault for fault in self.found if not fault.known]
        elsewhere = [
            each.conditions
            for each in self._earlier
            if each.signature == signature and not all_hold(each.conditions, first.features)
        ]

        @cache
        def is_same_fault(trial: Trial) -> bool:
            return (
                trial.errs_like(first)
                and not any(all_hold(conditions, trial.features) for conditions in elsewhere)
                and not self._tally.known_as(trial)
                and not any(fault.covers(trial) for fault in others)
            )

        left = (self._session.deadline - time.monotonic()) * options.share_to_explain
        seconds = min(options.seconds_to_explain, left)
        return Trials(
            self._session, self._check, self._domain, first, is_same_fault, seconds, self._portion(first)
        )

    def _portion(self, first: Trial) -> float:
        """A fault that shows by chance has sides that its conditions miss, and each would take a whole budget again."""
        own = (
            fault.finding(self._session.name, self._cell.check, None) for fault in self.found if fault.study
        )
        like = (each for each in chain(self._earlier, own) if may_show_as(each, first.failure.signature))
        return max(0.5 ** len({each.fault for each in like if each.shows_by_chance}), _LEAST_PORTION)

    def _announce(self, trial: Trial) -> None:
        told = self._session.memo.setdefault("announced", set())
        if self._options.announce and (key := (self._cell.op, trial.failure.signature)) not in told:
            told.add(key)
            folder, (op, dtype, check) = self._cases_dir, astuple(self._cell)
            before = {str(path) for path in folder.glob(f"{op}-{dtype}-{check}-*")} if folder else set()
            finding = Fault(trial).finding(self._session.name, self._cell.check, folder)
            self._first_files |= {finding.case_file} - before if finding.case_file else set()
            self._options.announce(
                Result(self._session.name, op, dtype, check, finding.kind, findings=[finding])
            )

    def _investigate(self, trial: Trial) -> Fault:
        alike = [f for f in self.found if trial.errs_like(f.smallest) and not f.known]
        self._session.impatient |= (hang := trial.failure.kind == "timeout")
        if not hang and self._also_passes(trial):
            if earlier := next((fault for fault in alike if not fault.repeatable), None):
                earlier.occurrences += 1
            return earlier or Fault(trial, Explanation(hints=[INTERMITTENT]), repeatable=False)
        self._announce(trial)
        for fault in alike:
            if fault.study and trial.rebuilds and fault.study.takes_in(trial):
                fault.explanation, fault.occurrences = fault.study.explanation, fault.occurrences + 1
                return fault
        trials = self._trials_for(trial)
        # A case from a file is studied through a recipe that fails as it does, if there is one.
        if not (twin := trial if trial.rebuilds else trials.failing(trial.recipe, _TWIN_SEEDS)):
            return Fault(trial)
        study = Study(trials, twin, self._passed_trials)
        # Shrinking may have slipped to another fault, and near misses may have met one.
        for lead in (*study.evidence.set_aside[-1:], twin):
            if not all_hold(study.explanation.conditions, lead.features):
                self.leads.append(replace(lead.recipe.plain, dtype=self._cell.dtype))
        return Fault(study.shown, study.explanation, study)

    def _also_passes(self, trial: Trial) -> bool:
        """Whether the failing case passes when it is repeated.

        A worker that was told to stop fails in another way, which shows no race.
        """
        times = _CONFIRMATIONS if trial.failure.kind == "fail" and not trial.is_large else 1
        if all(self._gives_the_same(trial) for _ in range(times)):
            return False
        verdicts = (self._check.judge(self._session, trial.case) for _ in range(times))
        return any(isinstance(verdict, Passed) for verdict in verdicts)

    def _gives_the_same(self, trial: Trial) -> bool:
        """Whether a plain call gives the wrong result again, bit for bit. Then it needs no judging."""
        session, case, actual = self._session, trial.case, trial.failure.actual
        if not actual:
            return False
        try:
            again = session.forward(case)
            if trial.failure.phase == "backward":
                usable = with_usable_upstream(session, self._operator, case, again)
                again = session.backward(usable, session.support(case.op).routes[0])
        except Stop:
            return False
        return identical(actual, {name: again[name] for name in actual if name in again})

    def _passed_trials(self) -> list[Trial]:
        small = [recipe for recipe in self.passed if recipe.rows < 1000]
        return [
            Trial(self._operator, recipe, build(self._operator, recipe), Passed()) for recipe in small[-60:]
        ]
