"""From one failing case to its explanation, in five steps: shrink, vary, fit, bisect, measure."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.execution.verdict import Failure
from lodcheck.conformance.explain.bisecting import bisect, propose_band
from lodcheck.conformance.explain.evidence import Evidence
from lodcheck.conformance.explain.experiments import experiments, varies
from lodcheck.conformance.explain.fitting import form_of
from lodcheck.conformance.explain.fresh import Fresh
from lodcheck.conformance.explain.hints import hints
from lodcheck.conformance.explain.measuring import FIRST_INSIDE, bar_unsupported, measure
from lodcheck.conformance.explain.reproducer import passes_in_words
from lodcheck.conformance.explain.same_fault import admit
from lodcheck.conformance.explain.severity import reading_of
from lodcheck.conformance.explain.shrinking import shrink
from lodcheck.conformance.explain.trials import Trial, Trials, judged
from lodcheck.conformance.explain.varying import earlier_calls, vary
from lodcheck.reports.model.conditions import Condition, all_hold
from lodcheck.reports.model.run import (
    AFTER_ANOTHER_CALL,
    DEPENDABLE_RATE,
    NOT_AS_A_FIRST_CALL,
    OTHER_WRONG_VALUES,
    Counts,
    gravity,
)

_UNTIL_SHRUNK, _UNTIL_VARIED = 0.5, 0.7  # shares of the budget
_MOST_ROUNDS = 40


@dataclass
class Explanation:
    """What a finding says beyond its case. See `Finding` for the fields."""

    conditions: list[Condition] = field(default_factory=list)
    counts: Counts | None = None
    passes: list[str] = field(default_factory=list)
    explained: bool = False
    hints: list[str] = field(default_factory=list)
    mistake: str | None = None


class Study:
    """Explains a failure as it is made. `passed_so_far` gives the cases that the search saw pass."""

    def __init__(self, trials: Trials, failing: Trial, passed_so_far: Callable[[], list[Trial]]) -> None:
        self._trials, self._bisected = trials, set[Condition]()
        with trials.spending(_UNTIL_SHRUNK):
            smallest, notes = _smallest(trials, failing)
        with trials.spending(_UNTIL_VARIED):
            self.evidence = evidence = Evidence(trials, smallest)
            vary(evidence)
            propose_band(evidence)
            if trials.exhausted or trials.compiles:
                evidence.of_the_search = passed_so_far()
        self.explanation, self._fresh = Explanation(), Fresh(evidence)
        with trials.spending(1):
            self._settle()
        said, mistake = hints(trials.session, trials.operator, evidence.failing)
        if not mistake:
            more, mistake = experiments(trials.session, evidence.failing)
            said += more
            said += [OTHER_WRONG_VALUES] if not notes and varies(trials.session, evidence.failing) else []
        self.explanation = replace(self.explanation, hints=[*said, *notes], mistake=mistake)
        self.shown = _judged_in_full(trials, smallest) or (smallest if notes else failing)

    def takes_in(self, failure: Trial) -> bool:
        """Whether a failure outside the conditions is of this fault. If so, they are fitted and measured again."""
        with self._trials.spending(1):
            # A second study of a costly crash, or of a rare fault, would take as long and tell no more.
            gravest = min(gravity(reading_of(trial).severity) for trial in self.evidence.failing)
            is_rare = self.evidence.by_luck and gravity(reading_of(failure).severity) >= gravest
            if self._trials.exhausted and (failure.failure.kind != "fail" or is_rare):
                self.evidence.failing.append(failure)
            elif not admit(self.evidence, self.explanation.conditions, failure):
                return False
            self._settle()
        return all_hold(self.explanation.conditions, failure.features)

    def _settle(self) -> None:
        """Fits, bisects and measures, until the conditions stand or the budget ends."""
        evidence, is_measured = self.evidence, False
        for number in range(_MOST_ROUNDS):
            conditions = evidence.fit()
            if self._trials.exhausted:
                break
            # Conditions that keep giving way may only be chasing passes by luck.
            if number >= _MOST_ROUNDS / 2 and bar_unsupported(evidence, conditions, is_measured=False):
                continue
            if loose := next((each for each in conditions if each not in self._bisected), None):
                bisect(evidence, loose, conditions)
                self._bisected |= {
                    loose,
                    *(each for each in evidence.fit() if form_of(each) == form_of(loose)),
                }
            elif is_measured := measure(evidence, self._fresh, conditions):
                break
        is_thorough = is_measured and not self._trials.exhausted
        while bar_unsupported(evidence, conditions := evidence.fit(), is_thorough):
            pass
        inside = evidence.inside.get(frozenset(conditions), []) if is_measured else []
        outside = [trial for trial in evidence.near_misses if not all_hold(conditions, trial.features)]
        # Without fresh cases on both sides, and a failure among them, the counts are those of all that was tried.
        suffice = any(map(evidence.fails, inside)) and (outside or not conditions)
        suffice = suffice and (is_thorough or len(inside) >= FIRST_INSIDE)
        counts = evidence.count(conditions, inside + outside if suffice else evidence.tried)
        self.explanation = replace(
            self.explanation,
            conditions=conditions,
            counts=counts,
            passes=passes_in_words(conditions, evidence.smallest, evidence.passing),
            explained=bool(conditions)
            or (is_measured and counts.failed_inside >= DEPENDABLE_RATE * counts.inside),
        )


def _smallest(trials: Trials, failing: Trial) -> tuple[Trial, list[str]]:
    """The shrunk case, and a note if it depends on earlier calls. Every later trial then gets the same ones."""
    session, smallest = trials.session, shrink(trials, failing)
    # A new process would have to compile again.
    if not session.isolated or failing.failure.kind != "fail" or trials.compiles or trials.exhausted:
        return smallest, []

    def after_earlier_calls(recipe: Recipe) -> None:
        for earlier in earlier_calls(trials.domain, recipe):
            judged(session, trials.check, earlier)

    # The saved case is replayed in a new process, where stale memory holds something else.
    session.restart()
    if trials.shows_fault(judged(session, trials.check, smallest.recipe)):
        return smallest, []
    shrinking = trials.done
    for before_each, seeds, notes in (
        (lambda _: session.restart(), 3, []),
        (after_earlier_calls, 1, [AFTER_ANOTHER_CALL]),
    ):
        session.restart()
        trials.done, trials.before_each = {}, before_each
        if again := trials.failing(failing.recipe, seeds):
            return shrink(trials, again), notes
    trials.done, trials.before_each = shrinking, lambda _: None
    return smallest, [NOT_AS_A_FIRST_CALL]


def _judged_in_full(trials: Trials, smallest: Trial) -> Trial | None:
    """Trials are judged with few noise runs, and the case that a finding shows must fail without that."""
    if not smallest.failure.mismatch:
        return smallest
    trials.before_each(smallest.recipe)
    verdict = trials.check.judge(trials.session, smallest.case)
    is_alike = isinstance(verdict, Failure) and verdict.signature == smallest.failure.signature
    return replace(smallest, verdict=verdict) if is_alike else None
