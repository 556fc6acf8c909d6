"""The grouped product. Sequences of one length share a call."""

from typing import Any

import numpy as np

from lodcheck.backends.numpy_backend.calling import Gradients, Pullback, pullback_of, quiet
from lodcheck.reference.grouped_product import read_grouped
from lodcheck.reference.lod_tensor import Array, LoDTensor


@quiet
def grouped_matmul_vjp(x: LoDTensor, weight: Any) -> tuple[Any, Pullback]:
    call, lengths, batches = read_grouped(x, weight), x.lengths, []
    out = call.zeros("out")
    for length in np.unique(lengths[lengths > 0]).tolist():
        groups = np.flatnonzero(lengths == length)
        places = x.offsets[groups, None] + np.arange(length)
        rows, matrices = call["x"].data[places], call["weight"][groups]
        out.data[places] = rows @ matrices
        batches.append((groups, places, rows, matrices))

    def backward(d_out: Array) -> Gradients:
        d_x, d_weight = call.zeros("x").data, call.zeros("weight")
        for groups, places, rows, matrices in batches:
            d_x[places], d_weight[groups] = d_out[places] @ matrices.mT, rows.mT @ d_out[places]
        return {"x": d_x, "weight": d_weight}

    return call.rounded(out), pullback_of(call.precision, out.data.shape, backward)
