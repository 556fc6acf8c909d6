"""Runs the cases of one explanation, each once and within a budget."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from lodcheck.conformance.cases.affording import ORDINARY_WORK, work_of
from lodcheck.conformance.cases.building import build
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.features import features_of
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.cases.shapes import shape_of
from lodcheck.conformance.checks import Check
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Failure, Passed, Verdict
from lodcheck.conformance.operators.case import Case, elements_of
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reports.model.conditions import Features, storable
from lodcheck.reports.model.run import CLEAR_SHARE, NAN_IN_THE_PADDING

# In small calls. Work is counted as well as time, so that a seed gives the same findings unless the kernel is slow.
BUDGET = 2000
_LARGE_COST, _HIGHEST_COST = 10, 100  # of one case; the second leaves even the largest a few trials
_ROWS_A_CALL, _ELEMENTS_A_CALL, _WORK_A_CALL = 150, 10_000, ORDINARY_WORK / 5
_NEW_SHAPES = 16  # that a kernel which compiles is given
_CALLS_TO_EXPLAIN = 200


@dataclass(eq=False)
class Trial:
    """A case and its verdict."""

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

    @cached_property
    def cost(self) -> float:
        """What judging the case costs, counted in calls on small cases."""
        size = self.recipe.rows / _ROWS_A_CALL + elements_of(self.case) / _ELEMENTS_A_CALL
        return min(1 + max(size, work_of(self.operator, self.recipe) / _WORK_A_CALL), _HIGHEST_COST)

    @property
    def is_large(self) -> bool:
        """Whether only a few like it can be afforded."""
        return self.cost >= _LARGE_COST

    @property
    def share(self) -> float:
        """The trial's error over its allowance. A failure that is not a matter of degree counts as infinite."""
        if isinstance(self.verdict, Passed):
            return self.verdict.share or 0.0
        mismatch = self.verdict.mismatch if isinstance(self.verdict, Failure) else None
        is_measured = mismatch and mismatch.allowance > 0 and mismatch.error < math.inf
        return mismatch.error / mismatch.allowance if mismatch and is_measured else math.inf

    def errs_like(self, other: "Trial") -> bool:
        """Whether both may show one fault. To lose a NaN and to overflow are opposite errors."""
        mismatches = [each for trial in (self, other) if (each := trial.failure.mismatch)]
        sides = {(math.isfinite(each.expected), math.isfinite(each.actual)) for each in mismatches}
        return self.failure.signature == other.failure.signature and sides != {(True, False), (False, True)}

    def gets_past(self, failure: Failure) -> bool:
        """Whether it came beyond the point of that failure: a call that returns wrong values did not crash."""
        if isinstance(self.verdict, Failure):
            return _stage(self.verdict) > _stage(failure)
        return isinstance(self.verdict, Passed)


def _stage(failure: Failure) -> tuple[bool, ...]:
    is_otherwise_right = failure.symptom == NAN_IN_THE_PADDING  # both passes were, with finite padding
    return is_otherwise_right, failure.phase == "backward", failure.kind == "fail", bool(failure.mismatch)


def judged(session: Session, check: Check, recipe: Recipe, case: Case | None = None) -> Trial:
    operator = session.operators[recipe.op]
    recipe = recipe if operator.has_rows else replace(recipe, lengths=(1,))
    case = case or build(operator, recipe)
    if session.compiling.get(recipe.op):
        session.shapes.add(shape_of(operator, recipe, session.support(recipe.op).form.is_padded))
    return Trial(operator, recipe, case, check.judge(session, case))


class Trials:
    """Judges recipes near `first`, a failing trial. `is_same_fault` says whether another failure is like it.

    They get a `portion` of the usual work and of the seconds.
    """

    def __init__(
        self,
        session: Session,
        check: Check,
        domain: Domain,
        first: Trial,
        is_same_fault: Callable[[Trial], bool],
        seconds: float,
        portion: float = 1.0,
    ) -> None:
        self.session, self.check, self.domain, self.operator = session, check, domain, domain.operator
        self.compiles = session.compiling.get(self.operator.name, False)
        self.done: dict[object, Trial] = {}
        self.before_each: Callable[[Recipe], object] = lambda recipe: None
        self._is_same_fault, self._seconds, self._budget = is_same_fault, portion * seconds, portion * BUDGET
        self._most_work = max(4 * ORDINARY_WORK, work_of(self.operator, first.recipe))
        self._calls, self._new_shapes, self._elapsed = 0.0, 0, 0.0
        self._share, self._until = 1.0, math.inf
        self._built: tuple[object, Case, Features] | None = None

    @contextmanager
    def spending(self, share: float) -> Iterator[None]:
        """The steps within may go on until this share of the whole budget is spent."""
        started = time.monotonic()
        self._share, self._until = share, started + share * self._seconds - self._elapsed
        try:
            yield
        finally:
            self._elapsed += time.monotonic() - started

    @property
    def exhausted(self) -> bool:
        return self._calls >= self._share * self._budget or time.monotonic() > self._until

    def affords(self, recipe: Recipe) -> bool:
        return (
            not self.exhausted
            and self.domain.contains(recipe)
            and work_of(self.operator, recipe) <= self._most_work
            and self.session.affords(recipe, _CALLS_TO_EXPLAIN)
            and not (self._needs_compiling(recipe) and self._new_shapes >= self._share * _NEW_SHAPES)
        )

    def _needs_compiling(self, recipe: Recipe) -> bool:
        is_padded = self.session.support(recipe.op).form.is_padded
        return self.compiles and shape_of(self.operator, recipe, is_padded) not in self.session.shapes

    def features(self, recipe: Recipe) -> Features:
        """The features of a recipe's case, without a call of the backend."""
        case = build(self.operator, recipe)
        self._built = recipe.key, case, features_of(self.operator, case, has_failed=True)
        self._calls += Trial(self.operator, recipe, case, Passed()).cost / 10
        return self._built[2]

    def run(self, recipe: Recipe) -> Trial | None:
        """Judges a recipe. None if it is outside the domain or too costly, or the budget is spent."""
        recipe = recipe if self.operator.has_rows else replace(recipe, lengths=(1,))
        if recipe.key in self.done or not self.affords(recipe):
            return self.done.get(recipe.key)
        self._new_shapes += self._needs_compiling(recipe)
        expense, built = self.session.expense, self._built
        built = built if built and built[0] == recipe.key else None
        with self.session.with_few_runs():
            self.before_each(recipe)
            trial = self.done[recipe.key] = judged(self.session, self.check, recipe, built and built[1])
        if built:
            trial.features = built[2]
        self._calls += trial.cost + self.session.expense - expense
        if trial.cost == _HIGHEST_COST and isinstance(
            trial.verdict, Passed
        ):  # its arrays would fill the memory
            trial.features, trial.case = (
                storable(trial.features, ()),
                replace(trial.case, inputs={}, grads={}),
            )
        return trial

    def shows_fault(self, trial: Trial) -> bool:
        return isinstance(trial.verdict, Failure) and self._is_same_fault(trial)

    def failing(self, recipe: Recipe, seeds: int = 1) -> Trial | None:
        """The recipe's trial, if it shows the fault.

        Further seeds are tried while they pass, since a small case can pass by luck.
        """
        for number in range(seeds):
            trial = self.run(replace(recipe, seed=recipe.seed + number))
            if trial and self.shows_fault(trial):
                return trial
            if trial is None or trial.is_large or not isinstance(trial.verdict, Passed):
                break
        return None

    def is_dependable(self, trial: Trial) -> bool:
        """Whether it fails clearly, and with other values too."""
        others = (replace(trial.recipe, seed=trial.recipe.seed + n) for n in (1, 2, 3))
        return trial.share >= CLEAR_SHARE and (trial.is_large or all(map(self.failing, others)))
