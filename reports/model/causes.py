"""Findings grouped by the identity of their fault, which usually shows in several checks and dtypes."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from lodcheck.reports.model.identity import identity_of
from lodcheck.reports.model.run import (
    ESSENTIAL_CHECKS,
    FAILING,
    WRONG_IN_PARTS,
    Finding,
    Result,
    Severity,
    gravity,
)


@dataclass
class Cause:
    """The clearest finding of a fault, and the other places where it showed. Each is as its result holds it."""

    result: Result
    finding: Finding
    repeats: list[tuple[Result, Finding]] = field(default_factory=list)

    @property
    def members(self) -> list[tuple[Result, Finding]]:
        return [(self.result, self.finding), *self.repeats]

    @property
    def identity(self) -> str:
        return identity_of(self.finding)

    @property
    def gravest(self) -> Finding:
        return min((finding for _, finding in self.members), key=lambda each: gravity(each.severity))

    @property
    def severity(self) -> Severity | None:
        return self.gravest.severity

    @property
    def other_claims(self) -> list[tuple[Result, Finding]]:
        """The findings whose conditions were found apart from the first one's, and differ. Each claim comes once."""
        claims: dict[frozenset[object], tuple[Result, Finding]] = {}
        for result, finding in self.members:
            if finding is self.finding or (finding.conditions and finding.known is None):
                claims.setdefault(frozenset(finding.conditions), (result, finding))
        return list(claims.values())[1:]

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
    """Every finding of `results`, once. New failures come before known ones, and the gravest first."""
    found = [(result, finding) for result in results for finding in result.findings]
    operators = list(dict.fromkeys((result.backend, result.op) for result, _ in found))
    members: dict[tuple[str, str, str], list[tuple[Result, Finding]]] = {}
    for result, finding in sorted(found, key=lambda pair: _clarity(*pair)):
        members.setdefault((result.backend, result.op, identity_of(finding)), []).append((result, finding))
    return sorted(
        (Cause(*clearest, others) for clearest, *others in members.values()),
        key=lambda cause: (
            cause.finding.known is not None,
            gravity(cause.severity),
            operators.index((cause.result.backend, cause.result.op)),
            FAILING.index(cause.finding.kind),
        ),
    )


def _clarity(result: Result, finding: Finding) -> tuple[int, ...]:
    sixteen_bit = result.dtype.endswith("16")
    secondary = result.check not in ESSENTIAL_CHECKS
    follows = finding.symptom == WRONG_IN_PARTS or finding.repeats
    return (
        follows,
        not finding.explained,
        finding.phase != "forward",
        secondary,
        sixteen_bit,
        len(finding.conditions),
    )
