"""A backend to start from: a batched GRU, forward only, and sum pooling with its gradient.

    lodcheck run examples/my_kernels.py

Then break it, for example by dropping `[order]` from the line that reads `h0`, and run it again.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lodcheck.reference import LoDTensor, unpack_gru_weight

Array = NDArray[Any]

# Cases are drawn only inside these limits. A parameter left out of a signature stays at its default.
supports = {"sequence_pool": {"pool_type": ["sum"]}}


def info() -> dict[str, str]:
    return {"numpy": np.__version__, "device": "cpu"}


def gru(x: LoDTensor, weight: Array, bias: Array | None = None, *, h0: Array | None = None) -> Array:
    w_ur, w_c = unpack_gru_weight(weight)
    width = len(w_c)
    projected = x.data if bias is None else x.data + bias
    order = np.argsort(-x.lengths, kind="stable")  # longest first: those still running are a prefix
    starts, lengths = x.offsets[order], x.lengths[order]
    h = np.zeros((len(order), width), w_c.dtype) if h0 is None else h0[order]
    hidden = np.empty((len(projected), width), w_c.dtype)
    for t in range(lengths.max()):
        rows = starts[lengths > t] + t
        g, h = projected[rows], h[: len(rows)]
        u, r = np.split(0.5 + 0.5 * np.tanh(0.5 * (g[:, : 2 * width] + h @ w_ur)), 2, axis=1)
        hidden[rows] = h = (1 - u) * h + u * np.tanh(g[:, 2 * width :] + (r * h) @ w_c)
    return hidden


def sequence_pool(x: LoDTensor, *, pool_type: str, pad_value: float = 0.0) -> Array:
    out = np.stack([rows.sum(axis=0) for rows in x.sequences()])
    out[x.lengths == 0] = pad_value
    return out


def sequence_pool_grad(
    grads: dict[str, Array], x: LoDTensor, *, pool_type: str, pad_value: float = 0.0
) -> dict[str, Array]:
    return {"x": np.repeat(grads["out"], x.lengths, axis=0)}
