"""Between a LoDTensor and the other ways to store a ragged batch. All of them hold the last level only."""

from typing import Any

import numpy as np

from lodcheck.backends.convert.tensors import as_array, as_tensor
from lodcheck.backends.schedule import Schedule
from lodcheck.reference.arguments import check_ragged
from lodcheck.reference.lod_tensor import Array, LoDTensor
from lodcheck.reference.sequence_shapes import check_pad_shapes, check_unpad_shapes


class LastLevel(LoDTensor):
    """From a form that holds no outer levels. The suite does not blame a kernel that returns one for their loss."""

    __slots__ = ()


def to_padded(
    x: LoDTensor, *, pad_value: float = 0, padded_length: int | None = None, batch_first: bool = True
) -> tuple[Array, Array]:
    """`(padded, lengths)` as numpy arrays of any dtype. `padded` is N x L x ..., or else L x N x ....

    >>> padded, lengths = to_padded(LoDTensor([1, 2, 3], [[0, 1, 3]]), pad_value=-1)
    >>> padded.tolist(), lengths.tolist()
    ([[1, -1], [2, 3]], [1, 2])
    """
    shape = check_pad_shapes(x, padded_length)
    rows = as_array(x.data)
    padded = np.full(shape if batch_first else (shape[1], shape[0], *shape[2:]), pad_value, rows.dtype)
    (padded if batch_first else padded.swapaxes(0, 1))[_mask(x.lengths, shape[1])] = rows
    return padded, x.lengths.copy()


def from_padded(padded: Any, lengths: Any, *, batch_first: bool = True) -> LoDTensor:
    """The first `lengths[n]` rows of each padded sequence, as numpy rows. Undoes `to_padded`."""
    padded = as_array(padded)
    if not batch_first and padded.ndim > 1:
        padded = padded.swapaxes(0, 1)
    offsets = check_unpad_shapes(padded, as_array(lengths))
    return LastLevel(padded[_mask(np.diff(offsets), padded.shape[1])], [offsets])


def to_packed(x: LoDTensor) -> Any:
    """A `torch.nn.utils.rnn.PackedSequence`. Rows that are a tensor keep their device and their gradient."""
    from torch.nn.utils.rnn import PackedSequence

    check_ragged("x", x)
    if not len(x.lengths):
        raise ValueError("x has no sequences; a PackedSequence needs at least one")
    if not x.lengths.all():
        raise ValueError(f"sequence {x.lengths.argmin()} of x is empty; a PackedSequence cannot hold that")
    schedule, rows = Schedule.of(x.offsets), as_tensor(x.data)
    return PackedSequence(
        rows[as_tensor(schedule.rows, rows.device)],
        as_tensor(schedule.batch_sizes, "cpu"),
        as_tensor(schedule.order, rows.device),
        as_tensor(schedule.slots, rows.device),
    )


def from_packed(packed: Any) -> LoDTensor:
    """The sequences of a `PackedSequence` in their original order. The rows stay a tensor."""
    if not hasattr(packed, "batch_sizes"):
        raise TypeError(f"packed is of type {type(packed).__name__}; expected a PackedSequence")
    batch_sizes = as_array(packed.batch_sizes)
    starts = np.cumsum(batch_sizes) - batch_sizes
    slots = np.arange(batch_sizes.sum()) - np.repeat(starts, batch_sizes)
    sequences = slots if packed.sorted_indices is None else as_array(packed.sorted_indices)[slots]
    rows = as_tensor(np.argsort(sequences, kind="stable"), packed.data.device)
    return LastLevel.from_lengths(packed.data[rows], [np.bincount(sequences)])


def to_jagged(x: LoDTensor) -> Any:
    """A nested tensor of layout `torch.jagged`. Rows that are a tensor are shared, not copied."""
    import torch

    check_ragged("x", x)
    rows, lengths = as_tensor(x.data), x.lengths.tolist()
    return torch.nested.nested_tensor_from_jagged(
        rows,
        as_tensor(x.offsets, rows.device),
        min_seqlen=min(lengths, default=0),
        max_seqlen=max(lengths, default=0),  # without it PyTorch pads to the number of all rows
    )


def from_jagged(nested: Any) -> LoDTensor:
    """The sequences of a jagged nested tensor, without any gaps between them. The rows stay a tensor."""
    import torch

    if getattr(nested, "layout", None) != torch.jagged:
        raise TypeError("nested is not a nested tensor of layout torch.jagged")
    if isinstance(nested.shape[1], int):
        raise ValueError(f"nested has shape {tuple(nested.shape)}; expected dimension 1 to be the ragged one")
    rows, offsets = nested.values(), as_array(nested.offsets())
    lengths = np.diff(offsets) if nested.lengths() is None else as_array(nested.lengths())
    if lengths.sum() != len(rows) or (np.diff(offsets) != lengths).any():
        gaps = offsets[:-1] - (np.cumsum(lengths) - lengths)
        rows = rows[as_tensor(np.arange(lengths.sum()) + np.repeat(gaps, lengths), rows.device)]
    return LastLevel.from_lengths(rows, [lengths])


def _mask(lengths: Array, padded_length: int) -> Array:
    return np.arange(padded_length) < lengths[:, None]
