"""Spends a fixed time on many searches. They take turns, so each judges the first cases of its full run."""

import heapq
import math
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from lodcheck.conformance.execution.session import Overdue, Session
from lodcheck.conformance.operators.registry import Registry
from lodcheck.conformance.running.cells import Search
from lodcheck.conformance.running.options import Options
from lodcheck.conformance.search.planning import Cell
from lodcheck.reports.compare.columns import grouped
from lodcheck.reports.model.run import NOT_REACHED, Result

# Shares of the time. Most faults show in these two checks, and in any dtype.
_CHECKS = {"output": 1.0, "gradient": 1.0, "extremes": 0.5, "scale": 0.4, "purity": 0.2, "layout": 0.2}
_OTHER_CHECKS, _OTHER_DTYPES = 0.1, 0.25
_HEAD_START = 0.005  # seconds, over its share: how long a search waits for its first turn


@dataclass(frozen=True)
class Portion:
    """The searches of one process."""

    claims: tuple[tuple[Cell, float], ...]
    deadline: float  # on the monotonic clock, which processes share
    opening_only: bool = False  # they judge their tiny first cases by turns, until one fails


def portions(cells: Sequence[Cell], operators: Registry, count: int, deadline: float) -> list[Portion]:
    """Divides the searches evenly among processes.

    One operator and dtype stay together if they can, since their checks share shapes.
    """
    first = {op: own[0].dtype for op, own in grouped(cells, lambda cell: cell.op).items()}
    claims = {
        cell: _CHECKS.get(cell.check, _OTHER_CHECKS)
        * (1 if cell.dtype == first[cell.op] else _OTHER_DTYPES)
        * math.sqrt(operators[cell.op].effort)
        for cell in cells
    }

    def claim(own: Iterable[Cell]) -> float:
        return sum(map(claims.__getitem__, own))

    groups = list(grouped(cells, lambda cell: (cell.op, cell.dtype)).values())
    dealt: list[list[Cell]] = [[] for _ in range(count)]
    for group in sorted(
        groups if len(groups) >= count else [[cell] for cell in cells], key=claim, reverse=True
    ):
        min(dealt, key=claim).extend(group)
    return [Portion(tuple((cell, claims[cell]) for cell in own), deadline) for own in dealt if own]


def openings(cells: Sequence[Cell]) -> list[Portion]:
    """For each operator with several searches, the first cases of its plain checks. They show which should go first."""
    plain = grouped([cell for cell in cells if _CHECKS.get(cell.check) == 1], lambda cell: cell.op).values()
    return [
        Portion(
            tuple((cell, 1 if cell.dtype == own[0].dtype else _OTHER_DTYPES) for cell in own), math.inf, True
        )
        for own in plain
        if len(own) > 1
    ]


class Turns:
    def __init__(self, session: Session, portion: Portion, options: Options) -> None:
        self._session, self._portion = session, portion
        if portion.opening_only:
            options = replace(options, explain=False, announce=None, cases_dir=None)
        self._searches = {
            cell: Search(session, cell, options, opening_only=portion.opening_only)
            for cell, _ in portion.claims
        }

    def run(self) -> None:
        """The search that is furthest behind its share goes next."""
        claims, deadline = self._portion.claims, self._portion.deadline
        waiting = sorted((_HEAD_START / claim, place) for place, (_, claim) in enumerate(claims))
        self._session.deadline = deadline
        with suppress(Overdue):
            while waiting and time.monotonic() < deadline:
                _, place = heapq.heappop(waiting)
                cell, claim = claims[place]
                if (search := self._searches[cell]).step():
                    spent = search.steps if self._portion.opening_only else search.seconds
                    heapq.heappush(waiting, ((_HEAD_START + spent) / claim, place))
                if self._portion.opening_only and search.has_failed:
                    return

    def results(self) -> dict[Cell, Result]:
        results = {}
        for cell, search in self._searches.items():
            result = results[cell] = search.result()
            result.cut_short = not search.is_finished
            if result.cut_short and result.status == "unsupported":
                result.status = NOT_REACHED
        return {cell: each for cell, each in results.items() if each.cases or not self._portion.opening_only}
