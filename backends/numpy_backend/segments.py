"""Reductions over every sequence of a batch at once."""

from collections.abc import Iterator

import numpy as np

from lodcheck.backends.schedule import Indices
from lodcheck.reference.lod_tensor import Array

from .sums import span_sums

_LONG, _WIDE = 2**13, 32  # elements in a segment, and in a row


class Segments:
    """The sequences that have rows. Leaving out the empty ones is what `ufunc.reduceat` needs."""

    def __init__(self, offsets: Indices) -> None:
        lengths = np.diff(offsets)
        self.sequences = np.flatnonzero(lengths)
        self.starts, self.lengths = offsets[self.sequences], lengths[self.sequences]

    def reduce(self, operation: np.ufunc, rows: Array) -> Array:
        """One row per segment."""
        if self._are_small(rows):
            return operation.reduceat(rows, self.starts, axis=0)
        # `reduceat` walks down one column at a time, which for large segments is slower than a Python loop.
        if operation is np.add:
            return span_sums(rows, self.starts.tolist(), self.lengths.tolist())
        reduced = np.empty((len(self.starts), *rows.shape[1:]), rows.dtype)
        for place, span in enumerate(self._spans()):
            operation.reduce(rows[span], out=reduced[place])
        return reduced

    def first_places(self, rows: Array, wanted: Array) -> Array:
        """For each segment and column, the first row that holds the `wanted` value, or a NaN."""
        if self._are_small(rows) or np.isnan(wanted).any():
            numbers = as_column(np.arange(len(rows)), rows.ndim)
            is_wanted = (rows == self.spread(wanted)) | np.isnan(rows)
            return self.reduce(np.minimum, np.where(is_wanted, numbers, len(rows)))
        is_wanted = np.empty(rows.shape, bool)
        for span, values in zip(self._spans(), wanted, strict=True):
            np.equal(rows[span], values, out=is_wanted[span])
        found, columns = np.divmod(np.flatnonzero(is_wanted), rows[0].size)
        places = np.full(wanted.size, len(rows))
        np.minimum.at(
            places, (np.searchsorted(self.starts, found, "right") - 1) * rows[0].size + columns, found
        )
        return places.reshape(wanted.shape)

    def _are_small(self, rows: Array) -> bool:
        return bool(rows.size < _LONG * max(len(self.starts), 1) or rows[0].size < _WIDE)

    def _spans(self) -> Iterator[slice]:
        return map(slice, self.starts.tolist(), (self.starts + self.lengths).tolist())

    def spread(self, per_segment: Array) -> Array:
        """For every row, the row of its segment."""
        return per_segment.repeat(self.lengths, axis=0)


def as_column(values: Array, ndim: int) -> Array:
    """One value per row, shaped to broadcast against an array of `ndim` axes."""
    return values.reshape(-1, *[1] * (ndim - 1))
