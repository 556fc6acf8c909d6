"""Reads the Markdown tables that the measurements print."""

import re
from collections.abc import Iterable, Sequence

Row = dict[str, str]  # by heading


class Unreadable(Exception):
    """A measurement did not print its figures."""


def tables(output: str) -> list[list[Row]]:
    found = []
    for heading, body in re.findall(r"^(\|.*)\n\|[-:| ]+\n((?:\|.*\n)+)", f"{output}\n", re.MULTILINE):
        found.append([dict(zip(_cells(heading), _cells(row), strict=False)) for row in body.splitlines()])
    if not found:
        raise Unreadable("it printed no table")
    return found


def totals(table: list[Row]) -> list[str]:
    """The cells of a table's last row, after the word All."""
    label, *cells = table[-1].values()
    if label != "All":
        raise Unreadable("its table does not end in a row of totals")
    return cells


def sentence(pattern: str, output: str) -> re.Match[str]:
    if (found := re.search(pattern, output, re.MULTILINE)) is None:
        raise Unreadable(f"it printed nothing like {pattern!r}")
    return found


def markdown(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table between blank lines, without padding."""
    lines = [f"| {' | '.join(row)} |" for row in (headings, *rows)]
    return "\n".join(["\n", lines[0], "|---" * len(headings) + "|", *lines[1:], "\n"])


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip()[1:-1].split("|")]
