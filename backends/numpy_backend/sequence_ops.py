"""Softmax, reversal, expansion and padding, for all sequences at once."""

from typing import Any

import numpy as np

from lodcheck.backends.schedule import Indices
from lodcheck.reference.arguments import Precision, is_float, read_number, read_ragged
from lodcheck.reference.lod_tensor import Array, LoDTensor
from lodcheck.reference.sequence_shapes import (
    check_pad_shapes,
    check_sequence_softmax_shapes,
    read_expand,
    read_unpad,
)

from .calling import Gradients, Grads, Pullback, pullback_of, quiet
from .segments import Segments
from .sums import sums_by_target


@quiet
def sequence_softmax_vjp(x: LoDTensor) -> tuple[LoDTensor, Pullback]:
    precision, x = read_ragged("x", x)
    check_sequence_softmax_shapes(x)
    segments = Segments(x.offsets)
    shares = np.exp(x.data - segments.spread(segments.reduce(np.maximum, x.data)))
    shares /= segments.spread(segments.reduce(np.add, shares))

    def backward(d_out: Array) -> Gradients:
        return {"x": shares * (d_out - segments.spread(segments.reduce(np.add, shares * d_out)))}

    return x.with_data(shares.astype(precision.dtype)), pullback_of(precision, shares.shape, backward)


def sequence_reverse_vjp(x: LoDTensor) -> tuple[LoDTensor, Pullback]:
    precision, x = read_ragged("x", x)
    mirror = np.repeat(x.offsets[:-1] + x.offsets[1:] - 1, x.lengths) - np.arange(len(x.data))
    pullback = pullback_of(precision, x.data.shape, lambda d_out: {"x": d_out.take(mirror, axis=0)})
    return x.with_data(precision.round(x.data.take(mirror, axis=0))), pullback


def sequence_expand_vjp(x: Any, y: LoDTensor, *, ref_level: int = -1) -> tuple[Any, Pullback]:
    precision, rows, (offsets, repeats, shape, lod) = read_expand(Precision, x, y, ref_level)
    lengths = np.diff(offsets).repeat(repeats)
    sources = offsets[:-1].repeat(repeats).repeat(lengths) + _steps(lengths)
    to_x = pullback_of(precision, shape, lambda d_out: {"x": sums_by_target(d_out, sources, len(rows))})

    def pullback(grads: Grads) -> Gradients:
        return to_x(grads) | ({"y": np.zeros(y.data.shape, y.data.dtype)} if is_float(y.data.dtype) else {})

    out = precision.round(rows.take(sources, axis=0))
    return out if lod is None else LoDTensor(out, lod), pullback


@quiet
def sequence_pad_vjp(
    x: LoDTensor, *, pad_value: float = 0.0, padded_length: int | None = None
) -> tuple[tuple[Array, Array], Pullback]:
    precision, x = read_ragged("x", x)
    shape, places = check_pad_shapes(x, padded_length), _places(x.lengths)
    padded = np.full(shape, read_number("pad_value", pad_value), precision.working)
    padded[places] = x.data
    pullback = pullback_of(precision, shape, lambda d_padded: {"x": d_padded[places]}, ("padded", "lengths"))
    return (precision.round(padded), x.lengths.copy()), pullback


def sequence_unpad_vjp(padded: Any, lengths: Any) -> tuple[LoDTensor, Pullback]:
    precision, padded, offsets = read_unpad(Precision, padded, lengths)
    places = _places(np.diff(offsets))
    out = precision.round(padded[places])

    def backward(d_out: Array) -> Gradients:
        d_padded = np.zeros(padded.shape, padded.dtype)
        d_padded[places] = d_out
        return {"padded": d_padded}

    return LoDTensor(out, [offsets]), pullback_of(precision, out.shape, backward)


def _steps(lengths: Indices) -> Indices:
    """For every row, its position in its sequence."""
    steps: Indices = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
    return steps


def _places(lengths: Indices) -> tuple[Indices, Indices]:
    """For every row, its place in an N x L array."""
    return np.arange(len(lengths)).repeat(lengths), _steps(lengths)
