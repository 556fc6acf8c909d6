"""Linear attention, with a decay and the delta rule: a matrix of state for each head."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lodcheck.reference.attention import scale_of
from lodcheck.reference.declared import Call, each_sequence
from lodcheck.reference.lod_tensor import Array, LoDTensor
from lodcheck.reference.signature import PerSequence, Rows, signed

INPUTS = {
    "q": Rows("H", "K"),
    "k": Rows("H", "K"),
    "v": Rows("H", "V"),
    "log_decay": Rows("H", ["K"], within=(-np.inf, 0.0)),
    "beta": Rows("H", within=(0.0, 1.0)),
    "h0": PerSequence("H", "K", "V"),
}
OUTPUTS = {"out": Rows("H", "V"), "last_state": PerSequence("H", "K", "V")}


@signed(INPUTS, OUTPUTS)
def linear_attention(
    q: LoDTensor,
    k: LoDTensor,
    v: LoDTensor,
    *,
    log_decay: LoDTensor | None = None,
    beta: LoDTensor | None = None,
    h0: Any = None,
    scale: float | None = None,
) -> tuple[Any, Any]:
    """Returns `(out, last_state)`. For each head and row, from S = h0:

        S = exp(log_decay) * S
        u = v if beta is None else beta * (v - S.T @ k)
        S = S + outer(k, u)
        out = scale * S.T @ q

    Args:
        q, k, v: T x H x K, T x H x K and T x H x V.
        log_decay: T x H, or T x H x K for a decay of each row of S. At most 0.
        beta: T x H. The recurrence is stable for `beta` in [0, 1] and keys of length at most 1.
        h0: N x H x K x V; zeros by default.
        scale: By default 1 / sqrt(K).

    >>> ones = LoDTensor(np.ones((3, 1, 1)), [[0, 3]])
    >>> linear_attention(ones, ones, ones)[0].data.ravel()
    array([1., 2., 3.])
    """
    call, initial, scale = read_linear_attention(q, k, v, log_decay, beta, h0, scale)
    out, last = call.zeros("out"), initial.copy()
    for q_n, k_n, v_n, g, b, state, out_n in each_sequence(*_ragged(call), last, out):
        for t, (*_, after) in enumerate(steps(k_n, v_n, g, b, state.copy())):
            out_n[t], state[...] = scale * np.einsum("hk,hkv->hv", q_n[t], after), after
    return call.rounded(out), call.rounded(last)


def linear_attention_grad(
    grads: Mapping[str, Any],
    q: LoDTensor,
    k: LoDTensor,
    v: LoDTensor,
    *,
    log_decay: LoDTensor | None = None,
    beta: LoDTensor | None = None,
    h0: Any = None,
    scale: float | None = None,
) -> dict[str, Array]:
    """The gradients of `linear_attention`."""
    call, initial, scale = read_linear_attention(q, k, v, log_decay, beta, h0, scale)
    upstream, d = call.upstream(grads), {tensor.name: call.zeros(tensor.name) for tensor in call.given}
    d["h0"] = upstream["last_state"].copy()
    tensors = *_ragged(call), initial, upstream["out"], *map(d.get, INPUTS)
    for q_n, k_n, v_n, g, b, state, d_out, d_q, d_k, d_v, d_g, d_b, d_state in each_sequence(*tensors):
        for t, (decayed, error, update, after) in reversed(list(enumerate(steps(k_n, v_n, g, b, state)))):
            d_q[t] = scale * np.einsum("hkv,hv->hk", after, d_out[t])
            d_state += scale * q_n[t][:, :, None] * d_out[t][:, None]
            d_k[t] = np.einsum("hkv,hv->hk", d_state, update)
            d_v[t] = np.einsum("hkv,hk->hv", d_state, k_n[t])
            if b is not None:
                d_b[t] = (d_v[t] * error).sum(axis=-1)
                d_v[t] *= b[t][:, None]
                d_k[t] -= np.einsum("hkv,hv->hk", decayed, d_v[t])
                d_state -= k_n[t][:, :, None] * d_v[t][:, None]
            if g is not None:
                d_g[t] = (d_state * decayed).sum(axis=tuple(range(g.ndim - 1, 3)))
                d_state *= decays(g[t : t + 1])[0]
    return call.gradients(d)


def steps(k: Any, v: Any, log_decay: Any, beta: Any, state: Any) -> Iterator[tuple[Any, Any, Any, Any]]:
    """One sequence. For each row: the decayed state, v less what that recalls, the update, and the new state."""
    kept = None if log_decay is None else decays(log_decay)
    columns, rows, rates = k[..., None], v[:, :, None], None if beta is None else beta[..., None, None]
    for t in range(len(k)):
        decayed = state if kept is None else kept[t] * state
        key, error = columns[t], rows[t]
        error = error if rates is None else error - key.mT @ decayed
        update = error if rates is None else rates[t] * error
        state = decayed + key * update
        yield decayed, error[:, 0], update[:, 0], state


def decays(log_decay: Any) -> Any:
    """For each row, shaped to multiply a state."""
    return np.exp(log_decay).reshape(*log_decay.shape, *[1] * (4 - log_decay.ndim))


def read_linear_attention(
    q: Any, k: Any, v: Any, log_decay: Any, beta: Any, h0: Any, scale: Any
) -> tuple[Call, Array, float]:
    """With the initial state, which is zeros if none was given."""
    arguments = dict(zip(INPUTS, (q, k, v, log_decay, beta, h0), strict=True))
    call = Call(linear_attention.signature, arguments)  # type: ignore[attr-defined]
    return call, call.zeros("last_state") if h0 is None else call["h0"], scale_of(scale, call["q"].data)


def _ragged(call: Call) -> list[Any]:
    return [call[name] for name in INPUTS if name != "h0"]
