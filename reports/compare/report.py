"""Everything that one report shows, gathered from result and benchmark files."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from lodcheck.reports.compare.baseline import Changes, compare
from lodcheck.reports.compare.columns import Column, Source, columns_of, distinct, grouped
from lodcheck.reports.compare.shards import Order, merge_shards
from lodcheck.reports.model import result_file
from lodcheck.reports.model.benchmark import Benchmark, is_benchmark, read_benchmark
from lodcheck.reports.model.files import PathLike, read_json
from lodcheck.reports.model.run import FAILING, Run
from lodcheck.reports.model.verdicts import run_notes

# Which exit status stands for several.
_GRAVITY = (0, 3, 130, 1)


@dataclass
class Report:
    sources: list[Source]
    benchmarks: list[Benchmark] = field(default_factory=list)
    baseline: list[Column] = field(default_factory=list)

    @cached_property
    def columns(self) -> list[Column]:
        return columns_of(self.sources)

    @cached_property
    def changes(self) -> Changes | None:
        return compare(self.baseline, self.columns) if self.baseline else None

    @property
    def operators(self) -> list[str]:
        return [op for own in self.families.values() for op in own]

    @cached_property
    def families(self) -> dict[str, list[str]]:
        """The operators under each heading. Those of a file that names no family come under an empty one."""
        family = {r.op: r.family for column in self.columns for r in column.results if r.family}
        operators = distinct(op for column in self.columns for op in column.by_op)
        return grouped(operators, lambda op: family.get(op, ""))

    @property
    def notes(self) -> list[str]:
        """What a reader must know before trusting the verdicts."""
        return [
            f"{source.name}: {note}" if len(self.sources) > 1 else note
            for source in self.sources
            for note in [*run_notes(source.run), *source.notes]
        ]

    @property
    def exit_status(self) -> int:
        """The gravest of the runs' and benchmarks'. With a baseline, only failures that are new count."""
        if self.changes and any(change.fails for change in self.changes.changes):
            return 1
        runs = [_excused(source.run) if self.changes else source.run for source in self.sources]
        statuses = [run.exit_status for run in runs] + [each.exit_status for each in self.benchmarks]
        return max(statuses, key=_GRAVITY.index)


def _excused(run: Run) -> Run:
    return replace(
        run, results=[replace(r, status="known") if r.status in FAILING else r for r in run.results]
    )


def read_report(paths: Sequence[PathLike], order: Order) -> Report:
    """Read result and benchmark files, and merge shards. Raises `FileError` with the first bad file's cause."""
    sources, benchmarks = [], []
    for path, name in zip(paths, _short_names(paths), strict=True):
        document = read_json(path, result_file.SIZE_LIMIT)
        if is_benchmark(document):
            benchmarks.append(read_benchmark(path))
        else:
            sources.append(Source(name, result_file.parse_run(document, path)))
    return Report(merge_shards(sources, order), benchmarks)


def _short_names(paths: Sequence[PathLike]) -> list[str]:
    """With only as many folders as tell the files apart: a published page has no use for the rest."""
    full = [Path(path).absolute().parts for path in paths]
    depth = 1
    while len({parts[-depth:] for parts in full}) < len(set(full)):
        depth += 1
    return [Path(*parts[-depth:]).as_posix() for parts in full]
