"""A matrix product with other weights for each sequence, as in a mixture of experts."""

from collections.abc import Mapping
from typing import Any

from lodcheck.reference.declared import Call, each_sequence
from lodcheck.reference.lod_tensor import Array, LoDTensor
from lodcheck.reference.signature import PerSequence, Rows, signed

INPUTS = {"x": Rows("K"), "weight": PerSequence("K", "M")}
OUTPUTS = {"out": Rows("M")}


@signed(INPUTS, OUTPUTS)
def grouped_matmul(x: LoDTensor, weight: Any) -> Any:
    """Sequence n of `x` (T x K) times `weight[n]` (N x K x M), with the LoD of `x`.

    >>> grouped_matmul(LoDTensor([[1.0], [2.0]], [[0, 1, 2]]), [[[10.0]], [[100.0]]]).data.ravel()
    array([ 10., 200.])
    """
    call = read_grouped(x, weight)
    out = call.zeros("out")
    for rows, matrix, out_n in each_sequence(call["x"], call["weight"], out):
        out_n[...] = rows @ matrix
    return call.rounded(out)


def grouped_matmul_grad(grads: Mapping[str, Any], x: LoDTensor, weight: Any) -> dict[str, Array]:
    """The gradients of `grouped_matmul`. The weights of an empty sequence get zeros."""
    call = read_grouped(x, weight)
    d = {name: call.zeros(name) for name in INPUTS}
    tensors = call["x"], call["weight"], call.upstream(grads)["out"], *d.values()
    for rows, matrix, d_out, d_rows, d_matrix in each_sequence(*tensors):
        d_rows[...], d_matrix[...] = d_out @ matrix.T, rows.T @ d_out
    return call.gradients(d)


def read_grouped(x: Any, weight: Any) -> Call:
    return Call(grouped_matmul.signature, {"x": x, "weight": weight})  # type: ignore[attr-defined]
