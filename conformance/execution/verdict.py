"""What a check can say about one case."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from lodcheck.conformance.operators.case import Tensors
from lodcheck.reports.model.run import ErrorMap, Flaw, Kind, Mismatch, Phase, Signature, Ulps

WRONG_VALUES = "wrong values"


@dataclass(frozen=True)
class Passed:
    share: float | None = None  # the largest error over its allowance
    unsupported: frozenset[str] = frozenset()  # outputs and gradients that the backend did not return
    backward: bool = False  # whether its own backward pass was judged
    declined: str = ""  # why it declined a backward pass, if it did
    ulps: tuple[Ulps, ...] = ()
    values: int = 0  # that the backend returned
    undefined: int = 0  # of those, the ones for which anything is right
    scatter: float = 0.0  # the largest error over its allowance that nearby calls showed to be scatter
    untried: str = ""  # a part of the check that the backend declined, and why

    def __or__(self, other: "Passed") -> "Passed":
        shares = [share for share in (self.share, other.share) if share is not None]
        return Passed(
            max(shares, default=None),
            self.unsupported | other.unsupported,
            self.backward or other.backward,
            self.declined or other.declined,
            self.ulps + other.ulps,
            self.values + other.values,
            self.undefined + other.undefined,
            max(self.scatter, other.scatter),
            self.untried or other.untried,
        )


@dataclass(frozen=True)
class Declined:
    reason: str
    foreseen: bool = False  # the backend's functions and parameters showed it, so reports give it as a limit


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
    tensors: tuple[str, ...] = ()  # those that show the symptom
    also: tuple["Failure", ...] = ()  # what else is wrong in the same case
    raised: bool = False  # the crash is an ordinary exception, and the process lives
    ulps: tuple[Ulps, ...] = ()
    is_steady: bool = False  # every element is inside its allowance, and nearby calls showed the error
    may_be_scatter: bool = False  # only nearby calls could tell, and there were none

    @property
    def flaws(self) -> list[Flaw]:
        own = [Flaw(self.kind, self.phase, self.symptom, tensor) for tensor in self.tensors or ("",)]
        return list(dict.fromkeys([*own, *(flaw for other in self.also for flaw in other.flaws)]))

    @property
    def is_fatal(self) -> bool:
        """Whether it is a death or a hang, which is costly to repeat."""
        return self.kind != "fail" and not self.raised

    @property
    def is_non_finite(self) -> bool:
        is_own = self.mismatch is not None and self.mismatch.is_non_finite
        return is_own or any(other.is_non_finite for other in self.also)

    @property
    def signature(self) -> Signature:
        return self.phase, self.symptom


Verdict = Passed | Declined | Inconclusive | Failure


class Stop(Exception):
    """Ends the check of a case early, with this verdict."""

    def __init__(self, verdict: Declined | Inconclusive | Failure) -> None:
        super().__init__(verdict)
        self.verdict = verdict


def all_judged(parts: Iterable[Callable[[], Passed | None]]) -> Passed:
    """Judges every part of a case, so that a failure that is known cannot hide one that is not.

    Raises `Stop` with the first failure and the others in its `also`, or else with the first other verdict.
    """
    passed, stops, failures = Passed(), [], []
    for part in parts:
        try:
            passed |= part() or Passed()
        except Stop as stop:
            stops.append(stop)
            if isinstance(stop.verdict, Failure):
                failures.append(stop.verdict)
                if stop.verdict.is_fatal:
                    break
    if failures:
        ulps = sum((failure.ulps for failure in failures), passed.ulps)
        raise Stop(replace(_together(*failures), ulps=ulps))
    if stops:
        raise stops[0]
    return passed


def _together(first: Failure, *others: Failure) -> Failure:
    for other in others:
        if not set(other.flaws) <= set(first.flaws):
            told = other.signature in (each.signature for each in (first, *first.also))
            message = first.message if told else f"{first.message}\nAlso: {other.message}"
            first = replace(first, message=message, also=(*first.also, other))
    return first
