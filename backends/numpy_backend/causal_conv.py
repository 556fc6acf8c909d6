"""The causal convolution of all sequences at once, in one buffer that has each one's history in front of it."""

from typing import Any

import numpy as np

from lodcheck.backends.numpy_backend.activations import read_activation
from lodcheck.backends.numpy_backend.calling import Gradients, Grads, Pullback, quiet
from lodcheck.backends.numpy_backend.sums import column_sums
from lodcheck.reference.causal_conv import read_conv
from lodcheck.reference.lod_tensor import LoDTensor


@quiet
def sequence_causal_conv_vjp(
    x: LoDTensor,
    weight: Any,
    bias: Any = None,
    *,
    history: Any = None,
    dilation: int = 1,
    activation: str = "identity",
) -> tuple[tuple[Any, Any], Pullback]:
    call, before = read_conv(x, weight, bias, history, dilation)
    function, taps, (count, past, _) = (
        read_activation("activation", activation),
        call["weight"].copy(),
        before.shape,
    )
    shifts = np.arange(count) * past
    own = np.arange(len(x.data)) + shifts.repeat(x.lengths) + past
    heads, tails = ((ends + shifts)[:, None] + np.arange(past) for ends in (x.offsets[:-1], x.offsets[1:]))
    buffer = np.empty((len(own) + count * past, taps.shape[1]), taps.dtype)
    buffer[own], buffer[heads] = call["x"].data, before
    lags = [(j, past - j * dilation) for j in reversed(range(len(taps)))]

    total = np.zeros((len(own), taps.shape[1]), taps.dtype)
    if bias is not None:
        total += call["bias"]
    for j, lag in lags:
        total += taps[j] * buffer[own - lag]
    out = np.empty_like(total)
    function.apply(total, out)

    @quiet
    def pullback(grads: Grads) -> Gradients:
        upstream = call.upstream(grads)
        d_total = upstream["out"].data * function.slope_at(out, total)
        d_buffer, d_taps = np.zeros_like(buffer), np.empty_like(taps)
        d_buffer[tails] = upstream["last_history"]
        for j, lag in lags:
            d_buffer[own - lag] += taps[j] * d_total
            d_taps[j] = column_sums(d_total * buffer[own - lag])
        return call.gradients(
            {"x": d_buffer[own], "weight": d_taps, "bias": column_sums(d_total), "history": d_buffer[heads]}
        )

    return (x.with_data(out.astype(call.precision.dtype)), call.rounded(buffer[tails])), pullback
