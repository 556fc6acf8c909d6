"""Which cells of the `huge` check a run has. Each takes gigabytes, so they are few and run one at a time."""

from lodcheck.conformance.cases.building import build
from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.checks import HUGE
from lodcheck.conformance.checks.huge import require_memory
from lodcheck.conformance.execution.description import Description
from lodcheck.conformance.operators.registry import Registry
from lodcheck.conformance.running.options import Options
from lodcheck.conformance.search.planning import Cell, fixed, search_space


def huge_cells(
    cells: list[Cell], operators: Registry, description: Description, options: Options, every_dtype: bool
) -> list[Cell]:
    """The cells of `huge`, by default in each operator's narrowest dtype.

    Raises `UsageError` if one does not fit in memory.
    """
    chosen: dict[object, Cell] = {}
    huge = [cell for cell in cells if cell.check == HUGE.name]
    for cell in sorted(huge, key=lambda cell: DTYPES[cell.dtype].itemsize):
        support = description.operators.get(cell.op)
        if support and cell.dtype in support.dtypes:
            chosen.setdefault(cell if every_dtype else cell.op, cell)
    for cell in chosen.values():
        domain = search_space(operators[cell.op], description.operators[cell.op], HUGE)
        for recipe in fixed(domain, HUGE, cell.dtype, options.profile, options.seed):
            require_memory(domain.operator, build(domain.operator, recipe))
    return list(chosen.values())
