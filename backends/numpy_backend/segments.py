"""Reductions over every sequence of a batch at once."""

import numpy as np

from lodcheck.backends.schedule import Indices
from lodcheck.reference.lod_tensor import Array

from .sums import column_sums

_LONG, _WIDE = 2**13, 32  # elements in a segment, and in a row


class Segments:
    """The sequences that have rows. Leaving out the empty ones is what `ufunc.reduceat` needs."""

    def __init__(self, offsets: Indices) -> None:
        lengths = np.diff(offsets)
        self.sequences = np.flatnonzero(lengths)
        self.starts, self.lengths = offsets[self.sequences], lengths[self.sequences]

    def reduce(self, operation: np.ufunc, rows: Array) -> Array:
        """One row per segment."""
        if rows.size < _LONG * max(len(self.starts), 1) or rows[0].size < _WIDE:
            return operation.reduceat(rows, self.starts, axis=0)
        # `reduceat` walks down one column at a time, which for large segments is slower than a Python loop.
        reduce = column_sums if operation is np.add else operation.reduce
        return np.stack([reduce(segment) for segment in np.split(rows, self.starts[1:])])

    def spread(self, per_segment: Array) -> Array:
        """For every row, the row of its segment."""
        return per_segment.repeat(self.lengths, axis=0)


def as_column(values: Array, ndim: int) -> Array:
    """One value per row, shaped to broadcast against an array of `ndim` axes."""
    return values.reshape(-1, *[1] * (ndim - 1))
