"""Paddle's `rnn` kernel, which is behind `paddle.nn.LSTM`, `GRU` and `SimpleRNN`. `x` is L x N x K."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lodcheck.backends.paddle_backend.runner import paddle
from lodcheck.reference.layer_shapes import DIRECTIONS, LAST_STATES
from lodcheck.reference.lod_tensor import Array

_Vjp = tuple[Any, Callable[[Mapping[str, Any]], dict[str, Array]]]
_PARAMETERS = ("weight_ih", "upper_weight_ih", "weight_hh", "bias_ih", "bias_hh")


def lstm_layer_vjp(
    x: Array,
    weight_ih: Any,
    weight_hh: Any,
    bias_ih: Any = None,
    bias_hh: Any = None,
    *,
    lengths: Array,
    h0: Any = None,
    c0: Any = None,
    upper_weight_ih: Any = None,
    direction: str = "forward",
) -> _Vjp:
    return _rnn("LSTM", locals())


def gru_layer_vjp(
    x: Array,
    weight_ih: Any,
    weight_hh: Any,
    bias_ih: Any = None,
    bias_hh: Any = None,
    *,
    lengths: Array,
    h0: Any = None,
    upper_weight_ih: Any = None,
    direction: str = "forward",
) -> _Vjp:
    return _rnn("GRU", locals())


def rnn_layer_vjp(
    x: Array,
    weight_ih: Any,
    weight_hh: Any,
    bias_ih: Any = None,
    bias_hh: Any = None,
    *,
    lengths: Array,
    h0: Any = None,
    upper_weight_ih: Any = None,
    direction: str = "forward",
    activation: str = "tanh",
) -> _Vjp:
    if activation.lower() not in ("tanh", "relu"):
        raise NotImplementedError(f"Paddle's SimpleRNN has no {activation}")
    return _rnn(f"RNN_{activation.upper()}", locals())


def _rnn(mode: str, given: Mapping[str, Any]) -> _Vjp:
    x, reversals = given["x"], DIRECTIONS[given["direction"].lower()]
    if reversals == (True,):
        raise NotImplementedError("Paddle's layers do not run in reverse alone")
    passes, rows, width = given["weight_hh"].shape
    states = [name for name in LAST_STATES if name in given]
    # The kernel needs both biases and every state, as `paddle.nn.LSTM` always gives them.
    arrays = dict.fromkeys(("bias_ih", "bias_hh"), np.zeros((passes, rows), x.dtype))
    arrays |= dict.fromkeys(states, np.zeros((x.shape[1], passes, width), x.dtype))
    present = [name for name in ("x", *_PARAMETERS, *states) if given[name] is not None]
    arrays |= {name: given[name] for name in present}
    # A leaf for each argument of the kernel, so that no other operator of Paddle's takes part.
    parts = {name: list(array) for name, array in arrays.items() if name in _PARAMETERS}
    parts |= {"x": [x]} | {name: [arrays[name].swapaxes(0, 1)] for name in states}
    leaves = {name: [_tensor(each, stop_gradient=False) for each in own] for name, own in parts.items()}
    pairs = (
        (leaves["weight_ih"] + leaves.get("upper_weight_ih", []), leaves["weight_hh"]),
        (leaves["bias_ih"], leaves["bias_hh"]),
    )
    hidden, _, last = paddle._C_ops.rnn(
        leaves["x"][0],
        [leaves[name][0] for name in states],
        [each for pair in pairs for both in zip(*pair, strict=True) for each in both],
        _tensor(given["lengths"].astype(np.int32)),
        _tensor(np.zeros(0, np.uint8)),  # the state of dropout
        *(0.0, len(reversals) == 2, x.shape[2], width, passes // len(reversals), mode, 0, False),
    )
    outputs = {"hidden": hidden} | {
        LAST_STATES[name]: state for name, state in zip(states, last, strict=True)
    }

    def pullback(grads: Mapping[str, Any]) -> dict[str, Array]:
        upstream = [
            _tensor(np.zeros(out.shape, x.dtype) if grads.get(name) is None else _swapped(name, grads[name]))
            for name, out in outputs.items()
        ]
        sources = [
            each for own in leaves.values() for each in own
        ]  # it raises if asked for only some weights
        found = iter(paddle.grad(list(outputs.values()), sources, upstream, retain_graph=True))
        stacked = {name: np.stack([next(found).numpy() for _ in own]) for name, own in leaves.items()}
        return {
            name: own if name in _PARAMETERS else _swapped(name, own[0])
            for name, own in stacked.items()
            if name in present
        }

    return tuple(_swapped(name, out.numpy()) for name, out in outputs.items()), pullback


def _tensor(array: Array, stop_gradient: bool = True) -> Any:
    return paddle.to_tensor(np.array(array, order="C"), place=paddle.CPUPlace(), stop_gradient=stop_gradient)


def _swapped(name: str, array: Array) -> Array:
    """Between a state with its sequences first, and Paddle's."""
    return array if name in ("x", "hidden") else array.swapaxes(0, 1)
