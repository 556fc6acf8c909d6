"""Which searches wait for which, so that a fault is explained once, and the same way however many run at a time."""

from collections.abc import Sequence

from lodcheck.conformance import checks
from lodcheck.conformance.search.planning import Cell
from lodcheck.reports.compare.columns import grouped

_PLAIN = (checks.OUTPUT.name, checks.GRADIENT.name)


def leaders_of(cells: Sequence[Cell]) -> dict[Cell, list[Cell]]:
    """For each of one backend's cells: the plain checks, and its own, in its operator's first dtype."""
    leaders = {}
    for own in grouped(cells, lambda cell: cell.op).values():
        first = [cell for cell in own if cell.dtype == own[0].dtype]
        for cell in own:
            leads = cell in first and cell.check in _PLAIN
            leaders[cell] = [
                each for each in first if not leads and each != cell and each.check in (*_PLAIN, cell.check)
            ]
    return leaders
