"""Timing several backends on one workload, in turns."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from lodcheck.backends import BackendError
from lodcheck.conformance.bench.built_in import MODEL
from lodcheck.conformance.bench.checking import Checker
from lodcheck.conformance.bench.gauges import settle
from lodcheck.conformance.bench.process import Process, Processes, Refusal
from lodcheck.conformance.bench.workload import Workload
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reports.model.benchmark import Comparison, Mode, Timing


@dataclass(frozen=True)
class Settings:
    threads: int
    repeats: int
    max_seconds: float
    timeout: float
    check: str  # "sample", "all" or "none"
    borrow: Mapping[str, str] = field(default_factory=dict)
    cprofile: Path | None = None
    cuda_profile: bool = False
    queue_calls: bool = False
    reuse_processes: bool = False


@dataclass
class Contender:
    """A backend, as its process described it."""

    spec: str
    info: dict[str, str]
    forms: list[str]
    files: list[str]
    ops: set[str]  # of those that it was asked about


def meet(specs: Sequence[str], processes: Processes, ops: Collection[str] = ()) -> list[Contender]:
    """Raises `BackendError` if one of them does not load."""
    started = {spec: processes.get(spec) for spec in specs}
    contenders = []
    for spec, process in started.items():
        try:
            info, forms, files = process.loaded()
            contenders.append(Contender(spec, info, forms, files, process.ask("has", ops)))
        except Refusal as refusal:
            named = spec in str(refusal)
            raise BackendError(refusal if named else f"backend {spec!r} does not load: {refusal}") from None
    return contenders


@dataclass
class _Entry:
    timing: Timing
    process: Process

    @property
    def is_running(self) -> bool:
        return self.timing.status in ("correct", "wrong", "unchecked")

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """A refusal ends this entry, and no other."""
        try:
            yield
        except Refusal as refusal:
            self.timing.status, self.timing.detail, self.timing.seconds = refusal.status, str(refusal), []
            self.timing.peak_bytes = self.timing.device_peak_bytes = None


def compare_on(
    workload: Workload,
    operator: Operator,
    mode: Mode,
    contenders: Sequence[Contender],
    settings: Settings,
    processes: Processes,
) -> Comparison:
    backward = mode == "forward+backward"
    checker = (
        None if settings.check == "none" else Checker(workload, operator, backward, settings.check == "all")
    )
    comparison = Comparison(
        workload.title,
        workload.dtype,
        mode,
        dict(workload.sizes),
        len(workload.lengths),
        workload.rows,
        max(workload.lengths),
        "words" if workload.op == MODEL else "rows",
        checker.rows if checker else 0,
        timings=[],
    )
    # By the usual count, a backward pass has two products for each of the forward pass, and moves as much again.
    if operations := workload.count_operations(operator):
        comparison.operations = round(operations * (3 if backward else 1))
    with tqdm(desc=comparison.title, total=settings.repeats, leave=False, disable=None) as progress:
        groups = [
            [
                _Entry(Timing(c.spec, form, "unchecked"), processes.get(c.spec, n))
                for n, form in enumerate(c.forms or [""])
            ]
            for c in contenders
        ]
        entries = []
        for group in groups:
            for entry in group:
                with entry.guarded():
                    entry.process.loaded()
                if entry.is_running:
                    _warm_up(entry, workload, backward, checker, settings)
            if group[0].timing.form and all(entry.timing.status == "unsupported" for entry in group):
                group = [_Entry(Timing(group[0].timing.backend, "", "unchecked"), group[0].process)]
                _warm_up(group[0], workload, backward, checker, settings)
            entries += group
        comparison.timings = [entry.timing for entry in entries]
        for entry in [entry for entry in entries if entry.is_running][:1]:
            with entry.guarded():
                moved = entry.process.ask("count_bytes")
                comparison.bytes = moved and moved * (2 if backward else 1)
        settle()  # the reference has used this process's threads

        for turn in range(settings.repeats):
            first = turn % len(entries)  # so that none always follows the same other
            for entry in entries[first:] + entries[:first]:
                seconds = entry.timing.seconds
                if entry.is_running and sum(seconds) < settings.max_seconds:
                    with entry.guarded():
                        seconds.append(entry.process.ask("sample", settings.queue_calls))
            progress.update()
        for entry in filter(lambda entry: entry.is_running, entries):
            _profile(entry, comparison.title, settings)
    processes.release()
    return comparison


def _warm_up(
    entry: _Entry, workload: Workload, backward: bool, checker: Checker | None, settings: Settings
) -> None:
    timing = entry.timing
    with entry.guarded():
        peaks = entry.process.ask(
            "warm_up", timing.form, workload, backward, settings.threads, settings.borrow
        )
        if not settings.reuse_processes:  # or what earlier workloads left behind would hide this one's memory
            timing.peak_bytes, timing.device_peak_bytes = peaks
        if checker:
            timing.status, timing.detail = checker.judge(entry.process)
        if workload.op == MODEL and not timing.form:
            for op, lender in settings.borrow.items():
                _note(timing, f"{op} is borrowed from {lender}")


def _profile(entry: _Entry, title: str, settings: Settings) -> None:
    """Profiles each backend on calls of their own, so that profiling slows no sample."""
    title = f"{entry.timing.label} {title}"
    with entry.guarded():
        if settings.cprofile:
            path = settings.cprofile / (re.sub(r"[^\w+]+", "-", title).strip("-")[-200:] + ".prof")
            entry.process.ask("cprofile", path.absolute())
            _note(entry.timing, f"profile in {path}")
        if settings.cuda_profile:
            if entry.process.ask("cuda_profile", title):
                entry.process.grace = 30  # a profiler writes its records as the process ends
            else:
                _note(entry.timing, "no CUDA profiler range: it has neither CuPy nor PyTorch on a GPU")


def _note(timing: Timing, text: str) -> None:
    timing.detail = f"{timing.detail}; {text}" if timing.detail else text
