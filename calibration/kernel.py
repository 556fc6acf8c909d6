"""A small, correct, batched backend. Every planted fault and every variant is an edit of this source."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from lodcheck.reference import LoDTensor

Array = Any
Pullback = Callable[[dict[str, Array]], dict[str, Array]]
# One step on a batch: (x rows, states) -> (new states, the backward step). The backward step takes the new
# states' gradients, adds to the parameters' gradients, and returns those of the x rows and the old states.
Cell = Callable[[Array, list[Array]], tuple[list[Array], Callable[[list[Array]], tuple[Array, list[Array]]]]]

dtypes = ("float32", "float64", "float16", "bfloat16")
_KINDS = ("identity", "sigmoid", "tanh", "relu")
supports: dict[str, dict[str, Any]] = {
    "lstm": dict.fromkeys(("gate_activation", "cell_activation", "candidate_activation"), _KINDS),
    "gru": dict.fromkeys(("gate_activation", "activation"), _KINDS),
    "sequence_pool": {"pool_type": ("sum", "average", "sqrt", "max", "first", "last")},
}
kept: dict[Any, Any] = {}  # for the edits that keep something between calls


def load(array: Array) -> Array:
    return np.array(array, np.float32 if array.dtype.itemsize == 2 else array.dtype)


def store(array: Array, dtype: Any) -> Array:
    return np.asarray(array).astype(dtype)


def product(a: Array, b: Array) -> Array:
    return a @ b


def total(rows: Array) -> Array:
    return rows.sum(axis=0)


def logistic(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def hyperbolic(x: Array) -> Array:
    return np.tanh(x)


def activate(kind: str, x: Array) -> Array:
    if kind == "relu":
        return np.maximum(x, 0)
    return logistic(x) if kind == "sigmoid" else hyperbolic(x) if kind == "tanh" else x


def slope(kind: str, y: Array) -> Array:
    """From the activation's result."""
    if kind == "relu":
        return (y > 0).astype(y.dtype)
    return y * (1 - y) if kind == "sigmoid" else 1 - y * y if kind == "tanh" else np.ones_like(y)


def recur(
    cell: Cell, x: LoDTensor, initial: dict[str, Array], is_reverse: bool
) -> tuple[dict[str, Array], Callable[[dict[str, Array]], tuple[Array, list[Array]]]]:
    data, dtype, names = load(x.data), x.data.dtype, list(initial)
    order = np.argsort(-x.lengths, kind="stable")
    slots, lengths = np.argsort(order), x.lengths[order]
    starts = (x.offsets[1:] - 1 if is_reverse else x.offsets[:-1])[order]
    states = [state[order] for state in initial.values()]
    outputs = [np.zeros((len(data), state.shape[1]), data.dtype) for state in states]
    steps = []
    for t in range(lengths.max()):
        running = int((lengths > t).sum())
        rows = starts[:running] + (-t if is_reverse else t)
        new, step_back = cell(data[rows], [state[:running].copy() for state in states])
        for state, output, value in zip(states, outputs, new, strict=True):
            state[:running] = output[rows] = value
        steps.append((t, rows, step_back))

    def backward(grads: dict[str, Array]) -> tuple[Array, list[Array]]:
        pairs = list(zip(names, states, outputs, strict=True))
        carried = [load(grads.get(f"last_{name}", np.zeros_like(state)))[order] for name, state, _ in pairs]
        upstream = [load(grads.get(name, np.zeros_like(output))) for name, _, output in pairs]
        d_x = np.zeros_like(data)
        for t, rows, step_back in reversed(steps):  # noqa: B007
            incoming = [c[: len(rows)] + u[rows] for c, u in zip(carried, upstream, strict=True)]
            d_x[rows], d_states = step_back(incoming)
            for carry, d_state in zip(carried, d_states, strict=True):
                carry[: len(rows)] = d_state
        return d_x, [carry[slots] for carry in carried]

    result = {name: store(output, dtype) for name, output in zip(names, outputs, strict=True)}
    result |= {f"last_{name}": store(state[slots], dtype) for name, state in zip(names, states, strict=True)}
    return result, backward


def given(inputs: dict[str, Array], gradients: dict[str, Array]) -> dict[str, Array]:
    return {
        name: store(gradients[name].reshape(value.shape), value.dtype)
        for name, value in inputs.items()
        if value is not None
    }


def lstm_vjp(
    x: LoDTensor,
    weight: Array,
    bias: Array,
    h0: Array,
    c0: Array,
    use_peepholes: bool,
    is_reverse: bool,
    gate_activation: str,
    cell_activation: str,
    candidate_activation: str,
) -> tuple[dict[str, Array], Pullback]:
    d, w = len(weight), load(weight)
    b = np.zeros(4 * d, w.dtype) if bias is None else load(bias).reshape(-1)
    p_i, p_f, p_o = b[4 * d :].reshape(3, d) if use_peepholes else (None,) * 3
    d_w, d_b = np.zeros_like(w), np.zeros_like(b)

    def cell(x_t: Array, states: list[Array]) -> Any:
        h, c = states
        z, i, f, o = (x_t + product(h, w) + b[: 4 * d]).reshape(-1, 4, d).swapaxes(0, 1)
        if use_peepholes:
            i, f = i + p_i * c, f + p_f * c
        z = activate(candidate_activation, z)
        i, f = activate(gate_activation, i), activate(gate_activation, f)
        c_new = f * c + i * z
        o = activate(gate_activation, o + p_o * c_new if use_peepholes else o)
        squashed = activate(cell_activation, c_new)

        def step_back(d_states: list[Array]) -> tuple[Array, list[Array]]:
            d_h, d_c = d_states
            d_o = d_h * squashed * slope(gate_activation, o)
            d_c = d_c + d_h * o * slope(cell_activation, squashed) + (d_o * p_o if use_peepholes else 0)
            d_z = d_c * i * slope(candidate_activation, z)
            d_i, d_f = d_c * z * slope(gate_activation, i), d_c * c * slope(gate_activation, f)
            d_gates = np.hstack([d_z, d_i, d_f, d_o])
            d_w[...] += product(h.T, d_gates)
            d_b[...] += total(
                np.hstack([d_gates, d_i * c, d_f * c, d_o * c_new]) if use_peepholes else d_gates
            )
            d_c_before = d_c * f + (d_i * p_i + d_f * p_f if use_peepholes else 0)
            return d_gates, [product(d_gates, w.T), d_c_before]

        return [o * squashed, c_new], step_back

    zeros = np.zeros((len(x.lengths), d), w.dtype)
    initial = {"hidden": zeros, "cell": zeros} if h0 is None else {"hidden": load(h0), "cell": load(c0)}
    outputs, backward = recur(cell, x, initial, is_reverse)

    def pullback(grads: dict[str, Array]) -> dict[str, Array]:
        d_w[...] = d_b[...] = 0
        d_x, (d_h0, d_c0) = backward(grads)
        inputs = {"x": x.data, "weight": weight, "bias": bias, "h0": h0, "c0": c0}
        return given(inputs, {"x": d_x, "weight": d_w, "bias": d_b, "h0": d_h0, "c0": d_c0})

    return outputs, pullback


def gru_vjp(
    x: LoDTensor,
    weight: Array,
    bias: Array,
    h0: Array,
    recurrent_bias: Array,
    is_reverse: bool,
    gate_activation: str,
    activation: str,
    origin_mode: bool,
    reset_after: bool,
) -> tuple[dict[str, Array], Pullback]:
    d, flat = len(weight), load(weight).reshape(-1)
    w_ur, w_c = flat[: 2 * d * d].reshape(d, 2 * d), flat[2 * d * d :].reshape(d, d)
    b = np.zeros(3 * d, flat.dtype) if bias is None else load(bias).reshape(-1)
    b_c = np.zeros(d, flat.dtype) if recurrent_bias is None else load(recurrent_bias).reshape(-1)
    d_w_ur, d_w_c, d_b_c = np.zeros_like(w_ur), np.zeros_like(w_c), np.zeros_like(b_c)

    def cell(x_t: Array, states: list[Array]) -> Any:
        h, g = states[0], x_t + b
        gates = activate(gate_activation, g[:, : 2 * d] + product(h, w_ur))
        u, r = gates[:, :d], gates[:, d:]
        target = product(h, w_c) + b_c if reset_after else h
        c = activate(activation, g[:, 2 * d :] + (r * target if reset_after else product(r * h, w_c)))
        old, new = (u, 1 - u) if origin_mode else (1 - u, u)

        def step_back(d_states: list[Array]) -> tuple[Array, list[Array]]:
            d_h = d_states[0]
            d_u = d_h * (h - c if origin_mode else c - h)
            d_c = d_h * new * slope(activation, c)
            d_reset = d_c if reset_after else product(d_c, w_c.T)
            d_gates = np.hstack([d_u, d_reset * target]) * slope(gate_activation, gates)
            d_w_ur[...] += product(h.T, d_gates)
            d_w_c[...] += product(h.T, d_c * r) if reset_after else product((r * h).T, d_c)
            d_b_c[...] += total(d_c * r)
            through_c = product(d_c * r, w_c.T) if reset_after else d_reset * r
            return np.hstack([d_gates, d_c]), [d_h * old + through_c + product(d_gates, w_ur.T)]

        return [old * h + new * c], step_back

    start = np.zeros((len(x.lengths), d), flat.dtype) if h0 is None else load(h0)
    outputs, backward = recur(cell, x, {"hidden": start}, is_reverse)

    def pullback(grads: dict[str, Array]) -> dict[str, Array]:
        d_w_ur[...] = d_w_c[...] = d_b_c[...] = 0
        d_x, (d_h0,) = backward(grads)
        d_flat = np.concatenate([d_w_ur.reshape(-1), d_w_c.reshape(-1)])
        inputs = {"x": x.data, "weight": weight, "bias": bias, "h0": h0, "recurrent_bias": recurrent_bias}
        return given(
            inputs, {"x": d_x, "weight": d_flat, "bias": total(d_x), "h0": d_h0, "recurrent_bias": d_b_c}
        )

    return outputs, pullback


def sequence_pool_vjp(x: LoDTensor, pool_type: str, pad_value: float) -> tuple[Any, Pullback]:
    data = load(x.data)
    spans = [(n, start, end) for n, (start, end) in enumerate(pairwise(x.offsets.tolist())) if end > start]
    out = np.full((len(x.lengths), *data.shape[1:]), pad_value, data.dtype)

    def divisor(length: int) -> float:
        return float(length if pool_type == "average" else length**0.5 if pool_type == "sqrt" else 1)

    for n, start, end in spans:
        rows = data[start:end]
        if pool_type == "max":
            out[n] = rows.max(axis=0)
        elif pool_type in ("first", "last"):
            out[n] = rows[0] if pool_type == "first" else rows[-1]
        else:
            out[n] = total(rows) / divisor(len(rows))

    def pullback(grads: dict[str, Array]) -> dict[str, Array]:
        d_out, d_data = load(grads["out"]), np.zeros_like(data)
        for n, start, end in spans:
            if pool_type == "max":
                tied = data[start:end] == out[n]
                d_data[start:end] = d_out[n] * (tied & (tied.cumsum(axis=0) == 1))
            elif pool_type in ("first", "last"):
                d_data[start if pool_type == "first" else end - 1] = d_out[n]
            else:
                d_data[start:end] = d_out[n] / divisor(end - start)
        return {"x": store(d_data, x.data.dtype)}

    pooled = store(out, x.data.dtype)
    return LoDTensor(pooled, x.lod[:-1]) if len(x.lod) > 1 else pooled, pullback


def elementwise(kind: str) -> Callable[[Array], tuple[Array, Pullback]]:
    def vjp(x: Array) -> tuple[Array, Pullback]:
        y = activate(kind, load(x))
        return store(y, x.dtype), lambda grads: {"x": store(load(grads["out"]) * slope(kind, y), x.dtype)}

    return vjp


sigmoid_vjp, tanh_vjp, relu_vjp, identity_vjp = map(elementwise, ("sigmoid", "tanh", "relu", "identity"))


def sequence_softmax_vjp(x: LoDTensor) -> tuple[Array, Pullback]:
    y = x.with_data(load(x.data))
    for scores in y.sequences():
        scores[:] = np.exp(scores - scores.max(initial=-np.inf))
        scores /= total(scores)

    def pullback(grads: dict[str, Array]) -> dict[str, Array]:
        d_scores = x.with_data(load(grads["out"]) * y.data)
        for weighted, shares in zip(d_scores.sequences(), y.sequences(), strict=True):
            weighted -= shares * total(weighted)
        return {"x": store(d_scores.data, x.data.dtype)}

    return store(y.data, x.data.dtype), pullback


def sequence_reverse_vjp(x: LoDTensor) -> tuple[Array, Pullback]:
    offsets = x.offsets
    mirror = np.repeat(offsets[:-1] + offsets[1:] - 1, np.diff(offsets)) - np.arange(len(x.data))
    return x.data[mirror], lambda grads: {"x": grads["out"][mirror]}


def sequence_expand_vjp(x: Any, y: LoDTensor, ref_level: int) -> tuple[Array, Pullback]:
    data = x.data if isinstance(x, LoDTensor) else x
    bounds = x.offsets.tolist() if isinstance(x, LoDTensor) else range(len(x) + 1)
    repeats = np.diff(y.lod[ref_level])
    copies = [np.tile(np.arange(*span), times) for span, times in zip(pairwise(bounds), repeats, strict=True)]
    sources = np.concatenate([np.zeros(0, int), *copies])

    def pullback(grads: dict[str, Array]) -> dict[str, Array]:
        d_source = np.zeros_like(load(data))
        np.add.at(d_source, sources, load(grads["out"]))
        return {"x": store(d_source, data.dtype), "y": np.zeros_like(y.data)}

    return data[sources], pullback


def sequence_pad_vjp(x: LoDTensor, pad_value: float, padded_length: int | None) -> tuple[Any, Pullback]:
    steps = x.lengths.max() if padded_length is None else padded_length
    filled = np.arange(steps) < x.lengths[:, None]
    padded = np.full((*filled.shape, *x.data.shape[1:]), pad_value, x.data.dtype)
    padded[filled] = x.data
    return (padded, x.lengths.copy()), lambda grads: {"x": grads["padded"][filled]}


def sequence_unpad_vjp(padded: Array, lengths: Array) -> tuple[Array, Pullback]:
    inside = np.arange(padded.shape[1]) < lengths.reshape(-1, 1)

    def pullback(grads: dict[str, Array]) -> dict[str, Array]:
        d_padded = np.zeros(padded.shape, padded.dtype)
        d_padded[inside] = grads["out"]
        return {"padded": d_padded}

    return padded[inside], pullback
