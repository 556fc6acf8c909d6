"""The worst error of an element-wise function, in units in the last place."""

import numpy as np

from lodcheck.conformance.operators.case import finite, widened
from lodcheck.conformance.tolerance.expectation import Expectation
from lodcheck.reference.lod_tensor import Array, rows_of
from lodcheck.reports.model.run import INPUT_EDGES, Ulps

# For each sign and exponent of a float64: the stretch of its numbers.
_BY_EXPONENT = np.searchsorted(
    INPUT_EDGES, (np.arange(4096, dtype=np.uint64) << 52 | 1 << 51).view(np.float64)
)


def worst_ulps(expectation: Expectation, name: str, actual: Array, errors: Array) -> tuple[Ulps, ...]:
    """The worst error among the normal numbers, since denormals may be flushed."""
    stored, expected = expectation.rounding.dtype, expectation.values[name]
    magnitudes = np.abs(expected)
    counts = (magnitudes >= expectation.rounding.smallest) & np.isfinite(errors + expected + actual)
    if not counts.any():
        return ()
    rounded, bits = np.atleast_1d(magnitudes).astype(stored), f"u{stored.itemsize}"
    below = (rounded.view(bits) - 1).view(stored)  # as np.nextafter gives it, many times faster
    spacing = (widened(rounded) - widened(below)).reshape(counts.shape)
    ulps = finite(np.where(counts, errors / spacing, -1.0))
    worst, inputs = ulps.argmax(), rows_of(expectation.case.first)
    numbers = (float(array.flat[worst]) for array in (ulps, inputs, expected, actual))
    by_input = np.full(len(INPUT_EDGES) + 1, -1.0)
    np.maximum.at(by_input, _stretches_of(inputs), ulps.ravel())
    most, at, wanted, found = numbers
    return (Ulps(expectation.phase, most, at, wanted, found, tuple(by_input.tolist())),)


def _stretches_of(inputs: Array) -> Array:
    """Each input's stretch, by its sign and exponent. An edge is a power of two, and belongs to the one above."""
    bits = np.ravel(inputs + 0.0).view(np.uint64)  # -0.0 becomes 0.0
    return np.asarray(_BY_EXPONENT.take(((bits - (bits >> 63)) >> 52).view(np.int64)))
