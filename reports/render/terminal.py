"""Results as plain text: each cause of failure, then a table of operators by check."""

import re
import textwrap
from collections.abc import Sequence

from tabulate import tabulate

from lodcheck.reports.compare.baseline import Changes
from lodcheck.reports.compare.columns import Column, Source, columns_of, distinct, grouped, places, title
from lodcheck.reports.model.causes import Cause
from lodcheck.reports.model.run import Finding, Run, Worst
from lodcheck.reports.model.verdicts import case_counts, helpers_note, label_of, run_notes, shouted

# Those that move the cursor or reorder text, and those that XML or UTF-8 cannot hold.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_MOST_SIDE_BY_SIDE = 6


def printable(text: str) -> str:
    """`text` with its control characters spelled out, but for newline and tab."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    """For a name or a table's cell, which must not start a line of its own."""
    return " ".join(printable(text).split())


def render_run(run: Run) -> str:
    return render_columns(columns_of([Source("", run)]), run_notes(run))


def render_columns(columns: Sequence[Column], notes: Sequence[str]) -> str:
    sections = []
    for column in columns:
        about = [f"== {column.label} ==", column.about, *column.declarations]
        sections.append("\n".join(one_line(line) for line in about if line))
        sections += [_cause(number, cause) for number, cause in enumerate(column.causes, 1)]
        sections += [
            _table(check_table(column)),
            _table(size_table(column)),
            _wrapped(gaps(column)),
            _totals(column),
        ]
    if len(columns) > 1:
        sections.append("== Side by side ==")
        sections += map(_table, operator_tables(columns, _MOST_SIDE_BY_SIDE))
        sections.append("\n".join(map(_totals, columns)))
    sections.append("\n".join(map(one_line, notes)))
    return "\n\n".join(section for section in sections if section)


def render_changes(changes: Changes) -> str:
    sections = [one_line(f"== Since {changes.baseline}: {changes.summary} ==")]
    for kind, group in changes.by_kind.items():
        lines = _wrapped([f"- {change.place}: {change.detail}" for change in group])
        sections.append(f"{kind.capitalize()}:\n{lines}")
    return "\n\n".join(filter(None, [*sections, _wrapped(changes.notes)]))


def finding_fields(finding: Finding, cause: Cause | None = None) -> list[tuple[str, str | None]]:
    """What is said of a finding first, under its labels, with what the rest of its cause adds. Some may be empty."""
    fields = [("Known", finding.known), ("What", finding.message)]
    fields += [("Worst", worst_in_words(cause.gravest if cause else finding, finding))]
    fields += [("When", finding.explanation), ("Counts", finding.support)]
    fields += [("Also", each) for each in other_claims(cause)]
    return fields + [("Hint", hint) for hint in finding.hints]


def worst_in_words(rated: Finding, shown: Finding) -> str:
    """The error that a title gives, unless it is the one that the finding shows anyway."""
    worst, mismatch = rated.worst, shown.mismatch
    if worst is None or (mismatch and worst.size == Worst("", mismatch.expected, mismatch.actual).size):
        return ""
    return (
        f"{worst.pair} in {'the gradient of ' * (rated.phase == 'backward')}{worst.tensor}, with {worst.case}"
    )


def other_claims(cause: Cause | None) -> list[str]:
    others = cause.other_claims if cause else []
    return [f"{finding.claim}, by {result.check} in {result.dtype}" for result, finding in others]


def render_finding(finding: Finding, cause: Cause | None = None) -> str:
    """The lines under a finding's title."""
    fields = finding_fields(finding, cause)
    fields += [("Case", finding.case), ("Log", finding.log), ("Replay", finding.replay)]
    fields += [("Python", finding.reproducer)]
    return "\n".join(_field(label, printable(text)) for label, text in fields if text)


def check_table(column: Column) -> list[list[str]]:
    """Operators by check, under a header. Dtypes with the same verdicts share a row."""
    checks, absent = distinct(result.check for result in column.results), column.absent
    rows = [["operator", "dtype", *checks, "cases"]]
    blank = "n/a" if column.is_whole else "not run"
    for op, of_op in column.by_op.items():
        if op in absent:
            continue
        labels = {(result.dtype, result.check): shouted(label_of([result])) for result in of_op}
        alike = grouped(of_op, lambda r: tuple(labels.get((r.dtype, check), blank) for check in checks))  # noqa: B023
        for verdicts, results in alike.items():
            dtypes = " ".join(distinct(result.dtype for result in results))
            rows.append([op, dtypes, *verdicts, str(sum(result.cases for result in results))])
    return rows


def size_table(column: Column) -> list[list[str]]:
    """How far each operator's verdict reaches, under a header."""
    return [["operator", "largest judged, each by itself"], *map(list, column.largest.items())]


def operator_tables(columns: Sequence[Column], most: int) -> list[list[list[str]]]:
    """As many tables as it takes to put at most so many backends side by side."""
    return [operator_table(columns[start : start + most]) for start in range(0, len(columns), most)]


def operator_table(columns: Sequence[Column]) -> list[list[str]]:
    """Operators by backend, under a header. A cell names its dtypes only if their verdicts differ."""
    rows = [["operator", *(column.label for column in columns)]]
    rows.append(["(dtypes)", *(" ".join(map(short_dtype, column.dtypes)) for column in columns)])
    for op in distinct(op for column in columns for op in column.by_op):
        rows.append([op, *(_cell(column, op) for column in columns)])
    return rows


def short_dtype(dtype: str) -> str:
    return dtype.replace("float", "f")


def gaps(column: Column) -> list[str]:
    """What was left out, a sentence for each kind of gap in each operator."""
    absent = column.absent
    lines = [f"Unsupported: {', '.join(absent)}"] if absent else []
    for op in column.by_op:
        if limits := column.limits(op):
            lines.append(f"Declared limits of {op}: {limits}")
        if tensors := column.not_returned(op):
            lines.append(f"Unsupported in {op}: {', '.join(tensors)}")
        if reasons := column.reasons(op):
            common = "; ".join(f"{reason} ({count})" for reason, count in reasons[:3])
            lines.append(f"Not judged in {op}: {common}{'; ...' if len(reasons) > 3 else ''}")
    return [*lines, *filter(None, [helpers_note(column.backend.unknown)])]


def _cell(column: Column, op: str) -> str:
    by_dtype = grouped(column.by_op.get(op, []), lambda result: result.dtype)
    alike = grouped(
        column.dtypes, lambda dtype: label_of(by_dtype[dtype]) if dtype in by_dtype else "not run"
    )
    if len(alike) <= 1:
        return shouted(next(iter(alike), "not run"))
    return "; ".join(f"{shouted(label)} in {' '.join(map(short_dtype, of))}" for label, of in alike.items())


def _field(label: str, text: str) -> str:
    if label in ("What", "Worst", "When", "Counts", "Also", "Hint", "Case", "Known", "Seen"):
        text = "\n".join(textwrap.fill(line, 100, break_long_words=False) for line in text.splitlines())
    if label == "Python":  # flush left, so that it can be pasted
        return f"  Python:\n{text}"
    return f"  {label + ':':<8}{textwrap.indent(text, ' ' * 10).lstrip()}"


def _cause(number: int, cause: Cause) -> str:
    finding, seen = cause.finding, _field("Seen", one_line(places(cause)))
    if finding.known is not None:
        severity = f" ({cause.severity})" if cause.severity else ""
        return one_line(f"[{number}] known: {cause.result.op}: {finding.known}{severity}") + f"\n{seen}"
    heading = one_line(f"[{number}] {finding.kind.upper()}: {title(cause)}")
    return f"{heading}\n{seen}\n{render_finding(finding, cause)}"


def _table(rows: list[list[str]]) -> str:
    header, *body = ([one_line(cell) for cell in row] for row in rows)
    return tabulate(body, header, disable_numparse=True) if body else ""


def _wrapped(lines: Sequence[str]) -> str:
    return "\n".join(textwrap.fill(one_line(line), 110, subsequent_indent="  ") for line in lines)


def _totals(column: Column) -> str:
    return one_line(f"{column.label} {column.verdict} ({case_counts(column.results)}).")
