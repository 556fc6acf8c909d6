"""The operators that treat every row alike. Each takes an array or a LoDTensor, and keeps its LoD."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lodcheck.reference.arguments import Precision
from lodcheck.reference.dense_shapes import (
    check_cross_entropy_shapes,
    check_elementwise_shapes,
    check_embedding_shapes,
    check_fc_shapes,
    check_softmax_shapes,
    read_cross_entropy,
    read_embedding,
    read_fc,
    read_pair,
    read_softmax,
)
from lodcheck.reference.lod_tensor import Array, like
from lodcheck.reference.signature import Rows, Shared, signed

_ROWS = Rows(..., "width", lod=None)


@signed(
    {"ids": Rows(..., lod=None, integer=True), "table": Shared("vocabulary", "width")},
    {"out": Rows("width")},
    check_embedding_shapes,
)
def embedding(ids: Any, table: Any) -> Any:
    """Row `ids[t]` of `table` (V x E) for every t. `ids` holds T or T x 1 integers from 0 to V - 1.

    >>> embedding([1, 1, 0], [[0.0, 0.5], [1.0, 1.5]])
    array([[1. , 1.5],
           [1. , 1.5],
           [0. , 0.5]])
    """
    precision, indices, table = read_embedding(Precision, ids, table)
    return like(ids, precision.round(table[indices]))


def embedding_grad(grads: Mapping[str, Any], ids: Any, table: Any) -> dict[str, Array]:
    """The gradient of `embedding` for `table`, dense. The gradients of a repeated id add up."""
    precision, indices, table = read_embedding(Precision, ids, table)
    d_out = precision.read_grad(grads, (len(indices), table.shape[1]))
    d_table = np.zeros(table.shape, precision.working)
    np.add.at(d_table, indices, d_out)
    return {"table": precision.round(d_table)}


@signed(
    {"x": _ROWS, "weight": Shared("width", "output_width"), "bias": Shared(...)},
    {"out": Rows("output_width")},
    check_fc_shapes,
)
def fc(x: Any, weight: Any, bias: Any = None) -> Any:
    """The fully connected layer `x @ weight + bias`, of shapes T x K, K x M and 1 x M.

    >>> fc([[1.0, 2.0]], [[1.0], [10.0]], [0.5])
    array([[21.5]])
    """
    precision, rows, weight, bias = read_fc(Precision, x, weight, bias)
    return like(x, precision.round(rows @ weight if bias is None else rows @ weight + bias))


def fc_grad(grads: Mapping[str, Any], x: Any, weight: Any, bias: Any = None) -> dict[str, Array]:
    """The gradients of `fc` for `x`, `weight`, and `bias` if it was given."""
    precision, rows, weight, bias = read_fc(Precision, x, weight, bias)
    d_out = precision.read_grad(grads, (len(rows), weight.shape[1]))
    gradients = {"x": precision.round(d_out @ weight.T), "weight": precision.round(rows.T @ d_out)}
    if bias is not None:
        gradients["bias"] = precision.round(d_out.sum(axis=0).reshape(bias.shape))
    return gradients


@signed({"x": _ROWS}, {"out": Rows(..., within=(0, 1))}, check_softmax_shapes)
def softmax(x: Any) -> Any:
    """exp(x) / sum(exp(x)) over the last axis. Large values do not overflow.

    >>> softmax([[0.0, 900.0, 900.0]])
    array([[0. , 0.5, 0.5]])
    """
    precision, scores = read_softmax(Precision, x)
    return like(x, precision.round(normalize(scores)))


def softmax_grad(grads: Mapping[str, Any], x: Any) -> dict[str, Array]:
    """The gradient of `softmax`: `{"out": upstream}` to `{"x": gradient}`."""
    precision, scores = read_softmax(Precision, x)
    d_out = precision.read_grad(grads, scores.shape)
    return {"x": precision.round(normalize_back(scores, d_out))}


def normalize(scores: Array) -> Array:
    """The softmax over the last axis, without the checks."""
    with np.errstate(over="ignore"):  # a difference of -inf gives the right weight, 0
        weights = np.exp(scores - scores.max(axis=-1, keepdims=True, initial=-np.inf))
    probabilities: Array = weights / weights.sum(axis=-1, keepdims=True)
    return probabilities


def normalize_back(scores: Array, d_out: Array) -> Array:
    p = normalize(scores)
    d_scores: Array = p * (d_out - (p * d_out).sum(axis=-1, keepdims=True))
    return d_scores


@signed(
    {"x": _ROWS, "label": Rows(..., lod=None, integer=True)}, {"out": Rows(1)}, check_cross_entropy_shapes
)
def cross_entropy(x: Any, label: Any) -> Any:
    """`-log x[n, label[n]]` as N x 1, for N x C probabilities `x` and N or N x 1 integer classes.

    There is no clamp: a probability of 0 gives inf.

    >>> cross_entropy([[0.5, 0.5], [1.0, 0.0]], [0, 1]).round(3)
    array([[0.693],
           [  inf]])
    """
    precision, rows, classes = read_cross_entropy(Precision, x, label)
    with np.errstate(divide="ignore"):
        return like(x, precision.round(-np.log(np.take_along_axis(rows, classes, axis=1))))


def cross_entropy_grad(grads: Mapping[str, Any], x: Any, label: Any) -> dict[str, Array]:
    """The gradient of `cross_entropy` for `x`: zero except at each row's label."""
    precision, rows, classes = read_cross_entropy(Precision, x, label)
    d_out = precision.read_grad(grads, classes.shape)
    d_x = np.zeros(rows.shape, precision.working)
    np.put_along_axis(d_x, classes, -d_out / np.take_along_axis(rows, classes, axis=1), axis=1)
    return {"x": precision.round(d_x)}


@signed({"x": _ROWS, "y": _ROWS}, {"out": _ROWS}, check_elementwise_shapes)
def add(x: Any, y: Any) -> Any:
    """`x + y`, where `y` has the shape of `x` or is one row (1, ...) for all rows."""
    precision, left, right = read_pair(Precision, x, y)
    return like(x, precision.round(left + right))


def add_grad(grads: Mapping[str, Any], x: Any, y: Any) -> dict[str, Array]:
    """The gradients of `add` for `x` and `y`."""
    precision, left, right = read_pair(Precision, x, y)
    d_out = precision.read_grad(grads, left.shape)
    return {"x": precision.round(d_out.copy()), "y": precision.round(_gathered(d_out.copy(), right))}


@signed({"x": _ROWS, "y": _ROWS}, {"out": _ROWS}, check_elementwise_shapes)
def multiply(x: Any, y: Any) -> Any:
    """`x * y`, where `y` has the shape of `x` or is one row (1, ...) for all rows."""
    precision, left, right = read_pair(Precision, x, y)
    return like(x, precision.round(left * right))


def multiply_grad(grads: Mapping[str, Any], x: Any, y: Any) -> dict[str, Array]:
    """The gradients of `multiply` for `x` and `y`."""
    precision, left, right = read_pair(Precision, x, y)
    d_out = precision.read_grad(grads, left.shape)
    return {"x": precision.round(d_out * right), "y": precision.round(_gathered(d_out * left, right))}


def _gathered(d_rows: Array, y: Array) -> Array:
    """A `y` of one row was used by all rows, and collects the gradients of all."""
    return d_rows if d_rows.shape == y.shape else d_rows.sum(axis=0, keepdims=True)
