"""Step 4, bisect: moves each bound to where the fault begins, in a size, a count or a magnitude."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lodcheck.conformance.cases.dtypes import finfo
from lodcheck.conformance.cases.features import COUNTS, FeatureType
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.execution.verdict import Passed
from lodcheck.conformance.explain.evidence import Evidence, breaking_only
from lodcheck.conformance.explain.extents import between, extent, resized
from lodcheck.conformance.explain.fitting import NOTABLE_MAGNITUDE
from lodcheck.conformance.explain.trials import Trial, Trials
from lodcheck.conformance.operators.case import float_arrays
from lodcheck.reports.model.conditions import SOME_INPUT, SOME_MAGNITUDE, Condition, all_hold, rounded

_SHARP = 1.005  # the ratio of two numbers that agree to about three digits
_CARRIERS = 4  # cases that are scaled: in one alone, the largest value may not be the one that matters
_MOST_SUSPECTS = 64
_BAND_VALUES = 256  # in a case that tests a band, since within one only some values may go wrong
_USUAL, _FLUSHED = (
    0.7,
    1e-30,
)  # the middle magnitude of normal values; below the second, a pass may be a flush


def bisect(evidence: Evidence, condition: Condition, conditions: Sequence[Condition]) -> None:
    if (condition.min is None) == (condition.max is None):
        return
    if evidence.types[condition.feature] is FeatureType.MAGNITUDE:
        _bisect_magnitude(evidence, condition.feature)
    elif condition.feature in (*COUNTS, *evidence.trials.operator.sizes):
        _bisect_number(evidence, condition, conditions)


def _bisect_number(evidence: Evidence, condition: Condition, conditions: Sequence[Condition]) -> None:
    trials, name, sign = evidence.trials, condition.feature, 1 if condition.min is None else -1
    others = [each for each in conditions if each != condition]
    passed = [extent(trial.recipe, name) for trial in breaking_only(condition, conditions, evidence.passing)]
    edge = max(evidence.failing, key=lambda trial: sign * extent(trial.recipe, name)).recipe
    passing = min(passed, key=lambda number: sign * number, default=extent(edge, name))
    while True:
        gap = (
            resized(edge, name, n)
            for n in between(extent(edge, name), passing, trials.domain.limits.get(name))
        )
        recipe = next((r for r in gap if trials.affords(r) and all_hold(others, trials.features(r))), None)
        if recipe is None:
            return
        if failing := trials.failing(recipe, 2):
            evidence.add(failing)
            edge = failing.recipe
        else:
            passing = extent(recipe, name)


def _bisect_magnitude(evidence: Evidence, name: str) -> None:
    """Scales the inputs of a few failing cases down, each as far as it still fails."""
    trials, scalable = evidence.trials, [trial for trial in evidence.failing if not trial.recipe.span]
    # The error that is furthest beyond its allowance will show nearest to where the fault begins.
    clearest = sorted(scalable, key=lambda trial: (trial.recipe.dtype != "float64", -trial.share))
    nearest = min(scalable, key=lambda trial: _magnitude(trial.features[name]))
    high = _magnitude(nearest.features[name])
    carriers = [trial.recipe for trial in dict.fromkeys([nearest, *clearest[:_CARRIERS]])]
    # A recurrence may grow through its weights however small its inputs are. A single step follows them.
    carriers += [replace(nearest.recipe, lengths=(1,))] * (nearest.recipe.rows > 1)
    for carrier in carriers:
        low, target = NOTABLE_MAGNITUDE / 2, high / _SHARP**2
        while high > low * _SHARP and (trial := trials.run(_scaled(trials, carrier, name, target))):
            reached = _magnitude(trial.features.get(name))
            if trials.shows_fault(trial) and reached < high:
                evidence.add(trial)
                high = reached
            elif trials.shows_fault(trial) or target >= high / _SHARP**2:  # this carrier brings it no lower
                break
            else:
                low = target
            target = math.sqrt(low) * math.sqrt(high)


def _magnitude(feature: Any) -> float:
    return abs(float(feature or 0))


def _scaled(trials: Trials, recipe: Recipe, name: str, target: float) -> Recipe:
    """The recipe, scaled until a feature has the target's magnitude.

    That takes a few tries, since what a function inside the operator receives is not in proportion to the inputs.
    """
    for _ in range(4):
        reached = _magnitude(trials.features(recipe).get(name))
        if not reached or abs(reached / target - 1) < (_SHARP - 1) / 2:
            break
        recipe = replace(recipe, gain=recipe.gain * target / reached)
    return recipe


def propose_band(evidence: Evidence) -> None:
    """If an element-wise fault needs a certain value, and not merely a large one, finds the range it may lie in."""
    trials, smallest = evidence.trials, evidence.smallest
    is_ordinary = smallest.recipe["values"] == trials.operator.regimes[0] and not evidence.by_luck
    if (
        is_ordinary
        or smallest.failure.kind != "fail"
        or not trials.operator.maps_one_input
        or trials.operator.ragged
    ):
        return
    if (value := _value_at_fault(trials, smallest)) is None or not math.isfinite(value):
        return
    if value == 0:
        evidence.proposed = [Condition(SOME_INPUT, min=0, max=0)]
        return
    limits, failed = finfo(smallest.recipe.dtype), list[Trial]()
    carrier = replace(smallest.recipe.plain, lengths=(_BAND_VALUES,))

    def passes(one: float, other: float, sign: float = value) -> bool:
        trial = trials.run(replace(carrier, span=(math.copysign(one, sign), math.copysign(other, sign))))
        failed.extend([trial] if trial and trials.shows_fault(trial) else [])
        return bool(trial and isinstance(trial.verdict, Passed))

    def edge(factor: float, end: float) -> float | None:
        """Goes outwards in growing steps until a stretch passes, and then bisects. None if none does."""
        inner = abs(value)
        while not passes(
            outer := sorted((inner, inner * factor, end))[1], outer * (1.5 if factor > 1 else 0.7)
        ):
            if outer == end:
                return None
            inner, factor = outer, sorted((1e-100, factor * factor, 1e100))[1]
        while max(inner / outer, outer / inner) > _SHARP:
            middle = math.sqrt(inner) * math.sqrt(outer)
            inner, outer = (inner, middle) if passes(middle, outer) else (middle, outer)
        return rounded(outer, up=factor > 1)

    top, bottom = float(limits.max) / 2, float(limits.smallest_normal)
    if abs(value) > top or passes(abs(value) / _SHARP, abs(value) * _SHARP) or (high := edge(2, top)) is None:
        return
    low = edge(0.5, bottom) if abs(value) > bottom else None
    low = low if low and low > _FLUSHED else None
    if (low or 0) < _USUAL < high:  # nearly every case has such a value
        return
    if passes(low or abs(value), high if low else abs(value), -value):
        ends = sorted(math.copysign(end, value) for end in (low or float(limits.smallest_subnormal), high))
        evidence.proposed = [Condition(SOME_INPUT, min=ends[0], max=ends[1])]
    else:
        evidence.proposed = [Condition(SOME_MAGNITUDE, min=low, max=high)]
    evidence.failing += [trial for trial in failed if all_hold(evidence.proposed, trial.features)]


def _value_at_fault(trials: Trials, smallest: Trial) -> float | None:
    """That one of the smallest case's few input values near which other values fail too."""
    (first,), mismatch = float_arrays(smallest.case.inputs).values(), smallest.failure.mismatch
    values = [float(value) for value in (first[tuple(mismatch.index)] if mismatch else first).flat]
    if len(values) == 1:
        return values[0]
    for value in (value for value in values[:_MOST_SUSPECTS] if value and math.isfinite(value)):
        about = value / _SHARP, value * _SHARP
        if trials.failing(replace(smallest.recipe, lengths=(_BAND_VALUES,), span=about)):
            return value
    return None
