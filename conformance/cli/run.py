"""`lodcheck run`."""

import sys
import threading
import time
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from lodcheck.backends import BackendError
from lodcheck.conformance.checks import CHECKS
from lodcheck.conformance.cli import options
from lodcheck.conformance.cli.outputs import (
    Outputs,
    begin_judging,
    known_failures_writer,
    output_options,
    publish,
)
from lodcheck.conformance.errors import UsageError
from lodcheck.conformance.execution.isolation import DEFAULT_MEMORY
from lodcheck.conformance.operators.evaluation import DefinitionError
from lodcheck.conformance.running import runner
from lodcheck.reports.model.run import FAILING, Result, Run
from lodcheck.reports.render.terminal import one_line, printable

_SECONDS_BETWEEN_LINES = 10


class _Progress:
    """A bar on a terminal. In a log, a line now and then. Each new failure is told at once."""

    def __init__(self, budget: float | None) -> None:
        self._budget, self._started, self._closed = budget, time.monotonic(), threading.Event()
        self._done = self._total = self._cases = self._failing = 0
        self._told: set[tuple[str, ...]] = set()
        self._bar: tqdm[Any] | None = None
        if sys.stderr.isatty():
            self._bar = tqdm(total=1, leave=False, bar_format="{bar:30} {desc}")
        self._ticker = threading.Thread(target=self._tick, daemon=True)
        self._ticker.start()

    def __call__(self, result: Result, total: int) -> None:
        self._done, self._total = self._done + 1, total
        self._cases += result.cases
        self._failing += result.status in FAILING

    def found(self, result: Result) -> None:
        (finding,) = result.findings
        if (key := (result.backend, result.op, finding.phase, finding.symptom)) not in self._told:
            self._told.add(key)
            heading = f"Found after {time.monotonic() - self._started:.1f} s: {result.backend}, {result.op} "
            lines = [f"{heading}{finding.phase}, {finding.symptom}", f"  {one_line(finding.message)[:200]}"]
            with tqdm.external_write_mode(sys.stderr):
                click.echo(
                    printable("\n".join(lines + [f"  {finding.replay}"] * bool(finding.replay))), err=True
                )

    def close(self) -> None:
        self._closed.set()
        self._ticker.join()
        if self._bar is not None:
            self._bar.close()

    def _tick(self) -> None:
        while not self._closed.wait(_SECONDS_BETWEEN_LINES if self._bar is None else 0.2):
            seconds, of = time.monotonic() - self._started, f"/{self._total}" * bool(self._total)
            line = f"{self._done}{of} checks, {self._cases:,} cases, {self._failing} checks failing, {seconds:.0f} s"
            share = self._done / max(self._total, 1)
            if self._budget:
                line, share = (
                    f"{seconds:.0f} of {self._budget:g} s, {len(self._told)} found",
                    seconds / self._budget,
                )
            if self._bar is None:
                click.echo(line, err=True)
            else:
                self._bar.n = min(share, 1)
                self._bar.set_description_str(line)


@click.command()
@click.argument("backends", nargs=-1, required=True, metavar="BACKEND...")
@options.selection(CHECKS)
@click.option(
    "--huge", is_flag=True, help="Add the check huge: a batch of over 2^31 values, in 5 GB or more."
)
@click.option(
    "--jobs", type=click.IntRange(1, 256), metavar="N", help="Searches at a time. [default: cores, up to 8]"
)
@click.option("--shard", metavar="I/N", help="Do only part I of N. `lodcheck report` merges the parts.")
@click.option(
    "--budget",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="Stop after so long, with the time spread over all that is selected.",
)
@click.option(
    "--few-shapes/--any-shapes",
    default=None,
    help="Draw many cases on each of a few shapes, for a backend that compiles. [default: if it is slow on new ones]",
)
@click.option(
    "--worker-memory",
    type=click.FloatRange(0, min_open=True),
    default=DEFAULT_MEMORY,
    show_default=True,
    metavar="GB",
    help="Replace a backend's process when it has grown past this.",
)
@click.option(
    "--explain-seconds",
    type=click.FloatRange(0),
    metavar="SECONDS",
    help="For shrinking and explaining one finding. [default: 15]",
)
@options.isolation
@options.judgement
@click.option(
    "--json", "json_file", metavar="FILE", help=f"The result file. [default: {options.DEFAULT_RESULT_FILE}]"
)
@output_options
def run(
    backends: tuple[str, ...],
    json_file: str | None,
    write_known_failures: str | None,
    outputs: Outputs,
    **settings: Any,
) -> None:
    """Check backends against the reference.

    BACKEND is a name from `lodcheck backends`, a file.py[:object] or a package.module[:object]. Failing cases are
    saved beside the result file.
    """
    cases_dir = Path(json_file).parent / "lodcheck-cases" if json_file else Path(runner.DEFAULT_CASES_DIR)
    shard = f"-{settings['shard'].replace('/', '-of-')}" if settings["shard"] else ""
    json_file = json_file or options.DEFAULT_RESULT_FILE.replace(".json", f"{shard}.json")
    known_file, define = settings["known_failures"], settings["define"]
    reads = [name for name in (*backends, *define) if name.endswith(".py")]
    begin_judging(outputs, backends, json_file, known_file, write_known_failures, reads)
    writers = known_failures_writer(write_known_failures, known_file, define)
    progress, earlier = (
        _Progress(settings["budget"]),
        [result for column in outputs.baseline for result in column.results],
    )
    try:
        outcome = runner.run(
            backends,
            cases_dir=cases_dir,
            progress=progress,
            found=progress.found,
            earlier=earlier,
            fail_on=outputs.fail_on or "precision",
            **settings,
        )
    except (UsageError, BackendError, ChildProcessError) as error:
        outcome = getattr(error, "partial_run", Run([]))
        # A faulty definition casts doubt on what was found by it.
        if outcome.exit_status != 1 or isinstance(error, DefinitionError):
            raise
        click.echo(printable(f"Error: {error}"), err=True)  # what was found before it still stands
    finally:
        progress.close()
    publish(outcome, outputs, json_file, writers)
