"""Which elements of a tensor belong to one sequence, so that each sequence is judged at its own scale."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lodcheck.reference.lod_tensor import Array, LoDTensor, rows_of
from lodcheck.reference.signature import Scope


@dataclass(frozen=True)
class Grouping:
    """The groups of one tensor: its sequences, its elements, or the whole of it."""

    scope: Scope
    shape: tuple[int, ...]
    offsets: Array | None  # of the groups along the first dimension, for a LoDTensor of rows

    @classmethod
    def of(cls, scope: Scope, value: Any) -> "Grouping":
        shape = rows_of(value).shape
        if not shape:
            return cls(Scope.ELEMENTS, shape, None)
        divided = scope is Scope.ROWS and isinstance(value, LoDTensor)
        return cls(scope, shape, value.offsets if divided else None)

    def largest(self, values: Array) -> Array:
        """The maximum of each group; 0 for an empty one. Only a LoDTensor's rows may be negative."""
        if self.scope is Scope.ELEMENTS:
            return np.asarray(values)
        if self.scope is Scope.SHARED:
            return np.asarray(values.max(initial=0))
        if self.offsets is None:
            return np.asarray(values.max(axis=tuple(range(1, values.ndim)), initial=0))
        starts, filled = self.offsets[:-1], self.offsets[1:] > self.offsets[:-1]
        by_sequence = np.zeros(len(starts), values.dtype)
        if values.size:  # in one run over all elements: numpy is slow along many short rows
            by_sequence[filled] = np.maximum.reduceat(values.reshape(-1), starts[filled] * values[0].size)
        return by_sequence

    def spread(self, by_group: Array) -> Array:
        """From one value per group to an array that broadcasts against the tensor."""
        if self.scope in (Scope.ELEMENTS, Scope.SHARED):
            return by_group
        by_row = by_group if self.offsets is None else by_group.repeat(self.offsets[1:] - self.offsets[:-1])
        return by_row.reshape(-1, *[1] * (len(self.shape) - 1))

    def gather(self, others: Iterable[Array]) -> Array:
        """For each group, the largest of other tensors' values by group.

        Tensors with equally many groups are taken to be about the same sequences. Any other counts for all.
        """
        if self.scope in (Scope.ELEMENTS, Scope.SHARED):
            shape = self.shape if self.scope is Scope.ELEMENTS else ()
        else:
            shape = (self.shape[0] if self.offsets is None else len(self.offsets) - 1,)
        result = np.zeros(shape)
        for values in others:
            result = np.maximum(result, values if values.shape == shape else values.max(initial=0))
        return result

    def locate(self, index: tuple[int, ...]) -> tuple[int | None, int | None, tuple[int, ...]]:
        """An element's sequence, step and unit."""
        if self.offsets is not None:
            sequence = int(np.searchsorted(self.offsets, index[0], side="right")) - 1
            return sequence, index[0] - int(self.offsets[sequence]), index[1:]
        if self.scope is Scope.SEQUENCES:
            return index[0], None, index[1:]
        return None, None, index
