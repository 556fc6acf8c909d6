"""What a check can say about one case."""

from dataclasses import dataclass, field

from lodcheck.conformance.operators.case import Tensors
from lodcheck.reports.model.run import ErrorMap, Kind, Mismatch, Phase

WRONG_VALUES = "wrong values"


@dataclass(frozen=True)
class Passed:
    share: float | None = None  # the largest error over its allowance
    unsupported: frozenset[str] = frozenset()  # outputs and gradients that the backend did not return
    backward: bool = False  # whether its own backward pass was judged

    def __or__(self, other: "Passed") -> "Passed":
        shares = [share for share in (self.share, other.share) if share is not None]
        return Passed(
            max(shares, default=None), self.unsupported | other.unsupported, self.backward or other.backward
        )


@dataclass(frozen=True)
class Declined:
    reason: str


@dataclass(frozen=True)
class Inconclusive:
    reason: str


@dataclass(frozen=True)
class Failure:
    kind: Kind
    phase: Phase
    symptom: str
    message: str
    mismatch: Mismatch | None = None
    error_map: ErrorMap | None = None
    log: str = ""
    actual: Tensors = field(default_factory=dict, repr=False)  # what the backend returned

    @property
    def signature(self) -> tuple[str, str, str]:
        """Failures with different signatures are never taken for the same fault."""
        return self.kind, self.phase, self.symptom


Verdict = Passed | Declined | Inconclusive | Failure


class Stop(Exception):
    """Ends the check of a case early, with this verdict."""

    def __init__(self, verdict: Declined | Inconclusive | Failure) -> None:
        super().__init__(verdict)
        self.verdict = verdict
