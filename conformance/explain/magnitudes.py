"""Bisects the values at which a fault begins, and those at which it ends again."""

import math
from collections.abc import Sequence
from dataclasses import replace

from lodcheck.conformance.cases.dtypes import finfo
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.execution.verdict import Passed
from lodcheck.conformance.explain.inference import NOTABLE_MAGNITUDE
from lodcheck.conformance.explain.probing import Base, Evidence, lengthened, widened
from lodcheck.conformance.explain.trials import Trial, Trials
from lodcheck.conformance.operators.case import float_arrays
from lodcheck.reports.model.conditions import SOME_INPUT, SOME_MAGNITUDE, Condition, rounded

_SHARP = 1.005  # the ratio of two numbers that agree to about three digits
_BAND_ROWS, _AIMS = 16, 4
_ORDINARY = 0.7  # the middle magnitude of normal values
_FLUSHED = 1e-30  # a band that ends below it does so only because denormals may be flushed


def threshold(trials: Trials, base: Base, feature: str, failing: Sequence[Trial]) -> Evidence:
    """Scales each trial down in turn, as far as it still fails. In one alone, the largest value may not matter."""
    evidence, high = Evidence(), min(abs(_value(trial.features[feature])) for trial in failing)
    for carrier in failing:
        low, target = NOTABLE_MAGNITUDE / 2, high / _SHARP**2
        while high > low * _SHARP and (trial := trials.run(_scaled(trials, carrier.recipe, feature, target))):
            reached = abs(_value(trial.features.get(feature)))
            if trials.shows_fault(trial):
                evidence.failing.append(trial)
                if reached >= high:  # scaling does not move it
                    break
                high = reached
            else:
                evidence.passing += [trial] if base.is_cleared_by(trial) else []
                if target >= high / _SHARP**2:
                    break
                low = target
            target = math.sqrt(low) * math.sqrt(high)
    return evidence


def _value(feature: object) -> float:
    return float(feature) if isinstance(feature, int | float) else 0.0


def _scaled(trials: Trials, recipe: Recipe, feature: str, target: float) -> Recipe:
    """What a function inside the operator receives is only roughly in proportion to the inputs."""
    for _ in range(_AIMS):
        reached = abs(_value(trials.features(recipe).get(feature)))
        if not reached or abs(reached / target - 1) < (_SHARP - 1) / 2:
            break
        recipe = replace(recipe, gain=recipe.gain * target / reached)
    return recipe


def band(trials: Trials, base: Base, held: Trial) -> tuple[list[Condition], Evidence]:
    """If a fault needs one value of the first input, and not merely a large one: the range that it may lie in."""
    triggers, evidence = held.recipe.triggers, Evidence()
    if len(triggers) != 1 or triggers[0].input != next(iter(float_arrays(held.case.inputs))):
        return [], evidence
    value, limits = triggers[0].value, finfo(held.recipe.dtype)
    if not value or not math.isfinite(value):
        return [Condition(SOME_INPUT, min=0, max=0)] if value == 0 else [], evidence
    # Many values at once, since within a band only some may go wrong.
    carrier = lengthened(widened(trials, held.recipe.plain), _BAND_ROWS)

    def passes(one: float, other: float, sign: float = value) -> bool:
        trial = trials.run(replace(carrier, span=(math.copysign(one, sign), math.copysign(other, sign))))
        if trial and trials.shows_fault(trial):
            evidence.failing.append(trial)
        elif trial and base.is_cleared_by(trial):
            evidence.passing.append(trial)
        return bool(trial and isinstance(trial.verdict, Passed))

    def edge(factor: float, end: float) -> float | None:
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

    top = float(limits.max) / 2
    if abs(value) > top or passes(abs(value), abs(value)) or (high := edge(2, top)) is None:
        return [], Evidence()
    low = edge(0.5, float(limits.smallest_normal)) if abs(value) > float(limits.smallest_normal) else None
    if low and low < _FLUSHED:
        low = None
    if (low or 0) < _ORDINARY < high:  # nearly every case has such a value
        return [], Evidence()
    if not passes(low or abs(value), high if low else abs(value), -value):
        return [Condition(SOME_MAGNITUDE, min=low, max=high)], evidence
    ends = sorted(math.copysign(end, value) for end in (low or float(limits.smallest_subnormal), high))
    return [Condition(SOME_INPUT, min=ends[0], max=ends[1])], evidence
