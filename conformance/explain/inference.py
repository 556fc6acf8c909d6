"""From failing and passing variations of a case to the few conditions that tell them apart."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lodcheck.conformance.cases.features import NON_FINITE, ZERO_ROW, is_count, is_magnitude
from lodcheck.conformance.explain.trials import Trial
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reports.model.conditions import BANDS, Condition, all_hold, rounded

# Ordinary values stay below this, so a smaller threshold would be an accident of the values drawn.
NOTABLE_MAGNITUDE = 5.0
# How a case's values were made.
REGIMES = ("values", "upstream_values")
_MOST_LISTED = 9


@dataclass(frozen=True)
class Inference:
    conditions: list[Condition]
    unexplained: int  # passing variations that meet the conditions all the same


def infer(
    failing: Sequence[Trial],
    passing: Sequence[Trial],
    proposed: Sequence[Condition] = (),
    barred: Collection[Condition] = (),
) -> Inference:
    """Conditions that all failing trials meet and the passing ones do not. The first failing one leads.

    `proposed` ones are considered too, and `barred` ones never.
    """
    passing, operator = informative(passing, failing[0]), failing[0].operator
    names = [name for name in failing[0].features if all(name in trial.features for trial in failing)]
    values: dict[str, list[Any]] = {name: [trial.features[name] for trial in failing] for name in names}
    flags = value_flags(operator)
    measured = sorted((name for name in names if name not in (*REGIMES, *flags, *BANDS)), key=is_magnitude)
    plain = [Condition(name, (True,)) for name in flags if all(values.get(name, [False]))]
    plain += [each for each in proposed if all(each.holds(trial.features) for trial in failing)]
    plain += [condition for name in measured for condition in _necessary(operator, name, values[name])]
    # These say less, so they are for what nothing plainer explains.
    regimes = [
        Condition(name, tuple(dict.fromkeys(values[name])))
        for name in REGIMES
        if "normal" not in values.get(name, ["normal"])
    ]
    lists = [Condition(size, tuple(sorted(set(values[size])))) for size in operator.sizes]
    lists = [each for each in lists if len(each.one_of or ()) < _MOST_LISTED]

    rules_out = {
        condition: {trial for trial in passing if not condition.holds(trial.features)}
        for condition in (*plain, *regimes, *lists)
        if condition not in barred
    }
    chosen: list[Condition] = []
    left = set(passing)
    for candidates in (plain, regimes, lists):
        gains = {each: rules_out[each] & left for each in candidates if each in rules_out}
        if candidates is not plain and any(is_about_values(operator, each.feature) for each in chosen):
            break  # what else passes may do so by luck, or by masking those values
        while gains := {each: gain & left for each, gain in gains.items() if gain & left}:
            chosen.append(max(gains, key=lambda each: len(gains[each])))
            left -= gains[chosen[-1]]
    for condition in list(chosen):
        others = [rules_out[each] for each in chosen if each != condition]
        if rules_out[condition] <= set().union(*others):
            chosen.remove(condition)
    return Inference(chosen, len(left))


def counted(conditions: list[Condition], failing: Sequence[Trial], passing: Sequence[Trial]) -> Inference:
    unexplained = sum(all_hold(conditions, trial.features) for trial in informative(passing, failing[0]))
    return Inference(conditions, unexplained)


def value_flags(operator: Operator) -> tuple[str, ...]:
    own = operator.value_features
    return (
        *(name for name in own if own[name] is False and not name.startswith("uses_")),
        *NON_FINITE,
        ZERO_ROW,
    )


def is_about_values(operator: Operator, feature: str) -> bool:
    return feature in (*value_flags(operator), *BANDS) or is_magnitude(feature)


def informative(passing: Sequence[Trial], smallest: Trial) -> list[Trial]:
    """With no rows there is nothing to get wrong, which says nothing about the fault."""
    return [trial for trial in passing if trial.features["rows"] or not smallest.features["rows"]]


def _necessary(operator: Operator, name: str, values: list[Any]) -> Iterator[Condition]:
    """Conditions on one feature that all of `values` meet, the plainest first."""
    is_size = name in operator.sizes
    if is_magnitude(name):
        if name.endswith("max") and min(values) >= NOTABLE_MAGNITUDE:
            yield Condition(name, min=rounded(min(values), up=False))
        if name.endswith("min") and max(values) <= -NOTABLE_MAGNITUDE:
            yield Condition(name, max=rounded(max(values), up=True))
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
