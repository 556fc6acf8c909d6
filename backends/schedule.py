"""The time-major order in which batched backends run a ragged batch."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Schedule:
    """Sequences sorted by falling length, so that those still running at a step are a prefix of the batch.

    A sequence's place in that order is its *slot*. *Packed* rows are ordered by step, then by slot:
    step t owns packed rows `step_offsets[t]:step_offsets[t + 1]`. Nothing is padded.
    """

    order: Indices  # slot -> the caller's sequence
    lengths: Indices  # slot -> its length
    first_rows: Indices  # slot -> the caller's row of its first step
    direction: int  # from the caller's row of one step to that of the next: 1 or -1

    @classmethod
    def of(cls, offsets: Indices, is_reverse: bool = False) -> "Schedule":
        lengths = np.diff(offsets)
        order = np.argsort(-lengths, kind="stable").astype(np.int64)
        first_rows = offsets[1:] - 1 if is_reverse else offsets[:-1]
        return cls(order, lengths[order], first_rows[order], -1 if is_reverse else 1)

    @cached_property
    def slots(self) -> Indices:
        """The caller's sequence -> its slot."""
        return _inverse(self.order)

    @cached_property
    def batch_sizes(self) -> Indices:
        """Step -> how many sequences are still running."""
        ended = np.cumsum(np.bincount(self.lengths, minlength=1))[:-1]
        return (len(self.lengths) - ended).astype(np.int64)

    @cached_property
    def step_offsets(self) -> Indices:
        return np.concatenate([np.zeros(1, np.int64), np.cumsum(self.batch_sizes)])

    @cached_property
    def rows(self) -> Indices:
        """Packed row -> the caller's row."""
        steps = np.repeat(np.arange(len(self.batch_sizes)), self.batch_sizes)
        slots = np.arange(len(steps)) - self.step_offsets[steps]
        rows: Indices = self.first_rows[slots] + self.direction * steps
        return rows

    @cached_property
    def packed_rows(self) -> Indices:
        """The caller's row -> its packed row."""
        return _inverse(self.rows)


def _inverse(permutation: Indices) -> Indices:
    inverse = np.empty_like(permutation)
    inverse[permutation] = np.arange(len(permutation))
    return inverse
