"""What a conformance run found. These classes are the result file, field for field."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from lodcheck.reports.model.conditions import Condition, Value, describe, listed

Status = Literal["fail", "crash", "timeout", "known", "pass", "inconclusive", "not reached", "unsupported"]
Kind = Literal["fail", "crash", "timeout"]
Phase = Literal["forward", "backward"]
Severity = Literal["major", "edge", "precision"]
Axis = Literal["op", "dtype", "check"]
# A pass and a symptom. Failures that differ in it are never one fault; a bad read may crash or give wrong values.
Signature = tuple[Phase, str]

# A result has the first of these that applies.
STATUSES: tuple[Status, ...] = (
    "fail",
    "crash",
    "timeout",
    "known",
    "pass",
    "inconclusive",
    "not reached",
    "unsupported",
)
NOT_REACHED: Status = "not reached"
FAILING: tuple[Kind, ...] = ("fail", "crash", "timeout")
SEVERITIES: tuple[Severity, ...] = ("major", "edge", "precision")  # the gravest first
KNOWN_MISTAKE = "The result matches a known mistake: "  # how such a hint begins
# `lodcheck verify` has no result to judge.
MISSING_RESULT, UNREADABLE_RESULT, STALE_RESULT = "missing result", "unreadable result", "stale result"
WITHOUT_RESULT = (MISSING_RESULT, UNREADABLE_RESULT, STALE_RESULT)
IN_THE_PADDING = "gradient in the padding"
FINITE_DIFFERENCES = "disagrees with finite differences"
WRONG_NUMBERS = ("wrong values", FINITE_DIFFERENCES, IN_THE_PADDING)
PAST_A_BOUND = ("out of range", "wrong sign")  # and yet within the allowance
WRONG_IN_PARTS = "wrong in two parts"  # and so is one of the parts, called by itself
BACKWARD_DECLINED = "backward pass: "  # how the reason begins if the case's forward pass was judged
ESSENTIAL_CHECKS = ("output", "gradient")  # they give the plainest view of a fault
OPT_IN = ("huge",)  # the checks that run only when they are asked for
NAN_IN_THE_PADDING = "reads NaN from the padding"
EARLIER_CALLS = "depends on earlier calls"
AFTER_ANOTHER_CALL = (
    "It passes as a new process's first call, and so depends on earlier calls: suspect a cache, or scratch memory that "
    "is not cleared. The conditions hold after a call with the same shapes, other values and every optional input."
)
INTERMITTENT = (
    "The same case also passed: suspect a race, uninitialised memory, or state left by earlier calls."
)
NOT_AS_A_FIRST_CALL = "It passes as a new process's first call: it depends on earlier calls."
OTHER_WRONG_VALUES = (
    "The same case gave other wrong values after other calls: suspect a read out of bounds, uninitialised memory, or "
    "a race."
)
NEEDS_CONTIGUOUS = "needs contiguous arrays"
FEW_UNDECIDED = 2  # cases: so many are chance, even in a small check
DEPENDABLE_RATE = (
    0.75  # a fault that fails a smaller share of the cases inside its conditions shows by chance
)
# A failure with less than this error over its allowance is marginal: any change may tip it back into a pass.
CLEAR_SHARE = 16.0
# Upper edges of the accuracy histogram, as shares of the allowance. One more bin holds what lies beyond.
SHARE_EDGES = (0.0, *(2.0**power for power in range(-10, 1)))
_MAGNITUDES = [
    2.0**power for power in (-24, -16, -12, -8, -6, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 8, 12, 16)
]
# They divide the inputs of an element-wise function into stretches. One more lies beyond each end.
INPUT_EDGES = (*(-each for each in reversed(_MAGNITUDES)), 0.0, *_MAGNITUDES)


@dataclass
class Mismatch:
    """The worst element of a wrong tensor. `sequence` and `step` are None where they do not apply."""

    tensor: str
    index: list[int]
    sequence: int | None
    step: int | None  # the row within its sequence, counted from the sequence's first row
    unit: list[int]
    expected: float
    actual: float
    error: float
    allowance: float
    wrong: int  # elements beyond their allowance
    size: int
    steady: float | None = None  # the relative error of the tensor or a slice of it, if that is steady

    @property
    def is_non_finite(self) -> bool:
        return not (math.isfinite(self.expected) and math.isfinite(self.actual))


@dataclass(frozen=True)
class Worst:
    """The wrong value that decided a finding's severity. Its case is seldom the smallest."""

    tensor: str
    expected: float
    actual: float
    case: str = ""  # in words
    steady: float | None = None  # the relative error of its tensor or a slice of it, if that is steady

    @property
    def pair(self) -> str:
        """For example "256 for 1000", with as many digits as it takes to tell the two apart."""
        pairs = ((f"{self.actual:.{digits}g}", f"{self.expected:.{digits}g}") for digits in range(2, 19))
        digits = next((n for n, (one, other) in enumerate(pairs, 2) if one != other), 17)
        shown = (
            f"{value:z.{max(digits + 1, 4)}g}".replace("nan", "NaN") for value in (self.actual, self.expected)
        )
        return " for ".join(shown)

    @property
    def size(self) -> str:
        """For example "5% too large", "off in digit 7" or "NaN for 0"."""
        share = (self.actual - self.expected) / self.expected if self.expected else math.inf
        share = self.steady or share
        if not 0 < abs(share) < 0.5:
            return self.pair
        if abs(share) < 0.001:
            return f"off in digit {math.ceil(-math.log10(abs(share)))}"
        return f"{100 * abs(share):.2g}% too {'large' if share > 0 else 'small'}"


@dataclass
class ErrorMap:
    """Error over allowance for each row and unit of a tensor, capped at 1e9 and cut to a window."""

    tensor: str
    shares: list[list[float]]
    first_row: int = 0
    first_unit: int = 0
    lengths: list[int] | None = None  # rows of the window in each sequence; None if rows are not steps
    first_sequence: int = 0


@dataclass(frozen=True, order=True)
class Flaw:
    """One symptom in one tensor. It is the unit that a known failure or a baseline covers."""

    kind: Kind
    phase: Phase
    symptom: str
    tensor: str = ""  # an output, or the input whose gradient it is; empty if none is to blame

    @property
    def in_essence(self) -> "Flaw":
        """Whether the reference or finite differences showed it, a wrong number is the same flaw."""
        return replace(self, symptom=self.symptom.replace(FINITE_DIFFERENCES, "wrong values"))

    def __str__(self) -> str:
        return f"{self.phase}, {self.symptom}" + (f" ({self.tensor})" if self.tensor else "")


def follows_memory(hints: Iterable[str]) -> bool:
    """Whether these hints say that one case was seen to give different results."""
    return not {AFTER_ANOTHER_CALL, INTERMITTENT, NOT_AS_A_FIRST_CALL, OTHER_WRONG_VALUES}.isdisjoint(hints)


def gravity(severity: Severity | None) -> int:
    """Its place among `SEVERITIES`. A finding that was never rated may be major, and so comes with those."""
    return SEVERITIES.index(severity or "major")


@dataclass(frozen=True)
class Counts:
    """How many cases were tried inside and outside a finding's conditions, and how many failed in its way."""

    failed_inside: int
    inside: int
    failed_outside: int = 0
    outside: int = 0

    @property
    def share(self) -> float | None:
        """Of the cases inside, rounded down."""
        return 100 * self.failed_inside // self.inside / 100 if self.inside else None


@dataclass
class Finding:
    """One way in which a backend fails a check, shown on the smallest case found."""

    kind: Kind
    phase: Phase
    symptom: str  # a few words that equal failures share: "wrong values", "SIGFPE"
    message: str
    case: str = ""  # the smallest case, in words
    lengths: list[int] = field(default_factory=list)  # at most the first 100
    features: dict[str, Value] = field(default_factory=dict)
    conditions: list[Condition] = field(default_factory=list)
    passes: list[str] = field(default_factory=list)  # what was seen to pass: "at D = 7, 9"
    explained: bool = False  # whether the case's features were varied to find `conditions`
    hints: list[str] = field(default_factory=list)  # matching known mistakes, dependence on earlier calls
    mismatch: Mismatch | None = None
    error_map: ErrorMap | None = None
    log: str = ""  # the end of the traceback or of the backend's output
    case_file: str | None = None
    replay: str | None = None
    reproducer: str = ""
    occurrences: int = 1
    known: str | None = None  # the reason of the known-failures entry that covers it
    mistake: str | None = None  # the description of the known mistake that gives the same result
    recipe: dict[str, Value | list[int]] | None = None  # the seed, lengths and choices that rebuild the case
    flaws: list[Flaw] = field(default_factory=list)  # of all the cases that it stands for
    failing_share: float | None = None  # of the cases that were tried inside `conditions`
    repeats: bool = False  # its explanation is that of another check or dtype's finding
    # Only in files without `counts`: further conditions, under which every fresh case failed.
    certain_when: list[Condition] = field(default_factory=list)
    severity: Severity | None = None  # None in a file of schema 1
    worst: Worst | None = None
    fault: str = ""  # the identity that all findings of one fault share; see identity.py
    shapes: dict[str, str] = field(default_factory=dict)  # input -> its shape, in the names of the sizes
    counts: Counts | None = None

    @property
    def signature(self) -> Signature:
        return self.phase, self.symptom

    @property
    def size_of_error(self) -> str:
        """A value that has cancelled or vanished may lose all its digits, so a slight error there is given as it is."""
        if self.worst is None:
            return ""
        error = abs(self.worst.actual - self.worst.expected)
        is_slight = self.severity == "precision" and error >= abs(self.worst.expected) / 100
        return f"off by {error:.2g}" if is_slight else self.worst.size

    @property
    def rating(self) -> str:
        """For example "major: 5% too large"; empty if it was never rated."""
        return ": ".join(filter(None, [self.severity, self.size_of_error]))

    @property
    def shows_by_chance(self) -> bool:
        return self.failing_share is not None and self.failing_share < DEPENDABLE_RATE

    @property
    def when(self) -> str:
        """For example "fails in float32 when D is a multiple of 8"; empty if nothing is known."""
        verb, counts = {"fail": "fails", "crash": "crashes", "timeout": "hangs"}[self.kind], self.counts
        if self.conditions:
            return f"{verb} {describe(self.conditions)}"
        if counts:
            found = "" if counts.failed_inside == counts.inside else "; no condition was found"
            return f"{verb} in {counts.failed_inside:,} of {counts.inside:,} cases tried{found}"
        if self.failing_share not in (None, 1):
            return f"{verb} in {self.failing_share:.0%} of the cases tried; no condition was found"
        return f"{verb} in every variation tried" if self.explained else ""

    @property
    def support(self) -> str:
        """The counts behind its conditions, such as "failed 32 of 32 cases inside, 0 of 24 outside"."""
        if self.conditions and (counts := self.counts):
            inside, outside = (
                f"{counts.failed_inside:,} of {counts.inside:,}",
                f"{counts.failed_outside:,} of {counts.outside:,}",
            )
            return f"failed {inside} cases inside, {outside} outside"
        is_partial = self.conditions and self.failing_share not in (None, 1)
        parts = [f"failed {self.failing_share:.0%} of the cases inside"] if is_partial else []
        parts += [f"failed in every case tried {describe(self.certain_when)}"] if self.certain_when else []
        return "; ".join(parts)

    @property
    def claim(self) -> str:
        """Its conditions with their counts, on one line."""
        return f"{self.when} ({self.support})" if self.when and self.support else self.when

    @property
    def explanation(self) -> str:
        """For example "fails in float32 when D is a multiple of 8; passes at D = 7, 9 and in float64"."""
        return self.when + (
            f"; passes {listed(self.passes, 'and')}" if self.conditions and self.passes else ""
        )


@dataclass(frozen=True)
class Ulps:
    """The element of an element-wise function that is furthest off, in units in the last place."""

    phase: Phase
    ulps: float
    input: float
    expected: float
    actual: float
    by_input: tuple[
        float, ...
    ] = ()  # the worst in each stretch of `INPUT_EDGES`; -1 where there was no value


@dataclass
class Accuracy:
    """Each judged case's largest error, as a share of its allowance."""

    histogram: list[int] = field(default_factory=lambda: [0] * (len(SHARE_EDGES) + 1))
    worst: float = 0.0  # among the cases that passed
    # The longest sequence, rounded up to a power of two -> the worst share among the cases that passed.
    by_length: dict[str, float] = field(default_factory=dict)
    ulps: list[Ulps] = field(default_factory=list)  # one for each pass, among all judged cases
    scattered: int = (
        0  # cases that passed since nearby calls showed an error beyond the allowance to be scatter
    )
    scatter: float = 0.0  # the largest such error, over the allowance


@dataclass
class KnownUse:
    """How one known-failures entry fared in one result."""

    entry: int  # its place in the file, from 1
    reason: str
    cases: int = 0
    failures: int = 0


@dataclass
class Result:
    """One check of one operator in one dtype."""

    backend: str
    op: str
    dtype: str
    check: str
    status: Status
    cases: int = 0  # judged, whatever the verdict
    declined: int = 0
    inconclusive: int = 0
    skipped: int = 0  # not judged, since they would repeat a finding
    findings: list[Finding] = field(default_factory=list)
    reasons: dict[str, int] = field(default_factory=dict)  # why cases were declined or inconclusive
    unsupported: list[str] = field(default_factory=list)  # outputs and gradients that it did not return
    forward_only: bool = False  # the check has a backward part, and that part was not judged
    coverage: dict[str, dict[str, int]] = field(default_factory=dict)  # feature -> value -> judged cases
    accuracy: Accuracy | None = None
    known_uses: list[KnownUse] = field(default_factory=list)
    seconds: float = 0.0
    sizes: list[str] = field(default_factory=list)  # the features of `coverage` that are the operator's sizes
    failures: dict[str, dict[str, int]] = field(
        default_factory=dict
    )  # as `coverage`, of the cases that failed
    optional: bool = False  # the backend lacks the operator, and `strict` does not hold that against it
    cut_short: bool = False  # the run's budget ended before its last case
    few_shapes: bool = False  # its cases share a few shapes, since the kernel compiles for each
    family: str = ""  # of its operator, by which reports group
    values: int = 0  # that the backend returned in the cases that passed
    undefined: int = 0  # of those, the ones for which anything is right, as beside an overflow
    # Of the judged cases: the most rows and sequences, the longest length, and each size. No one case need have all.
    largest: dict[str, int] = field(default_factory=dict)

    @property
    def judged_a_row(self) -> bool:
        """A batch without rows has next to nothing to get wrong, so passing only those shows nothing."""
        return self.cases > 0 and set(self.coverage.get("rows", ())) != {"0"}

    @property
    def left_much_out(self) -> bool:
        """Whether over a tenth of the cases were inconclusive, or most values undefined though no input was extreme."""
        is_mostly_undefined = self.check != "extremes" and self.undefined > self.values / 2
        return self.inconclusive > max(FEW_UNDECIDED, self.cases / 9) or is_mostly_undefined

    def fails_at(self, least: Severity) -> bool:
        """Whether it has a new failure that is at least so grave. One without details counts as major."""
        severities = [finding.severity for finding in self.findings if finding.known is None]
        return self.status in FAILING and min(map(gravity, severities), default=0) <= gravity(least)


@dataclass
class BackendInfo:
    name: str
    info: dict[str, str] = field(default_factory=dict)
    dtypes: list[str] = field(default_factory=list)
    # Operator -> feature -> the only values tried, from `supports` and from the functions' signatures.
    supports: dict[str, dict[str, list[Value]]] = field(default_factory=dict)
    precision: dict[str, str] = field(default_factory=dict)  # dtype -> the lower precision it declared
    # As `supports`: the further limits of the backward pass.
    backward_supports: dict[str, dict[str, list[Value]]] = field(default_factory=dict)
    # Public members that were never used -> what was probably meant; empty for one that is like no operator.
    unknown: dict[str, str] = field(default_factory=dict, compare=False)
    conventions: dict[str, str] = field(default_factory=dict)  # that it declared, and was judged by
    batches: dict[str, str] = field(
        default_factory=dict
    )  # operator -> its batch form, where that is not "lod"


@dataclass
class Selection:
    """What a whole run was asked to check. Its shards all have the same."""

    ops: list[str]
    dtypes: list[str]
    checks: list[str]
    named: list[Axis] = field(default_factory=list)  # the lists that the user gave; the rest are defaults

    @property
    def by_axis(self) -> dict[Axis, list[str]]:
        return {"op": self.ops, "dtype": self.dtypes, "check": self.checks}

    @property
    def asked(self) -> list[tuple[Axis, str]]:
        named = [(axis, name) for axis in self.named for name in self.by_axis[axis]]
        return list(dict.fromkeys([*named, *(("check", name) for name in self.checks if name in OPT_IN)]))

    def unchecked(self, results: Iterable[Result]) -> list[tuple[Axis, str]]:
        """What was asked for by name, and has no judged case with a row among these results of one backend."""
        judged = [result for result in results if result.judged_a_row or result.status in FAILING]
        return [(axis, name) for axis, name in self.asked if all(getattr(r, axis) != name for r in judged)]


@dataclass
class Run:
    """The results of one run, on one or more backends."""

    results: list[Result]
    backends: list[BackendInfo] = field(default_factory=list)
    seed: int = 0
    profile: str = "standard"
    strict: bool = False
    complete: bool = True  # False if it was interrupted, or merged from only some of its shards
    shard: str | None = None  # "2/4"
    created: str = ""
    seconds: float = 0.0
    versions: dict[str, str] = field(default_factory=dict)
    machine: dict[str, str] = field(default_factory=dict)
    selection: Selection | None = None
    budget: float | None = None  # seconds
    fail_on: Severity = "precision"  # the mildest finding that fails the run

    @property
    def has_failed(self) -> bool:
        return any(result.fails_at(self.fail_on) for result in self.results)

    @property
    def exit_status(self) -> int:
        """0: conforms. 1: does not. 130: incomplete, with no failure.

        3: too thin to tell. No case with a row was judged on a backend, or in an operator, dtype or check that was
        asked for by name; or the budget ended before outputs and gradients were judged.
        """
        if self.has_failed:
            return 1
        if not self.complete:
            return 130
        if self.strict and any(has_gaps(result) for result in self.results):
            return 1
        if self.unreached_essentials:
            return 3
        checked = {result.backend for result in self.results if result.judged_a_row}
        if self.is_split:  # its other shards may hold a backend's only supported operators
            return 0 if checked else 3
        return 0 if checked and checked >= set(self.backend_names) and not self.unchecked else 3

    @property
    def unreached_essentials(self) -> list[Result]:
        """The checks of outputs and gradients in which the budget ended before a case with a row was judged."""
        cut = (result for result in self.results if result.cut_short and result.check in ESSENTIAL_CHECKS)
        return [result for result in cut if not result.judged_a_row and result.status not in FAILING]

    @property
    def is_split(self) -> bool:
        return self.shard not in (None, "1/1")

    @property
    def backend_names(self) -> list[str]:
        return list(dict.fromkeys([*(b.name for b in self.backends), *(r.backend for r in self.results)]))

    @property
    def unchecked(self) -> dict[str, list[tuple[Axis, str]]]:
        """Backend -> what was asked for by name and not checked. A part of a run cannot tell."""
        if self.selection is None or self.is_split or not self.complete:
            return {}
        return {
            name: missed
            for name in self.backend_names
            if (missed := self.selection.unchecked(r for r in self.results if r.backend == name))
        }

    @property
    def stale(self) -> list[KnownUse]:
        """The known-failures entries whose cases were tried and all passed."""
        uses = [use for result in self.results for use in result.known_uses]
        failing = {use.entry for use in uses if use.failures}
        tried: Counter[tuple[int, str]] = Counter()
        for use in uses:
            tried[use.entry, use.reason] += use.cases
        return [
            KnownUse(*key, cases) for key, cases in sorted(tried.items()) if cases and key[0] not in failing
        ]


def has_gaps(result: Result) -> bool:
    left_out = (
        not result.judged_a_row
        or result.declined
        or result.unsupported
        or result.forward_only
        or result.cut_short
    )
    return bool(left_out or result.left_much_out) and not result.optional


def first_status(statuses: list[Status]) -> Status:
    """The status that stands for several."""
    return min(statuses, key=STATUSES.index, default="unsupported")
