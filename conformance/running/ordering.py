"""Which searches wait for which, so that a fault is explained once, and the same way however many run at a time."""

from collections.abc import Sequence

from lodcheck.conformance import checks
from lodcheck.conformance.search.planning import Cell
from lodcheck.reports.compare.columns import grouped

_PLAIN = (checks.OUTPUT.name, checks.GRADIENT.name)


def leaders_of(cells: Sequence[Cell]) -> dict[Cell, list[Cell]]:
    """For each of one backend's cells: the plain checks before it, and its own, in the dtypes that lead it.

    Those are its operator's first dtype, the first of the same width, and its own.
    """
    leaders = {}
    for own in grouped(cells, lambda cell: cell.op).values():
        for place, cell in enumerate(own):
            of_its_width = next(each.dtype for each in own if each.dtype[-2:] == cell.dtype[-2:])
            leaders[cell] = [
                each
                for each in own[:place]
                if each.dtype in (own[0].dtype, of_its_width, cell.dtype)
                and each.check in (*_PLAIN, cell.check)
                and (each.check, cell.check) != (checks.GRADIENT.name, checks.OUTPUT.name)
            ]
    return leaders
