"""What `lodcheck bench` measured, and the file that holds it."""

import statistics
from dataclasses import dataclass, field
from typing import Any, Literal

from lodcheck.reports.model.encoding import RecordError
from lodcheck.reports.model.files import FileError, PathLike, read_json
from lodcheck.reports.model.verdicts import counted
from lodcheck.reports.model.versioned import parse_record, write_record

SCHEMA = 1
KIND = "lodcheck-benchmark"
SIZE_LIMIT = 16 * 2**20

Mode = Literal["forward", "forward+backward"]
# The first three have times. "unchecked" means that the check was switched off or was inconclusive.
Status = Literal["correct", "wrong", "unchecked", "unsupported", "crash", "timeout"]
FAILING = ("wrong", "crash", "timeout")


@dataclass
class Timing:
    """One backend on one workload, in one of the forms in which it can run it."""

    backend: str
    form: str  # such as "packed"; empty for the backend's ordinary functions
    status: Status
    detail: str = ""  # why it is not "correct"
    seconds: list[float] = field(default_factory=list)  # per call, one sample per round
    peak_bytes: int | None = None  # host memory that its first call took
    device_peak_bytes: int | None = None  # the size of CuPy's or PyTorch's pool on the GPU after that call

    @property
    def label(self) -> str:
        return f"{self.backend}/{self.form}" if self.form else self.backend

    @property
    def median(self) -> float | None:
        return statistics.median(self.seconds) if self.seconds else None

    @property
    def spread(self) -> float | None:
        """The interquartile range as a share of the median."""
        if len(self.seconds) < 2:
            return None
        low, median, high = statistics.quantiles(self.seconds, method="inclusive")
        return (high - low) / median


@dataclass
class Comparison:
    """The timings of one workload, which were taken in turns and can be compared."""

    workload: str
    dtype: str
    mode: Mode
    sizes: dict[str, int]
    sequences: int
    rows: int
    longest: int
    unit: str  # what a row is: "rows" or "words"
    checked_rows: int  # how many of the rows were compared with the reference
    timings: list[Timing]
    operations: int | None = None  # floating-point ones in a call
    bytes: int | None = None  # that a call reads and writes, if it passes over each tensor once

    @property
    def title(self) -> str:
        sizes = [f"{name} {size}" for name, size in self.sizes.items()]
        return ", ".join([f"{self.workload} {self.mode}", self.dtype, *sizes])

    @property
    def batch(self) -> str:
        """For example "64 sequences, 3,200 rows, longest 120"."""
        size = f"{counted(self.sequences, 'sequence')}, {self.rows:,} {self.unit}, longest {self.longest:,}"
        in_part = 0 < self.checked_rows < self.rows
        return f"{size}, {self.checked_rows:,} {self.unit} checked" if in_part else size

    def rate(self, timing: Timing) -> float | None:
        """Rows or words per second."""
        return self.rows / timing.median if timing.median else None

    def operations_rate(self, timing: Timing) -> float | None:
        return self.operations / timing.median if self.operations and timing.median else None

    def bytes_rate(self, timing: Timing) -> float | None:
        return self.bytes / timing.median if self.bytes and timing.median else None

    def baseline(self, name: str) -> Timing | None:
        """The timing with that label; of a backend with several forms, its fastest that is not wrong."""
        timed = [
            timing for timing in self.timings if timing.seconds and name in (timing.label, timing.backend)
        ]
        return min(timed, key=lambda timing: (timing.status == "wrong", timing.median), default=None)

    def ratio(self, timing: Timing, baseline: str) -> float | None:
        """The median time as a multiple of the baseline's: above 1 is slower."""
        base = self.baseline(baseline)
        return timing.median / base.median if timing.median and base and base.median else None


@dataclass
class Benchmark:
    created: str  # ISO 8601
    complete: bool  # False after Ctrl-C
    seed: int
    baseline: str
    machine: dict[str, str]
    backends: dict[str, dict[str, str]]  # each one's `info()`
    comparisons: list[Comparison]

    @property
    def exit_status(self) -> int:
        """1: a result is wrong, or a backend crashed or hung. 130: interrupted. 3: one had nothing timed."""
        timings = [timing for comparison in self.comparisons for timing in comparison.timings]
        if any(timing.status in FAILING for timing in timings):
            return 1
        if not self.complete:
            return 130
        return 0 if {timing.backend for timing in timings if timing.seconds} >= self.backends.keys() else 3


def write_benchmark(benchmark: Benchmark, path: PathLike) -> None:
    write_record(path, {"schema": SCHEMA, "kind": KIND}, benchmark, indent=1)


def read_benchmark(path: PathLike) -> Benchmark:
    """Read a benchmark file of at most 16 MiB. Raises `FileError` with the cause."""
    document = read_json(path, SIZE_LIMIT)
    if not is_benchmark(document) or type(document.get("schema")) is not int:
        raise FileError(f"{path} is not a benchmark file: `lodcheck bench --json` writes those")
    return parse_record(Benchmark, document, path, SCHEMA, "benchmark file", _check_ranges)


def is_benchmark(document: Any) -> bool:
    """Whether parsed JSON claims to be a benchmark, as opposed to a result file."""
    return isinstance(document, dict) and document.get("kind") == KIND


def _check_ranges(benchmark: Benchmark) -> None:
    """So that every figure derived from a file is finite."""
    for comparison in benchmark.comparisons:
        for timing in comparison.timings:
            if not all(1e-12 <= seconds <= 1e12 for seconds in timing.seconds):
                raise RecordError(f"seconds is {timing.seconds!r:.60}; expected positive, finite times")
            work = comparison.rows, comparison.operations or 0, comparison.bytes or 0
            for count in (*work, timing.peak_bytes or 0, timing.device_peak_bytes or 0):
                if not 0 <= count < 2**64:
                    raise RecordError(f"a count of rows or bytes is {count!r:.60}")
