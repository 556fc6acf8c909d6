"""The search for one check, operator and dtype. It goes on past each fault, outside that fault's conditions."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from random import Random

from lodcheck.conformance import checks
from lodcheck.conformance.cases.affording import work_of
from lodcheck.conformance.cases.building import build
from lodcheck.conformance.cases.features import features_of
from lodcheck.conformance.cases.files import check_arguments
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.cases.strategies import recipes
from lodcheck.conformance.checks import CHECKS
from lodcheck.conformance.checks.sameness import identical
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Declined, Failure, Inconclusive, Passed, Verdict
from lodcheck.conformance.explain.faults import Fault
from lodcheck.conformance.explain.probing import Evidence
from lodcheck.conformance.explain.study import study
from lodcheck.conformance.explain.trials import Trial, Trials, judged
from lodcheck.conformance.known.entries import KnownFailure
from lodcheck.conformance.known.file import load_known_failures
from lodcheck.conformance.operators.case import Case
from lodcheck.conformance.operators.registry import Registry
from lodcheck.conformance.running.tally import Tally
from lodcheck.conformance.search.drawing import climb
from lodcheck.conformance.search.large import substitutes
from lodcheck.conformance.search.planning import Cell, Profile, fixed, planned, profile_named, search_space
from lodcheck.conformance.search.precedents import Precedent, cases_of, found_in, saved_in
from lodcheck.conformance.tolerance.comparison import CLEARLY_INSIDE
from lodcheck.reports.model.files import PathLike
from lodcheck.reports.model.run import Result

MOST_FAULTS = 6
MOST_EXPENSE = 4000  # of deaths and hangs; see Session.expense
SLIGHT_EXPENSE = 200  # until they have cost this much, no case is skipped
REPEATS, TWIN_SEEDS = 3, 30
# Declined and skipped cases are replaced by others, up to this many times the budget.
DRAWS_PER_CASE, FEWEST_DRAWS = 8, 100


@dataclass(frozen=True)
class Options:
    profile: Profile
    seed: int = 0
    known: tuple[KnownFailure, ...] = ()
    cases_dir: Path | None = None
    explain: bool = True  # False: stop at the first failure, as it is
    precedents: tuple[Precedent, ...] = ()

    @classmethod
    def of(
        cls,
        operators: Registry,
        profile: str,
        seed: int,
        known: PathLike | None,
        cases_dir: PathLike | None,
        earlier: Iterable[Result] = (),
    ) -> "Options":
        """As a user gives them. Raises `UsageError` or `FileError`."""
        entries, folder = (
            load_known_failures(known, operators) if known else (),
            None if cases_dir is None else Path(cases_dir),
        )
        return cls(
            profile_named(profile), seed, entries, folder, True, (*found_in(earlier), *saved_in(folder))
        )


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a search. `result` has the cases judged until then, and their failures."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result


def search(session: Session, cell: Cell, options: Options) -> Result:
    """Raises `Interrupted` on Ctrl-C."""
    started, searching = time.monotonic(), _Search(session, cell, options)
    try:
        searching.run()
        return searching.result(started)
    except KeyboardInterrupt as interrupt:
        raise Interrupted(searching.result(started)) from interrupt


class _Search:
    def __init__(self, session: Session, cell: Cell, options: Options) -> None:
        self._session, self._cell, self._options = session, cell, options
        self._operator, self._check = session.operators[cell.op], CHECKS[cell.check]
        self._support = session.support(cell.op)
        self._domain = search_space(self._operator, self._support, self._check)
        self._tally = Tally(session.name, self._operator, cell, options.known)
        self._faults: list[Fault] = []
        self._unexplained: list[Fault] = []  # the failure that is being explained, if any
        self._passed: list[Recipe] = []
        self._last_expense = session.expense + MOST_EXPENSE

    def run(self) -> None:
        lacks_backward = self._check is checks.GRADIENT and not self._support.routes
        if self._cell.dtype not in self._support.dtypes or lacks_backward:
            return
        try:
            self._search()
        finally:
            self._session.impatient = False
        if any(not fault.known for fault in self._faults):  # it may have left state behind for the next check
            self._session.restart()

    def result(self, started: float) -> Result:
        """As it stands. It calls the backend no more."""
        result, faults = self._tally.result, self._faults + self._unexplained
        result.findings = [
            fault.finding(self._session.name, self._cell.check, self._options.cases_dir) for fault in faults
        ]
        result.seconds = round(time.monotonic() - started, 3)
        return self._tally.finish()

    def _search(self) -> None:
        result, options, cell = self._tally.result, self._options, self._cell
        examples = [entry.example for entry in self._tally.known if entry.example]
        for recipe, case in cases_of(
            [*examples, *options.precedents], cell, self._domain, self._session.operators
        ):
            if not self._is_over():
                self._try(recipe, case)

        def spent() -> float:
            # A case that shows a fault again counts as a skipped one, so that the search gets beyond the fault.
            repeats = sum(fault.occurrences - 1 for fault in self._faults)
            return result.cases - repeats + result.inconclusive + (result.skipped + repeats) / 3

        budget = options.profile.budget(self._operator, self._check, cell.dtype)
        plan, enough = (
            (self._domain, self._check, cell.dtype, options.profile, options.seed),
            spent() + budget,
        )
        for recipe in islice(planned(*plan), max(FEWEST_DRAWS, DRAWS_PER_CASE * budget)):
            if self._is_over() or spent() >= enough:
                break
            self._try(recipe)
        for recipe in fixed(*plan):
            if self._is_over():
                break
            if isinstance(self._try(recipe), Declined):
                any(not isinstance(self._try(other), Declined) for other in substitutes(self._domain, recipe))
        if options.profile.climbs and self._check in (checks.OUTPUT, checks.GRADIENT) and result.cases:
            seed = Random(f"{options.seed} {cell}").getrandbits(32)
            climb(recipes(self._domain, cell.dtype), self._share_of, budget, seed)

    def _is_over(self) -> bool:
        most = MOST_FAULTS if self._options.explain else 1
        return (
            sum(not fault.known for fault in self._faults) >= most
            or self._session.expense > self._last_expense
        )

    def _share_of(self, recipe: Recipe) -> float:
        """Of the allowance. A failure scores nothing: it has been found, and the climb is for the next."""
        verdict = None if self._is_over() else self._try(recipe)
        return (verdict.share or 0.0) if isinstance(verdict, Passed) else 0.0

    def _try(self, recipe: Recipe, stored: Case | None = None) -> Verdict | None:
        """None if the case was skipped."""
        built = build(self._operator, recipe)
        case = stored or built
        if self._faults and self._would_repeat_a_fault(case):
            self._tally.result.skipped += 1
            return None
        trial = self._repeating_a_fault(recipe, case) or judged(self._session, self._check, recipe, case)
        trial.rebuilds = case is built or (
            identical(case.inputs, built.inputs) and identical(case.grads, built.grads)
        )
        if isinstance(trial.verdict, Inconclusive) and self._check not in (checks.SCALE, checks.HUGE):
            # Other values in the same structure: these came too near a kink, or into chaos.
            trial = judged(self._session, self._check, replace(recipe, seed=recipe.seed + 1))
        if isinstance(trial.verdict, Failure):
            self._unexplained = [Fault(trial, known=next(iter(self._tally.known_as(trial)), None))]
        self._tally.add(trial)
        if isinstance(trial.verdict, Passed):
            self._passed.append(trial.recipe)
        elif isinstance(trial.verdict, Failure):
            self._record(trial)
            self._unexplained = []
        return trial.verdict

    def _repeating_a_fault(self, recipe: Recipe, case: Case) -> Trial | None:
        """Its trial, if it is expected to show a wrong result that has been found, and it does."""
        faults = [fault for fault in self._faults if fault.failure.kind == "fail"]
        features = features_of(self._operator, case) if faults else {}
        if not any(fault.expects(features) for fault in faults):
            return None
        with self._session.in_haste():
            trial = judged(self._session, self._check, recipe, case)
        if not isinstance(trial.verdict, Failure):
            return (
                trial if trial.share <= CLEARLY_INSIDE else None
            )  # a share that is recorded has all its noise runs
        covered = self._tally.known_as(trial) or any(
            not fault.known and fault.covers(trial) for fault in faults
        )
        return trial if covered or trial.failure.kind != "fail" else None

    def _would_repeat_a_fault(self, case: Case) -> bool:
        """Only a crash or a hang is not worth repeating. A wrong result may be wrong in a new way too."""
        if self._session.expense < self._last_expense - MOST_EXPENSE + SLIGHT_EXPENSE:
            return False
        features = features_of(self._operator, case)
        expected = [f.failure for f in self._faults if f.failure.kind != "fail" and f.expects(features)]
        if not expected:
            return False
        verdict: Verdict = Declined("")
        if self._check.forward and all(failure.phase == "backward" for failure in expected):
            verdict = self._check.judge(self._session, replace(case, grads={}))
        return not isinstance(verdict, Failure) or verdict.signature in (each.signature for each in expected)

    def _record(self, trial: Trial) -> None:
        if trial.failure.kind != "fail" and trial.recipe.rows < 1000:
            # The reference has not seen this case yet. If it raises too, the kernel is not the one to blame.
            check_arguments(self._operator, replace(trial.case, grads={}))
        if entries := self._tally.known_as(trial):
            if not any(fault.known in entries for fault in self._faults):
                self._faults.append(Fault(trial, known=entries[0]))
        elif fault := next(
            (fault for fault in self._faults if not fault.known and fault.covers(trial)), None
        ):
            fault.occurrences += 1
        elif not self._options.explain or self._check is checks.HUGE:  # each variation would take minutes
            self._faults.append(Fault(trial))
        else:
            self._investigate(trial)

    def _investigate(self, trial: Trial) -> None:
        signature, hang = trial.failure.signature, trial.failure.kind == "timeout"
        alike = [fault for fault in self._faults if fault.failure.signature == signature and not fault.known]
        self._session.impatient |= hang
        if not hang and not self._repeats(trial):
            self._add_intermittent(trial, alike)
            return
        if costly := [fault for fault in alike if fault.repeatable and not fault.explained]:
            costly[0].learn(trial, self._passed_trials())
            return

        trials = Trials(self._session, self._check, self._domain, self._is_new_fault(signature))
        trials.most_work = max(trials.most_work, work_of(self._operator, trial.recipe))
        # A case from a file is studied through a recipe that fails as it does, if there is one.
        twins = [trial] if trial.rebuilds else trials.attempts(trial.recipe, TWIN_SEEDS)
        studied = twins and trials.shows_fault(twins[-1])
        context = tuple(self._tally.known), tuple(tuple(f.conditions) for f in alike if f.repeatable)
        fault = Fault(trial, Evidence([trial]))
        if studied:
            fault = study(trials, twins[-1], self._passed_trials, context)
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
            and not self._tally.known_as(trial)
            and not any(fault.covers(trial) for fault in self._faults if not fault.known)
        )

    def _passed_trials(self) -> list[Trial]:
        small = [recipe for recipe in self._passed if recipe.rows < 1000]
        return [
            Trial(self._operator, recipe, build(self._operator, recipe), Passed()) for recipe in small[-60:]
        ]
