"""Mamba-2's scan as chunked linear attention: c is the query, b the key, and d * x the value."""

from typing import Any

import numpy as np

from lodcheck.backends.numpy_backend.calling import Gradients, Grads, Pullback, quiet
from lodcheck.backends.numpy_backend.linear_attention_op import linear_attention_vjp
from lodcheck.reference.lod_tensor import LoDTensor
from lodcheck.reference.state_space import read_scan


@quiet
def state_space_scan_vjp(
    x: LoDTensor,
    dt: LoDTensor,
    rate: Any,
    b: LoDTensor,
    c: LoDTensor,
    *,
    skip: Any = None,
    dt_bias: Any = None,
    h0: Any = None,
    softplus: bool = False,
) -> tuple[tuple[Any, Any], Pullback]:
    call, initial = read_scan(x, dt, rate, b, c, skip, dt_bias, h0, softplus)
    rows, rates, skips = (
        call["x"].data.copy(),
        call["rate"].copy(),
        None if skip is None else call["skip"].copy(),
    )
    raw = call["dt"].data + (0 if dt_bias is None else call["dt_bias"])
    steps = np.maximum(raw, 0) + np.log1p(np.exp(-np.abs(raw))) if softplus else raw
    count, groups, size = call["b"].data.shape
    queries, keys = (call[name].data.repeat(len(rates) // groups, axis=1) for name in "cb")
    (out, last), attention_pullback = linear_attention_vjp(
        *map(x.with_data, (queries, keys, steps[..., None] * rows)),
        log_decay=x.with_data(steps * rates),
        h0=initial.mT,
        scale=1.0,
    )
    if skips is not None:
        out = out.with_data(out.data + skips[:, None] * rows)

    @quiet
    def pullback(grads: Grads) -> Gradients:
        upstream = call.upstream(grads)
        d_out = upstream["out"].data
        inner = attention_pullback({"out": d_out, "last_state": upstream["last_state"].mT})
        d_steps = (inner["v"] * rows).sum(axis=-1) + inner["log_decay"] * rates
        d_raw = d_steps / (1 + np.exp(-raw)) if softplus else d_steps
        d = {
            "x": steps[..., None] * inner["v"] + (0 if skips is None else skips[:, None] * d_out),
            "dt": d_raw,
            "rate": _column_sums(inner["log_decay"] * steps),
            "skip": _column_sums((d_out * rows).sum(axis=-1)),
            "dt_bias": _column_sums(d_raw),
            "h0": inner["h0"].mT.copy(),
        }
        for name, role in (("b", "k"), ("c", "q")):
            d[name] = inner[role].reshape(count, groups, len(rates) // groups, size).sum(axis=2)
        return call.gradients(d)

    return (call.rounded(out), call.rounded(last.mT.copy())), pullback


def _column_sums(rows: Any) -> Any:
    """numpy adds rows one after another, which in float32 loses digits over a long batch."""
    return rows.sum(axis=0, dtype=np.float64).astype(rows.dtype)
