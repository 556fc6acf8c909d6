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
    target = 2 if comparison.sizes["width"] <= 256 else 1
    return Score(f"{speedup:.2f}x packed, target {target}x", speedup >= target)


def pooling_target(comparison: Comparison, speedup: float) -> Score:
    """A copy reads and writes. Pooling is credited with reading `x`, and going back with writing as much."""
    passes = 1 if comparison.mode == "forward" else 2
    size = comparison.rows * comparison.sizes["width"] * np.dtype(comparison.dtype).itemsize
    rate, share = passes * size / (comparison.timings[0].median or np.inf), speedup * passes / 2
    figures = f"{rate / 1e9:.0f} GB/s, {share:.0%} of a copy, target {POOL_TARGET:.0%}"
    return Score(figures, share >= POOL_TARGET)


def score(comparison: Comparison, baseline: str, target: Target) -> Score:
    ratio = comparison.ratio(comparison.timings[0], baseline)
    figures, met = target(comparison, 1 / ratio) if ratio else ("no time to compare", False)
    return Score(f"{comparison.title}: {figures}: {'met' if met else 'MISSED'}", met)
