"""Shape rules of the dense operators. They read only `.shape` and `.dtype`, so they also suit device arrays.

Each takes arrays or LoDTensors. A `read_` function begins a call, reads its inputs and applies the rules.
"""

from typing import Any

import numpy as np

from lodcheck.reference.arguments import Begin, Reader, Shape, check_bias, check_column, check_integer_dtype
from lodcheck.reference.lod_tensor import Array, LoDTensor, like, rows_of


def check_embedding_shapes(ids: Any, table: Any) -> None:
    check_integer_dtype("ids", rows_of(ids))
    check_column("ids", rows_of(ids), "one id per row")
    _matrix("table", table, "(V, E): one row per id")


def check_fc_shapes(x: Any, weight: Any, bias: Any) -> None:
    _, inputs = _matrix("x", x, "(T, K): rows of K features")
    expectation = f"({inputs}, M): K x M, since x has {inputs} columns"
    weight_rows, outputs = _matrix("weight", weight, expectation)
    if weight_rows != inputs:
        raise ValueError(f"weight has shape {(weight_rows, outputs)}; expected {expectation}")
    if bias is not None:
        check_bias("bias", bias, outputs, "one value per column of weight")


def check_softmax_shapes(x: Any) -> None:
    shape = _shape(x)
    if not shape:
        raise ValueError("x is a scalar; expected an array whose last axis holds the scores")
    if isinstance(x, LoDTensor) and len(shape) == 1:
        raise ValueError(
            f"x has shape {shape}; expected (T, C). For a softmax over each sequence use sequence_softmax"
        )


def check_cross_entropy_shapes(x: Any, label: Any) -> None:
    rows, _ = _matrix("x", x, "(N, C): rows of class probabilities")
    check_integer_dtype("label", rows_of(label))
    check_column("label", rows_of(label), "one class per row of x", rows=rows)


def check_elementwise_shapes(x: Any, y: Any) -> None:
    shape = _shape(x)
    one_row = (1, *shape[1:]) if shape else shape
    if _shape(y) not in (shape, one_row):
        raise ValueError(
            f"y has shape {_shape(y)}; expected {shape}, the shape of x, or {one_row}, one row for all"
        )


def check_indices(name: str, indices: Any, size: int, why: str) -> None:
    """Unlike the other rules this one reads values, so on a device it waits for them."""
    indices = rows_of(indices).reshape(-1)
    outside = (indices < 0) | (indices >= size)
    if outside.any():
        first = int(outside.argmax())
        raise ValueError(f"{name}[{first}] is {int(indices[first])}; expected 0 to {size - 1}: {why}")


def read_embedding(begin: Begin[Reader], ids: Any, table: Any) -> tuple[Reader, Array, Array]:
    precision = begin("table", table)
    ids, table = precision.read_integers("ids", ids), precision.read("table", table)
    check_embedding_shapes(ids, table)
    check_indices("ids", ids, len(table), "a row of table")
    return precision, ids.reshape(-1).astype(np.intp), table


def read_fc(
    begin: Begin[Reader], x: Any, weight: Any, bias: Any
) -> tuple[Reader, Array, Array, Array | None]:
    precision = begin("x", x)
    x, weight = precision.read("x", x), precision.read("weight", weight)
    bias = precision.read_optional("bias", bias)
    check_fc_shapes(x, weight, bias)
    return precision, x, weight, bias


def read_softmax(begin: Begin[Reader], x: Any) -> tuple[Reader, Array]:
    precision = begin("x", x)
    scores = precision.read("x", x)
    check_softmax_shapes(like(x, scores))
    return precision, scores


def read_cross_entropy(begin: Begin[Reader], x: Any, label: Any) -> tuple[Reader, Array, Array]:
    precision = begin("x", x)
    x, label = precision.read("x", x), precision.read_integers("label", label)
    check_cross_entropy_shapes(x, label)
    check_indices("label", label, x.shape[1], "a column of x")
    return precision, x, label.reshape(-1, 1).astype(np.intp)


def read_pair(begin: Begin[Reader], x: Any, y: Any) -> tuple[Reader, Array, Array]:
    precision = begin("x", x)
    x, y = precision.read("x", x), precision.read("y", y)
    check_elementwise_shapes(x, y)
    return precision, x, y


def _shape(value: Any) -> Shape:
    return tuple(rows_of(value).shape)


def _matrix(name: str, value: Any, expectation: str) -> Shape:
    if len(_shape(value)) != 2:
        raise ValueError(f"{name} has shape {_shape(value)}; expected {expectation}")
    return _shape(value)
