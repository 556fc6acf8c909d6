"""The speed that the first backend of a benchmark must reach against the baseline."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lodcheck.reports.model.benchmark import Comparison

POOL_TARGET = 0.7


class Score(NamedTuple):
    figures: str
    met: bool


Target = Callable[[Comparison, float], Score]  # also takes the baseline's time as a multiple of the backend's


def layer_target(comparison: Comparison, speedup: float) -> Score:
    width, seconds = comparison.sizes["width"], comparison.timings[0].median or np.inf
    return Score(f"D={width} {1000 * seconds:.1f} ms {speedup:.2f}x", speedup >= (2 if width <= 256 else 1))


def pooling_target(comparison: Comparison, speedup: float) -> Score:
    """A copy reads and writes. Pooling is credited with reading `x`, and going back with writing as much."""
    passes = 1 if comparison.mode == "forward" else 2
    size = comparison.rows * comparison.sizes["width"] * np.dtype(comparison.dtype).itemsize
    rate, share = passes * size / (comparison.timings[0].median or np.inf), speedup * passes / 2
    return Score(f"{comparison.mode} {rate / 1e9:.1f} GB/s, {share:.0%} of a copy", share >= POOL_TARGET)


def score(comparison: Comparison, baseline: str, target: Target) -> Score:
    ratio = comparison.ratio(comparison.timings[0], baseline)
    return target(comparison, 1 / ratio) if ratio else Score("no time to compare", False)
