"""The report flags that `run`, `verify` and `report` share, and what they do."""

import functools
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.machinery import all_suffixes
from pathlib import Path
from typing import Any, NoReturn

import click

from lodcheck.conformance.cli.process import hold_signals
from lodcheck.conformance.errors import UsageError
from lodcheck.reports.compare.baseline import counterparts
from lodcheck.reports.compare.columns import Column, Source
from lodcheck.reports.compare.report import Report, read_report
from lodcheck.reports.model.files import FileError, check_writable, write_atomically
from lodcheck.reports.model.result_file import save_run
from lodcheck.reports.model.run import SEVERITIES, Result, Run, Severity
from lodcheck.reports.render.benchmark import benchmark_table
from lodcheck.reports.render.junit import render_junit
from lodcheck.reports.render.markdown import render_markdown
from lodcheck.reports.render.terminal import printable, render_changes, render_columns


def _render_html(report: Report) -> str:
    from lodcheck.reports.render.page import render_html  # jinja2 is slow to import

    return render_html(report)


_RENDERERS = {"html": _render_html, "markdown": render_markdown, "junit": render_junit}
# What a backend or a definition imports is not known in advance, and saved cases are read by their folder.
_INPUT_SUFFIXES = (*all_suffixes(), ".safetensors")
# How each file that holds a verdict begins.
_OUR_OUTPUT = re.compile(
    rb'{\s*"schema": \d+,\s*("results"|"kind": "lodcheck-)'
    rb"|## lodcheck report"
    rb"|<!doctype.*<title>lodcheck report"
    rb'|<\?xml.*<testsuites name="lodcheck"',
    re.DOTALL,
)


@dataclass
class Outputs:
    """What the flags ask for."""

    files: dict[str, str] = field(default_factory=dict)  # format -> path
    baseline_files: tuple[str, ...] = ()
    fail_on: Severity | None = None
    baseline: list[Column] = field(default_factory=list)

    def begin(
        self,
        backends: Sequence[str] = (),
        writes: Sequence[str | None] = (),
        reads: Sequence[str | None] = (),
    ) -> None:
        """Remove what an earlier command left under the names to be written, then `check`.

        However this command ends, no earlier verdict can then be taken for its own.
        """
        inputs = self._inputs(reads)
        for path in filter(None, (*writes, *self.files.values())):
            if os.path.realpath(path) not in inputs:
                _withdraw(path)
        if "" in self.files.values():
            raise UsageError("the name of a report file is empty")
        self.baseline = _read_baseline(self.baseline_files) if self.baseline_files else []
        self.check(backends, writes, reads)

    def check(
        self,
        backends: Sequence[str] = (),
        writes: Sequence[str | None] = (),
        reads: Sequence[str | None] = (),
    ) -> None:
        """Refuse, before the work starts, what would go wrong after it.

        Args:
            backends: The names that the results will carry.
            writes, reads: The command's other files. No file may be written twice, or over an input.
        """
        if self.baseline:
            counterparts(self.baseline, backends)
        taken = self._inputs(reads)
        for path in filter(None, (*writes, *self.files.values())):
            check_writable(path)
            target = os.path.realpath(path)
            if target in taken and not Path(path).is_char_device():
                raise UsageError(f"cannot write {path}: it is also an input, a baseline or another output")
            if os.path.isfile(path) and (path.endswith(_INPUT_SUFFIXES) or target.endswith(_INPUT_SUFFIXES)):
                raise UsageError(f"cannot write {path}: it holds code or a case, and so may be an input")
            taken.add(target)

    def _inputs(self, reads: Sequence[str | None]) -> set[str]:
        return {os.path.realpath(path) for path in (*reads, *self.baseline_files) if path}


def _withdraw(path: str) -> None:
    """Removes a file, but only if lodcheck wrote it: any other stays until there is something to put in its place."""
    if not os.path.isfile(path):
        return
    with suppress(OSError):  # `check` and the write itself say what is wrong with the path
        with open(path, "rb") as file:
            is_ours = _OUR_OUTPUT.match(file.read(1000))
        if is_ours:
            os.unlink(os.path.realpath(path))


def output_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags of reports and of the exit status. The command gets `outputs`, and must `begin` them."""

    @click.option("--html", metavar="FILE", help="Write one self-contained page.")
    @click.option("--markdown", metavar="FILE", help="Write a summary for a pull request or a CI job.")
    @click.option("--junit", metavar="FILE", help="Write JUnit XML.")
    @click.option(
        "--baseline",
        multiple=True,
        metavar="OLD.json",
        help="List what changed since this result file, and exit 1 only on a regression. Repeatable.",
    )
    @click.option(
        "--fail-on",
        type=click.Choice(SEVERITIES, case_sensitive=False),
        help="Exit 1 only for a finding that is at least so grave. All are shown. [default: any finding]",
    )
    @functools.wraps(command)
    def with_outputs(baseline: tuple[str, ...], fail_on: Severity | None, **arguments: Any) -> None:
        files = {name: path for name in _RENDERERS if (path := arguments.pop(name)) is not None}
        command(outputs=Outputs(files, baseline, fail_on), **arguments)

    return with_outputs


def begin_judging(
    outputs: Outputs,
    backends: Sequence[str],
    result_file: str,
    known: str | None,
    write_known: str | None,
    reads: Sequence[str],
) -> None:
    """`Outputs.begin`, for `run` and `verify`. The known-failures file may be written again, to add to it."""
    adds = known and write_known and os.path.realpath(known) == os.path.realpath(write_known)
    outputs.begin(backends, [result_file, None if adds else write_known], [*reads, known])
    if write_known:
        check_writable(write_known)


def known_failures_writer(
    path: str | None, read: str | None, define: Sequence[str]
) -> dict[str, Callable[[Run], None]]:
    """What `--write-known-failures` does, by the line that tells of it. Refuses a file that would be lost."""
    if not path:
        return {}
    # These bring Hypothesis with them.
    from lodcheck.conformance.known.writing import add_known_failures, require_extensible
    from lodcheck.conformance.operators.registry import load_registry

    require_extensible(path, operators := load_registry(define))
    return {f"Known failures: {path}": lambda run: add_known_failures(path, run, operators, read)}


def publish(
    run: Run, outputs: Outputs, result_file: str, writers: Mapping[str, Callable[[Run], None]]
) -> NoReturn:
    """Save a run, print it, write the files asked for, and exit with its status."""
    settings = f"{run.profile} profile, seed {run.seed}, {run.seconds:.1f} s"
    writes: dict[str, Callable[[], None]] = {
        f"Result file: {result_file} ({settings})": lambda: save_run(run, result_file)
    }
    writes |= {line: functools.partial(write, run) for line, write in writers.items()}
    report = Report([Source(Path(result_file).name, run)], baseline=outputs.baseline)
    sys.exit(publish_report(report, outputs, writes))


def publish_report(report: Report, outputs: Outputs, writes: Mapping[str, Callable[[], None]]) -> int:
    """Writes every file that it can, and prints the report.

    `writes` are further files, by the line that tells of each. Returns the report's exit status; if a file was
    not written, any but 1 becomes 2.
    """
    hold_signals()
    for source in report.sources:
        source.run.fail_on = outputs.fail_on or source.run.fail_on
    reports: dict[str, Callable[[], None]] = {
        f"Report: {path}": functools.partial(_write_report, report, name, path)
        for name, path in outputs.files.items()
    }
    failed: dict[str, FileError] = {}
    for line, write in {**writes, **reports}.items():
        try:
            write()
        except FileError as error:
            failed[line] = error
    sections = [render_columns(report.columns, report.notes), *map(benchmark_table, report.benchmarks)]
    sections += [render_changes(report.changes)] if report.changes else []
    click.echo("\n\n".join(filter(None, sections)) or "Nothing was checked.")
    for line in (*reports, *writes):
        click.echo(printable(f"Error: {failed[line]}" if line in failed else line), err=line in failed)
    return 2 if failed and report.exit_status != 1 else report.exit_status


def _write_report(report: Report, name: str, path: str) -> None:
    write_atomically(path, _RENDERERS[name](report))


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
