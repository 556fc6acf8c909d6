"""Step 1, shrink: reduces a failing recipe until no single change makes it simpler.

Hypothesis's own shrinker is not used: a step here can cost a process or a timeout, so the steps need a budget,
and the case has to stay outside the conditions of the faults already found.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from lodcheck.conformance.cases.every_value import EVERY_VALUE
from lodcheck.conformance.cases.recipe import Lengths, Recipe
from lodcheck.conformance.execution.verdict import Passed
from lodcheck.conformance.explain.extents import between, extent, resized
from lodcheck.conformance.explain.trials import Trial, Trials
from lodcheck.conformance.operators.case import elements_of
from lodcheck.reports.model.conditions import Value
from lodcheck.reports.model.run import CLEAR_SHARE

_SMALLEST: tuple[Lengths, ...] = ((1,), (0,), (2,), (1, 1), (1, 2), (2, 1), (0, 1), (1, 0), (3,), (2, 2))
# Where a fault that shows by luck shows best: with nothing in the way, or with errors piled up.
_PLAIN: tuple[Lengths, ...] = ((2,), (1, 1), (1024,))
_FEW = 10
_PAST_A_TILE = (5, 9, 17, 33, 65)


def shrink(trials: Trials, failing: Trial) -> Trial:
    shrinker = _Shrinker(trials, failing)
    shrinker.halve_sweep()
    shrinker.run()
    if shrinker.start_over():
        shrinker.run()
    return shrinker.best


def shrink_within(trials: Trials, failing: Trial, allowed: Callable[[Trial], bool]) -> Trial:
    """Shrinks a failing case quickly, and only to cases that are allowed."""
    shrinker = _Shrinker(trials, failing, allowed)
    shrinker.halve_sweep()
    shrinker.halve()
    shrinker.simplify()
    return shrinker.best


def _size(lengths: Lengths) -> tuple[object, ...]:
    # An empty sequence is a special case, so it has to earn its place.
    return len(lengths), lengths.count(0), sum(lengths), lengths


class _Shrinker:
    def __init__(
        self, trials: Trials, failing: Trial, allowed: Callable[[Trial], bool] | None = None
    ) -> None:
        self._trials, self.best, self._allowed = trials, failing, allowed
        self._domain, self._sizes = trials.domain, trials.domain.operator.sizes
        self._seeds = 3 if failing.failure.kind == "fail" and not allowed else 1
        # A case at the very edge of its allowance would not replay on another machine.
        self._least_share = 0 if allowed else min(failing.share, CLEAR_SHARE) / 2

    @property
    def _recipe(self) -> Recipe:
        return self.best.recipe

    def run(self) -> None:
        simplest = self._domain.simplest() or self._recipe.choices
        if not self._accept(replace(self._recipe, choices=simplest, lengths=(1,))):
            self.halve()
            self._accept(replace(self._recipe, choices=simplest))
        before = None
        while before is not self.best:
            before = self.best
            self.simplify()

    def halve(self) -> None:
        """A large case comes down by halves first, so that each later trial costs little."""
        if self.best.is_large and any(self._accept_lengths(lengths) for lengths in _SMALLEST[:5]):
            return
        for name in (*self._sizes, "sequences", "max_length"):
            while self.best.is_large and (whole := extent(self._recipe, name)) > 2:
                half = whole // 2 + whole % 2  # one past a power of two stays so
                allowed: Sequence[Any] = self._domain.limits.get(name, (half,))
                half = max((each for each in allowed if each <= half), default=whole)
                if half == whole or not self._accept(resized(self._recipe, name, half)):
                    break

    def halve_sweep(self) -> None:
        """A stretch of the walk through a dtype comes down to the one value that fails."""
        for name in (*self._domain.operator.free_sizes[:1], "rows"):
            while self._recipe["values"] == EVERY_VALUE and (whole := extent(self._recipe, name)) > 1:
                recipe, half = self._recipe, whole // 2
                later = replace(recipe, seed=recipe.seed + elements_of(self.best.case) // whole * half)
                halves = resized(recipe, name, half), resized(later, name, whole - half)
                if not any(self._accept(each, 1) for each in halves):
                    break

    def simplify(self) -> None:
        # Lengths come after the first axes: a narrow or mild case may need its steps to show the fault.
        if not self.best.is_large:
            self._simplify_choices(skip=self._sizes)
        self._simplify_lengths()
        self._simplify_choices()

    def start_over(self) -> bool:
        """A case that fails by luck is wide only to have more chances. Other values or one long sequence may do."""
        recipe, operator = self._recipe, self._domain.operator
        narrow = recipe.choosing(**{size: self._domain.axes[size][0] for size in self._sizes})
        is_plain = narrow == recipe and len(recipe.lengths) <= 2 and recipe.rows <= _FEW
        if is_plain or self.best.failure.mismatch is None or self._trials.is_dependable(self.best):
            return False
        regimes = [each for each in self._domain.axes["values"] if each in operator.regimes]
        candidates = [
            replace(narrow, lengths=lengths, seed=0).choosing(values=regime)
            for lengths in _PLAIN
            for regime in dict.fromkeys([recipe["values"], *regimes])
        ]
        for share in (CLEAR_SHARE / 2, self._least_share):  # a clear failure, if there is one
            self._least_share = share
            if any(self._accept(each, 2 * self._seeds if each.rows <= _FEW else 1) for each in candidates):
                return True
        return False

    def _accept(self, recipe: Recipe, seeds: int = 0) -> bool:
        """Tries a smaller recipe with a few seeds, since a small case can pass, or fail only just, by luck."""
        for number in range(seeds or self._seeds):
            trial = self._trials.run(replace(recipe, seed=recipe.seed + number))
            if trial and self._trials.shows_fault(trial):
                if trial.share >= self._least_share and (not self._allowed or self._allowed(trial)):
                    self.best = trial
                    return True
            elif not (trial and isinstance(trial.verdict, Passed)):
                break
            if trial.is_large:
                break
        return False

    def _accept_lengths(self, lengths: Lengths) -> bool:
        return _size(lengths) < _size(self._recipe.lengths) and self._accept(
            replace(self._recipe, lengths=lengths)
        )

    def _simplify_choices(self, skip: Collection[str] = ()) -> None:
        for axis, values in self._domain.axes.items():
            if axis in skip:
                continue
            if axis in self._sizes:
                self._simplify_size(axis, [value for value in values if isinstance(value, int)])
                continue
            current = self._recipe[axis]
            simpler = values[: values.index(current)] if current in values else values
            any(self._accept(self._recipe.choosing(**{axis: value})) for value in simpler)

    def _simplify_size(self, size: str, drawn: list[int]) -> None:
        for pair in self._domain.operator.equal_sizes:
            if size in pair and self._recipe[pair[0]] == self._recipe[pair[1]]:  # the fault may need that
                smaller = [value for value in sorted(drawn) if value < self._recipe[size]][:_FEW]
                any(self._accept(self._recipe.choosing(**dict.fromkeys(pair, value))) for value in smaller)
        cut = partial(resized, self._recipe, size)
        any(self._accept(cut(value)) for value in sorted(drawn) if value < self._recipe[size])
        if passing := [value for value in drawn if value < self._recipe[size]]:  # the limit may lie between
            self._bisect(max(passing), self._recipe[size], cut, supported=self._domain.limits.get(size))

    def _simplify_lengths(self) -> None:
        if any(self._accept_lengths(lengths) for lengths in _SMALLEST):
            return
        recipe = self._recipe
        # Is it the sequences that count, or the rows? Asked first, since each step here is costly.
        many = self.best.is_large and len(recipe.lengths) > _FEW
        if many and max(recipe.lengths) > 1 and not self._accept_lengths((1,) * len(recipe.lengths)):
            self._descend("rows")
            if self.best.is_large:
                return
        self._descend("sequences")
        lengths = self._recipe.lengths
        self._bisect(0, len(lengths), lambda count: replace(self._recipe, lengths=lengths[-count:]), True)
        self._accept_lengths(tuple(max(length, 1) for length in self._recipe.lengths))
        self._descend("max_length")
        if len(self._recipe.lengths) > _FEW:
            return
        for n in reversed(range(len(self._recipe.lengths))):
            self._accept_lengths(self._recipe.lengths[:n] + self._recipe.lengths[n + 1 :])
        for n in range(len(self._recipe.lengths)):
            self._descend_one(n)

    def _descend(self, count: str) -> None:
        self._bisect(0, extent(self._recipe, count), partial(resized, self._recipe, count))
        # A fault in the rest after whole tiles passes at their multiples, where bisecting stops.
        if (own := extent(self._recipe, count)) % 8 == 1:
            any(
                self._accept(resized(self._recipe, count, value)) for value in _PAST_A_TILE if value < own - 1
            )

    def _descend_one(self, n: int) -> None:
        recipe, lengths = self._recipe, self._recipe.lengths
        self._bisect(
            0, lengths[n], lambda value: replace(recipe, lengths=(*lengths[:n], value, *lengths[n + 1 :]))
        )

    def _bisect(
        self,
        passing: int,
        failing: int,
        cut: Callable[[int], Recipe],
        doubt: bool = False,
        supported: Sequence[Value] | None = None,
    ) -> None:
        """Lowers a number to where the failure begins. With `doubt`, it does so only if one less fails too."""
        if failing <= 1 or (not passing and self._accept(cut(1))):
            return
        if doubt and not self._accept(cut(failing - 1)):
            return
        passing = max(passing, 1)
        while (numbers := between(passing, failing, supported)) and not self._trials.exhausted:
            if self._accept(cut(numbers[0])):
                failing = numbers[0]
            else:
                passing = numbers[0]
