"""The search for one check, operator and dtype. It goes on past each fault, outside that fault's conditions."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from random import Random

from lodcheck.conformance import checks
from lodcheck.conformance.cases.building import build
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.checks import CHECKS
from lodcheck.conformance.checks.sameness import identical
from lodcheck.conformance.execution.compiling import compiles
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Declined, Failure, Inconclusive, Passed, Stop, Verdict
from lodcheck.conformance.explain.faults import Fault
from lodcheck.conformance.explain.trials import judged
from lodcheck.conformance.operators.case import Case
from lodcheck.conformance.running.fault_list import FaultList
from lodcheck.conformance.running.options import Options
from lodcheck.conformance.running.pace import Pace
from lodcheck.conformance.running.repeats import Repeats
from lodcheck.conformance.running.tally import Tally
from lodcheck.conformance.search.large import substitutes
from lodcheck.conformance.search.opening import opening
from lodcheck.conformance.search.planning import (
    Cell,
    fixed,
    planned,
    planned_on_few_shapes,
    search_space,
)
from lodcheck.conformance.search.precedents import cases_of
from lodcheck.reports.model.run import Result

CALLS_FOR_A_CASE = 12  # its own, and its nearby ones
MOST_EXPENSE = 4000  # of deaths and hangs; see Session.expense
SLIGHT_EXPENSE = 20  # until they have cost this much, no case is skipped
# Declined and skipped cases are replaced by others, up to this many times the budget.
DRAWS_PER_CASE, FEWEST_DRAWS = 8, 100
# Of cases whose forward pass the kernel takes, while it has taken no backward pass at all.
_MOST_BACKWARD_DECLINES = 24
_TO_KNOW_THE_PACE = 5  # cases. The first ones may include compiling.
_TOO_SLOW = "by its pace so far, it would not finish a case of this size within the timeout"


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a search. `result` has the cases judged until then, and their failures."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result


def search(session: Session, cell: Cell, options: Options) -> Result:
    """Runs one cell's search to its end. Raises `Interrupted` on Ctrl-C."""
    searching = Search(session, cell, options)
    try:
        while searching.step():
            pass
        return searching.result()
    except KeyboardInterrupt as interrupt:
        raise Interrupted(searching.result()) from interrupt


class Search:
    """One cell's search.

    It takes one case at a time, so that several can take turns, and begins with the recipes in `first`.
    """

    def __init__(
        self,
        session: Session,
        cell: Cell,
        options: Options,
        first: Sequence[Recipe] = (),
        opening_only: bool = False,
    ) -> None:
        self._opening_only, self._pace, self._backward_declines = opening_only, Pace(), 0
        self._first, self.steps = first, 0
        self._session, self._cell, self._options = session, cell, options
        self._operator, self._check = session.operators[cell.op], CHECKS[cell.check]
        self._support = session.support(cell.op)
        self._tally = Tally(session.name, self._operator, cell, options.known)
        self._domain = search_space(self._operator, self._support, self._check)
        self._faults = FaultList(session, cell, self._domain, self._tally, options)
        self._repeats = Repeats(session, self._check, self._tally, self._faults.found)
        self._steps, self._impatient = self._search(), False
        self._expense = self._expense_before = 0  # in its earlier steps; the session's before this one
        self.seconds = 0.0
        lacks_backward = self._check is checks.GRADIENT and not self._support.routes
        self.is_finished = cell.dtype not in self._support.dtypes or lacks_backward

    def step(self) -> bool:
        """Judges the next case, and explains it if it fails. False once there are no more."""
        session, started = self._session, time.monotonic()
        if self.is_finished:
            return False
        session.impatient, self._expense_before = self._impatient, session.expense
        try:
            self.is_finished = next(self._steps, True) is True
        finally:
            self._impatient, session.impatient = session.impatient, False
            self._expense += session.expense - self._expense_before
            self.steps += 1
            self.seconds += time.monotonic() - started
        # It may have left state behind for the next check.
        if self.is_finished and not self._faults.is_costly and self._faults.new:
            session.restart()
        return not self.is_finished

    @property
    def has_failed(self) -> bool:
        return bool(self._faults.found)

    @property
    def failing_cases(self) -> list[Case]:
        """The smallest case of each finding."""
        return [fault.smallest.case for fault in self._faults.found + self._faults.unexplained]

    @property
    def _spent_expense(self) -> int:
        return self._expense + self._session.expense - self._expense_before

    def result(self) -> Result:
        """The cell's result as it stands. The backend is not called for it."""
        result = self._tally.result
        result.findings = self._faults.findings()
        result.seconds = round(self.seconds, 3)
        return self._tally.finish()

    def _search(self) -> Iterator[None]:
        result, options, cell = self._tally.result, self._options, self._cell
        result.few_shapes = compiles(self._session, cell.op)
        for recipe in self._first:
            usual = {axis: values[-(axis == "upstream")] for axis, values in self._domain.axes.items()}
            if not self._is_over():
                self._try(replace(recipe, choices=usual | dict(recipe.choices)))
                yield
        examples = [entry.example for entry in self._tally.known if entry.example]
        for recipe, case in cases_of(
            [*examples, *options.precedents], cell, self._domain, self._session.operators
        ):
            if not self._is_over():
                self._try(recipe, case)
                yield

        profile = options.profile.for_kernel(self._support.dtypes)
        # A kernel that compiles may do so for each option.
        most_tiny = 1 if result.few_shapes else None if cell.dtype in profile.leading else 2
        for recipe in (
            () if self._first else opening(self._domain, self._check, cell.dtype, options.seed, most_tiny)
        ):
            if not self._is_over():
                self._try(recipe)
                yield
        if self._opening_only:
            return

        def spent() -> float:
            # A case that shows a fault again counts as a skipped one, so that the search gets beyond the fault.
            repeats = sum(fault.occurrences - 1 for fault in self._faults.found)
            return result.cases - repeats + result.inconclusive + (result.skipped + repeats) / 3

        budget = profile.budget(self._operator, self._check, cell.dtype)
        plan, enough = (
            (self._domain, self._check, cell.dtype, profile, options.seed),
            spent() + budget,
        )
        drawn = (
            planned_on_few_shapes(*plan, self._support.form.is_padded)
            if result.few_shapes
            else planned(*plan)
        )
        # Where each new shape is costly, a fault that is everywhere must not lead on to ever more of them.
        most = budget if result.few_shapes else math.inf
        for number, recipe in enumerate(islice(drawn, max(FEWEST_DRAWS, DRAWS_PER_CASE * budget))):
            if self._is_over() or spent() >= enough or number - result.declined >= most:
                break
            self._try(recipe)
            yield
        for recipe in fixed(*plan, few_shapes=result.few_shapes):
            if self._is_over():
                break
            if isinstance(self._try_if_in_time(recipe), Declined):
                any(not isinstance(self._try(other), Declined) for other in substitutes(self._domain, recipe))
            yield
        climbs = options.profile.climbs and not result.few_shapes
        if climbs and self._check in (checks.OUTPUT, checks.GRADIENT) and result.cases:
            # Hypothesis is slow to import.
            from lodcheck.conformance.cases.strategies import recipes
            from lodcheck.conformance.search.drawing import climb

            seed = Random(f"{options.seed} {cell}").getrandbits(32)
            climb(recipes(self._domain, cell.dtype), self._share_of, budget, seed)

    def _is_over(self) -> bool:
        most = self._options.most_faults if self._options.explain else 1
        lacks_backward = self._backward_declines >= _MOST_BACKWARD_DECLINES and not self._tally.result.cases
        return self._faults.new >= most or self._spent_expense > MOST_EXPENSE or lacks_backward

    def _try_if_in_time(self, recipe: Recipe) -> Verdict | None:
        """A kernel that is merely slow must not be blamed for a hang. Earlier, smaller cases tell its pace."""
        if self._check is not checks.SCALE:
            return self._try(recipe)
        result, started = self._tally.result, time.monotonic()
        extents = {"sequences": len(recipe.lengths), "rows": recipe.rows}
        if result.cases >= _TO_KNOW_THE_PACE and self._pace.seconds_for(extents) > self._session.timeout:
            result.declined += 1
            result.reasons[_TOO_SLOW] = result.reasons.get(_TOO_SLOW, 0) + 1
            return None
        if isinstance(verdict := self._try(recipe), Passed):
            self._pace.record(extents, time.monotonic() - started)
        return verdict

    def _takes_forward(self, case: Case) -> bool:
        try:
            return bool(self._session.forward(case))
        except Stop:
            return False

    def _share_of(self, recipe: Recipe) -> float:
        """A case's error over its allowance.

        A failure scores nothing: it has been found, and the climb is for the next.
        """
        is_late = time.monotonic() > self._session.deadline
        verdict = None if self._is_over() or is_late else self._try(recipe)
        return (verdict.share or 0.0) if isinstance(verdict, Passed) else 0.0

    def _try(self, recipe: Recipe, stored: Case | None = None) -> Verdict | None:
        """Judges and records one case. None if it was skipped."""
        if not self._session.affords(recipe, CALLS_FOR_A_CASE):
            return None
        built = build(self._operator, recipe)
        case = stored or built
        trial = self._repeats.judged(recipe, case, shuns_crashes=self._spent_expense >= SLIGHT_EXPENSE)
        if trial is None:
            self._tally.result.skipped += 1
            return None
        trial.rebuilds = case is built or (
            identical(case.inputs, built.inputs) and identical(case.grads, built.grads)
        )
        if isinstance(trial.verdict, Inconclusive) and self._check not in (checks.SCALE, checks.HUGE):
            # Other values in the same structure: these came too near a kink, or into chaos.
            trial = judged(self._session, self._check, replace(recipe, seed=recipe.seed + 1))
        if isinstance(trial.verdict, Failure):
            self._faults.unexplained = [Fault(trial, known=next(iter(self._tally.known_as(trial)), None))]
        if (
            isinstance(trial.verdict, Declined)
            and self._check is checks.GRADIENT
            and not self._tally.result.cases
        ):
            self._backward_declines += self._takes_forward(case)
        self._tally.add(trial)
        if isinstance(trial.verdict, Passed):
            self._faults.passed.append(trial.recipe)
        elif isinstance(trial.verdict, Failure):
            self._faults.record(trial)
            self._faults.unexplained = []
        while self._faults.leads and not self._is_over():
            self._try(self._faults.leads.pop())
        return trial.verdict
