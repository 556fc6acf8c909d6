"""Whether a fault that the baseline had has become more than it was."""

import re
from collections.abc import Iterator, Sequence

from lodcheck.reports.compare.drift import CHANCE, Pair, chance_of_excess
from lodcheck.reports.model.run import FAILING, WITHOUT_RESULT, Finding, Flaw

# On the very same cases, only the baseline's own examples, which run first, add failures to an unchanged kernel.
CHANCE_ON_THE_SAME_CASES = 0.02


def new_flaws(olds: Sequence[Finding], new: Finding) -> list[Flaw]:
    """The symptoms and tensors of a finding that the old findings of its fault did not have."""
    if all(old.flaws for old in olds):
        had = {flaw.in_essence for old in olds for flaw in old.flaws}
        return [flaw for flaw in new.flaws if flaw.in_essence not in had]
    # Files without the key `flaws` have only a count of missing results, and the words about one case.
    if new.symptom in WITHOUT_RESULT:
        return new.flaws if new.occurrences > max(old.occurrences for old in olds) else []
    tensor = new.mismatch.tensor if new.mismatch else ""
    compared = [old for old in olds if old.mismatch and old.phase == new.phase]
    was_right = compared and all(tensor in _called_right(old) for old in compared)
    return [Flaw(new.kind, new.phase, new.symptom, tensor)] if was_right else []


def _called_right(finding: Finding) -> list[str]:
    return re.findall(r"\w+", finding.message.partition(" Right: ")[2].partition(".")[0])


def newly_failing_values(pair: Pair, same_cases: bool) -> Iterator[tuple[str, str]]:
    """Each feature and value at which a failing check used to pass every case, and now fails many."""
    old, new = pair
    if not old.failures or new.status not in FAILING:
        return
    for feature, counts in new.failures.items():
        for value, failures in counts.items():
            if value not in old.failures.get(feature, {}):
                before, now = (each.coverage.get(feature, {}).get(value, 0) for each in pair)
                chance = chance_of_excess(0, before, failures, max(now, failures))
                if chance < (CHANCE_ON_THE_SAME_CASES if same_cases else CHANCE):
                    yield feature, value
