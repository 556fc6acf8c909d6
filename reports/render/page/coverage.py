"""What the judged cases of one operator held."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from lodcheck.reports.compare.columns import Column
from lodcheck.reports.model.conditions import statement, subject
from lodcheck.reports.model.run import Result

# These are counted by the next power of two.
_ROUNDED_UP = {"max_length": "longest sequence", "sequences": "sequences", "rows": "rows"}


@dataclass
class Tried:
    cases: int
    coverage: dict[str, dict[str, int]]  # feature -> value -> cases

    @classmethod
    def of(cls, parts: Iterable["Result | Tried"]) -> "Tried":
        counts: dict[str, dict[str, int]] = {}
        cases = 0
        for part in parts:
            cases += part.cases
            for feature, values in part.coverage.items():
                totals = counts.setdefault(feature, {})
                for value, count in values.items():
                    totals[value] = totals.get(value, 0) + count
        return cls(cases, counts)

    def spans(self) -> list[tuple[str, str]]:
        """For example ("D", "1 to 130") and ("rows", "≤2,048"); empty for a size that the operator lacks."""
        spans = []
        for feature, name in (("width", "D"), ("max_length", "longest sequence"), ("rows", "rows")):
            sizes = sorted(
                size for value in self.coverage.get(feature, {}) if (size := _size(value)) is not None
            )
            ends = sizes[-1:] if feature in _ROUNDED_UP else dict.fromkeys(sizes[:1] + sizes[-1:])
            spans.append((name, " to ".join(_named(feature, str(size)) for size in ends)))
        return spans

    def features(self) -> list[tuple[str, str]]:
        """Each feature in words, with its values and their counts of cases."""
        lines = []
        for feature, counts in self.coverage.items():
            if counts.keys() <= {"True", "False"}:
                name = statement(feature, True).removesuffix(" is True")
                lines.append((name, f"yes ({counts.get('True', 0):,}), no ({counts.get('False', 0):,})"))
            else:
                values = sorted(counts, key=lambda value: (_size(value) or 0, value))
                text = ", ".join(
                    f"{_named(feature, value)}\N{NO-BREAK SPACE}({counts[value]:,})" for value in values
                )
                lines.append((_ROUNDED_UP.get(feature, subject(feature)), text))
        return lines


def by_operator(column: Column) -> dict[str, Tried]:
    return {op: tried for op, results in column.by_op.items() if (tried := Tried.of(results)).cases}


def _size(value: str) -> int | None:
    return int(value) if re.fullmatch("[0-9]{1,15}", value) else None


def _named(feature: str, value: str) -> str:
    size = _size(value) if feature in _ROUNDED_UP else None
    return f"≤{size:,}" if size is not None and size > 2 else value
