"""Reduces a failing recipe until no single step makes it simpler.

Hypothesis's own shrinker is not used: a step here can cost a process or a timeout, so the steps need a budget,
and the case has to stay outside the conditions of the faults already found.
"""

from collections.abc import Callable, Collection
from dataclasses import replace

from lodcheck.conformance.cases.recipe import Lengths, Recipe
from lodcheck.conformance.explain.trials import CLEAR_SHARE, Trial, Trials

_SMALLEST: tuple[Lengths, ...] = ((1,), (0,), (2,), (1, 1), (1, 2), (2, 1), (0, 1), (1, 0), (3,), (2, 2))
_FEW = 10


def shrink(trials: Trials, failing: Trial) -> Trial:
    return _Shrinker(trials, failing).run()


def _size(lengths: Lengths) -> tuple[object, ...]:
    # An empty sequence is a special case, so it has to earn its place.
    return len(lengths), lengths.count(0), sum(lengths), lengths


class _Shrinker:
    def __init__(self, trials: Trials, failing: Trial) -> None:
        self._trials, self._best = trials, failing
        self._seeds = 3 if failing.failure.kind == "fail" else 1
        # A case at the very edge of its allowance would not replay on another machine.
        self._least_share = min(failing.share, CLEAR_SHARE) / 2

    @property
    def _recipe(self) -> Recipe:
        return self._best.recipe

    def run(self) -> Trial:
        if simplest := self._trials.domain.simplest():
            for lengths in ((1,), self._recipe.lengths):
                if self._accept(replace(self._recipe, choices=simplest, lengths=lengths)):
                    break
        before = None
        while before is not self._best:
            before = self._best
            # Lengths come after the first axes: a narrow or mild case may need its steps to show the fault.
            self._simplify_choices(skip=self._trials.domain.operator.sizes)
            self._simplify_lengths()
            self._simplify_choices()
        return self._best

    def _accept(self, recipe: Recipe) -> bool:
        attempts = self._trials.attempts(recipe, self._seeds)
        if attempts and self._trials.shows_fault(attempts[-1]) and attempts[-1].share >= self._least_share:
            self._best = attempts[-1]
            return True
        return False

    def _accept_lengths(self, lengths: Lengths) -> bool:
        return _size(lengths) < _size(self._recipe.lengths) and self._accept(
            replace(self._recipe, lengths=lengths)
        )

    def _simplify_choices(self, skip: Collection[str] = ()) -> None:
        for axis, values in self._trials.domain.axes.items():
            current = self._recipe[axis]
            simpler = values[: values.index(current)] if current in values else values
            if axis not in skip:
                any(self._accept(self._recipe.choosing(**{axis: value})) for value in simpler)

    def _simplify_lengths(self) -> None:
        if any(self._accept_lengths(lengths) for lengths in _SMALLEST):
            return
        self._descend(lambda lengths: len(lengths), lambda lengths, count: lengths[:count])
        self._descend(lambda lengths: len(lengths), lambda lengths, count: lengths[-count:])
        self._accept_lengths(tuple(max(length, 1) for length in self._recipe.lengths))
        self._descend(max, lambda lengths, cap: tuple(min(length, cap) for length in lengths))
        if len(self._recipe.lengths) > _FEW:
            return
        for n in reversed(range(len(self._recipe.lengths))):
            self._accept_lengths(self._recipe.lengths[:n] + self._recipe.lengths[n + 1 :])
        for n in range(len(self._recipe.lengths)):
            self._descend_one(n)

    def _descend_one(self, n: int) -> None:
        self._descend(
            lambda lengths: lengths[n], lambda lengths, value: (*lengths[:n], value, *lengths[n + 1 :])
        )

    def _descend(self, measure: Callable[[Lengths], int], cut: Callable[[Lengths, int], Lengths]) -> None:
        """Bisect a number down to where the failure begins. One less is tried early: limits are often exact."""
        lengths = self._recipe.lengths
        passing, failing = 1, measure(lengths)
        if failing <= 1 or self._accept_lengths(cut(lengths, 1)):
            return
        if failing > _FEW and not self._accept_lengths(cut(lengths, failing - 1)):
            self._accept_lengths(cut(lengths, failing // 2))
            return
        while failing - passing > 1:
            middle = (passing + failing) // 2
            if self._accept_lengths(cut(lengths, middle)):
                failing = middle
            else:
                passing = middle
