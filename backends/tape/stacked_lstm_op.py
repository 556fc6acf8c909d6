"""The model as one operator, with flat keywords. A backend's process imports this, and no declaration."""

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from lodcheck import reference
from lodcheck.backends.interface import Backend
from lodcheck.backends.tape import Tape, stacked_lstm
from lodcheck.reference.lod_tensor import Array, LoDTensor

_PARTS = ("embedding", "fc", "lstm", "sequence_pool", "softmax", "cross_entropy")
# No case varies these. They are attributes so that the allowance can add noise to them.
ACTIVATIONS = {"gate_activation": "sigmoid", "cell_activation": "tanh", "candidate_activation": "tanh"}
_OUTPUTS = ("loss", "probabilities")


def _model(parameters: Mapping[str, Any], ids: LoDTensor, label: Array, **others: Any) -> Any:
    """The model with its parameters as keywords, `fc0_weight` for `fc0.weight`, in either dict."""
    activations = {name: others.pop(name) for name in ACTIVATIONS if name in others}
    named = {
        name.replace("_", "."): rows for name, rows in (others | dict(parameters)).items() if rows is not None
    }
    return stacked_lstm.forward(named, ids, label, **activations)


def forward(ids: LoDTensor, label: Array, **arguments: Any) -> Any:
    return _model({}, ids, label, **arguments)


def _vjp(
    tape: Tape, ids: LoDTensor, label: Array, **arguments: Any
) -> tuple[Any, Callable[..., dict[str, Any]]]:
    activations = {name: arguments.pop(name) for name in ACTIVATIONS if name in arguments}
    parameters = {name: rows for name, rows in arguments.items() if rows is not None}
    run = tape.run(_model, parameters, ids, label, **activations)
    return run.outputs, lambda grads: run.gradients([grads.get(name) for name in _OUTPUTS])


def backward(grads: Mapping[str, Array], backend: Any = reference, **arguments: Any) -> dict[str, Any]:
    return _vjp(Tape(backend), **arguments)[1](grads)


def compose(backend: Any) -> SimpleNamespace:
    read = Backend(backend)
    if not all(map(read.has, _PARTS)):
        raise NotImplementedError(f"the model needs {', '.join(_PARTS)}")
    tape = Tape(backend)
    differentiable = all(read.kernel(reference.SIGNATURES[op]).gradient_routes for op in _PARTS)

    def plain(ids: LoDTensor, **arguments: Any) -> Any:
        return tape.run(_model, {}, ids, **arguments).outputs

    def vjp(ids: LoDTensor, **arguments: Any) -> Any:
        return _vjp(tape, ids, **arguments)

    return SimpleNamespace(stacked_lstm=plain, stacked_lstm_vjp=vjp if differentiable else None)
