"""From failing and passing variations of a case to the few conditions that tell them apart."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lodcheck.conformance.cases.features import NON_FINITE, is_count, is_magnitude, length_features
from lodcheck.conformance.explain.trials import Trial
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reports.model.conditions import Condition, all_hold, statement, subject

# Ordinary values stay below this, so a smaller threshold would be an accident of the values drawn.
NOTABLE_MAGNITUDE = 5.0
_LENGTH_FEATURES = tuple(length_features([]))
# How a case's values were made. Used only where nothing measured on the case explains as much.
_REGIMES = ("values", "upstream_values")
_MOST_LISTED = 9


@dataclass(frozen=True)
class Inference:
    conditions: list[Condition]
    unexplained: int  # passing variations that meet the conditions all the same


def infer(failing: Sequence[Trial], passing: Sequence[Trial], necessary_only: bool = False) -> Inference:
    """Conditions that the failing trials meet and the passing ones do not. The first failing one leads."""
    left = _informative(passing, failing[0])
    names = [name for name in failing[0].features if all(name in trial.features for trial in failing)]
    values: dict[str, list[Any]] = {name: [trial.features[name] for trial in failing] for name in names}
    operator = failing[0].operator
    own = operator.value_features
    flags = (*(name for name in own if own[name] is False and not name.startswith("uses_")), *NON_FINITE)
    measured = sorted((name for name in names if name not in (*_REGIMES, *flags)), key=is_magnitude)
    candidates = [Condition(name, (True,)) for name in flags if all(values.get(name, [False]))]
    candidates += [condition for name in measured for condition in _necessary(operator, name, values[name])]
    chosen, left = _greedily(candidates, left)
    if any(condition.feature in flags or is_magnitude(condition.feature) for condition in chosen):
        # It depends on particular values, so what else passes may do so by luck, or by masking them.
        if any(c.feature in own and not c.feature.startswith("uses_") for c in chosen):
            # What the activations receive says all that their choice would.
            chosen = [condition for condition in chosen if condition.feature not in operator.activations]
        magnitudes = [condition for condition in chosen if is_magnitude(condition.feature)]
        chosen = [condition for condition in chosen if condition not in magnitudes[1:]]
        return Inference(_without_redundant(chosen, passing), 0)

    regimes = [
        Condition(name, tuple(dict.fromkeys(values[name])))
        for name in _REGIMES
        if "normal" not in values.get(name, ["normal"])
    ]
    more, left = _greedily(regimes, left)
    for size in operator.sizes:
        listed = Condition(size, tuple(sorted(set(values[size]))))  # they have nothing plain in common
        if left and len(set(values[size])) < _MOST_LISTED and not any(listed.holds(t.features) for t in left):
            more, left = [*more, listed], []
    if left and not necessary_only and (sufficient := _sufficient(failing, left)):
        more, left = more + sufficient, [trial for trial in left if all_hold(sufficient, trial.features)]
    return Inference(_without_redundant(chosen + more, passing), len(left))


def _informative(passing: Sequence[Trial], smallest: Trial) -> list[Trial]:
    """With no rows there is nothing to get wrong, which says nothing about the fault."""
    return [trial for trial in passing if trial.features["rows"] or not smallest.features["rows"]]


def _greedily(candidates: list[Condition], passing: list[Trial]) -> tuple[list[Condition], list[Trial]]:
    """Each time, the condition that rules out the most passing trials. Returns those left over too."""
    chosen = []
    while passing and candidates:
        best = max(candidates, key=lambda condition: sum(not condition.holds(t.features) for t in passing))
        if len(rest := [trial for trial in passing if best.holds(trial.features)]) == len(passing):
            break
        chosen.append(best)
        passing = rest
    return chosen, passing


def passes_in_words(conditions: Sequence[Condition], smallest: Trial, passing: Sequence[Trial]) -> list[str]:
    """For each condition, the nearest variations that break it and pass."""
    phrases, passing = [], _informative(passing, smallest)
    for condition in sorted(conditions, key=lambda condition: condition.feature == "dtype"):
        feature = condition.feature
        breaking = [
            trial for trial in passing if feature in trial.features and not condition.holds(trial.features)
        ]
        alone = [t for t in breaking if sum(not each.holds(t.features) for each in conditions) == 1]
        if trials := alone or breaking:
            phrases.append(_phrase(feature, smallest, trials))
    return list(dict.fromkeys(phrases))


def _necessary(operator: Operator, name: str, values: list[Any]) -> Iterator[Condition]:
    """Conditions on one feature that all of `values` meet, the plainest first."""
    is_size = name in operator.sizes
    if is_magnitude(name):
        if name.endswith("max") and min(values) >= NOTABLE_MAGNITUDE:
            yield Condition(name, min=_toward_zero(min(values)))
        if name.endswith("min") and max(values) <= -NOTABLE_MAGNITUDE:
            yield Condition(name, max=_toward_zero(max(values)))
    elif name.startswith("uses_"):
        yield from [Condition(name, (True,))] if all(values) else []
    elif is_size or is_count(operator, name):
        if len(set(values)) == 1 and is_size:
            yield Condition(name, (values[0],))
        yield Condition(name, min=min(values))
        if max(values):  # "no rows" has a name of its own
            yield Condition(name, max=max(values))
        if len(set(values)) > 1:
            if (divisor := math.gcd(*values)) > 1:
                yield Condition(name, multiple_of=divisor)
            divisors = [n for n in (64, 32, 16, 8, 4, 2) if is_size and all(value % n for value in values)]
            yield from (Condition(name, not_multiple_of=n) for n in divisors[-1:])
    else:
        yield Condition(name, tuple(dict.fromkeys(values)))


def _sufficient(failing: Sequence[Trial], left: list[Trial]) -> list[Condition]:
    """When two faults answer to different lengths, no condition is common to both. Describe this one's."""
    smallest = failing[0]
    others = [trial for trial in left if trial.recipe.lengths != smallest.recipe.lengths]
    for name in _LENGTH_FEATURES:
        shared = sum(trial.features.get(name) is True for trial in failing) > len(failing) / 2
        if (
            others
            and shared
            and smallest.features[name]
            and not any(trial.features[name] for trial in others)
        ):
            return [Condition(name, (True,))]
    return []


def _without_redundant(chosen: list[Condition], passing: Sequence[Trial]) -> list[Condition]:
    kept = list(chosen)
    for condition in chosen:
        others = [each for each in kept if each is not condition]
        if not any(all_hold(others, t.features) and not condition.holds(t.features) for t in passing):
            kept = others
    return kept


def _toward_zero(value: float) -> float:
    """To three digits."""
    unit = 10.0 ** (math.floor(math.log10(abs(value))) - 2)
    return float(f"{math.trunc(value / unit) * unit:.3g}")


def _phrase(feature: str, smallest: Trial, trials: list[Trial]) -> str:
    own: Any = smallest.features[feature]
    seen: list[Any] = list(dict.fromkeys(trial.features[feature] for trial in trials))
    if feature == "dtype":
        return f"in {', '.join(seen)}"
    if feature in _LENGTH_FEATURES and "sequences" in smallest.features and smallest.recipe.rows < 12:
        batches = list(dict.fromkeys(trial.recipe.lengths for trial in trials))
        return f"with lengths {', '.join(str(list(lengths)) for lengths in batches[:2])}"
    if isinstance(own, bool):
        return f"when {statement(feature, not own)}"
    if feature in smallest.operator.sizes or is_count(smallest.operator, feature) or is_magnitude(feature):
        nearest = sorted(
            sorted(seen, key=lambda value: abs(value - own))[: 1 if is_magnitude(feature) else 2]
        )
        shown = ", ".join(f"{value:.6g}" if is_magnitude(feature) else str(value) for value in nearest)
        return (
            f"at {subject(feature)} = {shown}"
            if feature in smallest.operator.sizes
            else f"when {subject(feature)} is {shown}"
        )
    return f"when {subject(feature)} is {', '.join(map(str, seen))}"
