"""Pooling each sequence to one row."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from lodcheck.reference.arguments import Precision, read_choice, read_number, read_ragged
from lodcheck.reference.lod_tensor import Array, LoDTensor
from lodcheck.reference.sequence_shapes import pooled_form
from lodcheck.reference.signature import PerSequence, Rows, signed

POOL_TYPES = ("sum", "average", "sqrt", "max", "first", "last", "min")
_EXTREMA = {"max": np.argmax, "min": np.argmin}  # each gives the first, and takes a NaN for the extreme


@signed({"x": Rows(..., "width")}, {"out": PerSequence(...)}, pooled_form)
def sequence_pool(x: LoDTensor, *, pool_type: str, pad_value: float = 0.0) -> Any:
    """One row per sequence of `x`: an array if `x` has one level, else a LoDTensor with the outer levels.

    Args:
        x: Rows of any trailing shape.
        pool_type: "sum", "average", "sqrt" (sum / sqrt(length)), "max", "min", "first" or "last", in any
            letter case. A NaN in a column makes its "max" and "min" NaN.
        pad_value: The result for an empty sequence.

    >>> sequence_pool(LoDTensor([1.0, 2.0, 5.0], [[0, 2, 2, 3]]), pool_type="sum", pad_value=-1)
    array([ 3., -1.,  5.])
    """
    precision, x, pool_type, pad_value = _read(x, pool_type, pad_value)
    out = np.full((len(x.lengths), *x.data.shape[1:]), pad_value, precision.working)
    for n, rows in enumerate(x.sequences()):
        if len(rows) == 0:
            continue
        if pool_type in _EXTREMA:
            out[n] = rows.max(axis=0) if pool_type == "max" else rows.min(axis=0)
        elif pool_type in ("first", "last"):
            out[n] = rows[0 if pool_type == "first" else -1]
        else:
            out[n] = rows.sum(axis=0) / _divisor(pool_type, len(rows))
    rounded = precision.round(out)
    return LoDTensor(rounded, x.lod[:-1]) if len(x.lod) > 1 else rounded


def sequence_pool_grad(
    grads: Mapping[str, Any], x: LoDTensor, *, pool_type: str, pad_value: float = 0.0
) -> dict[str, Array]:
    """The gradient of `sequence_pool`: `{"out": upstream}` to `{"x": gradient}`.

    On a tie, "max" and "min" send the gradient to the first of the tied rows.
    """
    precision, x, pool_type, _ = _read(x, pool_type, pad_value)
    d_out = precision.read_grad(grads, (len(x.lengths), *x.data.shape[1:]))
    d_x = x.with_data(np.zeros(x.data.shape, precision.working))
    for n, (rows, d_rows) in enumerate(zip(x.sequences(), d_x.sequences(), strict=True)):
        if len(rows) == 0:
            continue
        if pool_type in _EXTREMA:
            np.put_along_axis(
                d_rows, _EXTREMA[pool_type](rows, axis=0, keepdims=True), d_out[n : n + 1], axis=0
            )
        elif pool_type in ("first", "last"):
            d_rows[0 if pool_type == "first" else -1] = d_out[n]
        else:
            d_rows[:] = d_out[n] / _divisor(pool_type, len(rows))
    return {"x": precision.round(d_x.data)}


def _read(x: LoDTensor, pool_type: Any, pad_value: Any) -> tuple[Precision, LoDTensor, str, float]:
    return (
        *read_ragged("x", x),
        read_choice("pool_type", pool_type, POOL_TYPES),
        read_number("pad_value", pad_value),
    )


def _divisor(pool_type: str, length: int) -> float:
    return {"sum": 1, "average": length, "sqrt": math.sqrt(length)}[pool_type]
