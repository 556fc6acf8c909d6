"""A report as GitHub-flavoured Markdown, for a pull request or a CI summary."""

import re
from collections.abc import Iterator, Sequence

from lodcheck.reports.compare.columns import Column, places, title
from lodcheck.reports.compare.report import Report
from lodcheck.reports.model.causes import Cause
from lodcheck.reports.model.verdicts import case_counts
from lodcheck.reports.render.benchmark import benchmark_table
from lodcheck.reports.render.terminal import (
    check_table,
    finding_fields,
    gaps,
    one_line,
    operator_tables,
    printable,
    size_table,
)

# GitHub refuses a longer comment than 65,536 characters.
SIZE_LIMIT = 65_000
_CUT = "**Cut short to fit a comment.** `lodcheck report --html` shows everything."
_MOST_SIDE_BY_SIDE = 8
# Markup, and what would become a link or an emoji. An underscore inside a word is neither.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|^[-+=]|^\d+[.)]", re.I)
# The word joiner keeps "@name" from calling someone.
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@\N{WORD JOINER}"})


def render_markdown(report: Report) -> str:
    """The most important parts come first, since whatever does not fit is left out."""
    kept, room = [], SIZE_LIMIT - len(_CUT)
    for block in filter(None, _blocks(report)):
        room -= len(block) + 2
        if room < 0:
            kept.append(_CUT)
            break
        kept.append(block)
    return "\n\n".join(kept) + "\n"


def _blocks(report: Report) -> Iterator[str]:
    columns = report.columns
    yield "## lodcheck report"
    yield from (f"> **{_text(note)}**" for note in report.notes)
    yield "\n".join(f"- **{_text(c.label)}** {c.verdict} ({case_counts(c.results)})" for c in columns)
    if changes := report.changes:
        yield f"### Since {_text(changes.baseline)}: {changes.summary}"
        for kind, group in changes.by_kind.items():
            yield f"**{kind.capitalize()}**"
            yield _list([f"{change.place}: {change.detail}" for change in group])
        yield from map(_text, changes.notes)
    if len(columns) == 1:
        yield _table(check_table(columns[0]))
    else:
        yield from map(_table, operator_tables(columns, _MOST_SIDE_BY_SIDE))
    for column in columns:
        if column.causes:
            yield f"### What is wrong with {_text(column.label)}"
            yield from (_cause(number, cause) for number, cause in enumerate(column.causes, 1))
    if columns:
        yield "### What was covered"
        yield from (_coverage(column, with_checks=len(columns) > 1) for column in columns)
    if report.benchmarks:
        yield "### Speed"
        yield from (_code(benchmark_table(benchmark)) for benchmark in report.benchmarks)


def _cause(number: int, cause: Cause) -> str:
    finding = cause.finding
    kind = finding.kind.upper() if finding.known is None else "known"
    fields = finding_fields(finding, cause)
    fields += [("Smallest case" if finding.known is None else "Case", finding.case), ("Seen", places(cause))]
    blocks = [(finding.replay, "sh"), (finding.reproducer, "python"), (finding.log, "text")]
    parts = [
        f"**{number}. {kind}: {_text(title(cause))}**",
        "\n".join(f"- {label}: {_text(text)}" for label, text in fields if text),
        _folded("Reproduce", [_code(text, language) for text, language in blocks if text]),
    ]
    return "\n\n".join(filter(None, parts))


def _coverage(column: Column, with_checks: bool) -> str:
    settings = [
        f"{source.run.profile} profile, seed {source.run.seed}"
        for source in column.sources
        if source.run.created
    ]
    about = [column.about, *dict.fromkeys(settings), *column.declarations]
    details = [_table(check_table(column)) if with_checks else "", _list(gaps(column))]
    heading = f"**{_text(column.label)}**: {_text('; '.join(filter(None, about)))}"
    sizes = _folded("Largest sizes", [_table(size_table(column))])
    return "\n\n".join(
        filter(None, [heading, sizes, _folded("Checks and gaps" if with_checks else "Gaps", details)])
    )


def _folded(summary: str, blocks: list[str]) -> str:
    body = "\n\n".join(filter(None, blocks))
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>" if body else ""


def _table(rows: list[list[str]]) -> str:
    header, *body = (f"| {' | '.join(map(_text, row))} |" for row in rows)
    return "\n".join([header, "|---" * len(rows[0]) + "|", *body]) if body else ""


def _list(items: Sequence[str]) -> str:
    return "\n".join(f"- {_text(item)}" for item in items)


def _text(text: str) -> str:
    return _MARKUP.sub(lambda match: f"{match[0][:-1]}\\{match[0][-1]}", one_line(text)).translate(_ENTITIES)


def _code(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{printable(text)}\n{fence}"
