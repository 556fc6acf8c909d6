"""Mamba-2's scan: a matrix of state for each head, with a step size for each row."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lodcheck.reference.arguments import check_flag
from lodcheck.reference.declared import Call, each_sequence
from lodcheck.reference.lod_tensor import Array, LoDTensor
from lodcheck.reference.signature import PerSequence, Rows, Shared, signed

INPUTS = {
    "x": Rows("G*R", "P"),
    "dt": Rows("G*R"),
    "rate": Shared("G*R", within=(-np.inf, 0.0)),
    "b": Rows("G", "S"),
    "c": Rows("G", "S"),
    "skip": Shared("G*R"),
    "dt_bias": Shared("G*R"),
    "h0": PerSequence("G*R", "P", "S"),
}
OUTPUTS = {"out": Rows("G*R", "P"), "last_state": PerSequence("G*R", "P", "S")}


@signed(INPUTS, OUTPUTS)
def state_space_scan(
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
) -> tuple[Any, Any]:
    """Returns `(out, last_state)`. For each head and row, from S = h0:

        d = dt + dt_bias, through softplus if that is set
        S = exp(d * rate) * S + outer(d * x, b)
        out = S @ c + skip * x

    Args:
        x, dt: T x H x P and T x H. The scan is stable where d is positive.
        rate, skip, dt_bias: H values each. `rate` is negative.
        b, c: T x G x S. H is G * R, and head h reads group h // R.
        h0: N x H x P x S; zeros by default.

    >>> ones, dt = LoDTensor(np.ones((3, 1, 1)), [[0, 3]]), LoDTensor(np.ones((3, 1)), [[0, 3]])
    >>> state_space_scan(ones, dt, [0.0], ones, ones)[0].data.ravel()
    array([1., 2., 3.])
    """
    call, last = read_scan(x, dt, rate, b, c, skip, dt_bias, h0, softplus)
    out = call.zeros("out")
    for x_n, d_n, b_n, c_n, state, out_n in each_sequence(*_by_head(call, softplus), last, out):
        for t, after in enumerate(states(x_n, d_n, call["rate"], b_n, state.copy())):
            out_n[t], state[...] = np.einsum("hps,hs->hp", after, c_n[t]), after
    if skip is not None:
        out.data[...] += call["skip"][:, None] * call["x"].data
    return call.rounded(out), call.rounded(last)


def state_space_scan_grad(
    grads: Mapping[str, Any],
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
) -> dict[str, Array]:
    """The gradients of `state_space_scan`."""
    call, initial = read_scan(x, dt, rate, b, c, skip, dt_bias, h0, softplus)
    upstream, rows, rate = call.upstream(grads), _by_head(call, softplus), call["rate"]
    d_rows = [each.with_data(np.zeros_like(each.data)) for each in rows]
    d = {"rate": call.zeros("rate"), "h0": upstream["last_state"].copy()}
    tensors = *rows, initial, upstream["out"], *d_rows, d["h0"]
    for x_n, d_n, b_n, c_n, state, d_out, d_x, d_d, d_b, d_c, d_state in each_sequence(*tensors):
        every = [state, *states(x_n, d_n, rate, b_n, state)]
        for t in reversed(range(len(x_n))):
            d_c[t] = np.einsum("hps,hp->hs", every[t + 1], d_out[t])
            d_state += d_out[t][:, :, None] * c_n[t][:, None]
            d_b[t] = np.einsum("hps,hp->hs", d_state, d_n[t][:, None] * x_n[t])
            d_added = np.einsum("hps,hs->hp", d_state, b_n[t])
            d_state *= np.exp(d_n[t] * rate)[:, None, None]
            d_exponent = (d_state * every[t]).sum(axis=(1, 2))
            d_x[t], d_d[t] = d_n[t][:, None] * d_added, (d_added * x_n[t]).sum(axis=1) + d_exponent * rate
            d["rate"] += d_exponent * d_n[t]
    d["x"], d["dt"], d["b"], d["c"] = (each.data for each in d_rows)
    if softplus:
        d["dt"] *= -np.expm1(-rows[1].data)  # the sigmoid of its input
    d["dt_bias"] = d["dt"].sum(axis=0)
    count, groups, size = call["b"].data.shape
    for name in "bc":
        d[name] = d[name].reshape(count, groups, len(rate) // groups, size).sum(axis=2)
    if skip is not None:
        d["x"] += call["skip"][:, None] * upstream["out"].data
        d["skip"] = (upstream["out"].data * call["x"].data).sum(axis=(0, 2))
    return call.gradients(d)


def step_sizes(dt: Any, dt_bias: Any, softplus: bool) -> Any:
    d = dt if dt_bias is None else dt + dt_bias
    return np.logaddexp(0, d) if softplus else d


def states(x: Any, d: Any, rate: Any, b: Any, state: Any) -> Iterator[Any]:
    """One sequence: the state after each row. `b` has an entry for each head."""
    kept, added, written = np.exp(d * rate)[..., None, None], (d[..., None] * x)[..., None], b[:, :, None]
    for t in range(len(x)):
        state = kept[t] * state + added[t] * written[t]
        yield state


def read_scan(
    x: Any, dt: Any, rate: Any, b: Any, c: Any, skip: Any, dt_bias: Any, h0: Any, softplus: Any
) -> tuple[Call, Array]:
    """With a copy of the initial state, which is zeros if none was given."""
    arguments = dict(zip(INPUTS, (x, dt, rate, b, c, skip, dt_bias, h0), strict=True))
    call = Call(state_space_scan.signature, arguments)  # type: ignore[attr-defined]
    check_flag("softplus", softplus)
    return call, call.zeros("last_state") if h0 is None else call["h0"].copy()


def _by_head(call: Call, softplus: bool) -> list[Any]:
    """x, the step sizes, b and c."""
    x, each = call["x"], len(call["rate"]) // call["b"].data.shape[1]
    d = step_sizes(call["dt"].data, call["dt_bias"], softplus)
    return [x, x.with_data(d), *(x.with_data(call[name].data.repeat(each, axis=1)) for name in "bc")]
