"""`lodcheck run`."""

import sys
import time
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from lodcheck.backends import BackendError
from lodcheck.conformance.checks import CHECKS
from lodcheck.conformance.cli import options
from lodcheck.conformance.cli.outputs import Outputs, begin_judging, output_options, publish
from lodcheck.conformance.errors import UsageError
from lodcheck.conformance.known.file import load_known_failures
from lodcheck.conformance.operators.evaluation import DefinitionError
from lodcheck.conformance.operators.registry import load_registry
from lodcheck.conformance.running import runner
from lodcheck.reports.model.run import FAILING, Result, Run
from lodcheck.reports.render.terminal import printable

_SECONDS_BETWEEN_LINES = 10


class _Progress:
    """A bar on a terminal. In a log, a line now and then."""

    def __init__(self) -> None:
        self._bar: tqdm[Any] | None = None
        self._done = self._cases = self._failing = 0
        self._last_line = time.monotonic()

    def __call__(self, result: Result, total: int) -> None:
        self._done += 1
        self._cases += result.cases
        self._failing += result.status in FAILING
        line = f"{self._done}/{total} checks, {self._cases:,} cases, {self._failing} checks failing"
        if sys.stderr.isatty():
            if self._bar is None:
                self._bar = tqdm(
                    total=total, leave=False, bar_format="{bar:30} {desc} [{elapsed}]", miniters=1
                )
            self._bar.set_description_str(line, refresh=False)
            self._bar.update()
        elif time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            click.echo(line, err=True)
            self._last_line = time.monotonic()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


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
    known = load_known_failures(known_file, load_registry(define)) if known_file else ()
    progress, earlier = _Progress(), [result for column in outputs.baseline for result in column.results]
    try:
        outcome = runner.run(backends, cases_dir=cases_dir, progress=progress, earlier=earlier, **settings)
    except (UsageError, BackendError, ChildProcessError) as error:
        outcome = getattr(error, "partial_run", Run([]))
        # A faulty definition casts doubt on what was found by it.
        if outcome.exit_status != 1 or isinstance(error, DefinitionError):
            raise
        click.echo(printable(f"Error: {error}"), err=True)  # what was found before it still stands
    finally:
        progress.close()
    publish(outcome, outputs, json_file, write_known_failures, known)
