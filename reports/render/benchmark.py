"""A benchmark's timings as plain-text tables."""

from tabulate import tabulate

from lodcheck.reports.model.benchmark import FAILING, Benchmark, Comparison
from lodcheck.reports.render.figures import figure
from lodcheck.reports.render.terminal import one_line


def benchmark_table(benchmark: Benchmark) -> str:
    """For a terminal."""
    parts = [comparison_table(comparison, benchmark.baseline) for comparison in benchmark.comparisons]
    if not benchmark.complete:
        parts.append("Interrupted: the remaining workloads were not timed.")
    return "\n\n".join(parts)


def comparison_table(comparison: Comparison, baseline: str) -> str:
    c, base = comparison, comparison.baseline(baseline)
    columns = {
        "backend": [one_line(t.label) for t in c.timings],
        "result": [t.status.upper() if t.status in FAILING else t.status for t in c.timings],
        "median ms": [_figure(t.median, 1000) for t in c.timings],
        "spread": ["" if t.spread is None else f"{t.spread:.0%}" for t in c.timings],
        "samples": [str(len(t.seconds) or "") for t in c.timings],
        one_line(f"{c.unit}/s"): [_figure(c.rate(t)) for t in c.timings],
        "GFLOP/s": [_figure(c.operations_rate(t), 1e-9) for t in c.timings],
        "GB/s": [_figure(c.bytes_rate(t), 1e-9) for t in c.timings],
        "peak MiB": [_mebibytes(t.peak_bytes) for t in c.timings],
        "GPU MiB": [_mebibytes(t.device_peak_bytes) for t in c.timings],
    }
    if base is not None:
        header = one_line(f"time / {base.label}" + " (WRONG)" * (base.status == "wrong"))
        columns[header] = [_figure(c.ratio(t, baseline)) for t in c.timings]
    columns = {header: cells for header, cells in columns.items() if any(cells)}
    aligned = ["left" if n < 2 else "right" for n in range(len(columns))]
    lines = [
        one_line(c.title),
        one_line(c.batch),
        tabulate(columns, "keys", disable_numparse=True, colalign=aligned),
        *(f"  {one_line(t.label)}: {one_line(t.detail)}" for t in c.timings if t.detail),
    ]
    return "\n".join(lines)


def _mebibytes(count: int | None) -> str:
    return "" if count is None else f"{count / 2**20:,.1f}"


def _figure(value: float | None, scale: float = 1) -> str:
    return figure(value * scale) if value else ""
