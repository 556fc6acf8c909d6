"""Step 3, fit: the few conditions that every failing case meets, and that rule out the most passing ones."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from lodcheck.conformance.cases.features import ABOUT_VALUES, FeatureType, feature_types
from lodcheck.conformance.explain.trials import Trial
from lodcheck.reports.model.conditions import BANDS, Condition, is_power_of_two, rounded

# Ordinary values stay below this, so a smaller threshold would be an accident of the values drawn.
NOTABLE_MAGNITUDE = 5.0
CHANCE = 0.02  # of an accident, below which a condition is believed
_MOST_LISTED, _PAST_COINCIDENCE = 8, 5
_TILES = (2, 4, 8, 16, 32, 64)
# Among conditions that rule out equally many, the one whose type comes first here is the most to the point.
_ORDER = (FeatureType.VALUE_FLAG, FeatureType.BAND, None, FeatureType.MAGNITUDE)


def fit(
    failing: Sequence[Trial],
    passing: Sequence[Trial],
    proposed: Sequence[Condition] = (),
    barred: Collection[object] = (),
    by_luck: bool = False,
) -> list[Condition]:
    """Greedy set cover. `proposed` conditions take the place of their features' own, and no `barred` form is used.

    Where cases pass `by_luck`, any accident that the failing ones share rules out a few, so a condition must do more.
    """
    types = feature_types(failing[0].operator)
    names = [
        name for name in failing[0].features if name in types and all(name in t.features for t in failing)
    ]
    values: dict[str, list[Any]] = {name: [trial.features[name] for trial in failing] for name in names}
    plain = [each for name in names for each in _met_by_all(name, types[name], values[name])]
    proposed = [each for each in proposed if all(each.holds(trial.features) for trial in failing)]
    replaced = {each.feature for each in proposed}
    if replaced.intersection(BANDS):  # a band says all that a magnitude would
        replaced |= {name for name in names if types[name] is FeatureType.MAGNITUDE}
    plain = [*proposed, *(each for each in plain if each.feature not in replaced)]
    plain.sort(key=lambda each: _ORDER.index(kind if (kind := types[each.feature]) in _ORDER else None))
    lists = [each for name in names for each in _lists(name, types[name], values[name])]
    rules_out = {
        condition: {trial for trial in passing if not condition.holds(trial.features)}
        for condition in (*plain, *lists)
        if form_of(condition) not in barred
    }
    for condition, out in list(rules_out.items()) if by_luck else ():
        # Another dtype or attribute leaves the values as they are, so one pass there is no luck of the draw.
        keeps_values = condition.feature == "dtype" or condition.is_attribute
        if not keeps_values and (1 - len(out) / (len(failing) + len(passing))) ** len(failing) > CHANCE:
            del rules_out[condition]
    chosen, left = list[Condition](), set(passing)
    for candidates in (plain, lists):
        gains = {each: rules_out[each] for each in candidates if each in rules_out}
        while gains := {each: gain & left for each, gain in gains.items() if gain & left}:
            chosen.append(max(gains, key=lambda each: len(gains[each])))
            left -= gains[chosen[-1]]
        if any(types[each.feature] in ABOUT_VALUES for each in chosen):
            break  # what else passes may do so by luck, or by masking those values
    for condition in list(chosen):
        if rules_out[condition] <= set().union(*(rules_out[each] for each in chosen if each != condition)):
            chosen.remove(condition)
    return chosen


def form_of(condition: Condition) -> object:
    """A condition's feature and kind of test, whatever its numbers."""
    return condition.feature, *(part is None for part in condition.parts)


def _met_by_all(name: str, kind: FeatureType, values: list[Any]) -> Iterator[Condition]:
    """The conditions on one feature that all these values meet, the plainest first."""
    distinct = tuple(dict.fromkeys(values))
    if kind in (FeatureType.CHOICE, FeatureType.ATTRIBUTE):
        yield Condition(name, distinct, is_attribute=kind is FeatureType.ATTRIBUTE)
    elif kind is FeatureType.VALUE_FLAG and all(values):
        yield Condition(name, (True,))
    elif kind is FeatureType.MAGNITUDE and min(values) >= NOTABLE_MAGNITUDE:
        yield Condition(name, min=rounded(min(values), up=False))
    elif kind is FeatureType.MAGNITUDE and max(values) <= -NOTABLE_MAGNITUDE:
        yield Condition(name, max=rounded(max(values), up=True))
    elif kind in (FeatureType.SIZE, FeatureType.COUNT):
        if len(distinct) == 1 and kind is FeatureType.SIZE:
            yield Condition(name, distinct)
        yield Condition(name, min=min(values))
        if max(values):  # "no rows" has a name of its own
            yield Condition(name, max=max(values))
        if len(distinct) > 1:
            yield from _by_divisibility(name, kind, distinct)


def _by_divisibility(name: str, kind: FeatureType, values: Sequence[int]) -> Iterator[Condition]:
    divisor = math.gcd(*values)
    if kind is FeatureType.COUNT and len(values) < _PAST_COINCIDENCE:
        divisor &= -divisor  # a few counts often share some odd factor
    if divisor > 1:
        yield Condition(name, multiple_of=divisor)
    if kind is FeatureType.SIZE:
        if tile := next((tile for tile in _TILES if all(value % tile for value in values)), None):
            yield Condition(name, not_multiple_of=tile)
        if len(powers := set(map(is_power_of_two, values))) == 1:
            yield Condition(name, power_of_two=powers.pop())


def _lists(name: str, kind: FeatureType, values: list[Any]) -> Iterator[Condition]:
    """A list of the values that were seen to fail says little, so it is for what nothing plainer explains."""
    seen = set(values) if kind in (FeatureType.REGIME, FeatureType.SIZE) else set()
    if kind is FeatureType.REGIME and "normal" not in seen:
        yield Condition(name, tuple(sorted(seen)))
    # Neighbouring sizes are parts of a range, of which a list would name only some.
    if kind is FeatureType.SIZE and len(seen) <= _MOST_LISTED and all(size + 1 not in seen for size in seen):
        yield Condition(name, tuple(sorted(seen)))
