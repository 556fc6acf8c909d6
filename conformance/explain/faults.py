"""A fault that a search has met, and the finding that reports it."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from lodcheck.conformance.execution.verdict import WRONG_VALUES, Failure
from lodcheck.conformance.explain.reproducer import (
    case_in_words,
    replay_command,
    reproducer,
    saved_case_path,
    shapes_in_words,
)
from lodcheck.conformance.explain.severity import Reading, rated, reading_of
from lodcheck.conformance.explain.study import Explanation, Study
from lodcheck.conformance.explain.trials import Trial
from lodcheck.conformance.known.entries import KnownFailure
from lodcheck.reports.model.conditions import Condition, Features, all_hold, storable
from lodcheck.reports.model.files import FileError
from lodcheck.reports.model.identity import identity_of, named_by_claim
from lodcheck.reports.model.run import KNOWN_MISTAKE, Finding, follows_memory

_FEW_ROWS = 8


@dataclass(eq=False)
class Fault:
    smallest: Trial
    explanation: Explanation = field(default_factory=Explanation)
    study: Study | None = None
    repeatable: bool = True
    known: KnownFailure | None = None
    occurrences: int = 1
    model: Finding | None = None  # of the same fault in another check or dtype, where it was explained
    met: list[Reading] = field(default_factory=list)  # the search's own cases that showed it

    @classmethod
    def repeating(cls, model: Finding, smallest: Trial) -> "Fault":
        said = model.conditions, model.counts, model.passes, model.explained, model.hints, model.mistake
        return cls(smallest, Explanation(*said), model=model)

    @property
    def failure(self) -> Failure:
        return self.smallest.failure

    @property
    def conditions(self) -> list[Condition]:
        return list(self.known.conditions) if self.known else self.explanation.conditions

    @property
    def failing(self) -> list[Trial]:
        """The smallest case, and those of its study."""
        return [self.smallest, *(self.study.evidence.failing if self.study else ())]

    @property
    def readings(self) -> list[Reading]:
        """What each case that showed the fault says of its severity, the smallest case first."""
        return [*map(reading_of, self.failing), *self.met]

    @property
    def is_settled(self) -> bool:
        """Whether more cases of it would tell nothing: it is major, and even short ones show it."""
        return (
            self.failure.symptom == WRONG_VALUES
            and self.smallest.recipe.rows <= _FEW_ROWS
            and self.explanation.explained
            and "major" in (self.model and self.model.severity, rated(self.met)[0])
        )

    def expects(self, features: Features) -> bool:
        """Whether a case with these features would show this fault again."""
        return self.repeatable and all_hold(self.conditions, features)

    def covers(self, trial: Trial) -> bool:
        return trial.errs_like(self.smallest) and self.expects(trial.features)

    def accounts_for(self, other: "Fault") -> bool:
        """Whether its results vary, and it covers every case of an earlier failure that did not repeat."""
        return (
            not other.repeatable
            and follows_memory(self.explanation.hints)
            and other.smallest.errs_like(self.smallest)
            and all(self.expects(reading.features) for reading in other.met)
        )

    def finding(self, backend: str, check: str, cases_dir: Path | None) -> Finding:
        failure, trial, said = self.failure, self.smallest, self.explanation
        record, path, hints = trial.recipe.record() if trial.rebuilds else None, None, list(said.hints)
        if said.mistake and not self.model:
            hints.append(f"{KNOWN_MISTAKE}{said.mistake}.")
        try:
            if cases_dir and not self.known:
                path = saved_case_path(trial.case, check, record, cases_dir)
        except FileError as error:
            hints.append(f"The case was not saved: {error}.")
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
            counts=said.counts,
            failing_share=said.counts.share if said.counts else None,
            passes=said.passes,
            explained=said.explained,
            repeats=self.model is not None,
            hints=hints,
            mistake=said.mistake,
            recipe=record,
            flaws=sorted({flaw for each in self.failing for flaw in each.failure.flaws}),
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
        return finding
