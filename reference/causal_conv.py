"""A causal convolution along each sequence, with one filter a channel."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lodcheck.reference.activations import Activation, read_activation
from lodcheck.reference.arguments import read_integer
from lodcheck.reference.declared import Call, each_sequence
from lodcheck.reference.lod_tensor import Array, LoDTensor
from lodcheck.reference.signature import PerSequence, Rows, Shared, signed

_HISTORY = PerSequence("(W-1)*dilation", "D")
INPUTS = {"x": Rows("D"), "weight": Shared("W", "D"), "bias": Shared("D"), "history": _HISTORY}
OUTPUTS = {"out": Rows("D"), "last_history": _HISTORY}


@signed(INPUTS, OUTPUTS)
def sequence_causal_conv(
    x: LoDTensor,
    weight: Any,
    bias: Any = None,
    *,
    history: Any = None,
    dilation: int = 1,
    activation: str | Activation = "identity",
) -> tuple[Any, Any]:
    """Returns `(out, last_history)`. For each sequence, with `rows = concatenate(history, x)`:

        out[t] = activation(bias + sum(weight[j] * rows[t + j * dilation] for j in range(W)))
        last_history = rows[len(x):]

    Args:
        x: T x D.
        weight, bias: W x D and D.
        history: N x (W-1)·dilation x D: the rows before each sequence, oldest first. Zeros by default.

    >>> out, last = sequence_causal_conv(LoDTensor([[1.0], [2.0]], [[0, 2]]), [[10.0], [1.0]])
    >>> out.data.ravel(), last.ravel()
    (array([ 1., 12.]), array([2.]))
    """
    call, before = read_conv(x, weight, bias, history, dilation)
    function, out, last = read_activation("activation", activation).function, *map(call.zeros, OUTPUTS)
    for x_n, before_n, out_n, last_n in each_sequence(call["x"], before, out, last):
        rows = np.concatenate([before_n, x_n])
        out_n[...] = function(filtered(rows, call["weight"], call["bias"], dilation))
        last_n[...] = rows[len(x_n) :]
    return call.rounded(out), call.rounded(last)


def sequence_causal_conv_grad(
    grads: Mapping[str, Any],
    x: LoDTensor,
    weight: Any,
    bias: Any = None,
    *,
    history: Any = None,
    dilation: int = 1,
    activation: str | Activation = "identity",
) -> dict[str, Array]:
    """The gradients of `sequence_causal_conv`."""
    call, before = read_conv(x, weight, bias, history, dilation)
    derivative, weight = read_activation("activation", activation).derivative, call["weight"]
    d = {"x": call.zeros("x"), "history": np.zeros_like(before)}
    tensors = call["x"], before, *call.upstream(grads).values(), *d.values()
    d |= {"weight": np.zeros_like(weight), "bias": np.zeros_like(weight[0])}
    for x_n, before_n, d_out, d_last, d_x, d_before in each_sequence(*tensors):
        rows = np.concatenate([before_n, x_n])
        d_sum = d_out * derivative(filtered(rows, weight, call["bias"], dilation))
        d_rows = np.concatenate([np.zeros_like(x_n), d_last])
        for j in range(len(weight)):
            read = slice(j * dilation, j * dilation + len(x_n))
            d_rows[read] += weight[j] * d_sum
            d["weight"][j] += (rows[read] * d_sum).sum(axis=0)
        d["bias"] += d_sum.sum(axis=0)
        d_before[...], d_x[...] = np.split(d_rows, [len(before_n)])
    return call.gradients(d)


def filtered(rows: Any, weight: Any, bias: Any, dilation: int) -> Any:
    """One sequence, with its history in front, before the activation."""
    length = len(rows) - (len(weight) - 1) * dilation
    total = sum(weight[j] * rows[j * dilation : j * dilation + length] for j in range(len(weight)))
    return total if bias is None else total + bias


def read_conv(x: Any, weight: Any, bias: Any, history: Any, dilation: Any) -> tuple[Call, Array]:
    """With the history, which is zeros if none was given."""
    if read_integer("dilation", dilation) < 1:
        raise ValueError(f"dilation is {dilation}; expected at least 1")
    if np.shape(weight)[:1] == (0,):
        raise ValueError(f"weight has shape {np.shape(weight)}; expected at least one row")
    arguments = {"x": x, "weight": weight, "bias": bias, "history": history, "dilation": dilation}
    call = Call(sequence_causal_conv.signature, arguments)  # type: ignore[attr-defined]
    return call, call.zeros("last_history") if history is None else call["history"]
