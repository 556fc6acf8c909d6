"""The report flags that `run`, `verify` and `report` share, and what they do."""

import functools
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import click

from lodcheck.conformance.errors import UsageError
from lodcheck.reports.compare.baseline import counterparts
from lodcheck.reports.compare.columns import Column, Source
from lodcheck.reports.compare.report import Report, read_report
from lodcheck.reports.model.files import FileError, check_writable, write_atomically
from lodcheck.reports.model.result_file import save_run
from lodcheck.reports.model.run import Result, Run
from lodcheck.reports.render.benchmark import benchmark_table
from lodcheck.reports.render.junit import render_junit
from lodcheck.reports.render.markdown import render_markdown
from lodcheck.reports.render.terminal import printable, render_changes, render_columns


def _render_html(report: Report) -> str:
    from lodcheck.reports.render.page import render_html  # jinja2 is slow to import

    return render_html(report)


_RENDERERS = {"html": _render_html, "markdown": render_markdown, "junit": render_junit}


@dataclass
class Outputs:
    """What the flags ask for."""

    files: dict[str, str] = field(default_factory=dict)  # format -> path
    baseline_files: tuple[str, ...] = ()
    baseline: list[Column] = field(default_factory=list)

    def check(
        self, backends: Sequence[str] = (), writes: Sequence[str | None] = (), reads: Sequence[str] = ()
    ) -> None:
        """Refuse, before the work starts, what would go wrong after it.

        Args:
            backends: The names that the results will carry.
            writes, reads: The command's other files. No file may be written twice, or over an input.
        """
        if self.baseline:
            counterparts(self.baseline, backends)
        taken = {os.path.realpath(path) for path in (*reads, *self.baseline_files)}
        for path in filter(None, (*writes, *self.files.values())):
            check_writable(path)
            if os.path.realpath(path) in taken and not Path(path).is_char_device():
                raise UsageError(f"cannot write {path}: it is also an input, a baseline or another output")
            taken.add(os.path.realpath(path))


def output_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --html, --markdown, --junit and --baseline. The command gets them as `outputs: Outputs`."""

    @click.option("--html", metavar="FILE", help="Write one self-contained page.")
    @click.option("--markdown", metavar="FILE", help="Write a summary for a pull request or a CI job.")
    @click.option("--junit", metavar="FILE", help="Write JUnit XML.")
    @click.option(
        "--baseline",
        multiple=True,
        metavar="OLD.json",
        help="List what changed since this result file, and exit 1 only on a regression. Repeatable.",
    )
    @functools.wraps(command)
    def with_outputs(baseline: tuple[str, ...], **arguments: Any) -> None:
        files = {name: path for name in _RENDERERS if (path := arguments.pop(name)) is not None}
        if "" in files.values():
            raise UsageError("the name of a report file is empty")
        outputs = Outputs(files, baseline, _read_baseline(baseline) if baseline else [])
        outputs.check()
        command(outputs=outputs, **arguments)

    return with_outputs


def publish(
    run: Run, outputs: Outputs, result_file: str, write_known: str | None, known: Sequence[Any]
) -> NoReturn:
    """Save a run, print it, write the files asked for, and exit with its status."""
    save_run(run, result_file)
    if write_known:
        from lodcheck.conformance.known.file import known_failures_text  # it brings Hypothesis with it

        write_atomically(write_known, known_failures_text(run, known))
    status = publish_report(Report([Source(Path(result_file).name, run)], baseline=outputs.baseline), outputs)
    settings = f"{run.profile} profile, seed {run.seed}, {run.seconds:.1f} s"
    click.echo(printable(f"Result file: {result_file} ({settings})"))
    if write_known:
        click.echo(printable(f"Known failures: {write_known}"))
    sys.exit(status)


def publish_report(report: Report, outputs: Outputs) -> int:
    sections = [render_columns(report.columns, report.notes), *map(benchmark_table, report.benchmarks)]
    sections += [render_changes(report.changes)] if report.changes else []
    # The files come first, so that a closed pipe, as in `| head`, does not lose them.
    for name, path in outputs.files.items():
        write_atomically(path, _RENDERERS[name](report))
    click.echo("\n\n".join(filter(None, sections)) or "Nothing was checked.")
    for path in outputs.files.values():
        click.echo(printable(f"Report: {path}"))
    return report.exit_status


def run_order(result: Result) -> list[tuple[int, str]]:
    """Where a run lists a result. Names that this release does not know come last."""
    # Only a merge needs these, and they bring Hypothesis with them.
    from lodcheck.conformance.cases.dtypes import DTYPES
    from lodcheck.conformance.checks import CHECKS
    from lodcheck.conformance.operators.registry import built_in

    axes = ((built_in(), result.op), (DTYPES, result.dtype), (CHECKS, result.check))
    return [([*known, name].index(name), name) for known, name in axes]


def _read_baseline(paths: Sequence[str]) -> list[Column]:
    earlier = read_report(paths, run_order)
    if earlier.benchmarks or not any(column.results for column in earlier.columns):
        raise FileError(f"the baseline must hold conformance results, and nothing else: {', '.join(paths)}")
    return earlier.columns
