"""Recipes judged while a failure is shrunk and explained, each once and within a budget."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from random import Random

from lodcheck.conformance.cases.affording import ORDINARY_WORK, work_of
from lodcheck.conformance.cases.building import build
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.features import features_of
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.cases.shapes import of_the_same_shape, shape_of
from lodcheck.conformance.checks import Check
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Failure, Passed, Verdict
from lodcheck.conformance.explain.variations import earlier_calls
from lodcheck.conformance.operators.case import Case, elements_of
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reports.model.conditions import Features
from lodcheck.reports.model.run import NAN_IN_THE_PADDING

# In units of one small call. It counts work and not time, so that a seed always gives the same findings.
BUDGET = 900
ROWS_PER_UNIT, ELEMENTS_PER_UNIT, WORK_PER_UNIT = 150, 50_000, 500_000
MOST_UNITS = 150  # for one trial, so that even the largest case gets a few
NEW_SHAPES = 6  # that a budget has for a kernel that compiles. With a backward pass, one counts as two.
_CALLS_TO_EXPLAIN = 200
_MOST_KEPT_ELEMENTS = 500_000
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
    def features(self) -> Features:
        return features_of(self.operator, self.case, isinstance(self.verdict, Failure))

    @property
    def failure(self) -> Failure:
        assert isinstance(self.verdict, Failure)
        return self.verdict

    @property
    def is_large(self) -> bool:
        """Whether only a few like it can be afforded."""
        rows = ROWS_PER_UNIT * (1 if self.operator.is_slow else 10)
        return self.recipe.rows >= rows or elements_of(self.case) >= ELEMENTS_PER_UNIT

    def gets_past(self, failure: Failure) -> bool:
        """Whether it came beyond the point of that failure: a call that returns wrong values did not crash."""
        if isinstance(self.verdict, Failure):
            return _stage(self.verdict) > _stage(failure)
        return isinstance(self.verdict, Passed)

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


def _stage(failure: Failure) -> tuple[bool, ...]:
    is_otherwise_right = failure.symptom == NAN_IN_THE_PADDING  # both passes were, with finite padding
    return (
        is_otherwise_right,
        failure.phase == "backward",
        failure.kind == "fail",
        failure.mismatch is not None,
    )


def judged(session: Session, check: Check, recipe: Recipe, case: Case | None = None) -> Trial:
    operator = session.operators[recipe.op]
    recipe = recipe if operator.has_rows else replace(recipe, lengths=(1,))
    case = case or build(operator, recipe)
    if session.compiling.get(recipe.op):
        session.shapes.add(shape_of(operator, recipe, session.support(recipe.op).form.is_padded))
    return Trial(operator, recipe, case, check.judge(session, case))


class Trials:
    """`is_same_fault` says whether a failing trial belongs to the fault under study."""

    def __init__(
        self,
        session: Session,
        check: Check,
        domain: Domain,
        is_same_fault: Callable[[Trial], bool],
        shapes: int = NEW_SHAPES,
    ) -> None:
        self.session, self.check, self.domain = session, check, domain
        self._is_same_fault = is_same_fault
        self._done: dict[object, Trial] = {}
        self._facts: tuple[object, Features] = (None, {})
        self._left: float = BUDGET
        self._shapes_left = shapes
        self.compiles = session.compiling.get(domain.operator.name, False)
        self.until = math.inf  # on the monotonic clock
        self._before: Callable[[Trials, Recipe], object] = lambda *_: None  # what precedes each trial
        self.most_work = 4 * ORDINARY_WORK  # of the reference, on one trial

    def anew(self, check: Check, domain: Domain) -> "Trials":
        """For the same fault, with nothing done yet."""
        trials = Trials(self.session, check, domain, self._is_same_fault)
        trials._before, trials.most_work, trials.until = self._before, self.most_work, self.until
        return trials

    def in_new_processes(self) -> "Trials":
        """With each trial as the first call of a new process."""
        trials = self.anew(self.check, self.domain)
        trials._before = lambda own, _: own.session.restart()
        return trials

    def after_earlier_calls(self) -> "Trials":
        """With each trial right after its `earlier_calls`."""
        trials = self.anew(self.check, self.domain)
        trials._before = lambda own, recipe: [
            judged(own.session, own.check, each) for each in earlier_calls(own.domain, recipe)
        ]
        return trials

    def features(self, recipe: Recipe) -> Features:
        """Of its case, without a call of the backend."""
        if self._facts[0] != recipe.key:
            operator = self.domain.operator
            self._facts = recipe.key, features_of(operator, build(operator, recipe))
            self._left -= min(recipe.rows / ROWS_PER_UNIT, MOST_UNITS) / 10
        return self._facts[1]

    def affords(self, recipe: Recipe) -> bool:
        return (
            not self.exhausted
            and self.domain.contains(recipe)
            and work_of(self.domain.operator, recipe) <= self.most_work
            and self.session.affords(recipe, _CALLS_TO_EXPLAIN)
            and (not self.compiles or self._shapes_left > 0 or self._shape_of(recipe) in self.session.shapes)
        )

    def _shape_of(self, recipe: Recipe) -> object:
        return shape_of(self.domain.operator, recipe, self.session.support(recipe.op).form.is_padded)

    def like_in_shape(self, recipe: Recipe, random: Random, other_values: bool) -> Recipe:
        if other_values:
            recipe = recipe.plain.choosing(values=random.choice(self.domain.axes["values"]))
        return of_the_same_shape(self.domain, recipe, self.session.support(recipe.op).form.is_padded, random)

    @property
    def exhausted(self) -> bool:
        return self._left <= 0 or time.monotonic() > self.until

    @property
    def half_spent(self) -> bool:
        return self._left <= BUDGET / 2

    def renew_budget(self) -> None:
        self._left, self._shapes_left = BUDGET, NEW_SHAPES

    def run(self, recipe: Recipe) -> Trial | None:
        """None if the recipe is outside the domain or too costly, or the budget is spent."""
        recipe = recipe if self.domain.operator.has_rows else replace(recipe, lengths=(1,))
        if recipe.key in self._done:
            return self._done[recipe.key]
        if not self.affords(recipe):
            return None
        expense, work = self.session.expense, work_of(self.domain.operator, recipe)
        if self.compiles and self._shape_of(recipe) not in self.session.shapes:
            self._shapes_left -= 2 if recipe.choices.get("upstream") else 1
        with self.session.in_haste():
            self._before(self, recipe)
            trial = judged(self.session, self.check, recipe)
        if self._facts[0] == recipe.key and not trial.is_large:
            trial.features = self._facts[1]
        elements = elements_of(trial.case)
        units = max(recipe.rows / ROWS_PER_UNIT + elements / ELEMENTS_PER_UNIT, work / WORK_PER_UNIT)
        self._left -= 1 + min(units, MOST_UNITS) + self.session.expense - expense
        if elements < _MOST_KEPT_ELEMENTS:
            self._done[recipe.key] = trial
        return trial

    def shows_fault(self, trial: Trial) -> bool:
        return isinstance(trial.verdict, Failure) and self._is_same_fault(trial)

    def failing(self, recipe: Recipe, seeds: int = 1) -> Trial | None:
        """The first of its `attempts` that shows the fault."""
        attempts = self.attempts(recipe, seeds)
        return attempts[-1] if attempts and self.shows_fault(attempts[-1]) else None

    def is_dependable(self, trial: Trial) -> bool:
        """Whether it fails clearly, and with other values too."""
        others = (replace(trial.recipe, seed=trial.recipe.seed + n) for n in (1, 2, 3))
        return trial.share >= CLEAR_SHARE and (trial.is_large or all(map(self.failing, others)))

    def attempts(self, recipe: Recipe, seeds: int) -> list[Trial]:
        """The recipe with one seed after another, until one does not pass: a small case can pass by luck."""
        trials = []
        for number in range(seeds):
            if (trial := self.run(replace(recipe, seed=recipe.seed + number))) is None:
                break
            trials.append(trial)
            if trial.is_large or not isinstance(trial.verdict, Passed):
                break
        return trials
