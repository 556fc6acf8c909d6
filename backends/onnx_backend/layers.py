"""The recurrent layers as ONNX models: a node a layer, with constant weights. `x` is L x N x K, as ONNX has it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lodcheck.backends.convert import gates
from lodcheck.backends.onnx_backend.graph import Graph, Model
from lodcheck.reference.arguments import read_choice
from lodcheck.reference.layer_shapes import DIRECTIONS, LAST_STATES
from lodcheck.reference.lod_tensor import Array

# Each with its alpha and its beta, if it has them. A runtime needs only the first three.
ACTIVATIONS: dict[str, tuple[Any, ...]] = {
    "sigmoid": ("Sigmoid",),
    "tanh": ("Tanh",),
    "relu": ("Relu",),
    "identity": ("Affine", 1.0, 0.0),
    "leaky_relu": ("LeakyRelu", 0.01),
    "hard_sigmoid": ("HardSigmoid", 0.2, 0.5),
    "elu": ("Elu", 1.0),
    "softsign": ("Softsign",),
    "softplus": ("Softplus",),
}
_ORDERS = {"LSTM": gates.LSTM, "GRU": gates.GRU, "RNN": gates.RNN}


def lstm_layer(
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
    peepholes: Any = None,
    direction: str = "forward",
    gate_clip: float | None = None,
    input_forget: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
) -> Model:
    activations = gate_activation, candidate_activation, cell_activation
    return _stacked("LSTM", locals(), activations, {"input_forget": 1} if input_forget else {})


def gru_layer(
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
    reset_after: bool = True,
    gate_clip: float | None = None,
    gate_activation: str = "sigmoid",
    activation: str = "tanh",
) -> Model:
    return _stacked("GRU", locals(), (gate_activation, activation), {"linear_before_reset": int(reset_after)})


def rnn_layer(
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
    gate_clip: float | None = None,
    activation: str = "tanh",
) -> Model:
    return _stacked("RNN", locals(), (activation,), {})


def _stacked(
    op_type: str, given: Mapping[str, Any], activations: Sequence[str], attributes: dict[str, Any]
) -> Model:
    graph, direction = Graph(given["x"].dtype), read_choice("direction", given["direction"], DIRECTIONS)
    (steps, sequences, _), count = given["x"].shape, len(DIRECTIONS[direction])
    passes, _, width = given["weight_hh"].shape
    states = [name for name in LAST_STATES if name in given]
    attributes |= {"hidden_size": width, "direction": direction} | activation_attributes(
        op_type, activations, count
    )
    attributes |= {} if given["gate_clip"] is None else {"clip": float(given["gate_clip"])}
    below, lengths = (
        graph.input("X", given["x"]),
        graph.input("sequence_lens", given["lengths"].astype(np.int32)),
    )
    results = ["Y", *(f"Y_{name[0]}" for name in states)]
    suffixes = [f"_{layer}" for layer in range(passes // count)] if passes > count else [""]
    for layer, suffix in enumerate(suffixes):
        own = slice(layer * count, (layer + 1) * count)
        w, r, b, p = (
            graph.constant(name + suffix, value) for name, value in _weights(op_type, given, own).items()
        )
        initial = [
            graph.input(
                f"initial_{name[0]}{suffix}",
                None if given[name] is None else given[name][:, own].swapaxes(0, 1),
            )
            for name in states
        ]
        rows = "Y" if suffix == suffixes[-1] else f"Y{suffix}"
        outputs = [rows, *(name + suffix for name in results[1:])]
        graph.node(op_type, [below, w, r, b, lengths, *initial, p], outputs, **attributes)
        if rows != "Y":
            graph.node("Transpose", [rows], [f"by_step{suffix}"], perm=(0, 2, 1, 3))
            shape = graph.constant(f"shape{suffix}", np.array([steps, sequences, count * width], np.int64))
            graph.node("Reshape", [f"by_step{suffix}", shape], [below := f"X_{layer + 1}"], allowzero=1)
    for name in results[1:] if passes > count else ():
        graph.node("Concat", [name + suffix for suffix in suffixes], [name], axis=0)
    shapes = {"Y": (steps, count, sequences, width)} | dict.fromkeys(results[1:], (passes, sequences, width))

    def read(outputs: Sequence[Array]) -> tuple[Array, ...]:
        y, *last = outputs
        hidden = y.swapaxes(1, 2).reshape(len(y), y.shape[2], count * width)
        return hidden, *(state.swapaxes(0, 1) for state in last)

    def write(outputs: Mapping[str, Array]) -> list[Array]:
        y = outputs["hidden"].reshape(steps, sequences, count, width).swapaxes(1, 2)
        return [y, *(outputs[LAST_STATES[name]].swapaxes(0, 1) for name in states)]

    return Model(graph.proto(shapes), graph.inputs, read, write)


def _weights(op_type: str, given: Mapping[str, Any], own: slice) -> dict[str, Array | None]:
    """Of one layer, whose passes are `own`."""
    width, count = given["weight_hh"].shape[2], own.stop - own.start
    order = gates.reordering(_ORDERS[op_type], "torch", "onnx", width)
    w = given["upper_weight_ih"][own.start - count : own.start] if own.start else given["weight_ih"]
    biases, peepholes = [given["bias_ih"], given["bias_hh"]], given.get("peepholes")
    halves = [
        np.zeros((count, len(order)), w.dtype) if bias is None else bias[own][:, order] for bias in biases
    ]
    return {
        "W": w[:, order],
        "R": given["weight_hh"][own][:, order],
        "B": None if all(bias is None for bias in biases) else np.concatenate(halves, axis=1),
        "P": None
        if peepholes is None
        else peepholes[own][:, gates.reordering(gates.PEEPHOLES, "lodcheck", "onnx", width)],
    }


def activation_attributes(op_type: str, given: Sequence[str], count: int = 1) -> dict[str, Any]:
    """An activation takes the next alpha and the next beta only if it has one."""
    names = [name.lower() for name in given]
    if (
        tuple(names)
        == {"LSTM": ("sigmoid", "tanh", "tanh"), "GRU": ("sigmoid", "tanh"), "RNN": ("tanh",)}[op_type]
    ):
        return {}
    if lacking := [name for name in names if name not in ACTIVATIONS]:
        raise NotImplementedError(f"ONNX's {op_type} has no activation {lacking[0]}")
    chosen = [ACTIVATIONS[name] for name in names] * count
    lists = {
        key: [each[place] for each in chosen if len(each) > place]
        for place, key in enumerate(("activations", "activation_alpha", "activation_beta"))
    }
    return {key: values for key, values in lists.items() if values}
