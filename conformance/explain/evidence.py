"""What the trials of one explanation have shown so far."""

from collections.abc import Iterable, Iterator, Sequence

from lodcheck.conformance.cases.features import FeatureType, feature_types
from lodcheck.conformance.execution.verdict import Passed
from lodcheck.conformance.explain.fitting import fit, form_of
from lodcheck.conformance.explain.trials import Trial, Trials
from lodcheck.reports.model.conditions import Condition, all_hold
from lodcheck.reports.model.run import CLEAR_SHARE, Counts

_MANY_FAILURES = 100


class Evidence:
    def __init__(self, trials: Trials, smallest: Trial) -> None:
        self.trials, self.smallest, self.types = trials, smallest, feature_types(trials.operator)
        self.failing = [
            smallest
        ]  # those taken to be of this fault. The conditions must hold for all of them.
        self.set_aside: list[Trial] = []  # failures outside the conditions that need something else
        self.of_the_search: list[Trial] = []  # passes, for when few trials can be afforded
        # Whether the smallest case fails only just, or only with some values.
        self.by_luck = smallest.failure.kind == "fail" and not trials.is_dependable(smallest)
        self.proposed: list[Condition] = []
        self.barred: set[object] = set()  # the forms of conditions that made no difference to fresh cases
        # Random cases: those drawn inside each set of conditions, and those that break just one condition.
        self.inside: dict[frozenset[Condition], list[Trial]] = {}
        self.near_misses: list[Trial] = []

    @property
    def tried(self) -> list[Trial]:
        """Every case that says something about the fault."""
        return self.telling(dict.fromkeys([*self.failing, *self.trials.done.values(), *self.of_the_search]))

    @property
    def passing(self) -> list[Trial]:
        """The passing trials, less those with nearly the failure's error.

        Those show the same fault, just under the allowance.
        """
        narrow = self.smallest.share / CLEAR_SHARE
        passed = (trial for trial in self.tried if not self.fails(trial))
        return [
            trial for trial in passed if not (isinstance(trial.verdict, Passed) and trial.share >= narrow)
        ]

    def telling(self, trials: Iterable[Trial]) -> list[Trial]:
        """The trials that show the fault or get past it. Without rows there is nothing to get wrong."""
        failure, has_rows = self.smallest.failure, self.smallest.recipe.rows
        return [
            trial
            for trial in trials
            if self.fails(trial) or (trial.gets_past(failure) and (trial.recipe.rows or not has_rows))
        ]

    def fails(self, trial: Trial) -> bool:
        return trial is self.smallest or self.trials.shows_fault(trial)

    def add(self, trial: Trial | None) -> None:
        if trial and self.fails(trial) and trial not in self.failing:
            self.failing.append(trial)

    def fit(self, *more: Trial) -> list[Condition]:
        """The conditions as they stand, or as they would with more failures."""
        failing, passing = [*self.failing, *more], self.passing
        proposed = [*self.proposed, *self._open_lists(failing, passing)]
        # Among many failures, a few passes are luck too, or rounding.
        return fit(failing, passing, proposed, self.barred, self.by_luck or len(failing) > _MANY_FAILURES)

    def _open_lists(self, failing: list[Trial], passing: list[Trial]) -> Iterator[Condition]:
        """Once several values of an attribute fail, so may all that never passed. To add each in turn takes long."""
        for name, values in self.trials.domain.axes.items():
            failed, passed = ({trial.recipe[name] for trial in side} for side in (failing, passing))
            if self.types.get(name) is FeatureType.ATTRIBUTE and len(failed) > 2:
                listed = (
                    each for each in dict.fromkeys([*values, *failed]) if each in failed or each not in passed
                )
                yield Condition(name, tuple(listed), is_attribute=True)

    def bar(self, condition: Condition) -> None:
        self.barred.add(form_of(condition))

    def rate(self, conditions: Sequence[Condition]) -> float:
        """The share of the cases inside that failed: of the fresh ones, if there are any."""
        counts = self.count(conditions, self.inside.get(frozenset(conditions)) or self.tried)
        return counts.failed_inside / max(counts.inside, 1)

    def count(self, conditions: Sequence[Condition], trials: Iterable[Trial]) -> Counts:
        inside, outside = list[bool](), list[bool]()
        for trial in trials:
            (inside if all_hold(conditions, trial.features) else outside).append(self.fails(trial))
        return Counts(sum(inside), len(inside), sum(outside), len(outside))


def breaking_only(
    condition: Condition, conditions: Sequence[Condition], trials: Iterable[Trial]
) -> list[Trial]:
    """The trials that meet all the conditions but this one."""
    others = [each for each in conditions if each != condition]
    return [t for t in trials if not condition.holds(t.features) and all_hold(others, t.features)]
