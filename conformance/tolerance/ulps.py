"""The worst error of an element-wise function, in units in the last place."""

import numpy as np

from lodcheck.conformance.tolerance.expectation import Expectation
from lodcheck.reference.lod_tensor import Array, rows_of
from lodcheck.reports.model.run import INPUT_EDGES, Ulps


def worst_ulps(expectation: Expectation, name: str, actual: Array, errors: Array) -> tuple[Ulps, ...]:
    """Among the normal numbers, since the others may be flushed."""
    stored, expected = expectation.rounding.dtype, expectation.values[name]
    magnitudes = np.abs(expected).astype(stored)
    counts = (np.abs(expected) >= expectation.rounding.smallest) & np.isfinite(errors + expected + actual)
    if not counts.any():
        return ()
    spacing = (magnitudes - np.nextafter(magnitudes, np.zeros((), stored))).astype(np.float64)
    ulps = np.where(counts, np.nan_to_num(errors / spacing), -1.0)
    worst, inputs = ulps.argmax(), rows_of(expectation.case.first)
    numbers = (float(array.flat[worst]) for array in (ulps, inputs, expected, actual))
    by_input = np.full(len(INPUT_EDGES) + 1, -1.0)
    np.maximum.at(by_input, np.searchsorted(INPUT_EDGES, inputs.ravel(), "right"), ulps.ravel())
    most, at, wanted, found = numbers
    return (Ulps(expectation.phase, most, at, wanted, found, tuple(by_input.tolist())),)
