"""Prints how many of the planted faults each profile catches, beside the two baselines."""

import re
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from tabulate import tabulate

from calibration.baselines import onnx_style_catches, paddle_style_catches
from calibration.defined import DEFINITIONS
from calibration.defined import faults as defined
from calibration.edits import KERNEL
from calibration.faults import FAULTS, PlantedFault
from calibration.tiled import faults as tiled
from lodcheck.conformance.execution.session import InProcessSession
from lodcheck.conformance.operators.registry import Registry, load_registry
from lodcheck.conformance.running.cells import search
from lodcheck.conformance.running.options import Options
from lodcheck.conformance.running.runner import selected_cells
from lodcheck.conformance.search.planning import PROFILES, Cell
from lodcheck.reports.compare.columns import grouped

WIDE = (64, 128)
Table = tuple[list[str], list[list[Any]]]


@dataclass(frozen=True)
class Score:
    fault: PlantedFault
    standard: list[Cell | None]  # for each seed, a cell that caught it
    quick: Cell | None  # on the first seed
    paddle_style: bool
    onnx_style: bool


def _operators(fault: PlantedFault) -> Registry:
    return load_registry(DEFINITIONS if fault in defined.FAULTS else None)


def catching_cell(
    fault: PlantedFault,
    profile: str,
    seed: int,
    folder: Path,
    first: Cell | None = None,
    dtype: str | None = None,
    wide: bool = False,
) -> Cell | None:
    """A cell that fails in the planted operator and pass. Trying `first` first only saves time."""
    options = Options(PROFILES[profile], seed, explain=False)
    for cell in sorted(
        selected_cells(_operators(fault), fault.op, dtype, None),
        key=lambda cell: (cell != first, _is_unlikely(fault, cell)),
    ):
        backend = fault.load(folder)
        if dtype:
            backend.dtypes = (dtype,)
        if wide:
            operator = _operators(fault)[fault.op]
            sizes = {size: WIDE for size in operator.free_sizes if size not in operator.size_limits}
            backend.supports = {fault.op: sizes}
        found = search(InProcessSession(backend, _operators(fault)), cell, options).findings
        if any(finding.phase == fault.phase for finding in found):
            return cell
    return None


def _is_unlikely(fault: PlantedFault, cell: Cell) -> bool:
    if fault.kind == "Strides":
        return cell.check != "layout"
    return fault.phase == "backward" and cell.check == "output"


def likeliest_cell(fault: PlantedFault) -> Cell | None:
    """A fault with a large number in its name needs a large case."""
    return Cell(fault.op, "float32", "scale") if re.search(r"\d\d\d|16-bit length", fault.name) else None


def score(fault: PlantedFault, seeds: Sequence[int], dtype: str | None = None, wide: bool = False) -> Score:
    with tempfile.TemporaryDirectory() as name, np.errstate(all="ignore"):
        folder, standard = Path(name), list[Cell | None]()
        quick = catching_cell(fault, "quick", seeds[0], folder, dtype=dtype, wide=wide)
        for seed in seeds:
            first = next(filter(None, [*standard[::-1], quick, likeliest_cell(fault)]), None)
            standard.append(catching_cell(fault, "standard", seed, folder, first, dtype, wide))
        built_in = fault.original == KERNEL  # the baselines have cases for no others
        paddle_style = built_in and paddle_style_catches(fault.load(folder), fault.op)
        onnx_style = built_in and onnx_style_catches(fault.load(folder), fault.op)
    return Score(fault, standard, quick, paddle_style, onnx_style)


def _by_fault(scores: Sequence[Score]) -> Table:
    rows = [
        [
            each.fault.op,
            each.fault.name,
            f"{sum(map(bool, each.standard))}/{len(each.standard)}",
            "caught" if each.quick else "-",
            next((cell.check for cell in each.standard if cell), "MISSED"),
            *("caught" if caught else "-" for caught in (each.paddle_style, each.onnx_style)),
        ]
        for each in scores
    ]
    return ["operator", "fault", "standard", "quick", "by", "Paddle-style", "ONNX-style"], rows


def _by_kind(scores: Sequence[Score]) -> Table:
    groups = grouped(scores, lambda each: each.fault.kind)
    rows = [
        [
            kind,
            len(group),
            sum(all(each.standard) for each in group),
            sum(bool(each.quick) for each in group),
            sum(each.paddle_style for each in group),
            sum(each.onnx_style for each in group),
        ]
        for kind, group in (groups | {"All": list(scores)}).items()
    ]
    headers = ["Kind", "Faults", "standard, on every seed", "quick, on seed 0", "Paddle-style", "ONNX-style"]
    return headers, rows


@click.command(help=__doc__)
@click.option("--seeds", default=5, show_default=True, type=click.IntRange(1))
@click.option("--jobs", default=2, show_default=True, type=click.IntRange(1))
@click.option("--match", default="", help="Only the faults whose name, kind or operator holds this text.")
@click.option("--defined", "group", flag_value="defined", help="The faults of the defined operators.")
@click.option("--tiled", "group", flag_value="tiled", help="Those of attention and the operators beside it.")
@click.option("--dtype", help="As if the kernel had this dtype alone.")
@click.option("--wide", is_flag=True, help=f"As if the kernel took only {WIDE} for each size without bounds.")
def main(seeds: int, jobs: int, match: str, group: str | None, dtype: str | None, wide: bool) -> None:
    faults = {"defined": defined.FAULTS, "tiled": tiled.FAULTS}.get(group or "", FAULTS)
    faults = [fault for fault in faults if match in f"{fault.name} {fault.kind} {fault.op}"]
    with ProcessPoolExecutor(jobs) as pool:
        scores = list(pool.map(partial(score, seeds=range(seeds), dtype=dtype, wide=wide), faults))
    for headers, rows in (_by_fault(scores), _by_kind(scores)):
        shown = slice(-2 if group else None)  # without the baselines
        click.echo(
            tabulate([row[shown] for row in rows], headers[shown], "github", disable_numparse=True) + "\n"
        )
    sys.exit(0 if scores and all(all(each.standard) for each in scores) else 1)


if __name__ == "__main__":
    main()
