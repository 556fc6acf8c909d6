"""What the recurrent operators share: the order of a sequence's steps, and its final state."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from lodcheck.reference.arguments import Precision, check_flag, check_ragged, check_shape
from lodcheck.reference.interception import interceptable
from lodcheck.reference.lod_tensor import Array, LoDTensor


def walks(x: LoDTensor, is_reverse: bool) -> Iterator[range]:
    """For each sequence, its row numbers in the order in which they are visited."""
    check_flag("is_reverse", is_reverse)
    rows = (range(start, end) for start, end in pairwise(x.offsets.tolist()))
    return (walk[::-1] if is_reverse else walk for walk in rows)


@interceptable
def last_state(states: LoDTensor, initial: Any = None, *, is_reverse: bool = False) -> Array:
    """Each sequence's state after its final step, as an N x D array.

    `last_state(hidden, h0)` is the derived output `last_hidden`, and `last_state(cell, c0)` is `last_cell`.
    A reversed sequence ends at its first row. An empty one keeps its row of `initial` (zeros by default).
    """
    check_ragged("states", states)
    precision = Precision("states", states)
    rows = precision.read("states", states)
    last = np.zeros((len(states.lengths), *rows.shape[1:]), precision.working)
    if initial is not None:
        initial = precision.read("initial", initial)
        check_shape("initial", initial, last.shape, "one row per sequence")
        last[...] = initial
    for n, walk in enumerate(walks(states, is_reverse)):
        if walk:
            last[n] = rows[walk[-1]]
    return precision.round(last)


def gradients_of_given(precision: Precision, **pairs: tuple[Any, Array]) -> dict[str, Array]:
    """From name=(input, gradient) pairs, the gradients of the inputs that were given, in their shapes."""
    return {
        name: precision.round(gradient.reshape(np.shape(given)))
        for name, (given, gradient) in pairs.items()
        if given is not None
    }
