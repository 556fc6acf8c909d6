"""Tests conditions on fresh cases, on both sides of each, and infers them anew from what refutes them."""

import math
from collections.abc import Iterator
from dataclasses import replace

from lodcheck.conformance.cases.features import COUNTS, is_count, is_magnitude
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.explain.certainty import FEWEST_LARGE, narrowed
from lodcheck.conformance.explain.extents import between, extent, resized
from lodcheck.conformance.explain.fresh import Fresh
from lodcheck.conformance.explain.inference import Inference, counted, infer, informative
from lodcheck.conformance.explain.kinship import differences
from lodcheck.conformance.explain.magnitudes import band, threshold
from lodcheck.conformance.explain.probing import Base, Evidence, probe_along, widened
from lodcheck.conformance.explain.scope import plain_scope
from lodcheck.conformance.explain.shrinking import shrink_within
from lodcheck.conformance.explain.trials import CLEAR_SHARE, Trial, Trials
from lodcheck.reports.model.conditions import BANDS, Condition, Value, all_hold
from lodcheck.reports.model.run import is_by_chance

_FIRST_INSIDE, _PLAIN, _INSIDE = 6, 20, 16
_TO_SAY_ALWAYS = 40  # a fault that one case in ten hides gets past so many once in 70 times
_FEWEST_OUTSIDE, _MOST_OUTSIDE = 6, 40
_DRAWS = 3  # for each case that is wanted outside: a draw may miss its aims
_CHANCE = 0.01  # that so many cases outside a condition all pass, if it plays no part
_MOST_ROUNDS, _MOST_BRIDGES, _CARRIERS = 60, 6, 4


def challenge(trials: Trials, base: Base, evidence: Evidence) -> tuple[Evidence, Inference]:
    """The conditions that stood the test, and all the evidence."""
    return _Challenge(trials, base, evidence).run()


def failing_share(evidence: Evidence, conditions: list[Condition]) -> float | None:
    """Of the fresh cases that meet the conditions. Any other case that meets them and passes counts once."""
    failed, plain = (
        [fails for trial, fails in own if all_hold(conditions, trial.features)]
        for own in (evidence.fresh, evidence.plain)
    )
    if not (failed := failed or plain):
        return None
    others = informative(
        evidence.passing + [t for t, fails in evidence.plain if not fails], evidence.failing[0]
    )
    failed += [False] if all(failed) and any(all_hold(conditions, t.features) for t in others) else []
    return math.floor(100 * sum(failed) / len(failed)) / 100


def shows_by_chance(evidence: Evidence, conditions: list[Condition]) -> bool:
    return is_by_chance(failing_share(evidence, conditions))


class _Challenge:
    def __init__(self, trials: Trials, base: Base, evidence: Evidence) -> None:
        self._trials, self._base, self._evidence = trials, base, evidence
        self._smallest, self._fresh = evidence.failing[0], Fresh(trials, base)
        self._proposed: list[Condition] = []
        self._barred: set[Condition] = set()  # no case could be made to test them
        self._upheld: set[object] = set()  # conditions, and values that a condition leaves out
        self._bisected: set[object] = set()
        self._probed: set[str] = set()  # axes
        self._bridges = 0

    def run(self) -> tuple[Evidence, Inference]:
        if held := next((trial for trial in self._evidence.failing if trial.recipe.triggers), None):
            self._proposed, more = band(self._trials, self._base, held)
            self._evidence += more
        plain, inside = (FEWEST_LARGE,) * 2 if self._smallest.is_large else (_PLAIN, _INSIDE)
        for _ in range(_MOST_ROUNDS):
            conditions = self._inferred()
            # Each step says whether it has learnt something that may change the conditions.
            if self._trials.exhausted or not (
                any(map(self._probe, conditions))
                or self._inside(conditions, min(plain, _FIRST_INSIDE), plain=True)
                or any(self._bisect(each, conditions) for each in conditions)
                or any(self._outside(each, conditions) for each in conditions)
                or self._inside(conditions, plain, plain=True)
                or self._inside(conditions, inside, plain=False)
                or self._doubt(conditions)
            ):
                break
        conditions = self._inferred()
        kept = [
            each for each in conditions if each in self._upheld or self._stands_untested(each, conditions)
        ]
        if shows_by_chance(self._evidence, kept):
            kept = [each for each in kept if not self._may_only_set_the_odds(each)]
        return self._with_scope(kept), counted(kept, self._evidence.failing, self._evidence.passing)

    def _may_only_set_the_odds(self, condition: Condition) -> bool:
        """A large batch seldom has a rare value in the place that matters, and a small one seldom has it at all."""
        operator, name = self._smallest.operator, condition.feature
        if name not in operator.open_sizes and not is_count(operator, name):
            return False
        if not self._base.dependable and self._base.share >= CLEAR_SHARE:  # far off, on one seed alone
            return True
        return condition.min is None and (condition.max is not None or name not in operator.open_sizes)

    @property
    def _is_costly(self) -> bool:
        return self._trials.compiles or self._smallest.is_large or self._base.failure.kind != "fail"

    def _doubt(self, conditions: list[Condition]) -> bool:
        """More cases, if all have failed. Without conditions, those that would go outside them are spare."""
        if self._is_costly or failing_share(self._evidence, conditions) != 1:
            return False
        return self._inside(conditions, _TO_SAY_ALWAYS * (1 if conditions else 2), plain=False)

    def _with_scope(self, conditions: list[Condition]) -> Evidence:
        evidence, trials = self._evidence, self._trials
        if self._is_costly or failing_share(evidence, conditions) in (None, 1):
            return evidence
        trials.renew_budget()
        evidence.scope = plain_scope(trials, self._base, conditions)
        return narrowed(trials, self._base, evidence, conditions)

    def _inferred(self) -> list[Condition]:
        return infer(self._evidence.failing, self._evidence.passing, self._proposed, self._barred).conditions

    def _stands_untested(self, condition: Condition, conditions: list[Condition]) -> bool:
        """Where cases are too costly for more, one that breaks only this condition and passes must do."""
        others = [each for each in conditions if each != condition]
        return not self._base.is_faint and any(
            all_hold(others, trial.features) and not condition.holds(trial.features)
            for trial in self._evidence.passing
        )

    def _models(self) -> list[Trial]:
        """The failing trials that fresh cases take after."""
        failing = [trial for trial in self._evidence.failing if not trial.recipe.span]
        return [trial for trial in failing if not trial.is_large] or failing

    def _probe(self, condition: Condition) -> bool:
        """Every other value of an attribute that was left at its default. To refute them one by one takes long."""
        axis, domain = condition.feature, self._trials.domain
        if axis in self._probed or axis not in domain.operator.seldom_changed:
            return False
        self._probed.add(axis)
        if self._base.recipe[axis] != domain.axes[axis][0]:
            return False
        more = probe_along(self._trials, self._base, axis)
        self._evidence += more
        return bool(more.failing)

    def _inside(self, conditions: list[Condition], wanted: int, plain: bool) -> bool:
        """A plain case that passes is the likeliest to show a condition that is missing."""
        evidence = self._evidence
        evidence.scope = plain_scope(self._trials, self._base, conditions)
        tried, aims = (evidence.plain, conditions + evidence.scope) if plain else (evidence.fresh, conditions)
        for _ in range(wanted - sum(all_hold(aims, trial.features) for trial, _ in tried)):
            recipe = self._fresh.draw(dict.fromkeys(aims, True), self._models(), 0.0)
            if not (recipe and (trial := self._trials.run(recipe)) and informative([trial], self._smallest)):
                continue
            if self._trials.shows_fault(trial):
                tried.append((trial, True))
                evidence.failing.append(trial)
            elif trial.gets_past(self._base.failure):
                tried.append((trial, False))
                if self._base.is_cleared_by(trial) and self._bridges < _MOST_BRIDGES:
                    self._bridge(trial, conditions)
                    return True
        return False

    def _bridge(self, passing: Trial, conditions: list[Condition]) -> None:
        """Takes a passing case towards the failing base, to leave only the difference that makes it pass."""
        self._bridges += 1
        base, evidence = self._base.recipe, self._evidence
        if twin := self._trials.failing(passing.recipe, 1 + self._base.seeds):  # it is the values
            evidence.failing.append(twin)
            evidence.passing.append(passing)
            return
        for name in ("dtype", *self._trials.domain.axes, "lengths"):
            recipe = passing.recipe
            if name in base.choices:
                nearer = recipe.choosing(**{name: base[name]})
            else:
                nearer = replace(recipe, **{name: getattr(base, name)})
            if nearer == recipe or not (attempts := self._trials.attempts(nearer, self._base.seeds)):
                continue
            if not all_hold(conditions, attempts[-1].features):
                continue
            if self._trials.shows_fault(attempts[-1]):
                evidence.failing.append(attempts[-1])
            elif all(map(self._base.is_cleared_by, attempts)) and informative(attempts, self._smallest):
                passing = attempts[-1]
        evidence.passing.append(passing)

    def _outside(self, condition: Condition, conditions: list[Condition]) -> bool:
        if condition in self._upheld:
            return False
        others = [each for each in conditions if each != condition]
        aims, tested = dict.fromkeys(others, True) | {condition: False}, False
        for fixed, wanted in self._sides(condition, conditions):
            if (side := (condition.feature, *fixed.values())) in self._upheld:
                tested = True
                continue
            passed = 0
            for number in range(_DRAWS * wanted):
                # Near a failing case it has the best chance to fail. Far from one, it tests more.
                recipe = self._fresh.draw(aims, self._models(), 0.7 if number % 2 else 0.2, **fixed)
                if recipe is None and (self._trials.exhausted or (number and not passed)):
                    break
                if not (recipe and (trial := self._trials.run(recipe))):
                    continue
                if self._trials.shows_fault(trial) and self._refutes(trial, condition, others):
                    return True
                passed += trial.gets_past(self._base.failure)
                if passed >= wanted or (number + 1 >= wanted and not passed):
                    break
            tested |= passed > 0
            if fixed and tested:
                self._upheld.add(side)
        if not self._trials.exhausted:
            (self._upheld.add if tested else self._barred.add)(condition)
        return not tested

    def _sides(
        self, condition: Condition, conditions: list[Condition]
    ) -> Iterator[tuple[dict[str, Value], int]]:
        """Each value that it leaves out, if they can be listed, and how many cases must pass there."""
        share = min(max(failing_share(self._evidence, conditions) or 0, 0.1), 0.99)
        wanted = min(max(math.ceil(math.log(_CHANCE) / math.log(1 - share)), _FEWEST_OUTSIDE), _MOST_OUTSIDE)
        if self._smallest.is_large:
            wanted = 2
        domain, name = self._trials.domain, condition.feature
        values = self._base.dtypes if name == "dtype" else domain.axes.get(name, ())
        left_out = [value for value in values if not condition.holds({name: value})]
        if name in BANDS:  # other kinds of values miss a band most easily, and may pass for any reason
            yield {"values": domain.axes["values"][0]}, wanted
        if not left_out or name in domain.operator.open_sizes:
            yield {}, wanted
        else:
            yield from (({name: value}, max(wanted // min(len(left_out), 3), 1)) for value in left_out)

    def _refutes(self, failing: Trial, condition: Condition, others: list[Condition]) -> bool:
        shrunk = shrink_within(self._trials, failing, lambda trial: not condition.holds(trial.features))
        needs = differences(self._trials, self._base, self._smallest, shrunk, condition, others)
        if needs is None:
            self._evidence.failing += [failing, shrunk]
        else:
            self._fresh.frozen |= needs
            if shrunk.failure.kind != self._base.failure.kind:  # the search may never meet it again
                self._evidence.leads.append(shrunk.recipe)
        return needs is None

    def _bisect(self, condition: Condition, conditions: list[Condition]) -> bool:
        """Closes the gap between a threshold and the nearest case that passes."""
        name, operator = condition.feature, self._smallest.operator
        if condition in self._bisected or (condition.min is None) == (condition.max is None):
            return False
        self._bisected.add(condition)
        count = len(self._evidence.failing)
        if is_magnitude(name):
            failing = sorted(self._models(), key=lambda trial: abs(trial.features[name]))  # type: ignore[arg-type]
            wide = (replace(widened(self._trials, self._smallest.recipe), seed=n) for n in range(_CARRIERS))
            carriers = [failing[0], *filter(None, map(self._trials.failing, wide))]
            self._evidence += threshold(self._trials, self._base, name, carriers)
            self._bisected |= {each for each in self._inferred() if each.feature == name}
        elif name in (*COUNTS, *operator.open_sizes):
            for recipe in self._towards_passing(condition, conditions):
                if not (attempts := self._trials.attempts(recipe, self._base.seeds)):
                    break
                if self._trials.shows_fault(attempts[-1]):
                    self._evidence.failing.append(attempts[-1])
                elif all(map(self._base.is_cleared_by, attempts)):
                    self._evidence.passing.append(attempts[-1])
                else:
                    break
        return len(self._evidence.failing) > count

    def _towards_passing(self, condition: Condition, conditions: list[Condition]) -> Iterator[Recipe]:
        """Recipes in the gap, as the evidence stands when each is asked for."""
        name, sign = condition.feature, 1 if condition.min is None else -1
        others = [each for each in conditions if each != condition]
        while True:
            edge = max(self._evidence.failing, key=lambda trial: sign * extent(trial.recipe, name)).recipe
            passing = [extent(t.recipe, name) for t in self._evidence.passing if all_hold(others, t.features)]
            beyond = [value for value in passing if sign * value > sign * extent(edge, name)]
            nearest = min(beyond, key=lambda value: sign * value, default=extent(edge, name))
            gap = between(extent(edge, name), nearest, self._trials.domain.limits.get(name))
            if sign > 0 and name in self._smallest.operator.open_sizes and nearest % 8 == 0 and beyond:
                gap += [nearest + 1] * (
                    nearest + 1 not in passing
                )  # it may pass only as a whole number of tiles
            recipes = (resized(edge, name, value) for value in gap)
            fitting = (
                r for r in recipes if self._trials.affords(r) and all_hold(others, self._trials.features(r))
            )
            if not (recipe := next(fitting, None)):
                return
            yield recipe
