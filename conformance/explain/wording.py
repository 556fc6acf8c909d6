"""What was seen to pass, in words."""

from collections.abc import Sequence
from typing import Any

from lodcheck.conformance.cases.features import is_count, is_magnitude, length_features
from lodcheck.conformance.execution.verdict import Passed
from lodcheck.conformance.explain.inference import informative
from lodcheck.conformance.explain.trials import Trial
from lodcheck.reports.model.conditions import BANDS, Condition, statement, subject

_LENGTH_FEATURES = tuple(length_features([]))


def passes_in_words(conditions: Sequence[Condition], smallest: Trial, passing: Sequence[Trial]) -> list[str]:
    """For each condition, the nearest variations that break it and pass."""
    phrases = []
    passing = [trial for trial in informative(passing, smallest) if isinstance(trial.verdict, Passed)]
    for condition in sorted(conditions, key=lambda condition: condition.feature == "dtype"):
        feature = condition.feature
        breaking = [
            trial for trial in passing if feature in trial.features and not condition.holds(trial.features)
        ]
        alone = [t for t in breaking if sum(not each.holds(t.features) for each in conditions) == 1]
        if trials := alone or breaking:
            phrases.append(_phrase(condition, smallest, trials))
    return list(dict.fromkeys(phrases))


def _phrase(condition: Condition, smallest: Trial, trials: list[Trial]) -> str:
    feature = condition.feature
    if feature in BANDS:
        return "when none is"
    own: Any = smallest.features.get(feature)
    seen: list[Any] = list(dict.fromkeys(trial.features[feature] for trial in trials))
    if feature == "dtype":
        return f"in {', '.join(seen)}"
    if feature in _LENGTH_FEATURES and "sequences" in smallest.features and smallest.recipe.rows < 12:
        batches = list(dict.fromkeys(trial.recipe.lengths for trial in trials))
        return f"with lengths {', '.join(str(list(lengths)) for lengths in batches[:2])}"
    if isinstance(own, bool):
        return f"when {statement(feature, not own)}"
    if feature in smallest.operator.sizes or is_count(smallest.operator, feature) or is_magnitude(feature):
        edge = next(each for each in (condition.min, condition.max, own) if each is not None)
        nearest = sorted(
            sorted(seen, key=lambda value: abs(value - edge))[: 1 if is_magnitude(feature) else 2]
        )
        shown = ", ".join(f"{value:.6g}" if is_magnitude(feature) else str(value) for value in nearest)
        return (
            f"at {subject(feature)} = {shown}"
            if feature in smallest.operator.sizes
            else f"when {subject(feature)} is {shown}"
        )
    return f"when {subject(feature)} is {', '.join(map(str, seen))}"
