"""The backends' errors side by side, for one operator, dtype and pass at a time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lodcheck.reports.compare.columns import Column, distinct
from lodcheck.reports.model.run import Phase, Result, Ulps, first_status
from lodcheck.reports.model.verdicts import label_of
from lodcheck.reports.render.figures import percent

_CHECKS: dict[Phase, str] = {"forward": "output", "backward": "gradient"}
LEAST_SHARE = 1e-4  # at the left end of a bar


@dataclass
class Figure:
    """One pass of one backend."""

    phase: Phase
    label: str  # its verdict in all checks
    results: list[Result]  # those that the verdict comes from
    share: float | None  # the worst among the ordinary cases that passed
    by_length: dict[int, float]
    sweep: Ulps | None

    @property
    def text(self) -> str:
        return self.label if self.share is None else percent(self.share)

    @property
    def extent(self) -> int:
        """Of its bar, in hundredths. The axis is logarithmic, and ends at the allowance."""
        share = min(max(self.share or 0, LEAST_SHARE), 1)
        return round(100 * (1 - math.log(share) / math.log(LEAST_SHARE)))


@dataclass
class Entry:
    column: Column
    series: int  # the backend's colour and dashes, the same in every plot
    figures: list[Figure]

    @property
    def labels(self) -> list[str]:
        return [figure.label for figure in self.figures]


def by_dtype(columns: Sequence[Column], op: str) -> dict[str, list[Entry]]:
    """Empty if no backend has a measured error of this operator."""
    entries: dict[str, list[Entry]] = {}
    for series, column in enumerate(columns):
        own = column.by_op.get(op, [])
        for dtype in distinct(result.dtype for result in own if result.cases):
            figures = list(_figures([result for result in own if result.dtype == dtype]))
            entries.setdefault(dtype, []).append(Entry(column, series % 8, figures))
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
        )
