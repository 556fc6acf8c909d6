"""Whole recurrent layers as frameworks ship them, in the layout of PyTorch and cuDNN."""

from collections.abc import Callable, Mapping
from typing import Any

from lodcheck.reference.activations import Activation
from lodcheck.reference.layer_shapes import GATES, LAST_STATES, check_layer_shapes
from lodcheck.reference.lod_tensor import Array, LoDTensor
from lodcheck.reference.signature import F, Form, PerSequence, Rows, Shared, signed
from lodcheck.reference.stack import StackRun


def _signed(op: str, states: tuple[str, ...] = ("h0",), *more: str) -> Callable[[F], F]:
    gates = f"{GATES[op]}*width"
    inputs = {
        "x": Rows("input_size"),
        "weight_ih": Shared(None, gates, "input_size"),
        "weight_hh": Shared(None, gates, None),
        **dict.fromkeys(("bias_ih", "bias_hh"), Shared(None, gates)),
        **dict.fromkeys(states, PerSequence(None, None)),
        "upper_weight_ih": Shared(None, gates, None),
        **dict.fromkeys(more, Shared(...)),
    }

    def forms(x: LoDTensor, direction: str, **tensors: Any) -> dict[str, Form]:
        return check_layer_shapes(op, x, direction, tensors).forms(x)

    outputs = {"hidden": Rows(None), **{LAST_STATES[name]: PerSequence(None, None) for name in states}}
    return signed(inputs, outputs, forms)


def _run(op: Any, arguments: Mapping[str, Any]) -> StackRun:
    return StackRun(op.signature, arguments)


@_signed("lstm_layer", ("h0", "c0"), "weight_hr", "peepholes")
def lstm_layer(
    x: LoDTensor,
    weight_ih: Any,
    weight_hh: Any,
    bias_ih: Any = None,
    bias_hh: Any = None,
    *,
    h0: Any = None,
    c0: Any = None,
    upper_weight_ih: Any = None,
    weight_hr: Any = None,
    peepholes: Any = None,
    direction: str = "forward",
    gate_clip: float | None = None,
    cell_clip: float | None = None,
    input_forget: bool = False,
    gate_activation: str | Activation = "sigmoid",
    cell_activation: str | Activation = "tanh",
    candidate_activation: str | Activation = "tanh",
) -> Any:
    """L stacked LSTM layers in R directions. Returns `(hidden, last_hidden, last_cell)`.

    The step is that of `lstm`, with the gate blocks in the order input, forget, candidate, output. An axis of L·R
    runs through layer 0 forward, layer 0 reverse, layer 1 forward, and so on. P is D unless `weight_hr` is given.

    Args:
        x: T x K.
        weight_ih: R x 4D x K, for the first layer.
        weight_hh: L·R x 4D x P.
        bias_ih, bias_hh: L·R x 4D.
        h0, c0: N x L·R x P and N x L·R x D; each is zeros by default. An empty sequence ends in them.
        upper_weight_ih: (L-1)·R x 4D x R·P, for the other layers.
        weight_hr: L·R x P x D. The output and the state that is fed back are `weight_hr @ h`.
        peepholes: L·R x 3D: input, forget, output.
        direction: "forward", "reverse", or "bidirectional", for which R is 2 and `hidden` is T x 2P.
        gate_clip: Bounds the input of the gates' and the candidate's activations.
        cell_clip: Bounds the new cell state.
        input_forget: The forget gate is 1 minus the input gate.
    """
    return _run(lstm_layer, locals()).outputs()


def lstm_layer_grad(
    grads: Mapping[str, Any],
    x: LoDTensor,
    weight_ih: Any,
    weight_hh: Any,
    bias_ih: Any = None,
    bias_hh: Any = None,
    *,
    h0: Any = None,
    c0: Any = None,
    upper_weight_ih: Any = None,
    weight_hr: Any = None,
    peepholes: Any = None,
    direction: str = "forward",
    gate_clip: float | None = None,
    cell_clip: float | None = None,
    input_forget: bool = False,
    gate_activation: str | Activation = "sigmoid",
    cell_activation: str | Activation = "tanh",
    candidate_activation: str | Activation = "tanh",
) -> dict[str, Array]:
    """The gradients of `lstm_layer` for the inputs that were given. `grads` maps any of its outputs to theirs."""
    return _run(lstm_layer, locals()).gradients(grads)


@_signed("gru_layer")
def gru_layer(
    x: LoDTensor,
    weight_ih: Any,
    weight_hh: Any,
    bias_ih: Any = None,
    bias_hh: Any = None,
    *,
    h0: Any = None,
    upper_weight_ih: Any = None,
    direction: str = "forward",
    reset_after: bool = True,
    gate_clip: float | None = None,
    gate_activation: str | Activation = "sigmoid",
    activation: str | Activation = "tanh",
) -> Any:
    """Stacked GRU layers, laid out as for `lstm_layer`. Returns `(hidden, last_hidden)`.

    The gate blocks are reset, update, candidate, and the update gate weighs the old state. With `reset_after`, the
    reset gate multiplies the candidate's recurrent product and its part of `bias_hh`; without, the state before it.
    """
    return _run(gru_layer, locals()).outputs()


def gru_layer_grad(
    grads: Mapping[str, Any],
    x: LoDTensor,
    weight_ih: Any,
    weight_hh: Any,
    bias_ih: Any = None,
    bias_hh: Any = None,
    *,
    h0: Any = None,
    upper_weight_ih: Any = None,
    direction: str = "forward",
    reset_after: bool = True,
    gate_clip: float | None = None,
    gate_activation: str | Activation = "sigmoid",
    activation: str | Activation = "tanh",
) -> dict[str, Array]:
    """The gradients of `gru_layer` for the inputs that were given. `grads` maps any of its outputs to theirs."""
    return _run(gru_layer, locals()).gradients(grads)


@_signed("rnn_layer")
def rnn_layer(
    x: LoDTensor,
    weight_ih: Any,
    weight_hh: Any,
    bias_ih: Any = None,
    bias_hh: Any = None,
    *,
    h0: Any = None,
    upper_weight_ih: Any = None,
    direction: str = "forward",
    gate_clip: float | None = None,
    activation: str | Activation = "tanh",
) -> Any:
    """Stacked plain recurrent layers, laid out as for `lstm_layer`. Returns `(hidden, last_hidden)`.

    h' = activation(weight_ih @ x_t + bias_ih + weight_hh @ h + bias_hh)
    """
    return _run(rnn_layer, locals()).outputs()


def rnn_layer_grad(
    grads: Mapping[str, Any],
    x: LoDTensor,
    weight_ih: Any,
    weight_hh: Any,
    bias_ih: Any = None,
    bias_hh: Any = None,
    *,
    h0: Any = None,
    upper_weight_ih: Any = None,
    direction: str = "forward",
    gate_clip: float | None = None,
    activation: str | Activation = "tanh",
) -> dict[str, Array]:
    """The gradients of `rnn_layer` for the inputs that were given. `grads` maps any of its outputs to theirs."""
    return _run(rnn_layer, locals()).gradients(grads)
