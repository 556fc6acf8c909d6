"""The operators that treat every row alike."""

from typing import Any

import numpy as np

from lodcheck.reference.arguments import Precision, Shape
from lodcheck.reference.dense_shapes import (
    read_cross_entropy,
    read_embedding,
    read_fc,
    read_pair,
    read_softmax,
)
from lodcheck.reference.lod_tensor import Array, like

from .calling import Gradients, Pullback, pullback_of, quiet
from .sums import column_sums, sums_by_target


def embedding_vjp(ids: Any, table: Any) -> tuple[Any, Pullback]:
    precision, indices, table = read_embedding(Precision, ids, table)
    shape = (len(indices), table.shape[1])
    pullback = pullback_of(precision, shape, lambda d: {"table": sums_by_target(d, indices, len(table))})
    return like(ids, precision.round(table.take(indices, axis=0))), pullback


@quiet
def fc_vjp(x: Any, weight: Any, bias: Any = None) -> tuple[Any, Pullback]:
    precision, rows, weight, bias = read_fc(Precision, x, weight, bias)
    rows, weight = rows.copy(), weight.copy()
    out = rows @ weight
    if bias is not None:
        out += bias

    def backward(d_out: Array) -> Gradients:
        gradients = {"x": d_out @ weight.T, "weight": rows.T @ d_out}
        if bias is not None:
            gradients["bias"] = column_sums(d_out).reshape(bias.shape)
        return gradients

    return like(x, precision.round(out)), pullback_of(precision, out.shape, backward)


@quiet
def softmax_vjp(x: Any) -> tuple[Any, Pullback]:
    precision, scores = read_softmax(Precision, x)
    shares = np.subtract(scores, scores.max(axis=-1, keepdims=True, initial=-np.inf), order="C")
    np.exp(shares, shares)
    shares /= shares.sum(axis=-1, keepdims=True)

    def backward(d_out: Array) -> Gradients:
        return {"x": shares * (d_out - np.vecdot(shares, d_out)[..., None])}

    return like(x, shares.astype(precision.dtype)), pullback_of(precision, scores.shape, backward)


@quiet
def cross_entropy_vjp(x: Any, label: Any) -> tuple[Any, Pullback]:
    precision, rows, classes = read_cross_entropy(Precision, x, label)
    places = np.arange(len(rows))[:, None], classes
    chosen = rows[places]

    def backward(d_out: Array) -> Gradients:
        d_x = np.zeros(rows.shape, rows.dtype)
        d_x[places] = -d_out / chosen
        return {"x": d_x}

    return like(x, precision.round(-np.log(chosen))), pullback_of(precision, classes.shape, backward)


@quiet
def add_vjp(x: Any, y: Any) -> tuple[Any, Pullback]:
    precision, left, right = read_pair(Precision, x, y)
    shape = left.shape
    pullback = pullback_of(precision, shape, lambda d: {"x": d.copy(), "y": _fold(d.copy(), right.shape)})
    return like(x, precision.round(left + right)), pullback


@quiet
def multiply_vjp(x: Any, y: Any) -> tuple[Any, Pullback]:
    precision, left, right = read_pair(Precision, x, y)
    left, right, shape = left.copy(), right.copy(), left.shape
    pullback = pullback_of(precision, shape, lambda d: {"x": d * right, "y": _fold(d * left, right.shape)})
    return like(x, precision.round(left * right)), pullback


def _fold(d_rows: Array, shape: Shape) -> Array:
    """The gradient of a `y` of that shape. One row that served all rows gets the sum."""
    return d_rows if d_rows.shape == shape else np.reshape(column_sums(d_rows), shape)
