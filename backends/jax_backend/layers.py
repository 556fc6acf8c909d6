"""One layer of Flax's `nn.RNN` over each of its cells. Flax has no module for a stack. `x` is N x L x K."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from lodcheck.reference.layer_shapes import DIRECTIONS

# From one pass's input weights, recurrent weights and two biases to the cell and its parameters.
Cell = Callable[[Any, Any, Any, Any], tuple[Any, dict[str, Any]]]


@partial(jax.jit, static_argnames="direction")
def lstm_layer(
    x: Any,
    lengths: Any,
    weight_ih: Any,
    weight_hh: Any,
    bias_ih: Any = None,
    bias_hh: Any = None,
    h0: Any = None,
    c0: Any = None,
    *,
    direction: str = "forward",
) -> Any:
    def cell(w: Any, r: Any, b_ih: Any, b_hh: Any) -> Any:
        parameters = _dense("i", "ifgo", w) | _dense("h", "ifgo", r, b_ih + b_hh)
        return nn.OptimizedLSTMCell(r.shape[1], param_dtype=x.dtype), parameters

    hidden, last_cell, last_hidden = _layer(
        cell, x, lengths, weight_ih, weight_hh, bias_ih, bias_hh, [c0, h0], direction
    )
    return hidden, last_hidden, last_cell


@partial(jax.jit, static_argnames="direction")
def gru_layer(
    x: Any,
    lengths: Any,
    weight_ih: Any,
    weight_hh: Any,
    bias_ih: Any = None,
    bias_hh: Any = None,
    h0: Any = None,
    *,
    direction: str = "forward",
) -> Any:
    def cell(w: Any, r: Any, b_ih: Any, b_hh: Any) -> Any:
        split = 2 * r.shape[1]
        parameters = _dense("i", "rzn", w, b_ih.at[:split].add(b_hh[:split])) | _dense("h", "rz", r[:split])
        return nn.GRUCell(r.shape[1], param_dtype=x.dtype), parameters | _dense(
            "h", "n", r[split:], b_hh[split:]
        )

    return _layer(cell, x, lengths, weight_ih, weight_hh, bias_ih, bias_hh, [h0], direction)


@partial(jax.jit, static_argnames=("direction", "activation"))
def rnn_layer(
    x: Any,
    lengths: Any,
    weight_ih: Any,
    weight_hh: Any,
    bias_ih: Any = None,
    bias_hh: Any = None,
    h0: Any = None,
    *,
    direction: str = "forward",
    activation: str = "tanh",
) -> Any:
    def cell(w: Any, r: Any, b_ih: Any, b_hh: Any) -> Any:
        simple = nn.SimpleCell(r.shape[1], activation_fn=getattr(nn, activation), param_dtype=x.dtype)
        return simple, {"i": {"kernel": w.T, "bias": b_ih + b_hh}, "h": {"kernel": r.T}}

    return _layer(cell, x, lengths, weight_ih, weight_hh, bias_ih, bias_hh, [h0], direction)


def _dense(prefix: str, gates: str, weight: Any, bias: Any = None) -> dict[str, Any]:
    parts = {"kernel": weight.T} | ({} if bias is None else {"bias": bias})
    return {
        prefix + gate: {name: jnp.split(part, len(gates), axis=-1)[place] for name, part in parts.items()}
        for place, gate in enumerate(gates)
    }


def _layer(
    cell: Cell, x: Any, lengths: Any, w: Any, r: Any, b_ih: Any, b_hh: Any, initial: list[Any], direction: str
) -> Any:
    """`hidden`, then the last states, in the order of `initial`, which is that of the cell's carry."""
    biases = [jnp.zeros(r.shape[:2], x.dtype) if bias is None else bias for bias in (b_ih, b_hh)]
    states = [
        jnp.zeros((len(x), len(r), r.shape[2]), x.dtype) if state is None else state for state in initial
    ]
    rows, last = [], []
    for number, is_reverse in enumerate(DIRECTIONS[direction]):
        module, parameters = cell(w[number], r[number], *(bias[number] for bias in biases))
        carry = tuple(state[:, number] for state in states)
        layer = nn.RNN(module, return_carry=True, reverse=is_reverse, keep_order=True)
        carry, outputs = layer.apply(
            {"params": {"cell": parameters}},
            x,
            initial_carry=carry if len(carry) > 1 else carry[0],
            seq_lengths=lengths,
        )
        rows.append(outputs)
        last.append(carry if len(states) > 1 else [carry])
    return jnp.concatenate(rows, axis=-1), *(jnp.stack(own, axis=1) for own in zip(*last, strict=True))


LAYERS = {"lstm_layer": lstm_layer, "gru_layer": gru_layer, "rnn_layer": rnn_layer}
