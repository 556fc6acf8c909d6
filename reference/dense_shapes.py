"""Shape rules of the dense operators. They read only `.shape` and `.dtype`, so they also suit device arrays.

Each takes arrays or LoDTensors, and returns the shape of the output.
"""

from typing import Any

from lodcheck.reference.arguments import Shape, check_bias, check_column, check_integer_dtype
from lodcheck.reference.lod_tensor import LoDTensor, rows_of


def check_embedding_shapes(ids: Any, table: Any) -> Shape:
    check_integer_dtype("ids", rows_of(ids))
    check_column("ids", rows_of(ids), "one id per row")
    _, width = _matrix("table", table, "(V, E): one row per id")
    return (len(rows_of(ids)), width)


def check_fc_shapes(x: Any, weight: Any, bias: Any) -> Shape:
    rows, inputs = _matrix("x", x, "(T, K): rows of K features")
    expectation = f"({inputs}, M): K x M, since x has {inputs} columns"
    weight_rows, outputs = _matrix("weight", weight, expectation)
    if weight_rows != inputs:
        raise ValueError(f"weight has shape {(weight_rows, outputs)}; expected {expectation}")
    if bias is not None:
        check_bias("bias", bias, outputs, "one value per column of weight")
    return (rows, outputs)


def check_softmax_shapes(x: Any) -> Shape:
    shape = _shape(x)
    if not shape:
        raise ValueError("x is a scalar; expected an array whose last axis holds the scores")
    if isinstance(x, LoDTensor) and len(shape) == 1:
        raise ValueError(
            f"x has shape {shape}; expected (T, C). For a softmax over each sequence use sequence_softmax"
        )
    return shape


def check_cross_entropy_shapes(x: Any, label: Any) -> Shape:
    rows, _ = _matrix("x", x, "(N, C): rows of class probabilities")
    check_integer_dtype("label", rows_of(label))
    check_column("label", rows_of(label), "one class per row of x", rows=rows)
    return (rows, 1)


def check_elementwise_shapes(x: Any, y: Any) -> Shape:
    shape = _shape(x)
    one_row = (1, *shape[1:]) if shape else shape
    if _shape(y) not in (shape, one_row):
        raise ValueError(
            f"y has shape {_shape(y)}; expected {shape}, the shape of x, or {one_row}, one row for all"
        )
    return shape


def check_indices(name: str, indices: Any, size: int, why: str) -> None:
    """Unlike the other rules this one reads values, so on a device it waits for them."""
    indices = rows_of(indices).reshape(-1)
    outside = (indices < 0) | (indices >= size)
    if outside.any():
        first = int(outside.argmax())
        raise ValueError(f"{name}[{first}] is {int(indices[first])}; expected 0 to {size - 1}: {why}")


def _shape(value: Any) -> Shape:
    return tuple(rows_of(value).shape)


def _matrix(name: str, value: Any, expectation: str) -> Shape:
    if len(_shape(value)) != 2:
        raise ValueError(f"{name} has shape {_shape(value)}; expected {expectation}")
    return _shape(value)
