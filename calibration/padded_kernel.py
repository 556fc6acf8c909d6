"""A right backend of the layers, pooling and the later activations on padded batches, for faults to be planted in."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

batches = "padded"
dtypes = ("float32", "float64", "float16", "bfloat16")
supports = {"sequence_pool": {"pool_type": ("sum", "average", "max", "min", "last")}}

Tensors = dict[str, Any]
erfc = np.frompyfunc(math.erfc, 1, 1)


def load(array: Any) -> Any:
    return np.array(array, np.float32 if array.dtype.itemsize == 2 else array.dtype)


def select(mask: Any, values: Any, others: Any = 0) -> Any:
    return np.where(mask.reshape(mask.shape + (1,) * (values.ndim - mask.ndim)), values, others)


def logistic(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def gated(x: Any, gate: Any, slope: Any) -> tuple[Any, Any]:
    return np.where(gate == 0, 0, x * gate), gate + np.where(slope == 0, 0, x * slope)


def gelu_tanh(x: Any) -> tuple[Any, Any]:
    near = x.clip(-30, 30)
    t = np.tanh(0.7978845608028654 * (near + 0.044715 * near**3))
    return gated(x, (1 + t) / 2, (1 - t * t) / 2 * 0.7978845608028654 * (1 + 0.134145 * near**2))


def bounded(x: Any, low: float, high: float, slope: float = 1.0) -> tuple[Any, Any]:
    return x.clip(low, high), ((x > low) & (x < high)) * x.dtype.type(slope)


# Each gives the result and the derivative.
FUNCTIONS: dict[str, Any] = {
    "identity": lambda x: (x, np.ones_like(x)),
    "sigmoid": lambda x: (y := logistic(x), y * (1 - y)),
    "tanh": lambda x: (y := np.tanh(x), 1 - y * y),
    "relu": lambda x: (np.maximum(x, 0), (x > 0).astype(x.dtype)),
    "gelu": lambda x: gated(
        x, np.asarray(erfc(x * -(0.5**0.5)), x.dtype) / 2, np.exp(-x * x / 2) * 0.3989422804014327
    ),
    "silu": lambda x: gated(x, y := logistic(x), y * (1 - y)),
    "softplus": lambda x: (np.logaddexp(x, 0), logistic(x)),
    "softsign": lambda x: (np.where(np.isinf(x), np.sign(x), x / (1 + abs(x))), 1 / (1 + abs(x)) ** 2),
    "relu6": lambda x: bounded(x, 0, 6),
    "elu": lambda x, alpha=1.0: (
        np.where(x > 0, x, alpha * np.expm1(x)),
        np.where(x > 0, 1, alpha * np.exp(x)),
    ),
    "leaky_relu": lambda x, alpha=0.01: (x * (slope := np.where(x > 0, 1, x.dtype.type(alpha))), slope),
    "hard_sigmoid": lambda x, alpha=0.2, beta=0.5: bounded(alpha * x + beta, 0, 1, alpha),
}


def _standalone(kind: str) -> Callable[..., Any]:
    def vjp(x: Any, approximate: bool = False, **attributes: Any) -> Any:
        y, slope = (gelu_tanh if approximate else FUNCTIONS[kind])(load(x), **attributes)
        return y.astype(x.dtype), lambda grads: {"x": (load(grads["out"]) * slope).astype(x.dtype)}

    return vjp


gelu_vjp, silu_vjp, softplus_vjp, softsign_vjp = map(_standalone, ("gelu", "silu", "softplus", "softsign"))
relu6_vjp, elu_vjp, leaky_relu_vjp, hard_sigmoid_vjp = map(
    _standalone, ("relu6", "elu", "leaky_relu", "hard_sigmoid")
)


def sequence_pool_vjp(x: Any, lengths: Any, *, pool_type: str, pad_value: float = 0.0) -> Any:
    data, steps = load(x), np.arange(x.shape[1])
    real = steps < lengths[:, None]
    counts = np.maximum(lengths if pool_type == "average" else 1, 1).astype(data.dtype)
    counts = np.reshape(counts, (-1, *[1] * (x.ndim - 2)))
    if pool_type in ("max", "min"):
        sign = 1 if pool_type == "max" else -1
        candidates = select(real, sign * data, -np.inf)
        best = candidates.max(axis=1, keepdims=True, initial=-np.inf)
        tied = select(real, (candidates == best) | np.isnan(candidates), False)
        taken, pooled = tied & (tied.cumsum(axis=1) == 1), sign * best[:, 0]
    else:
        taken = steps == lengths[:, None] - 1 if pool_type == "last" else real
        pooled = select(taken, data).sum(axis=1, dtype=np.float64) / counts

    def pullback(grads: Tensors) -> Tensors:
        return {
            "x": select(taken, np.broadcast_to((load(grads["out"]) / counts)[:, None], x.shape)).astype(
                x.dtype
            )
        }

    return select(lengths > 0, pooled, pad_value).astype(x.dtype), pullback


def activate(kind: str, x: Any, clip: float | None = None) -> tuple[Any, Any]:
    near, inside = bounded(x, -clip, clip) if clip else (x, 1)
    y, slope = FUNCTIONS[kind](near)
    return y, slope * inside


# A cell takes its projected row, the states, one pass's parameters `p` and the attributes `a`. It returns the new
# states, and a function that adds to the parameters' gradients `d` and returns those of the row and the states.
def lstm_cell(row: Any, states: list[Any], p: Tensors, a: Tensors) -> Any:
    (h, c), clip, peepholes = (
        states,
        a["gate_clip"],
        np.split(p["peepholes"], 3) if "peepholes" in p else None,
    )
    i_in, f_in, z_in, o_in = np.split(row + h @ p["weight_hh"].T + p["bias_hh"], 4, axis=1)
    i, i_slope = activate(a["gate_activation"], i_in + peepholes[0] * c if peepholes else i_in, clip)
    f, f_slope = activate(a["gate_activation"], f_in + peepholes[1] * c if peepholes else f_in, clip)
    z, z_slope = activate(a["candidate_activation"], z_in, clip)
    f, f_slope = (1 - i, 0) if a["input_forget"] else (f, f_slope)
    c_new, unclipped = activate("identity", f * c + i * z, a["cell_clip"])
    o, o_slope = activate(a["gate_activation"], o_in + peepholes[2] * c_new if peepholes else o_in, clip)
    squashed, squash_slope = activate(a["cell_activation"], c_new)

    def back(d_states: list[Any], d: Tensors) -> Any:
        d_h, d_c = d_states
        if "weight_hr" in p:
            d["weight_hr"] += d_h.T @ (o * squashed)
            d_h = d_h @ p["weight_hr"]
        d_o = d_h * squashed * o_slope
        d_c = (d_c + d_h * o * squash_slope + (d_o * peepholes[2] if peepholes else 0)) * unclipped
        d_i, d_f, d_before = d_c * (z - c if a["input_forget"] else z) * i_slope, d_c * c * f_slope, d_c * f
        if peepholes:
            d["peepholes"] += np.hstack([d_i * c, d_f * c, d_o * c_new]).sum(axis=0)
            d_before = d_before + d_i * peepholes[0] + d_f * peepholes[1]
        d_row = np.hstack([d_i, d_f, d_c * i * z_slope, d_o])
        return d_row, [through_recurrence(d_row, h, p, d), d_before]

    return [(o * squashed) @ p["weight_hr"].T if "weight_hr" in p else o * squashed, c_new], back


def through_recurrence(d_out: Any, h: Any, p: Tensors, d: Tensors, rows: slice = slice(None)) -> Any:
    d["weight_hh"][rows] += d_out.T @ h
    d["bias_hh"][rows] += d_out.sum(axis=0)
    return d_out @ p["weight_hh"][rows]


def gru_cell(row: Any, states: list[Any], p: Tensors, a: Tensors) -> Any:
    (h,), after, w, b = states, a["reset_after"], p["weight_hh"], p["bias_hh"]
    gates, rest = slice(2 * h.shape[1]), slice(2 * h.shape[1], None)
    both, both_slope = activate(
        a["gate_activation"], row[:, gates] + h @ w[gates].T + b[gates], a["gate_clip"]
    )
    r, u = np.split(both, 2, axis=1)
    product = (h if after else r * h) @ w[rest].T + b[rest]
    z, z_slope = activate(a["activation"], row[:, rest] + (r * product if after else product), a["gate_clip"])

    def back(d_states: list[Any], d: Tensors) -> Any:
        d_z = d_states[0] * (1 - u) * z_slope
        d_factor = through_recurrence(d_z * r if after else d_z, h if after else r * h, p, d, rest)
        d_both = np.hstack([d_z * product if after else d_factor * h, d_states[0] * (h - z)]) * both_slope
        d_h = (
            d_states[0] * u
            + (d_factor if after else d_factor * r)
            + through_recurrence(d_both, h, p, d, gates)
        )
        return np.hstack([d_both, d_z]), [d_h]

    return [u * h + (1 - u) * z], back


def rnn_cell(row: Any, states: list[Any], p: Tensors, a: Tensors) -> Any:
    h, slope = activate(a["activation"], row + states[0] @ p["weight_hh"].T + p["bias_hh"], a["gate_clip"])
    return [h], lambda d_states, d: (
        d_row := d_states[0] * slope,
        [through_recurrence(d_row, states[0], p, d)],
    )


def one_pass(
    cell: Any, x: Any, real: Any, p: Tensors, states: list[Any], a: Tensors, is_reverse: bool
) -> Any:
    projected, steps = x @ p["weight_ih"].T + p["bias_ih"], []
    hidden = np.zeros((*real.shape, states[0].shape[1]), x.dtype)
    for t in range(real.shape[1])[:: -1 if is_reverse else 1]:
        running = real[:, t]
        new, back = cell(projected[:, t], [select(running, state) for state in states], p, a)
        states = [select(running, value, state) for value, state in zip(new, states, strict=True)]
        hidden[:, t] = select(running, states[0])
        steps.append((t, running, back))

    def backward(d_hidden: Any, carried: list[Any], d: Tensors) -> Any:
        d_rows = np.zeros_like(projected)
        for t, running, back in reversed(steps):
            arriving = [carried[0] + d_hidden[:, t], *carried[1:]]
            d_rows[:, t], d_states = back([select(running, each) for each in arriving], d)
            carried = [select(running, new, old) for new, old in zip(d_states, carried, strict=True)]
        d["weight_ih"] += np.tensordot(d_rows, x, ((0, 1), (0, 1)))
        d["bias_ih"] += d_rows.sum(axis=(0, 1))
        return d_rows @ p["weight_ih"], carried

    return hidden, states, backward


def part(tensors: Tensors, number: int, count: int) -> Tensors:
    own = {
        name: tensors[name][number]
        for name in tensors
        if name not in ("h0", "c0", "weight_ih", "upper_weight_ih")
    }
    return own | {
        "weight_ih": tensors["weight_ih"][number]
        if number < count
        else tensors["upper_weight_ih"][number - count]
    }


def _layer(cell: Any, gates: int, initial: tuple[str, ...]) -> Callable[..., Any]:
    last_names = ("last_hidden", "last_cell")[: len(initial)]

    def vjp(x: Any, *, lengths: Any, direction: str, **arguments: Any) -> Any:
        given = {name: load(value) for name, value in arguments.items() if isinstance(value, np.ndarray)}
        reversals = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
        (passes, rows, size), count, real = (
            given["weight_hh"].shape,
            len(reversals),
            np.arange(x.shape[1]) < lengths[:, None],
        )
        shapes: dict[str, Any] = {"h0": (len(x), passes, size), "c0": (len(x), passes, rows // gates)}
        shapes |= dict.fromkeys(("bias_ih", "bias_hh"), (passes, rows))
        tensors = {name: np.zeros(shape, given["weight_hh"].dtype) for name, shape in shapes.items()} | given
        below, backwards, finals = select(real, load(x)), [], []
        for first in range(0, passes, count):
            halves = []
            for number, is_reverse in enumerate(reversals, first):
                states = [tensors[name][:, number] for name in initial]
                hidden, states, backward = one_pass(
                    cell, below, real, part(tensors, number, count), states, arguments, is_reverse
                )
                halves.append(hidden)
                finals.append(states)
                backwards.append(backward)
            below = np.concatenate(halves, axis=2)
        last = [np.stack(own, axis=1) for own in zip(*finals, strict=True)]

        def pullback(grads: Tensors) -> Tensors:
            d = {name: np.zeros_like(tensor) for name, tensor in tensors.items()}
            d_above, *d_last = (
                load(grads.get(name, np.zeros_like(like)))
                for name, like in zip(("hidden", *last_names), (below, *last), strict=True)
            )
            for first in reversed(range(0, passes, count)):
                d_below = 0
                for number, d_half in enumerate(np.split(d_above, count, axis=2), first):
                    d_x, carried = backwards[number](
                        d_half, [each[:, number] for each in d_last], part(d, number, count)
                    )
                    d_below = d_below + d_x
                    for name, d_state in zip(initial, carried, strict=True):
                        d[name][:, number] = d_state
                d_above = d_below
            return {name: (d | {"x": d_above})[name].astype(x.dtype) for name in ("x", *given)}

        return tuple(each.astype(x.dtype) for each in (below, *last)), pullback

    return vjp


lstm_layer_vjp = _layer(lstm_cell, 4, ("h0", "c0"))
gru_layer_vjp = _layer(gru_cell, 3, ("h0",))
rnn_layer_vjp = _layer(rnn_cell, 1, ("h0",))
