"""Which cells a run has, and which of them are in a shard."""

import re
import zlib
from collections.abc import Callable, Iterable
from typing import Any

from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.checks import CHECKS, DEFAULT_CHECKS, HUGE
from lodcheck.conformance.errors import UsageError, chosen
from lodcheck.conformance.execution.description import Description
from lodcheck.conformance.operators.registry import Registry, several
from lodcheck.conformance.search.planning import Cell
from lodcheck.reports.model.run import OPT_IN, Axis, Selection

Names = str | Iterable[str] | None


def selection_of(
    operators: Registry, ops: Any, dtypes: Names, checks: Names, huge: bool = False
) -> Selection:
    given: dict[Axis, list[Any]] = {"op": several(ops), "dtype": several(dtypes), "check": several(checks)}
    return Selection(
        operators.selected(given["op"]),
        chosen("dtype", given["dtype"], DTYPES),
        chosen("check", [*(given["check"] or DEFAULT_CHECKS), *[HUGE.name] * huge], CHECKS),
        named=[axis for axis, names in given.items() if names],
    )


def cells_of(operators: Registry, selection: Selection) -> list[Cell]:
    cells = [
        Cell(op, dtype, check)
        for op in selection.ops
        for dtype in selection.dtypes
        for check in selection.checks
        if dtype in CHECKS[check].dtypes and CHECKS[check].applies_to(operators[op])
    ]
    if not cells:
        raise UsageError(f"{', '.join(selection.checks)} does not apply to the chosen operators and dtypes")
    return cells


def is_optional(op: str, selection: Selection, description: Description) -> bool:
    """Whether the backend lacks an operator that nobody has asked for by name."""
    return op not in description.operators and "op" not in selection.named


def shard_filter(shard: str | None) -> Callable[[Cell], bool]:
    """A cell's shard depends on nothing but its own name, so that machines cannot disagree about it."""
    if shard is None:
        return lambda cell: True
    match = re.fullmatch(r"([1-9]\d{0,5})/([1-9]\d{0,5})", shard)
    if not match or int(match[1]) > int(match[2]):
        raise UsageError(f"shard is {shard!r}; expected I/N with I from 1 to N, such as 2/4")
    places = [(dtype, check) for checks in (DEFAULT_CHECKS, OPT_IN) for dtype in DTYPES for check in checks]

    def in_shard(cell: Cell) -> bool:
        # An operator's cells are dealt out in turn, from a start that its name decides.
        place = zlib.crc32(cell.op.encode()) + places.index((cell.dtype, cell.check))
        return place % int(match[2]) == int(match[1]) - 1

    return in_shard
