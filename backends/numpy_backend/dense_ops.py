"""The operators that treat every row alike."""

from typing import Any

import numpy as np

from lodcheck.reference.arguments import Precision, Shape, read_integers
from lodcheck.reference.dense_shapes import (
    check_cross_entropy_shapes,
    check_elementwise_shapes,
    check_embedding_shapes,
    check_fc_shapes,
    check_indices,
    check_softmax_shapes,
)
from lodcheck.reference.lod_tensor import Array, like

from .calling import Gradients, Pullback, pullback_of, quiet
from .sums import column_sums, sums_by_target


def embedding_vjp(ids: Any, table: Any) -> tuple[Any, Pullback]:
    precision = Precision("table", table)
    indices, table = read_integers("ids", ids), precision.read("table", table)
    shape = check_embedding_shapes(indices, table)
    check_indices("ids", indices, len(table), "a row of table")
    indices = indices.astype(np.intp).reshape(-1)
    pullback = pullback_of(precision, shape, lambda d: {"table": sums_by_target(d, indices, len(table))})
    return like(ids, precision.round(table.take(indices, axis=0))), pullback


@quiet
def fc_vjp(x: Any, weight: Any, bias: Any = None) -> tuple[Any, Pullback]:
    precision = Precision("x", x)
    rows, weight = precision.read("x", x).copy(), precision.read("weight", weight).copy()
    bias = precision.read_optional("bias", bias)
    shape = check_fc_shapes(rows, weight, bias)
    out = rows @ weight
    if bias is not None:
        out += bias

    def backward(d_out: Array) -> Gradients:
        gradients = {"x": d_out @ weight.T, "weight": rows.T @ d_out}
        if bias is not None:
            gradients["bias"] = column_sums(d_out).reshape(bias.shape)
        return gradients

    return like(x, precision.round(out)), pullback_of(precision, shape, backward)


@quiet
def softmax_vjp(x: Any) -> tuple[Any, Pullback]:
    precision = Precision("x", x)
    scores = precision.read("x", x)
    shape = check_softmax_shapes(like(x, scores))
    shares = np.subtract(scores, scores.max(axis=-1, keepdims=True, initial=-np.inf), order="C")
    np.exp(shares, shares)
    shares /= shares.sum(axis=-1, keepdims=True)

    def backward(d_out: Array) -> Gradients:
        return {"x": shares * (d_out - np.vecdot(shares, d_out)[..., None])}

    return like(x, shares.astype(precision.dtype)), pullback_of(precision, shape, backward)


@quiet
def cross_entropy_vjp(x: Any, label: Any) -> tuple[Any, Pullback]:
    precision = Precision("x", x)
    rows, classes = precision.read("x", x), read_integers("label", label)
    shape = check_cross_entropy_shapes(rows, classes)
    check_indices("label", classes, rows.shape[1], "a column of x")
    places = np.arange(len(rows))[:, None], classes.astype(np.intp).reshape(shape)
    chosen = rows[places]

    def backward(d_out: Array) -> Gradients:
        d_x = np.zeros(rows.shape, rows.dtype)
        d_x[places] = -d_out / chosen
        return {"x": d_x}

    return like(x, precision.round(-np.log(chosen))), pullback_of(precision, shape, backward)


@quiet
def add_vjp(x: Any, y: Any) -> tuple[Any, Pullback]:
    precision = Precision("x", x)
    left, right = precision.read("x", x), precision.read("y", y)
    shape = check_elementwise_shapes(left, right)
    pullback = pullback_of(precision, shape, lambda d: {"x": d.copy(), "y": _fold(d.copy(), right.shape)})
    return like(x, precision.round(left + right)), pullback


@quiet
def multiply_vjp(x: Any, y: Any) -> tuple[Any, Pullback]:
    precision = Precision("x", x)
    left, right = precision.read("x", x).copy(), precision.read("y", y).copy()
    shape = check_elementwise_shapes(left, right)
    pullback = pullback_of(precision, shape, lambda d: {"x": d * right, "y": _fold(d * left, right.shape)})
    return like(x, precision.round(left * right)), pullback


def _fold(d_rows: Array, shape: Shape) -> Array:
    """The gradient of a `y` of that shape. One row that served all rows gets the sum."""
    return d_rows if d_rows.shape == shape else np.reshape(column_sums(d_rows), shape)
