"""Runs the correct variants, seed after seed, and prints every alarm and how close the rest came."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle, groupby, islice
from multiprocessing import Pool
from pathlib import Path

import click
from tabulate import tabulate

from calibration import subtle
from calibration.defined import DEFINITIONS, KERNELS
from calibration.edits import Edited
from calibration.tiled.variants import VARIANTS as TILED
from calibration.variants import VARIANTS
from lodcheck.conformance import run
from lodcheck.conformance.execution.session import InProcessSession
from lodcheck.conformance.operators.registry import load_registry
from lodcheck.conformance.running.cells import search
from lodcheck.conformance.running.options import Options
from lodcheck.conformance.running.runner import selected_cells
from lodcheck.conformance.search.planning import PROFILES
from lodcheck.reports import Result
from lodcheck.reports.render.terminal import render_finding

_MOST_RUNS = 10_000


def results_of(variant: Edited, seed: int, profile: str, ops: tuple[str, ...] = ()) -> list[Result]:
    with tempfile.TemporaryDirectory() as folder:
        backend = variant.load(Path(folder))
        backend.__name__ = variant.name
        return run(backend, ops=ops, profile=profile, seed=seed, cases_dir=None).results


def defined_results_of(kernels: str, seed: int, profile: str, ops: tuple[str, ...]) -> list[Result]:
    done = run(
        KERNELS[kernels],
        define=DEFINITIONS,
        ops=ops,
        profile=profile,
        seed=seed,
        cases_dir=None,
        in_process=True,
    )
    return [replace(result, backend=kernels) for result in done.results]


def library_results_of(number: int, seed: int, profile: str) -> list[Result]:
    from calibration.subtle.right import RIGHT  # it needs PyTorch

    kernel, operators = RIGHT[number], load_registry(subtle.DEFINITIONS)
    session, options = (
        InProcessSession(kernel.load(), operators),
        Options(PROFILES[profile], seed, explain=False),
    )
    cells = selected_cells(operators, kernel.op, None, kernel.checks)
    return [replace(search(session, cell, options), backend=kernel.name) for cell in cells]


def _run(profile: str, seeded: tuple[int, Callable[..., list[Result]]]) -> list[Result]:
    return seeded[1](seeded[0], profile)


def _table(results: list[Result], column: str) -> str:
    def rows() -> Iterator[list[object]]:
        ordered = sorted(results, key=lambda result: getattr(result, column))
        groups = {
            key: list(group) for key, group in groupby(ordered, key=lambda result: getattr(result, column))
        }
        for key, group in (groups | {"All": results}).items():
            cases, unknown = sum(r.cases for r in group), sum(r.inconclusive for r in group)
            worst = max((r.accuracy.worst for r in group if r.accuracy), default=0)
            alarms = sum(len(r.findings) for r in group)
            yield [key, f"{cases:,}", alarms, f"{unknown / max(cases + unknown, 1):.2%}", f"{worst:.2f}"]

    headers = [column.capitalize(), "Cases judged", "Alarms", "Inconclusive", "Worst share of the allowance"]
    return tabulate(rows(), headers, "github", disable_numparse=True)


@click.command(help=__doc__)
@click.option("--cases", default=100_000, show_default=True, help="Go on until this many are judged.")
@click.option("--profile", default="standard", show_default=True)
@click.option("--op", "ops", multiple=True)
@click.option("--first-seed", default=0, show_default=True)
@click.option("--jobs", default=2, show_default=True, type=click.IntRange(1))
@click.option("--defined", is_flag=True, help="The kernels of the defined operators.")
@click.option("--tiled", is_flag=True, help="The variants of attention and the operators beside it.")
@click.option("--libraries", is_flag=True, help="The right kernels of calibration/subtle.")
def main(
    cases: int,
    profile: str,
    ops: tuple[str, ...],
    first_seed: int,
    jobs: int,
    defined: bool,
    tiled: bool,
    libraries: bool,
) -> None:
    results: list[Result] = []
    work: list[Callable[..., list[Result]]] = [
        partial(results_of, variant, ops=ops) for variant in (TILED if tiled else VARIANTS)
    ]
    if defined:
        names = ops or load_registry(DEFINITIONS).defined
        work = [partial(defined_results_of, kernels, ops=(op,)) for op in names for kernels in KERNELS]
    if libraries:
        from calibration.subtle.right import RIGHT

        work = [
            partial(library_results_of, n)
            for n, kernel in enumerate(RIGHT)
            if kernel.op in (ops or [kernel.op])
        ]
    runs = enumerate(cycle(work), first_seed)  # each run has a seed, and so cases, of its own
    with Pool(jobs) as pool:
        for done, own in enumerate(pool.imap(partial(_run, profile), islice(runs, _MOST_RUNS)), 1):
            results += own
            for result, finding in [(each, found) for each in own for found in each.findings]:
                click.echo(f"{result.backend}: {result.op} {result.check}\n{render_finding(finding)}\n")
            judged, unknown = sum(r.cases for r in results), sum(r.inconclusive for r in results)
            click.echo(f"{done} runs, {judged:,} cases judged, {unknown:,} inconclusive", err=True)
            if judged >= cases and done >= len(work):
                break
    click.echo("\n\n".join(_table(results, column) for column in ["op"] * defined + ["backend", "dtype"]))
    sys.exit(1 if any(result.findings for result in results) else 0)


if __name__ == "__main__":
    main()
