"""Findings grouped by cause: one fault usually shows in several checks and dtypes."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from lodcheck.reports.model.conditions import all_hold, essentially_hold
from lodcheck.reports.model.run import FAILING, Finding, Result

# The plainest view of a fault comes from the first of these checks that sees it.
_PREFERRED_CHECKS = ("output", "gradient")
_WRONG_NUMBERS = ("wrong values", "disagrees with finite differences")


@dataclass
class Cause:
    """The clearest finding of a fault, and the other places where it showed."""

    result: Result
    finding: Finding
    repeats: list[tuple[Result, Finding]] = field(default_factory=list)

    @property
    def members(self) -> list[tuple[Result, Finding]]:
        return [(self.result, self.finding), *self.repeats]

    @property
    def seen_in(self) -> dict[str, list[str]]:
        """Check -> dtypes."""
        places: dict[str, list[str]] = {}
        for result, _ in self.members:
            dtypes = places.setdefault(result.check, [])
            if result.dtype not in dtypes:
                dtypes.append(result.dtype)
        return places


def causes(results: Iterable[Result]) -> list[Cause]:
    """Every finding of `results`, once. New failures come before known ones."""
    found = [(result, finding) for result in results for finding in result.findings]
    operators = list(dict.fromkeys((result.backend, result.op) for result, _ in found))
    grouped: list[Cause] = []
    for result, finding in sorted(found, key=lambda pair: _clarity(*pair)):
        for cause in grouped:
            if (cause.result.backend, cause.result.op) == (result.backend, result.op) and _accounts_for(
                cause.finding, finding
            ):
                cause.repeats.append((result, finding))
                break
        else:
            grouped.append(Cause(result, finding))
    return sorted(
        grouped,
        key=lambda cause: (
            cause.finding.known is not None,
            operators.index((cause.result.backend, cause.result.op)),
            FAILING.index(cause.finding.kind),
        ),
    )


def _clarity(result: Result, finding: Finding) -> tuple[bool, bool, bool, bool, int]:
    sixteen_bit = result.dtype.endswith("16")
    secondary = result.check not in _PREFERRED_CHECKS
    return not finding.explained, finding.phase != "forward", secondary, sixteen_bit, len(finding.conditions)


def _accounts_for(first: Finding, other: Finding) -> bool:
    if first.known is not None or other.known is not None:
        return first.known == other.known
    if first.symptom in _WRONG_NUMBERS and other.symptom in _WRONG_NUMBERS:
        if (first.phase, other.phase) == ("backward", "forward"):
            return False
    elif (first.kind, first.phase, first.symptom) != (other.kind, other.phase, other.symptom):
        return False
    if not first.explained and other.explained:
        return False
    if all_hold(first.conditions, other.features):
        return True
    if first.mistake and other.mistake:
        return first.mistake == other.mistake
    if essentially_hold(first.conditions, other.features) and essentially_hold(
        other.conditions, first.features
    ):
        return True
    # A small error crosses the allowance at another threshold in another dtype or check.
    return bool(_outline(first)) and _outline(first) == _outline(other)


def _outline(finding: Finding) -> set[tuple[object, ...]]:
    return {
        (c.feature, c.one_of, c.min is None, c.max is None, c.multiple_of, c.not_multiple_of)
        for c in finding.conditions
        if c.feature != "dtype"
    }
