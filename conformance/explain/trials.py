"""Recipes judged while a failure is shrunk and explained, each once and within a budget."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from lodcheck.conformance.cases.affording import ORDINARY_WORK, work_of
from lodcheck.conformance.cases.building import build
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.features import features_of
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.checks import Check
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Failure, Passed, Verdict
from lodcheck.conformance.operators.case import Case, elements_of
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reports.model.conditions import Value

# In units of one small call. It counts work and not time, so that a seed always gives the same findings.
BUDGET = 900
ROWS_PER_UNIT, ELEMENTS_PER_UNIT, WORK_PER_UNIT = 150, 50_000, 500_000
# Below this share a failure is marginal: changing anything at all may tip it back under the allowance.
CLEAR_SHARE = 16.0


@dataclass(eq=False)
class Trial:
    operator: Operator
    recipe: Recipe
    case: Case
    verdict: Verdict
    rebuilds: bool = True  # False: the case came from a file, and its recipe gives other values

    @cached_property
    def features(self) -> dict[str, Value]:
        return features_of(self.operator, self.case)

    @property
    def failure(self) -> Failure:
        assert isinstance(self.verdict, Failure)
        return self.verdict

    @property
    def share(self) -> float:
        """Its error over its allowance. A failure that is not a matter of degree counts as infinite."""
        if isinstance(self.verdict, Passed):
            return self.verdict.share or 0.0
        mismatch = self.verdict.mismatch if isinstance(self.verdict, Failure) else None
        return (
            mismatch.error / mismatch.allowance
            if mismatch and mismatch.allowance > 0 and mismatch.error < math.inf
            else math.inf
        )


def judged(session: Session, check: Check, recipe: Recipe, case: Case | None = None) -> Trial:
    operator = session.operators[recipe.op]
    case = case or build(operator, recipe)
    return Trial(operator, recipe, case, check.judge(session, case))


class Trials:
    """`is_same_fault` says whether a failing trial belongs to the fault under study."""

    def __init__(
        self, session: Session, check: Check, domain: Domain, is_same_fault: Callable[[Trial], bool]
    ) -> None:
        self.session, self.check, self.domain = session, check, domain
        self._is_same_fault = is_same_fault
        self._done: dict[object, Trial] = {}
        self._left: float = BUDGET
        self._afresh = False
        self.most_work = 4 * ORDINARY_WORK  # of the reference, on one trial

    def in_new_processes(self) -> "Trials":
        """The same, with nothing done yet, and each trial as the first call of a new process."""
        trials = Trials(self.session, self.check, self.domain, self._is_same_fault)
        trials._afresh, trials.most_work = True, self.most_work
        return trials

    @property
    def exhausted(self) -> bool:
        return self._left <= 0

    def renew_budget(self) -> None:
        self._left = BUDGET

    def run(self, recipe: Recipe) -> Trial | None:
        """None if the recipe is outside the domain or too costly, or the budget is spent."""
        if recipe.key in self._done:
            return self._done[recipe.key]
        if self.exhausted or not self.domain.contains(recipe):
            return None
        if (work := work_of(self.domain.operator, recipe)) > self.most_work:
            return None
        expense = self.session.expense
        if self._afresh:
            self.session.restart()
        trial = judged(self.session, self.check, recipe)
        elements = elements_of(trial.case)
        self._left -= 1 + max(
            recipe.rows / ROWS_PER_UNIT + elements / ELEMENTS_PER_UNIT, work / WORK_PER_UNIT
        )
        self._left -= self.session.expense - expense
        if elements < ELEMENTS_PER_UNIT:
            self._done[recipe.key] = trial
        return trial

    def shows_fault(self, trial: Trial) -> bool:
        return isinstance(trial.verdict, Failure) and self._is_same_fault(trial)

    def attempts(self, recipe: Recipe, seeds: int) -> list[Trial]:
        """The recipe with one seed after another, until one does not pass: a small case can pass by luck."""
        trials = []
        for number in range(seeds if recipe.rows < ROWS_PER_UNIT else 1):
            if (trial := self.run(replace(recipe, seed=recipe.seed + number))) is None:
                break
            trials.append(trial)
            if not isinstance(trial.verdict, Passed):
                break
        return trials
