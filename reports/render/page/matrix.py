"""The table of operators by backend and dtype, and the links from it to findings and reasons."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from markupsafe import Markup, escape

from lodcheck.reports.compare.columns import Column, distinct, grouped
from lodcheck.reports.compare.report import Report
from lodcheck.reports.model.causes import Cause
from lodcheck.reports.model.run import FAILING, Result, Severity, gravity
from lodcheck.reports.model.verdicts import LABELS, PASSES, label_of
from lodcheck.reports.render.page.naming import fault_ids, slug, token
from lodcheck.reports.render.page.reasons import Reason, reasons_of
from lodcheck.reports.render.terminal import printable

Cell = list[Result]


@cache
def mark(label: str, severity: Severity | None = None) -> Markup:
    """A symbol in a shape of its own, so that colour is never the only sign."""
    template, symbol = Markup('<i class="mark {}" role="img" title="{}">{}</i>'), LABELS[label][0]
    if severity and label in FAILING:
        symbol = "≈" if severity == "precision" else symbol
        return template.format(f"{label} {severity}", f"{label}, {severity}", symbol)
    return template.format(label.replace(" ", "-"), label, symbol)


def gravest(causes: Iterable[Cause]) -> Severity | None:
    """Of those that are new."""
    return min((cause.severity for cause in causes if cause.finding.known is None), key=gravity, default=None)


def severities(causes: Iterable[Cause]) -> list[str]:
    return distinct(cause.severity for cause in causes if cause.severity)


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


def label_of_cause(cause: Cause) -> str:
    return cause.finding.kind if cause.finding.known is None else "known"


def by_operator(causes: Iterable[Cause]) -> dict[str, list[Cause]]:
    return grouped(causes, lambda cause: cause.result.op)


def unrated_operators(column: Column) -> list[str]:
    """Those that fail with no finding that has a severity."""
    rated = {cause.result.op for causes in column.by_severity.values() for cause in causes}
    return distinct(result.op for result in column.failing if result.op not in rated)


def is_limited(column: Column, op: str) -> bool:
    """Whether a pass holds only within declared limits. The columns already show a limit on dtypes."""
    return bool(
        column.backend.supports.get(op, {}).keys() - {"dtype"} or column.backend.backward_supports.get(op)
    )


class Matrix:
    """Its cells are written here and not in the template, since fifty files make a hundred thousand of them."""

    def __init__(self, report: Report) -> None:
        self.columns = [column for column in report.columns if column.results]
        self._cells = [grouped(column.results, lambda r: (r.op, r.dtype)) for column in self.columns]
        self.width = sum(len(column.dtypes) for column in self.columns)
        self.labels = {label_of([result]) for column in self.columns for result in column.results}
        self.labels |= {label_of(cell) for cells in self._cells for cell in cells.values()}
        self.severities = severities(cause for column in self.columns for cause in column.causes)
        self._taken: Counter[str] = Counter()
        self._ids: dict[object, str] = {}
        self._causes: dict[int, list[Cause]] = {}
        for column in self.columns:
            for cause in column.causes:
                self._name(id(cause), fault_ids(column, cause)[0])
                for result in {id(result): result for result, _ in cause.members}.values():
                    self._causes.setdefault(id(result), []).append(cause)
        self._reasons: dict[tuple[int, str], list[Reason]] = {}
        for column in self.columns:
            for op in column.by_op:
                panel = self._name((id(column), op), slug("why", column.label, op))
                self._reasons[id(column), op] = reasons_of(column, op, self._causes)
                for number, reason in enumerate(self._reasons[id(column), op], 1):
                    self._ids |= dict.fromkeys(map(id, (reason, *reason.results)), f"{panel}.{number}")

    def _name(self, key: object, wanted: str) -> str:
        self._taken[wanted] += 1
        self._ids[key] = wanted if self._taken[wanted] == 1 else f"{wanted}~{self._taken[wanted]}"
        return self._ids[key]

    def id_of(self, thing: Cause | Reason) -> str:
        return self._ids[id(thing)]

    def panel_id(self, column: Column, op: str) -> str:
        return self._ids[id(column), op]

    def reasons(self, column: Column, op: str) -> list[Reason]:
        return self._reasons[id(column), op]

    def link(self, column: Column, cell: Sequence[Result]) -> str:
        """To its one finding if that says everything, and else to its reasons."""
        causes = self.causes_in(cell)
        if len(causes) == 1 and not any(r.skipped or r.declined for r in cell):
            return self.id_of(causes[0])
        reasons = {self._ids[id(result)] for result in cell if id(result) in self._ids}
        return reasons.pop() if len(reasons) == 1 else self.panel_id(column, cell[0].op)

    def causes_in(self, cell: Sequence[Result]) -> list[Cause]:
        return list(
            {id(cause): cause for result in cell for cause in self._causes.get(id(result), ())}.values()
        )

    def checks(self, op: str) -> list[str]:
        """Of the backends that have the operator."""
        having = [column for column in self.columns if op not in column.absent]
        return distinct(result.check for column in having for result in column.by_op.get(op, []))

    def verdict_cells(self, op: str) -> Markup:
        cells = []
        for start, column, cell in self._row(op):
            # The filter finds a cell by what is amiss in any of its checks, and as a pass only if it is one.
            causes, labels = self.causes_in(cell), [label_of(cell)] if cell else []
            labels += [label for result in cell if (label := label_of([result])) not in PASSES]
            own = " ".join(map(token, distinct([*labels, *map(label_of_cause, causes)])))
            rated = f' data-severity="{" ".join(severities(causes))}"' if causes else ""
            cells.append(f'{start} data-status="{own}"{rated}>{self._verdict(column, cell, "")}</td>')
        return Markup("".join(cells))

    def check_cells(self, op: str, check: str) -> Markup:
        cells = []
        for start, column, results in self._row(op):
            cell = [result for result in results if result.check == check and op not in column.absent]
            count = f"<small>{cell[0].cases:,}</small>" if cell and cell[0].cases else ""
            cells.append(f"{start}>{self._verdict(column, cell, check)}{count}")
        return Markup("".join(cells))

    def _row(self, op: str) -> Iterator[tuple[str, Column, Cell]]:
        for column, cells in zip(self.columns, self._cells, strict=True):
            for place, dtype in enumerate(column.dtypes):
                yield "<td" if place else "<td class=first", column, cells.get((op, dtype), [])

    def _verdict(self, column: Column, cell: Sequence[Result], check: str) -> str:
        if not cell:
            return ""
        label, causes, op = label_of(cell), self.causes_in(cell), cell[0].op
        place = " ".join(filter(None, (column.label, op, cell[0].dtype, check)))
        if label == "pass":
            return mark(label) if check else self.passing(column, op, place)
        count, severity = len(causes), gravest(causes)
        words = filter(None, (label, severity, f"{count} findings" * (count > 1)))
        name, badge = escape(printable(f"{place}: {', '.join(words)}")), f"<sup>{count}</sup>" * (count > 1)
        return f'<a href="#{self.link(column, cell)}" aria-label="{name}">{mark(label, severity)}{badge}</a>'

    def passing(self, column: Column, op: str, place: str) -> Markup:
        """A tick, which leads to the limits that it holds within."""
        if not is_limited(column, op):
            return mark("pass")
        link = Markup('<a href="#{}" aria-label="{}: pass, within limits">{}<sup class="limit">*</sup></a>')
        return link.format(self.panel_id(column, op), printable(place), mark("pass"))
