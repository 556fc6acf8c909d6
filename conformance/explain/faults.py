"""A fault under study: its smallest case, its conditions, and the finding that reports it."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from lodcheck.conformance.cases.features import HAS_STATE
from lodcheck.conformance.execution.verdict import Failure
from lodcheck.conformance.explain.certainty import certain_scope
from lodcheck.conformance.explain.challenging import failing_share, shows_by_chance
from lodcheck.conformance.explain.inference import Inference, counted, infer
from lodcheck.conformance.explain.probing import Evidence
from lodcheck.conformance.explain.reproducer import (
    case_in_words,
    replay_command,
    reproducer,
    saved_case_path,
    shapes_in_words,
)
from lodcheck.conformance.explain.severity import Reading, rated, reading_of
from lodcheck.conformance.explain.trials import Trial
from lodcheck.conformance.explain.wording import passes_in_words
from lodcheck.conformance.known.entries import KnownFailure
from lodcheck.reports.model.conditions import (
    Condition,
    Features,
    all_hold,
    essentially_hold,
    given_up,
    storable,
    widened,
)
from lodcheck.reports.model.files import FileError
from lodcheck.reports.model.identity import identity_of, named_by_claim
from lodcheck.reports.model.run import KNOWN_MISTAKE, MOSTLY, Finding


@dataclass(eq=False)
class Fault:
    smallest: Trial
    evidence: Evidence = field(default_factory=Evidence)
    inference: Inference = field(default_factory=lambda: Inference([], 0))
    explained: bool = False
    repeatable: bool = True
    known: KnownFailure | None = None
    hints: list[str] = field(default_factory=list)
    mistake: str | None = None  # the known one that gives the same result
    occurrences: int = 1
    model: Finding | None = None  # of the same fault in another check or dtype, where it was explained
    met: list[Reading] = field(default_factory=list)  # the search's own cases that showed it

    @property
    def failure(self) -> Failure:
        return self.smallest.failure

    @property
    def conditions(self) -> list[Condition]:
        return list(self.known.conditions) if self.known else self.inference.conditions

    @property
    def shows_by_chance(self) -> bool:
        return shows_by_chance(self.evidence, self.conditions)

    @property
    def readings(self) -> list[Reading]:
        """Of every case that showed it, the smallest first."""
        return [*map(reading_of, dict.fromkeys((self.smallest, *self.evidence.failing))), *self.met]

    def expects(self, features: Features) -> bool:
        """Whether a case with these features would show this fault again."""
        return self.repeatable and all_hold(self.conditions, features)

    def covers(self, trial: Trial) -> bool:
        return trial.failure.signature == self.failure.signature and self.expects(trial.features)

    def admit(self, failing: list[Trial]) -> None:
        """Widens the conditions until these trials meet them."""
        conditions = self.conditions
        for trial in failing:
            conditions = widened(conditions, trial.features)
        self.evidence += Evidence(failing)
        self.inference = _counted(conditions, self.evidence)

    def absorb(self, other: "Fault") -> bool:
        """Take in another fault if one set of conditions explains both, or they differ only in how they show."""
        if other.failure.signature != self.failure.signature or self.known or not self.repeatable:
            return False
        if self.mistake and other.mistake and self.mistake != other.mistake:
            return False
        evidence = self.evidence + other.evidence
        # Only conditions that were tested are kept: those of either, as far as the other's cases allow.
        common: list[Condition] = []
        for one, another in ((self, other), (other, self)):
            conditions = [each for each in one.conditions if each.feature not in (c.feature for c in common)]
            for trial in another.evidence.failing:
                conditions = widened(conditions, trial.features)
            common += conditions
        common = _without_idle(common, evidence)
        joint = min([_counted(common, evidence), *self._as_one_condition(other, evidence)], key=_clumsiness)
        same_hint = self.shows_by_chance and other.shows_by_chance and set(self.hints) & set(other.hints)
        alike = (
            (self.mistake and other.mistake)
            or same_hint
            or all(
                essentially_hold(one.conditions, another.smallest.features)
                for one, another in ((self, other), (other, self))
            )
        )
        if not alike and joint.unexplained > self.inference.unexplained + other.inference.unexplained:
            return False
        scopes = (given_up(each.conditions, joint.conditions, each.evidence.scope) for each in (self, other))
        scoped = (replace(evidence, scope=scope) for scope in scopes)
        self.evidence = next((each for each in scoped if certain_scope(each, joint.conditions)), evidence)
        self.inference = joint
        self.occurrences += other.occurrences
        return True

    def _as_one_condition(self, other: "Fault", evidence: Evidence) -> list[Inference]:
        """Two conditions may be halves of one that says "or", such as that some activation is of a kind."""
        tested = {each.feature for each in (*self.conditions, *other.conditions)}
        anew = infer(evidence.failing, evidence.passing)
        fits = all(
            each.feature in tested or each.feature.startswith(("uses_", HAS_STATE))
            for each in anew.conditions
        )
        return [anew] if fits and any(each.feature not in tested for each in anew.conditions) else []

    def learn(self, failing: Trial, passing: list[Trial]) -> None:
        """A fault that was too costly to vary takes its conditions from the search's own cases."""
        self.evidence += Evidence([failing], passing)
        self.inference = infer(self.evidence.failing, self.evidence.passing)
        self.occurrences += 1

    def finding(self, backend: str, check: str, cases_dir: Path | None) -> Finding:
        failure, trial = self.failure, self.smallest
        record = trial.recipe.record() if trial.rebuilds else None
        path, unsaved = None, []
        try:
            if cases_dir and not self.known:
                path = saved_case_path(trial.case, check, record, cases_dir)
        except FileError as error:
            unsaved = [f"The case was not saved: {error}."]
        share = failing_share(self.evidence, self.conditions)
        is_general = not self.inference.unexplained if share is None else share >= MOSTLY
        # The few large cases that were tried do not show that no wide allowance hides it.
        needs_scope = share is not None and (share < 1 or bool(trial.is_large and failure.mismatch))
        certain_when = certain_scope(self.evidence, self.conditions) if needs_scope else []
        finding = Finding(
            failure.kind,
            failure.phase,
            failure.symptom,
            failure.message,
            case=case_in_words(
                trial.operator, trial.case if failure.phase == "backward" else replace(trial.case, grads={})
            ),
            shapes=shapes_in_words(trial.operator, trial.case),
            lengths=trial.case.lengths[:100],
            features=storable(trial.features, self.conditions),
            conditions=self.conditions,
            passes=passes_in_words(self.conditions, trial, self.evidence.passing),
            explained=self.explained and bool(self.conditions or is_general),
            failing_share=share,
            certain_when=certain_when,
            hints=self.hints + ([f"{KNOWN_MISTAKE}{self.mistake}."] if self.mistake else []) + unsaved,
            mistake=self.mistake,
            recipe=record,
            flaws=sorted({flaw for each in (trial, *self.evidence.failing) for flaw in each.failure.flaws}),
            mismatch=failure.mismatch,
            error_map=failure.error_map,
            log=failure.log,
            case_file=None if path is None else str(path),
            replay=None if path is None else replay_command(trial.operator, path, backend),
            reproducer=reproducer(backend, check, trial, path),
            occurrences=self.occurrences,
            known=self.known.reason if self.known else None,
        )
        finding.severity, finding.worst = rated(self.readings)
        finding.fault = identity_of(self.model) if self.model else named_by_claim(finding)
        if model := self.model:
            hints = [*model.hints, *unsaved]
            return replace(
                finding,
                passes=model.passes,
                failing_share=model.failing_share,
                certain_when=model.certain_when,
                hints=hints,
                mistake=model.mistake,
                explained=model.explained,
                repeats=True,
            )
        return finding


def _clumsiness(inference: Inference) -> tuple[int, int]:
    return inference.unexplained, len(inference.conditions)


def _counted(conditions: list[Condition], evidence: Evidence) -> Inference:
    return counted(conditions, evidence.failing, evidence.passing)


def _without_idle(conditions: list[Condition], evidence: Evidence) -> list[Condition]:
    """Less those that rule out no passing trial which the others admit."""
    kept, unexplained = list(conditions), _counted(conditions, evidence).unexplained
    for condition in reversed(conditions):
        others = [each for each in kept if each != condition]
        kept = others if _counted(others, evidence).unexplained == unexplained else kept
    return kept
