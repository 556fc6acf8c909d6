"""The file that `lodcheck bench --json` writes, and its table."""

import json
import math
import os
import statistics
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

from tabulate import tabulate

SCHEMA = 1
KIND = "lodcheck-benchmark"
MAX_BYTES = 16 * 2**20

Mode = Literal["forward", "forward+backward"]
# The first three have times. "unchecked" means that the check was switched off or was inconclusive.
Status = Literal["correct", "wrong", "unchecked", "unsupported", "crash", "timeout"]


class BenchmarkFileError(Exception):
    """A file cannot be read as a benchmark. The message names the file and the cause."""


@dataclass
class Timing:
    """One backend on one workload, in one of the forms in which it can run it."""

    backend: str
    form: str  # such as "packed"; empty for the backend's ordinary functions
    status: Status
    detail: str = ""  # why it is not "correct"
    seconds: list[float] = field(default_factory=list)  # per call, one sample per round
    peak_bytes: int | None = None  # host memory that its first call took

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

    @property
    def title(self) -> str:
        sizes = [f"{name} {size}" for name, size in self.sizes.items()]
        return ", ".join([f"{self.workload} {self.mode}", self.dtype, *sizes])

    def rate(self, timing: Timing) -> float | None:
        """Rows or words per second."""
        return self.rows / timing.median if timing.median else None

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


def write_benchmark(benchmark: Benchmark, path: Path) -> None:
    text = json.dumps({"schema": SCHEMA, "kind": KIND, **asdict(benchmark)}, indent=1, allow_nan=False)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(text + "\n", encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_benchmark(path: Path) -> Benchmark:
    """Raises `BenchmarkFileError` for anything but a benchmark file of a known schema, up to 16 MiB."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES // 2**20} MiB")
        return parse_benchmark(json.loads(content))
    except OSError as error:
        raise BenchmarkFileError(f"cannot read {path}: {error.strerror}") from None
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise BenchmarkFileError(f"{path} is empty, cut short or not JSON: {error}") from None
    except ValueError as error:
        raise BenchmarkFileError(f"cannot use {path}: {error}") from None


def is_benchmark(document: Any) -> bool:
    """Whether parsed JSON claims to be a benchmark, as opposed to a result file."""
    return isinstance(document, dict) and document.get("kind") == KIND


def parse_benchmark(document: Any) -> Benchmark:
    """From parsed JSON. Raises `ValueError` that names the field at fault."""
    if not is_benchmark(document):
        raise ValueError("it was not written by `lodcheck bench --json`")
    if (schema := _typed(document.get("schema"), int, "schema")) != SCHEMA:
        raise ValueError(f"it has schema {schema}, and this version of lodcheck reads schema {SCHEMA}")
    benchmark: Benchmark = _typed(document, Benchmark, "")
    return benchmark


def _typed(value: Any, kind: Any, where: str) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType and NoneType in arguments:
        return None if value is None else _typed(value, arguments[0], where)
    if is_dataclass(kind) and isinstance(kind, type) and isinstance(value, dict):
        hints = get_type_hints(kind)
        return kind(*(_typed(value.get(f.name), hints[f.name], f"{where}.{f.name}") for f in fields(kind)))
    if origin is list and isinstance(value, list):
        return [_typed(item, arguments[0], f"{where}[{n}]") for n, item in enumerate(value)]
    if origin is dict and isinstance(value, dict):
        return {key: _typed(item, arguments[1], f"{where}[{key!r}]") for key, item in value.items()}
    if (origin is Literal and value in arguments) or (kind in (str, bool) and type(value) is kind):
        return value
    if kind is int and type(value) is int and 0 <= value < 2**64:
        return value
    if kind is float and type(value) in (int, float) and 1e-12 <= value <= 1e12:
        return float(value)
    names = {
        str: "text",
        bool: "true or false",
        int: "a whole number",
        float: "a positive time",
        list: "a list",
    }
    expected = " or ".join(arguments) if origin is Literal else names.get(origin or kind, "an object")
    found = "missing" if value is None else f"{value!r:.40}"
    raise ValueError(f"{where.lstrip('.')} is {found}; expected {expected}")


def benchmark_table(benchmark: Benchmark) -> str:
    """For a terminal."""
    parts = ["\n".join(_section(comparison, benchmark.baseline)) for comparison in benchmark.comparisons]
    if not benchmark.complete:
        parts.append("Interrupted: the remaining workloads were not timed.")
    return "\n\n".join(parts)


def _section(comparison: Comparison, baseline: str) -> Iterator[str]:
    c, base = comparison, comparison.baseline(baseline)
    checked = f"; {c.checked_rows:,} checked" if 0 < c.checked_rows < c.rows else ""
    yield _plain(f"{c.title}: {c.sequences:,} sequences, {c.rows:,} {c.unit}, longest {c.longest:,}{checked}")
    against = "ratio" if base is None else f"time / {base.label}" + " (WRONG)" * (base.status == "wrong")
    headers = ["backend", "result", "median ms", "spread", f"{c.unit}/s", "peak MiB", against]
    rows = [
        [
            _plain(timing.label),
            timing.status.upper() if timing.status in ("wrong", "crash", "timeout") else timing.status,
            _figure(timing.median, 1000),
            "" if timing.spread is None else f"{timing.spread:.0%}",
            _figure(c.rate(timing)),
            "" if timing.peak_bytes is None else f"{timing.peak_bytes / 2**20:,.1f}",
            _figure(c.ratio(timing, baseline)),
        ]
        for timing in c.timings
    ]
    if rows:
        aligned = ("left", "left", *["right"] * 5)
        yield tabulate(rows, list(map(_plain, headers)), disable_numparse=True, colalign=aligned)
    yield from (_plain(f"  {timing.label}: {timing.detail}") for timing in c.timings if timing.detail)


def _figure(value: float | None, scale: float = 1) -> str:
    """With three significant digits, or all of those before the point."""
    if not value:
        return ""
    return f"{value * scale:,.{max(0, 2 - math.floor(math.log10(value * scale)))}f}"


def _plain(text: str) -> str:
    """With control characters spelled out, so that a backend's text cannot drive the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
