"""What the judged cases of one operator held."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from lodcheck.reports.compare.columns import Column, distinct, grouped
from lodcheck.reports.model.conditions import WIDTH, own_statement, split_feature, subject
from lodcheck.reports.model.run import Result

# These are counted by the next power of two, in every LoD.
_ROUNDED_UP = {"max_length": "longest sequence", "sequences": "sequences", "rows": "rows"}


@dataclass
class Tried:
    cases: int
    coverage: dict[str, dict[str, int]]  # feature -> value -> cases
    sizes: list[str]

    @classmethod
    def of(cls, parts: Iterable["Result | Tried"]) -> "Tried":
        counts: dict[str, dict[str, int]] = {}
        cases, sizes = 0, []
        for part in parts:
            cases += part.cases
            sizes += part.sizes or ([WIDTH] if WIDTH in part.coverage else [])
            for feature, values in part.coverage.items():
                totals = counts.setdefault(feature, {})
                for value, count in values.items():
                    totals[value] = totals.get(value, 0) + count
        return cls(cases, counts, distinct(sizes))

    def spans(self) -> list[tuple[str, str]]:
        """For example ("D", "1 to 130") and ("rows", "≤2,048"); empty for a size that the operator lacks."""
        spans = []
        # Across operators, two features may be shown under one name.
        for name, features in grouped(self.sizes or [WIDTH], subject).items():
            sizes = self._numbers(features)
            spans.append((name, " to ".join(map(str, distinct(sizes[:1] + sizes[-1:])))))
        for feature in ("max_length", "rows"):
            largest = max(self._numbers([feature]), default="")
            spans.append((_ROUNDED_UP[feature], _rounded_up(str(largest))))
        return spans

    def features(self) -> list[tuple[str, str]]:
        """Each feature in words, with its values and their counts of cases."""
        lines = []
        for feature, counts in self.coverage.items():
            if counts.keys() <= {"True", "False"}:
                name = own_statement(feature, True) or feature
                lines.append((name, f"yes ({counts.get('True', 0):,}), no ({counts.get('False', 0):,})"))
                continue
            lod, ending = split_feature(feature, _ROUNDED_UP)
            name, shown = subject(feature), {value: value for value in counts}
            if ending in _ROUNDED_UP and feature not in self.sizes:
                name = _ROUNDED_UP[ending] + (f" in {lod}" if lod else "")
                shown = {value: _rounded_up(value) for value in counts}
            values = sorted(counts, key=lambda value: (_size(value) or 0, value))
            lines.append((name, ", ".join(f"{shown[v]}\N{NO-BREAK SPACE}({counts[v]:,})" for v in values)))
        return lines

    def _numbers(self, features: list[str]) -> list[int]:
        sizes = (_size(value) for feature in features for value in self.coverage.get(feature, {}))
        return sorted(size for size in sizes if size is not None)


def by_operator(column: Column) -> dict[str, Tried]:
    return {op: tried for op, results in column.by_op.items() if (tried := Tried.of(results)).cases}


def _size(value: str) -> int | None:
    return int(value) if re.fullmatch("[0-9]{1,15}", value) else None


def _rounded_up(value: str) -> str:
    size = _size(value)
    return f"≤{size:,}" if size is not None and size > 2 else value
