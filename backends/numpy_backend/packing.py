"""Moves rows and states between the caller's order and the time-major order of the step loops."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lodcheck.backends.schedule import Indices, Schedule
from lodcheck.reference.arguments import check_flag
from lodcheck.reference.lod_tensor import Array, LoDTensor

_SPAN_ROWS = 512  # enough for efficient matrix products, and few enough to stay in the cache

# The rows of a time step, and the rows of a state buffer that hold the state before it.
Step = tuple[slice, slice]


class Span(NamedTuple):
    """Consecutive time steps, which the backward pass takes as one block of rows."""

    rows: slice  # its packed rows
    sources: Indices  # the same rows in the caller's order
    before: Indices  # for each row, the row of a state buffer that holds the state before it
    steps: list[Step]  # the latest first, with rows that count from the start of the span


class Packing:
    """The buffers of one call.

    A *state buffer* has N + T rows: the initial state of every slot, then the state after every packed row.
    So the first step reads its previous state as every other step does, and the backward pass leaves the
    gradient of the initial state in the first N rows.
    """

    def __init__(self, x: LoDTensor, is_reverse: bool, width: int, dtype: np.dtype[np.generic]) -> None:
        check_flag("is_reverse", is_reverse)
        self.schedule = Schedule.of(x.offsets, is_reverse)
        self.sequences = len(self.schedule.order)
        self._shape, self._dtype = (self.sequences + len(x.data), width), dtype
        # Where the states after 0, 1, 2, ... steps begin in a state buffer.
        self._state_offsets = np.concatenate([[0], self.sequences + self.schedule.step_offsets[:-1]])

    def steps(self, first: int = 0, end: int | None = None, origin: int = 0) -> list[Step]:
        """The steps from `first` to `end`, with packed rows that count from `origin`."""
        starts = (self.schedule.step_offsets[first:end] - origin).tolist()
        sizes, befores = (
            self.schedule.batch_sizes[first:end].tolist(),
            self._state_offsets[first:end].tolist(),
        )
        return [
            (slice(start, start + size), slice(before, before + size))
            for start, size, before in zip(starts, sizes, befores, strict=False)
        ]

    def spans(self) -> Iterator[Span]:
        """All steps, the latest first."""
        offsets, end = self.schedule.step_offsets, len(self.schedule.batch_sizes)
        before = np.arange(offsets[-1]) + (self._state_offsets - offsets)[:-1].repeat(
            self.schedule.batch_sizes
        )
        while end:
            first = min(int(offsets.searchsorted(offsets[end] - _SPAN_ROWS)), end - 1)
            rows = slice(offsets[first], offsets[end])
            yield Span(rows, self.schedule.rows[rows], before[rows], self.steps(first, end, rows.start)[::-1])
            end = first

    def pack(self, rows: Array) -> Array:
        return np.ascontiguousarray(rows[self.schedule.rows])

    def unpack(self, packed: Array) -> Array:
        return packed.take(self.schedule.packed_rows, axis=0)

    def states(self, initial: Array | None, width: int | None = None) -> Array:
        """A state buffer that starts from `h0` or `c0`."""
        states = np.empty((self._shape[0], width or self._shape[1]), self._dtype)
        states[: self.sequences] = 0 if initial is None else initial[self.schedule.order]
        return states

    def initial_gradient(self, d_states: Array) -> Array:
        """The gradient of `h0` or `c0`, after the backward pass."""
        return d_states[self.schedule.slots]

    def upstream(self, d_rows: Array | None, d_last: Array | None, width: int | None = None) -> Array:
        """A state buffer of the upstream gradients on an output and on its `last_` output."""
        d_states = np.zeros((self._shape[0], width or self._shape[1]), self._dtype)
        if d_rows is not None:
            self.after(d_states)[self.schedule.packed_rows] = d_rows
        if d_last is not None:
            last_rows = self._state_offsets[self.schedule.lengths] + np.arange(self.sequences)
            d_states[last_rows] += d_last[self.schedule.order]
        return d_states

    def after(self, states: Array) -> Array:
        """For every packed row, the state after it (a view)."""
        return states[self.sequences :]


def blocks(gates: Array, count: int) -> list[Array]:
    """Views of the equally wide column blocks."""
    width = gates.shape[1] // count
    return [gates[:, k * width : (k + 1) * width] for k in range(count)]
