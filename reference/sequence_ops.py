"""Softmax, reversal, expansion and padding, one sequence at a time."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from lodcheck.reference.arguments import Precision, is_float, read_number, read_ragged
from lodcheck.reference.dense_ops import normalize, normalize_back
from lodcheck.reference.lod_tensor import Array, LoDTensor
from lodcheck.reference.sequence_shapes import (
    Expansion,
    check_pad_shapes,
    check_sequence_softmax_shapes,
    expanded_form,
    padded_forms,
    read_expand,
    read_unpad,
    unpadded_form,
)
from lodcheck.reference.signature import PerSequence, Rows, signed


@signed({"x": Rows(...)}, {"out": Rows(..., within=(0, 1))}, check_sequence_softmax_shapes)
def sequence_softmax(x: LoDTensor) -> LoDTensor:
    """The softmax over each sequence of `x`, which is T x 1 or (T,). Large values do not overflow.

    >>> sequence_softmax(LoDTensor([300.0, 900.0, 900.0, 7.0], [[0, 3, 4]])).data.round(3)
    array([0. , 0.5, 0.5, 1. ])
    """
    precision, x = read_ragged("x", x)
    check_sequence_softmax_shapes(x)
    out = np.empty(x.data.shape, precision.working)
    for rows in _spans(x):
        out[rows] = normalize(x.data[rows].T).T
    return x.with_data(precision.round(out))


def sequence_softmax_grad(grads: Mapping[str, Any], x: LoDTensor) -> dict[str, Array]:
    """The gradient of `sequence_softmax`: `{"out": upstream}` to `{"x": gradient}`."""
    precision, x = read_ragged("x", x)
    check_sequence_softmax_shapes(x)
    d_out = precision.read_grad(grads, x.data.shape)
    d_x = np.empty(x.data.shape, precision.working)
    for rows in _spans(x):
        d_x[rows] = normalize_back(x.data[rows].T, d_out[rows].T).T
    return {"x": precision.round(d_x)}


@signed({"x": Rows(..., "width")}, {"out": Rows(...)})
def sequence_reverse(x: LoDTensor) -> LoDTensor:
    """The rows of each sequence in reverse order. The sequences keep their places.

    >>> sequence_reverse(LoDTensor([1.0, 2.0, 3.0, 4.0, 5.0], [[0, 3, 5]])).data
    array([3., 2., 1., 5., 4.])
    """
    precision, x = read_ragged("x", x)
    out = np.empty(x.data.shape, precision.working)
    for rows in _spans(x):
        out[rows] = x.data[rows][::-1]
    return x.with_data(precision.round(out))


def sequence_reverse_grad(grads: Mapping[str, Any], x: LoDTensor) -> dict[str, Array]:
    """The gradient of `sequence_reverse`: the upstream gradient, reversed in the same way."""
    precision, x = read_ragged("x", x)
    d_out = precision.read_grad(grads, x.data.shape)
    return {"x": precision.round(sequence_reverse(x.with_data(d_out)).data)}


@signed(
    {"x": Rows(..., "width", lod=None), "y": Rows(...).but(lod_only=True)}, {"out": Rows(...)}, expanded_form
)
def sequence_expand(x: Any, y: LoDTensor, *, ref_level: int = -1) -> Any:
    """Sequence n of `x`, repeated as often as item n of level `ref_level` of `y` is long. 0 drops it.

    Each copy is a sequence of the output, and stays in the same group if `x` is nested. If `x` is an array,
    its rows are repeated and the output is an array. Only the LoD of `y` is used.

    >>> y = LoDTensor.from_lengths([0.0, 0.0, 0.0], [[2, 0, 1]])
    >>> sequence_expand([1.0, 2.0, 3.0], y)
    array([1., 1., 3.])
    >>> sequence_expand(LoDTensor.from_sequences([[1.0, 2.0], [3.0], [4.0]]), y).sequences()
    [array([1., 2.]), array([1., 2.]), array([4.])]
    """
    precision, rows, expansion = read_expand(Precision, x, y, ref_level)
    out = np.empty(expansion.shape, precision.working)
    for source, copy in _copies(expansion):
        out[copy] = rows[source]
    return precision.round(out) if expansion.lod is None else LoDTensor(precision.round(out), expansion.lod)


def sequence_expand_grad(
    grads: Mapping[str, Any], x: Any, y: LoDTensor, *, ref_level: int = -1
) -> dict[str, Array]:
    """The gradients of `sequence_expand`: for `x` the sum over its copies, and zeros for a float `y`."""
    precision, rows, expansion = read_expand(Precision, x, y, ref_level)
    d_out = precision.read_grad(grads, expansion.shape)
    d_x = np.zeros(rows.shape, precision.working)
    for source, copy in _copies(expansion):
        d_x[source] += d_out[copy]
    d_y = {"y": np.zeros(y.data.shape, y.data.dtype)} if is_float(y.data.dtype) else {}
    return {"x": precision.round(d_x)} | d_y


@signed(
    {"x": Rows(..., "width")},
    {"padded": PerSequence(...), "lengths": PerSequence(integer=True)},
    padded_forms,
)
def sequence_pad(
    x: LoDTensor, *, pad_value: float = 0.0, padded_length: int | None = None
) -> tuple[Array, Array]:
    """`(padded, lengths)`: the sequences as one N x L x ... array, and their N lengths as int64.

    Args:
        x: Rows of any trailing shape. Outer levels of its LoD are dropped.
        pad_value: What fills each sequence up to L rows.
        padded_length: L, at least the longest length; that length by default.

    >>> padded, lengths = sequence_pad(LoDTensor([1.0, 2.0, 3.0], [[0, 1, 3]]), pad_value=-1)
    >>> padded.tolist(), lengths
    ([[1.0, -1.0], [2.0, 3.0]], array([1, 2]))
    """
    precision, x = read_ragged("x", x)
    shape = check_pad_shapes(x, padded_length)
    padded = np.full(shape, read_number("pad_value", pad_value), precision.working)
    for n, rows in enumerate(x.sequences()):
        padded[n, : len(rows)] = rows
    return precision.round(padded), x.lengths.copy()


def sequence_pad_grad(
    grads: Mapping[str, Any], x: LoDTensor, *, pad_value: float = 0.0, padded_length: int | None = None
) -> dict[str, Array]:
    """The gradient of `sequence_pad`: `{"padded": upstream}` to `{"x": gradient}`. `lengths` sends none."""
    precision, x = read_ragged("x", x)
    shape = check_pad_shapes(x, padded_length)
    read_number("pad_value", pad_value)
    d_padded = precision.read_grad(grads, shape, ("padded", "lengths"))
    return {"x": precision.round(sequence_unpad(d_padded, x.lengths).data)}


@signed(
    {"padded": PerSequence(None, ..., "width"), "lengths": PerSequence(integer=True)},
    {"out": Rows(...)},
    unpadded_form,
)
def sequence_unpad(padded: Any, lengths: Any) -> LoDTensor:
    """The first `lengths[n]` rows of each `padded[n]`, as a LoDTensor of one level. Undoes `sequence_pad`.

    >>> sequence_unpad([[1.0, -1.0], [2.0, 3.0]], [1, 2]).sequences()
    [array([1.]), array([2., 3.])]
    """
    precision, padded, offsets = read_unpad(Precision, padded, lengths)
    out = LoDTensor(np.empty((offsets[-1], *padded.shape[2:]), precision.working), [offsets])
    for n, rows in enumerate(out.sequences()):
        rows[...] = padded[n, : len(rows)]
    return out.with_data(precision.round(out.data))


def sequence_unpad_grad(grads: Mapping[str, Any], padded: Any, lengths: Any) -> dict[str, Array]:
    """The gradient of `sequence_unpad` for `padded`: zero in the padding."""
    precision, padded, offsets = read_unpad(Precision, padded, lengths)
    d_out = precision.read_grad(grads, (int(offsets[-1]), *padded.shape[2:]))
    d_padded, _ = sequence_pad(LoDTensor(d_out, [offsets]), padded_length=padded.shape[1])
    return {"padded": precision.round(d_padded)}


def _spans(x: LoDTensor) -> Iterator[slice]:
    return (slice(start, end) for start, end in pairwise(x.offsets.tolist()))


def _copies(expansion: Expansion) -> Iterator[tuple[slice, slice]]:
    """For each copy of a sequence, its rows in `x` and in the output."""
    written = 0
    for (start, end), repeats in zip(pairwise(expansion.offsets.tolist()), expansion.repeats, strict=True):
        for _ in range(repeats):
            yield slice(start, end), slice(written, written + end - start)
            written += end - start
