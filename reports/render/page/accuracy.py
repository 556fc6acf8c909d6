"""The backends' errors side by side, for one operator, dtype and pass at a time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lodcheck.reports.compare.columns import Column, distinct
from lodcheck.reports.model.run import Finding, Phase, Result, Severity, Ulps, first_status, gravity
from lodcheck.reports.model.verdicts import PASSES, label_of
from lodcheck.reports.render.figures import percent

_CHECKS: dict[Phase, str] = {"forward": "output", "backward": "gradient"}
LEAST_SHARE = 1e-4  # at the left end of a bar
MANY_ULPS = 100  # from here, the two values are shown too


@dataclass
class Figure:
    """One pass of one backend."""

    phase: Phase
    label: str  # its verdict in all checks
    results: list[Result]  # those that the verdict comes from
    share: float | None  # the worst among the ordinary cases that passed
    by_length: dict[int, float]
    sweep: Ulps | None
    findings: list[Finding]
    failed: str  # how many of the ordinary cases failed, such as "13 of 16"; empty if none did

    @property
    def severity(self) -> Severity | None:
        return min((each.severity for each in self.findings if each.known is None), key=gravity, default=None)

    @property
    def is_wrong(self) -> bool:
        """On ordinary inputs, in any check. What it passes is then no measure of it."""
        return any(each.severity != "edge" if each.severity else self.failed for each in self.findings)

    @property
    def text(self) -> str:
        return "wrong" if self.is_wrong else self.label if self.share is None else percent(self.share)

    @property
    def extent(self) -> int:
        """Of its bar, in hundredths. The axis is logarithmic, and ends at the allowance."""
        share = 1 if self.is_wrong else min(max(self.share or 0, LEAST_SHARE), 1)
        return round(100 * (1 - math.log(share) / math.log(LEAST_SHARE)))


@dataclass
class Entry:
    column: Column
    series: int  # the backend's colour and dashes, the same in every plot
    figures: list[Figure]

    @property
    def labels(self) -> list[str]:
        """For the filter: a row is a pass only if neither of its passes fails."""
        labels = [figure.label for figure in self.figures]
        has_failed = any(figure.findings for figure in self.figures)
        return [label for label in labels if not has_failed or label not in PASSES]

    @property
    def severities(self) -> list[str]:
        return [each.severity for figure in self.figures for each in figure.findings if each.severity]


def by_dtype(columns: Sequence[Column], op: str) -> dict[str, list[Entry]]:
    """Those that are wrong come last. Empty if no backend has a measured error of this operator."""
    entries: dict[str, list[Entry]] = {}
    for series, column in enumerate(columns):
        own = column.by_op.get(op, [])
        for dtype in distinct(result.dtype for result in own if result.cases):
            figures = list(_figures([result for result in own if result.dtype == dtype]))
            entries.setdefault(dtype, []).append(Entry(column, series % 8, figures))
    for own_entries in entries.values():
        own_entries.sort(key=lambda entry: any(figure.is_wrong for figure in entry.figures))
    figures = [figure for own in entries.values() for entry in own for figure in entry.figures]
    return entries if any(figure.share is not None or figure.sweep for figure in figures) else {}


def _figures(results: list[Result]) -> Iterator[Figure]:
    for phase, check in _CHECKS.items():
        plain = [result for result in results if result.check == check]
        found = [(r, finding) for r in results for finding in r.findings if finding.phase == phase]
        if found:
            label: str = first_status([f.kind if f.known is None else "known" for _, f in found])
        else:
            label = label_of(plain) if plain else "not reached"
        accuracy = next((r.accuracy for r in plain if r.accuracy and any(r.accuracy.histogram[:-1])), None)
        sweeps = (worst for r in results if r.check == "extremes" and r.accuracy for worst in r.accuracy.ulps)
        yield Figure(
            phase,
            label,
            [result for result, _ in found] or plain,
            accuracy.worst if accuracy else None,
            {int(length): share for length, share in accuracy.by_length.items() if int(length)}
            if accuracy
            else {},
            next((worst for worst in sweeps if worst.phase == phase), None),
            [finding for _, finding in found],
            next((f"{count:,} of {r.cases:,}" for r in plain if (count := _failures(r))), ""),
        )


def _failures(result: Result) -> int:
    """Each feature's counts add up to them. A file without those has only the wrong values, in its histogram."""
    counts = [sum(by_value.values()) for by_value in result.failures.values()]
    return max([*counts, result.accuracy.histogram[-1] if result.accuracy else 0])
