"""Step 5, measure: counts how fresh cases fare inside the conditions and just outside each."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice

from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.cases.features import FeatureType
from lodcheck.conformance.execution.verdict import Passed
from lodcheck.conformance.explain.evidence import Evidence, breaking_only
from lodcheck.conformance.explain.fitting import CHANCE
from lodcheck.conformance.explain.fresh import Fresh
from lodcheck.conformance.explain.same_fault import admit
from lodcheck.conformance.explain.trials import Trial
from lodcheck.conformance.explain.varying import dtypes_of
from lodcheck.reports.model.conditions import Condition, Value
from lodcheck.reports.model.run import DEPENDABLE_RATE

FIRST_INSIDE, _INSIDE, _FEWEST_OUTSIDE, _MOST_OUTSIDE, _LARGE_CASES = 8, 32, 12, 40, 3
_LUCK = 0.25  # that one failure may have had, so that a single one does not pass for a rule


def measure(evidence: Evidence, fresh: Fresh, conditions: Sequence[Condition]) -> bool:
    """Whether the conditions stand. It stops as soon as they must be fitted again."""
    is_large = evidence.smallest.is_large
    return (
        _sample_inside(evidence, fresh, conditions, _LARGE_CASES if is_large else FIRST_INSIDE)
        and all(_sample_outside(evidence, fresh, each, conditions) for each in conditions)
        and (is_large or _sample_inside(evidence, fresh, conditions, _INSIDE))
        # The rate inside is better known now, and may call for more cases outside.
        and all(_sample_outside(evidence, fresh, each, conditions) for each in conditions)
        and not bar_unsupported(evidence, conditions)
    )


def _sample_inside(evidence: Evidence, fresh: Fresh, conditions: Sequence[Condition], wanted: int) -> bool:
    drawn = evidence.inside.setdefault(frozenset(conditions), [])
    for _ in range(wanted - len(drawn)):
        if trial := fresh.trial(dict.fromkeys(conditions, True), 0.0):
            drawn += evidence.telling([trial])
            evidence.add(trial)
        elif not drawn or evidence.trials.exhausted:
            break
    return set(evidence.fit()) == set(conditions)


def _sample_outside(
    evidence: Evidence, fresh: Fresh, condition: Condition, conditions: Sequence[Condition]
) -> bool:
    """Tries near misses, which break this condition alone. A failure among them widens it, or is set aside."""
    left_out = _values_left_out(evidence, condition)
    needed = math.log(CHANCE) / math.log(1 - min(max(evidence.rate(conditions), 0.01), 0.99))
    wanted = min(max(math.ceil(needed), _FEWEST_OUTSIDE, 4 * len(left_out)), _MOST_OUTSIDE)
    wanted = _LARGE_CASES if evidence.smallest.is_large else wanted
    wanted -= len(breaking_only(condition, conditions, evidence.near_misses))
    aims, misses = dict.fromkeys(conditions, True) | {condition: False}, 0
    for number, fixed in enumerate(islice(cycle(left_out or [{}]), max(wanted, 0))):
        # Near a failing case it has the best chance to fail. Far from one, it tests more.
        if not (trial := fresh.trial(aims, 0.8 if (number % 3 == 2) != evidence.by_luck else 0.2, **fixed)):
            if (misses := misses + 1) > len(left_out) + 2:  # such cases can hardly be made
                break
            continue
        evidence.near_misses += evidence.telling([trial])
        if evidence.fails(trial) and admit(evidence, conditions, trial):
            return False
    return True


def _values_left_out(evidence: Evidence, condition: Condition) -> list[dict[str, Value]]:
    """The values that break the condition, if they can be listed, so that each gets its turn."""
    trials, name = evidence.trials, condition.feature
    values = dtypes_of(trials) if name == "dtype" else trials.domain.axes.get(name, ())
    is_listed = evidence.types[name] is not FeatureType.SIZE
    return [{name: value} for value in values if is_listed and not condition.holds({name: value})]


def bar_unsupported(evidence: Evidence, conditions: Sequence[Condition], is_measured: bool = True) -> bool:
    """Bars the first condition outside which cases do not fail clearly less often. Whether there is one.

    Unless it is measured, its passes are those that it was picked for, among all features. Any feature may fit a
    few passes by accident, so only variations of a failing case keep their full weight.
    """
    fresh_rate, tried = evidence.rate(conditions), evidence.tried
    counts, seeds = evidence.count(conditions, tried), {trial.recipe.seed for trial in evidence.failing}
    # Most cases outside are near a failing one. Of a rare fault, so are those inside that they compare with.
    rate = min(max(fresh_rate, counts.share or 0), 0.99, 1 - _LUCK**counts.failed_inside)

    def chance_of(outside: Sequence[Trial]) -> float:
        count, failed = len(outside), sum(map(evidence.fails, outside))
        return sum(math.comb(count, n) * rate**n * (1 - rate) ** (count - n) for n in range(failed + 1))

    odds = (FeatureType.COUNT, FeatureType.SIZE) if fresh_rate < 0.5 else (FeatureType.COUNT,)
    for condition in reversed(conditions):
        outside = breaking_only(condition, conditions, tried)
        outside = [trial for trial in outside if trial not in evidence.set_aside]
        if condition.feature == "dtype" and _passes_when_finer(evidence, outside):
            continue
        chance = chance_of(outside)
        if not is_measured:
            variations = [trial for trial in outside if trial.recipe.seed in seeds]
            chance = max(chance, min(chance * len(evidence.types), chance_of(variations)))
        # A large batch may pass only because a rare value seldom lands in the place that matters.
        sets_the_odds = (
            evidence.types[condition.feature] in odds and condition.min is None and condition.max is not None
        )
        if chance > CHANCE or (sets_the_odds and fresh_rate < DEPENDABLE_RATE):
            evidence.bar(condition)
            return True
    return False


def _passes_when_finer(evidence: Evidence, outside: Sequence[Trial]) -> bool:
    """Whether a case with a finite error passes in a wider dtype. That is no luck: there it would stand out more."""
    return any(
        replace(passed.recipe, dtype=failed.recipe.dtype) == failed.recipe
        and DTYPES[passed.recipe.dtype].itemsize > DTYPES[failed.recipe.dtype].itemsize
        for passed in outside
        if isinstance(passed.verdict, Passed)
        for failed in evidence.failing
        if failed.share < math.inf
    )
