"""Sum and average pooling, with one fault left in to show a known failure."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lodcheck.reference import LoDTensor

Array = NDArray[Any]

dtypes = ("float32",)
supports = {"sequence_pool": {"pool_type": ["sum", "average"], "rank": [2]}}


def sequence_pool(x: LoDTensor, *, pool_type: str, pad_value: float = 0.0) -> Array:
    out = np.zeros((len(x.lengths), x.data.shape[1]))
    np.add.at(out, _sequence_of_each_row(x), x.data)
    if pool_type == "average":
        return (out / x.lengths[:, None]).astype(x.data.dtype)  # the fault: 0 / 0 for an empty sequence
    out[x.lengths == 0] = pad_value
    return out.astype(x.data.dtype)


def sequence_pool_grad(
    grads: dict[str, Array], x: LoDTensor, *, pool_type: str, pad_value: float = 0.0
) -> dict[str, Array]:
    owners = _sequence_of_each_row(x)
    divisor = x.lengths[owners, None] if pool_type == "average" else 1
    return {"x": (grads["out"][owners] / divisor).astype(x.data.dtype)}


def _sequence_of_each_row(x: LoDTensor) -> Array:
    return np.repeat(np.arange(len(x.lengths)), x.lengths)
