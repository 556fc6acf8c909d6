"""Classes that are built and called like `torch.nn.LSTM`, as the functions of the recurrent layers."""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch

from lodcheck.backends.convert import from_packed, to_packed
from lodcheck.backends.errors import BackendError
from lodcheck.backends.torch_backend.wrapper import Wrapped
from lodcheck.reference import SIGNATURES
from lodcheck.reference.layer_shapes import Stack, check_layer_shapes
from lodcheck.reference.lod_tensor import LoDTensor
from lodcheck.reference.signature import python_signature

# The input or attribute that needs each optional argument of the constructor, and its only value without that.
_NEEDS = {
    "num_layers": ("upper_weight_ih", False),
    "bidirectional": ("direction", "forward"),
    "proj_size": ("weight_hr", False),
    "nonlinearity": ("activation", "tanh"),
}


def layer_function(op: str, layer: Any) -> Callable[..., Any]:
    """In the form that `wrap` takes."""

    def function(
        x: Any, lod: Any, direction: str = "forward", activation: str = "tanh", **tensors: Any
    ) -> Any:
        batch, given = (
            LoDTensor(x, lod),
            {name: value for name, value in tensors.items() if value is not None},
        )
        stack = check_layer_shapes(op, batch, direction, given)
        if stack.reversals == (True,) or not (len(batch.lengths) and batch.lengths.all()):
            raise NotImplementedError(
                "PyTorch's layers take no empty sequence, and do not run in reverse alone"
            )
        size = stack.states["h0"] if "weight_hr" in given else 0
        if size >= stack.width:
            raise NotImplementedError("PyTorch's proj_size must be smaller than its hidden_size")
        biased = "bias_ih" in given or "bias_hh" in given or not _takes(layer, "bias")
        options = {
            **({"num_layers": stack.layers} if stack.layers > 1 else {}),
            **({"bidirectional": True} if len(stack.reversals) > 1 else {}),
            **({"proj_size": size} if size else {}),
            **({} if biased else {"bias": False}),
            **({} if activation == "tanh" else {"nonlinearity": activation}),
        }
        module = _built(layer, x.shape[1], stack.width, x.dtype, x.device, **options)
        return _call(module, stack, batch, _parameters(stack, given, biased), given)

    absent = ("peepholes", "gate_clip", "cell_clip", "input_forget", "reset_after", "x")
    names = [tensor.name for tensor in SIGNATURES[op].inputs if tensor.name not in absent]
    names += ["direction", *["activation"] * (op == "rnn_layer")]
    defaults, empty = SIGNATURES[op].defaults, inspect.Parameter.empty
    leading = list(python_signature(function).parameters.values())[:2]
    keywords = [
        inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY, default=defaults.get(n, empty)) for n in names
    ]
    vars(function)["__signature__"] = inspect.Signature([*leading, *keywords])
    return function


def layer_limits(op: str, layer: Any) -> dict[str, Any]:
    limits: dict[str, Any] = {"empty_sequences": (False,), "direction": ("forward", "bidirectional")}
    limits |= {"activation": ("tanh", "relu")} if op == "rnn_layer" else {}
    for argument, (key, value) in _NEEDS.items():
        if not _takes(layer, argument) and (key in limits or key in SIGNATURES[op].tensors):
            limits[key] = (value,)
    return limits


def _takes(layer: Any, argument: str) -> bool:
    parameters = python_signature(layer).parameters
    return argument in parameters or any(p.kind == p.VAR_KEYWORD for p in parameters.values())


@lru_cache(maxsize=2)
def _built(layer: Any, inputs: int, width: int, dtype: Any, device: Any, **options: Any) -> Any:
    return layer(inputs, width, **options).to(device, dtype)


def _parameters(stack: Stack, given: Mapping[str, Any], biased: bool) -> dict[str, Any]:
    """By PyTorch's names. It has both biases or neither."""
    zeros = given["weight_hh"].new_zeros(given["weight_hh"].shape[:2])
    own = {name: given.get(name, zeros) for name in ("bias_ih", "bias_hh") if biased}
    own |= {name: given[name] for name in ("weight_hh", "weight_hr") if name in given}
    parameters = {}
    for layer in range(stack.layers):
        for number, is_reverse, _ in stack.passes_of(layer):
            (source, place), suffix = stack.input_weight(number), f"_l{layer}{'_reverse' * is_reverse}"
            parameters[f"weight_ih{suffix}"] = given[source][place]
            parameters |= {name + suffix: tensor[number] for name, tensor in own.items()}
    return parameters


def _call(
    module: Any, stack: Stack, x: LoDTensor, parameters: dict[str, Any], given: Mapping[str, Any]
) -> Any:
    held = [name for name, _ in module.named_parameters()]
    # A class that holds a layer has its parameters behind a prefix.
    names = {name.rpartition(".")[2]: name for name in held}
    if missing := [name for name in parameters if name not in names]:
        raise TypeError(
            f"{type(module).__name__} has no parameter {missing[0]}; it has {', '.join(held) or 'none'}"
        )
    states = [
        given[name].transpose(0, 1).contiguous()
        if name in given
        else x.data.new_zeros(stack.passes, len(x.lengths), size)
        for name, size in stack.states.items()
    ]
    initial = (
        [] if given.keys().isdisjoint(stack.states) else [tuple(states) if len(states) > 1 else states[0]]
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "RNN module weights are not part|LSTM with projections is not")
        by_own_name = {names[name]: tensor for name, tensor in parameters.items()}
        rows, last = torch.func.functional_call(module, by_own_name, (to_packed(x), *initial))
    return from_packed(rows).data, *(state.transpose(0, 1) for state in (last if len(states) > 1 else [last]))


def wrap_layers(
    *,
    lstm: Any = None,
    gru: Any = None,
    rnn: Any = None,
    device: Any = "cpu",
    dtypes: Sequence[str] = ("float32", "float64"),
    supports: Mapping[str, Mapping[str, Any]] | None = None,
    precision: Mapping[str, str] | None = None,
) -> Any:
    """A backend for `lstm_layer`, `gru_layer` and `rnn_layer`, from classes like `torch.nn.LSTM`, `GRU` and `RNN`.

        backend = wrap_layers(lstm=MyLSTM, device="cuda")

    A class is built from the input and the hidden size, with PyTorch's keywords where a case needs them. It has
    PyTorch's names for its parameters, and is called with a `PackedSequence` and any initial state. What its
    constructor has no keyword for is unsupported. The other arguments are as for `wrap`.
    """
    given = {"lstm_layer": lstm, "gru_layer": gru, "rnn_layer": rnn}
    if not (layers := {op: layer for op, layer in given.items() if layer is not None}):
        raise BackendError(
            "wrap_layers was given no layer; expected for example wrap_layers(lstm=torch.nn.LSTM)"
        )
    for op, layer in layers.items():
        if isinstance(layer, torch.nn.Module) or not callable(layer):
            raise BackendError(
                f"{op.removesuffix('_layer')} is of type {type(layer).__name__}; expected a class, since every "
                "case has other sizes"
            )
    limits = dict(supports or {})
    limits |= {op: layer_limits(op, layer) | dict(limits.get(op, {})) for op, layer in layers.items()}
    functions = {op: layer_function(op, layer) for op, layer in layers.items()}
    return Wrapped(functions, device, dtypes=dtypes, supports=limits, precision=precision)
