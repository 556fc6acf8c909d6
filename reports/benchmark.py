"""The file that `lodcheck bench --json` writes."""

from lodcheck.reports.model.benchmark import Benchmark, read_benchmark

__all__ = ["Benchmark", "read_benchmark"]
