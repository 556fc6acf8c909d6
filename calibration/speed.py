"""Prints how long runs of the suite take, or the `numpy` backend's kernels beside the frameworks'."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import click
import psutil
from tabulate import tabulate

from lodcheck.reports import load_run
from lodcheck.reports.benchmark import read_benchmark
from lodcheck.reports.model.benchmark import Timing

LODCHECK = (sys.executable, "-m", "lodcheck.conformance.cli")
RUNS = (
    "numpy",
    "numpy --profile quick",
    "numpy --op lstm --dtype float32",
    "numpy --op lstm --profile quick",
)
BENCH = (
    "numpy torch paddle --op lstm --op gru_reset_after --op sequence_pool --width 32 --width 512"
    " --mode forward+backward --repeats 5 --max-seconds 8"
)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command(help="Each of RUNS is the arguments of one `lodcheck run`.")
@click.argument("runs", nargs=-1)
def suite(runs: tuple[str, ...]) -> None:
    headers = ["`lodcheck run`", "Seconds", "GB", "Cases", "Findings"]
    click.echo(tabulate(map(_timed_run, runs or RUNS), headers, "github", disable_numparse=True))


def _timed_run(arguments: str) -> list[str]:
    """Each run has a new folder, so that no saved case goes first."""
    with tempfile.TemporaryDirectory() as folder:
        result, started, peak = Path(folder, "result.json"), time.monotonic(), 0
        process = psutil.Popen([*LODCHECK, "run", *arguments.split(), "--json", result], stdout=sys.stderr)
        while process.poll() is None:
            with suppress(psutil.Error):  # a worker may end meanwhile
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(0.2)
        seconds, run = time.monotonic() - started, load_run(result)
    if not run.complete:
        raise click.ClickException(f"lodcheck run {arguments} did not end")
    cases, findings = sum(r.cases for r in run.results), sum(len(r.findings) for r in run.results)
    return [f"`{arguments}`", f"{seconds:.0f}", f"{peak / 1e9:.1f}", f"{cases:,}", str(findings)]


@main.command(help="ARGUMENTS are those of `lodcheck bench`, as one word.")
@click.argument("arguments", default=BENCH)
def kernels(arguments: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "bench.json")
        subprocess.run([*LODCHECK, "bench", *arguments.split(), "--json", result], stdout=sys.stderr)
        benchmark = read_benchmark(result)
    if not benchmark.complete:
        raise click.ClickException("lodcheck bench did not end")
    rows = [
        {"Workload": f"`{each.workload}`, D={next(iter(each.sizes.values()))}"}
        | {timing.label: _milliseconds(timing) for timing in each.timings if timing.median}
        for each in benchmark.comparisons
    ]
    click.echo(tabulate(rows, "keys", "github", disable_numparse=True))
    spread = max(timing.spread or 0 for each in benchmark.comparisons for timing in each.timings)
    click.echo(f"\nSpreads reached {spread:.0%}.")


def _milliseconds(timing: Timing) -> str:
    milliseconds = 1000 * (timing.median or 0)
    return f"{milliseconds:,.{0 if milliseconds >= 10 else 2}f}" + " (wrong)" * (timing.status == "wrong")


if __name__ == "__main__":
    main()
