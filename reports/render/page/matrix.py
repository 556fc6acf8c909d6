"""The table of operators by backend and dtype, and the links from it to the findings."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

from markupsafe import Markup

from lodcheck.reports.compare.columns import Column, distinct, grouped
from lodcheck.reports.compare.drift import worst_share
from lodcheck.reports.compare.report import Report
from lodcheck.reports.model.causes import Cause
from lodcheck.reports.model.run import Result
from lodcheck.reports.model.verdicts import LABELS, label_of
from lodcheck.reports.render.figures import percent

Cell = list[Result]


@cache
def mark(label: str) -> Markup:
    """A symbol in a shape of its own, so that colour is never the only sign."""
    template = Markup('<i class="mark {}" role="img" title="{}">{}</i>')
    return template.format(label.replace(" ", "-"), label, LABELS[label][0])


def label_counts(column: Column) -> list[tuple[str, int]]:
    counts = Counter(label_of([result]) for result in column.results)
    return [(label, counts[label]) for label in LABELS if counts[label]]


def standing_label(column: Column) -> str:
    """The mark that goes with a backend's verdict."""
    if column.failing:
        return "fail"
    if not column.is_as_asked or not any(result.cases for result in column.results):
        return "inconclusive"
    label = label_of(column.results)
    return "pass in part" if label == "pass" and column.limited else label


class Matrix:
    """Its cells are written here and not in the template, since fifty files make a hundred thousand of them."""

    def __init__(self, report: Report) -> None:
        self.columns = [column for column in report.columns if column.results]
        self._cells = [grouped(column.results, lambda r: (r.op, r.dtype)) for column in self.columns]
        self._dtypes = [column.dtypes for column in self.columns]
        self.width = sum(map(len, self._dtypes))
        found = [cause for column in report.columns for cause in column.causes]
        self._numbers = {id(cause): number for number, cause in enumerate(found, 1)}
        self._first_causes: dict[int, Cause] = {}
        for cause in found:
            for result, _ in cause.members:
                self._first_causes.setdefault(id(result), cause)

    def number(self, cause: Cause) -> int:
        return self._numbers[id(cause)]

    def checks(self, op: str) -> list[str]:
        return distinct(result.check for column in self.columns for result in column.by_op.get(op, []))

    def verdict_cells(self, op: str) -> Markup:
        return Markup("".join(f"{start}{self._verdict(cell)}</td>" for start, cell in self._row(op)))

    def check_cells(self, op: str, check: str) -> Markup:
        cells = []
        for start, results in self._row(op):
            cell = [result for result in results if result.check == check]
            count = f"<small>{cell[0].cases:,}</small>" if cell and cell[0].cases else ""
            cells.append(f"{start}{self._verdict(cell)}{count}</td>")
        return Markup("".join(cells))

    def accuracy_cells(self, op: str) -> Markup:
        cells = []
        for start, cell in self._row(op):
            measured = any(result.accuracy and any(result.accuracy.histogram[:-1]) for result in cell)
            share = Markup.escape(percent(worst_share(cell))) if measured else ""
            beyond = any(result.accuracy and result.accuracy.histogram[-1] for result in cell)
            cells.append(f"{start}{share}{mark('fail') if beyond else ''}</td>")
        return Markup("".join(cells))

    def _row(self, op: str) -> Iterator[tuple[str, Cell]]:
        for cells, dtypes in zip(self._cells, self._dtypes, strict=True):
            for place, dtype in enumerate(dtypes):
                yield "<td>" if place else '<td class="first">', cells.get((op, dtype), [])

    def _verdict(self, cell: Sequence[Result]) -> str:
        if not cell:
            return ""
        label = label_of(cell)
        causes = [
            self._first_causes[id(result)] for result in cell if result.findings and result.status == label
        ]
        if not causes:
            return mark(label)
        return f'<a href="#finding-{min(map(self.number, causes))}">{mark(label)}</a>'
