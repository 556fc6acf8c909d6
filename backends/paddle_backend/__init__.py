"""PaddlePaddle's own LoD kernels on the CPU, forward and backward, with their faults left in."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lodcheck.backends.derived import forward_of
from lodcheck.backends.paddle_backend.forms import prepare_chain
from lodcheck.backends.paddle_backend.layers import gru_layer_vjp, lstm_layer_vjp, rnn_layer_vjp
from lodcheck.backends.paddle_backend.runner import VERSION, Call
from lodcheck.reference.arguments import check_grad_names, check_ragged
from lodcheck.reference.dense_shapes import (
    check_cross_entropy_shapes,
    check_elementwise_shapes,
    check_embedding_shapes,
    check_fc_shapes,
)
from lodcheck.reference.lod_tensor import Array, LoDTensor, like, rows_of
from lodcheck.reference.recurrent_shapes import check_gru_shapes, check_lstm_shapes
from lodcheck.reference.sequence_shapes import check_expand_shapes, check_sequence_softmax_shapes

_Pullback = Callable[[Mapping[str, Any]], dict[str, Array]]
_Vjp = tuple[Any, _Pullback]

dtypes = ("float32", "float64")
# Paddle states each of these limits in an error message.
_ACTIVATIONS = ("identity", "sigmoid", "tanh", "relu")  # that its LoD recurrences know
supports = {
    "lstm": {
        "lod_depth": (1,),
        **dict.fromkeys(("gate_activation", "cell_activation", "candidate_activation"), _ACTIVATIONS),
    },
    "gru": {"lod_depth": (1,), **dict.fromkeys(("gate_activation", "activation"), _ACTIVATIONS)},
    "sequence_pool": {"lod_depth": (1, 2), "pool_type": ("sum", "average", "sqrt", "max", "first", "last")},
    "sequence_expand": {"lod_depth": (0, 1), "rank": lambda rank: rank >= 2},
    **{op: {"direction": ("forward", "bidirectional")} for op in ("lstm_layer", "gru_layer")},
    "rnn_layer": {"direction": ("forward", "bidirectional"), "activation": ("tanh", "relu")},
}
batches = dict.fromkeys(("lstm_layer", "gru_layer", "rnn_layer"), "padded_time_major")
timed_forms = {"operator": prepare_chain}


def info() -> dict[str, str]:
    return {"paddle": VERSION, "device": "cpu"}


def _vjp(call: Call, outputs: Mapping[str, str], **inputs: tuple[str, Any]) -> _Vjp:
    """`outputs` maps each output's name to its slot; `inputs` each input's name to its slot and value."""
    shapes = {name: (slot, np.shape(rows_of(v))) for name, (slot, v) in inputs.items() if v is not None}

    def pullback(grads: Mapping[str, Any]) -> dict[str, Array]:
        final_states = [f"last_{name}" for name in outputs if name != "out"]
        check_grad_names(grads, [*outputs, *final_states])
        if any(grads.get(name) is not None for name in final_states):
            raise NotImplementedError("Paddle's operator has no final state to take an upstream gradient")
        call.backward({slot: grads.get(name) for name, slot in outputs.items()})
        return {name: call.gradient(slot).reshape(shape) for name, (slot, shape) in shapes.items()}

    results = tuple(call.output(slot) for slot in outputs.values())
    return results if len(results) > 1 else results[0], pullback


def _row(bias: Any) -> Any:
    return None if bias is None else np.reshape(bias, (1, -1))


def lstm_vjp(
    x: LoDTensor,
    weight: Any,
    bias: Any = None,
    *,
    h0: Any = None,
    c0: Any = None,
    use_peepholes: bool = False,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
) -> _Vjp:
    check_ragged("x", x)
    width = check_lstm_shapes(x, weight, bias, h0, c0, use_peepholes)
    required_bias = np.zeros(4 * width, x.data.dtype) if bias is None else bias
    call = Call(
        "lstm",
        {"Input": x, "Weight": weight, "Bias": _row(required_bias), "H0": h0, "C0": c0},
        use_peepholes=bool(use_peepholes),
        is_reverse=bool(is_reverse),
        gate_activation=gate_activation.lower(),
        cell_activation=cell_activation.lower(),
        candidate_activation=candidate_activation.lower(),
    )
    return _vjp(
        call,
        {"hidden": "Hidden", "cell": "Cell"},
        x=("Input", x),
        weight=("Weight", weight),
        bias=("Bias", bias),
        h0=("H0", h0),
        c0=("C0", c0),
    )


def gru_vjp(
    x: LoDTensor,
    weight: Any,
    bias: Any = None,
    *,
    h0: Any = None,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    activation: str = "tanh",
    origin_mode: bool = False,
) -> _Vjp:
    check_ragged("x", x)
    check_gru_shapes(x, weight, bias, h0, recurrent_bias=None, reset_after=False)
    call = Call(
        "gru",
        {"Input": x, "Weight": weight, "Bias": _row(bias), "H0": h0},
        is_reverse=bool(is_reverse),
        gate_activation=gate_activation.lower(),
        activation=activation.lower(),
        origin_mode=bool(origin_mode),
    )
    return _vjp(
        call,
        {"hidden": "Hidden"},
        x=("Input", x),
        weight=("Weight", weight),
        bias=("Bias", bias),
        h0=("H0", h0),
    )


def sequence_pool_vjp(x: LoDTensor, *, pool_type: str, pad_value: float = 0.0) -> _Vjp:
    check_ragged("x", x)
    if pool_type.lower() == "max" and x.data.ndim == 1:
        raise NotImplementedError("Paddle's max pooling needs at least two dimensions")
    with np.errstate(over="ignore"):
        rounded = np.float32(pad_value) != x.data.dtype.type(pad_value) and not np.isnan(pad_value)
    if rounded and not x.lengths.all():
        raise NotImplementedError("Paddle's pad_value is a float32 attribute, which cannot hold this value")
    call = Call("sequence_pool", {"X": x}, pooltype=pool_type.upper(), pad_value=float(pad_value))
    return _vjp(call, {"out": "Out"}, x=("X", x))


def sequence_softmax_vjp(x: LoDTensor) -> _Vjp:
    check_sequence_softmax_shapes(x)
    return _vjp(Call("sequence_softmax", {"X": x}), {"out": "Out"}, x=("X", x))


def sequence_expand_vjp(x: Any, y: LoDTensor, *, ref_level: int = -1) -> _Vjp:
    check_expand_shapes(x, y, ref_level)
    if isinstance(x, LoDTensor) and len(x.lod) > 1:
        raise NotImplementedError("Paddle's sequence_expand takes an x of at most one level")
    if rows_of(x).ndim < 2:
        raise NotImplementedError("Paddle's sequence_expand needs an x of at least two dimensions")
    level = ref_level if ref_level == -1 else ref_level % len(y.lod)  # Paddle knows no other negative level
    call = Call("sequence_expand", {"X": x, "Y": y}, ref_level=int(level))
    return _vjp(call, {"out": "Out"}, x=("X", x))


def embedding_vjp(ids: Any, table: Any) -> _Vjp:
    check_embedding_shapes(ids, table)
    call = Call("lookup_table_v2", {"Ids": like(ids, rows_of(ids).reshape(-1)), "W": table})
    return _vjp(call, {"out": "Out"}, table=("W", table))


def fc(x: Any, weight: Any, bias: Any = None) -> Any:
    """Paddle's `fc` operator is for inference: it has no gradient."""
    check_fc_shapes(x, weight, bias)
    return Call("fc", {"Input": x, "W": weight, "Bias": _row(bias)}).output("Out")


def cross_entropy_vjp(x: Any, label: Any) -> _Vjp:
    check_cross_entropy_shapes(x, label)
    call = Call("cross_entropy", {"X": x, "Label": rows_of(label).reshape(-1, 1).astype(np.int64)})
    return _vjp(call, {"out": "Y"}, x=("X", x))


def _binary(op_type: str) -> Callable[[Any, Any], _Vjp]:
    def vjp(x: Any, y: Any) -> _Vjp:
        check_elementwise_shapes(x, y)
        return _vjp(Call(op_type, {"X": x, "Y": y}), {"out": "Out"}, x=("X", x), y=("Y", y))

    return vjp


def _unary(op_type: str) -> Callable[[Any], _Vjp]:
    def vjp(x: Any) -> _Vjp:
        return _vjp(Call(op_type, {"X": x}), {"out": "Out"}, x=("X", x))

    return vjp


identity_vjp = _unary("assign")
sigmoid_vjp = _unary("sigmoid")
tanh_vjp = _unary("tanh")
relu_vjp = _unary("relu")
softmax_vjp = _unary("softmax")
add_vjp = _binary("elementwise_add")
multiply_vjp = _binary("elementwise_mul")

lstm = forward_of(lstm_vjp)
gru = forward_of(gru_vjp)
lstm_layer = forward_of(lstm_layer_vjp)
gru_layer = forward_of(gru_layer_vjp)
rnn_layer = forward_of(rnn_layer_vjp)
sequence_pool = forward_of(sequence_pool_vjp)
identity = forward_of(identity_vjp)
sigmoid = forward_of(sigmoid_vjp)
tanh = forward_of(tanh_vjp)
relu = forward_of(relu_vjp)
sequence_softmax = forward_of(sequence_softmax_vjp)
sequence_expand = forward_of(sequence_expand_vjp)
embedding = forward_of(embedding_vjp)
softmax = forward_of(softmax_vjp)
cross_entropy = forward_of(cross_entropy_vjp)
add = forward_of(add_vjp)
multiply = forward_of(multiply_vjp)
