"""Runs the correct variants, seed after seed, and prints every alarm and how close the rest came."""

import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, groupby, islice
from pathlib import Path

import click
from tabulate import tabulate

from calibration.edits import Edited
from calibration.variants import VARIANTS
from lodcheck.conformance import run
from lodcheck.reports import Result
from lodcheck.reports.render.terminal import render_finding


def results_of(variant: Edited, seed: int, profile: str, ops: tuple[str, ...] = ()) -> list[Result]:
    with tempfile.TemporaryDirectory() as folder:
        backend = variant.load(Path(folder))
        backend.__name__ = variant.name
        return run(backend, ops=ops, profile=profile, seed=seed, cases_dir=None).results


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
def main(cases: int, profile: str, ops: tuple[str, ...], first_seed: int, jobs: int) -> None:
    results: list[Result] = []
    runs = enumerate(cycle(VARIANTS), first_seed)  # each run has a seed, and so cases, of its own
    with ProcessPoolExecutor(jobs) as pool:
        while sum(r.cases for r in results) < cases or len({r.backend for r in results}) < len(VARIANTS):
            futures = [
                pool.submit(results_of, variant, seed, profile, ops) for seed, variant in islice(runs, jobs)
            ]
            for result in (result for future in futures for result in future.result()):
                results.append(result)
                for finding in result.findings:
                    click.echo(f"{result.backend}: {result.op} {result.check}\n{render_finding(finding)}\n")
    click.echo(f"{_table(results, 'backend')}\n\n{_table(results, 'dtype')}")
    sys.exit(1 if any(result.findings for result in results) else 0)


if __name__ == "__main__":
    main()
