"""Cases that failed before. They run first, so that a rare fault does not come and go with the seed."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lodcheck.conformance.cases.affording import require_within_limits
from lodcheck.conformance.cases.building import build
from lodcheck.conformance.cases.choices import recipe_of
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.files import load_case
from lodcheck.conformance.cases.recipe import Recipe, Record
from lodcheck.conformance.errors import UsageError
from lodcheck.conformance.operators.case import Case
from lodcheck.conformance.operators.registry import Registry
from lodcheck.conformance.search.planning import Cell
from lodcheck.reports.model.files import FileError
from lodcheck.reports.model.run import Result

MOST_SAVED_CASES = 16  # for a cell, the smallest files


@dataclass(frozen=True)
class Precedent:
    cell: Cell
    source: Record | Path  # what rebuilds it, or its case file


def saved_in(folder: Path | None) -> list[Precedent]:
    by_cell: dict[Cell, list[Precedent]] = {}
    files = [path for path in folder.glob("*-*-*-*.safetensors") if os.path.isfile(path)] if folder else []
    for path in sorted(files, key=lambda path: (path.stat().st_size, path.name)):
        cell = Cell(*path.name.split("-")[:3])
        by_cell.setdefault(cell, []).append(Precedent(cell, path))
    return [precedent for own in by_cell.values() for precedent in own[:MOST_SAVED_CASES]]


def found_in(results: Iterable[Result]) -> list[Precedent]:
    return [
        Precedent(
            Cell(result.op, result.dtype, result.check), finding.recipe or Path(finding.case_file or "")
        )
        for result in results
        for finding in result.findings
        if finding.recipe or os.path.isfile(finding.case_file or "")
    ]


def cases_of(
    precedents: Iterable[Precedent], cell: Cell, domain: Domain, operators: Registry
) -> Iterator[tuple[Recipe, Case]]:
    """This cell's earlier failing cases that are still at hand, and that this backend can take. Each comes once."""
    seen = set()
    for precedent in precedents:
        with suppress(FileError, UsageError):
            if precedent.cell != cell:
                continue
            recipe, case = _read(precedent, operators)
            if (
                recipe.key not in seen
                and recipe.choices.keys() >= domain.axes.keys()
                and domain.contains(recipe)
            ):
                seen.add(recipe.key)
                yield recipe, case


def _read(precedent: Precedent, operators: Registry) -> tuple[Recipe, Case]:
    operator, dtype = operators[precedent.cell.op], precedent.cell.dtype
    if not isinstance(precedent.source, Path):
        recipe = recipe_of(operator, dtype, **{"lengths": None, **precedent.source})
        require_within_limits(operator, recipe)
        return recipe, build(operator, recipe)
    saved = load_case(precedent.source, operators)
    if saved.case.op != operator.name:
        raise FileError(f"{precedent.source} is not a case of {operator.name}")
    record = saved.recipe or {"lengths": saved.case.lengths, **saved.case.choices}
    return recipe_of(operator, saved.case.dtype, **{"lengths": None, **record}), saved.case
