"""The four activations, as operators and as the attributes of the recurrent operators."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lodcheck.reference.arguments import Precision, read_choice
from lodcheck.reference.lod_tensor import Array, like
from lodcheck.reference.signature import Scope, Tensor, signed

_ANY = Tensor(Scope.ELEMENTS, (..., "width"))


@dataclass(frozen=True)
class Activation:
    """An element-wise function and its derivative, both of the function's input.

    `lstm` and `gru` take one wherever they take an activation's name:

    >>> softsign = Activation(lambda x: x / (1 + abs(x)), lambda x: 1 / (1 + abs(x)) ** 2)
    """

    function: Callable[[Array], Array]
    derivative: Callable[[Array], Array]


def _sigmoid(x: Array) -> Array:
    decay = np.exp(-np.abs(x))  # at most 1, so nothing overflows
    result: Array = np.where(x >= 0, 1, decay) / (1 + decay)
    return result


def _sigmoid_derivative(x: Array) -> Array:
    decay = np.exp(-np.abs(x))
    result: Array = decay / (1 + decay) ** 2
    return result


def _tanh_derivative(x: Array) -> Array:
    decay = np.exp(-np.abs(x)) ** 2  # unlike 1 - tanh², this keeps its digits in the tails
    result: Array = 4 * decay / (1 + decay) ** 2
    return result


ACTIVATIONS: Mapping[str, Activation] = {
    "identity": Activation(np.copy, np.ones_like),
    "sigmoid": Activation(_sigmoid, _sigmoid_derivative),
    "tanh": Activation(np.tanh, _tanh_derivative),
    "relu": Activation(lambda x: np.maximum(x, 0), lambda x: np.heaviside(x, 0)),
}


def read_activation(name: str, value: Any) -> Activation:
    if callable(getattr(value, "function", None)) and callable(getattr(value, "derivative", None)):
        return Activation(value.function, value.derivative)
    if not isinstance(value, str):
        raise TypeError(
            f"{name} is {value!r}; expected one of {', '.join(ACTIVATIONS)}, "
            "or an Activation(function, derivative)"
        )
    return ACTIVATIONS[read_choice(name, value, ACTIVATIONS)]


def _forward(activation: str, x: Any) -> Any:
    precision = Precision("x", x)
    return like(x, precision.round(ACTIVATIONS[activation].function(precision.read("x", x))))


def _backward(activation: str, grads: Mapping[str, Any], x: Any) -> dict[str, Array]:
    precision = Precision("x", x)
    values = precision.read("x", x)
    d_out = precision.read_grad(grads, values.shape)
    return {"x": precision.round(d_out * ACTIVATIONS[activation].derivative(values))}


@signed({"x": _ANY}, {"out": _ANY})
def identity(x: Any) -> Any:
    """A copy of `x`, an array or a LoDTensor."""
    return _forward("identity", x)


@signed({"x": _ANY}, {"out": _ANY.but(within=(0, 1))})
def sigmoid(x: Any) -> Any:
    """1 / (1 + exp(-x)) of an array or a LoDTensor, with no clamp and no overflow."""
    return _forward("sigmoid", x)


@signed({"x": _ANY}, {"out": _ANY.but(within=(-1, 1))})
def tanh(x: Any) -> Any:
    """The hyperbolic tangent of an array or a LoDTensor."""
    return _forward("tanh", x)


@signed({"x": _ANY}, {"out": _ANY})
def relu(x: Any) -> Any:
    """max(x, 0) of an array or a LoDTensor. NaN gives NaN."""
    return _forward("relu", x)


def identity_grad(grads: Mapping[str, Any], x: Any) -> dict[str, Array]:
    """The gradient of `identity`: `{"out": upstream}` to `{"x": gradient}`."""
    return _backward("identity", grads, x)


def sigmoid_grad(grads: Mapping[str, Any], x: Any) -> dict[str, Array]:
    """The gradient of `sigmoid`: `{"out": upstream}` to `{"x": gradient}`."""
    return _backward("sigmoid", grads, x)


def tanh_grad(grads: Mapping[str, Any], x: Any) -> dict[str, Array]:
    """The gradient of `tanh`: `{"out": upstream}` to `{"x": gradient}`."""
    return _backward("tanh", grads, x)


def relu_grad(grads: Mapping[str, Any], x: Any) -> dict[str, Array]:
    """The gradient of `relu`: `{"out": upstream}` to `{"x": gradient}`. The derivative at 0 is 0."""
    return _backward("relu", grads, x)
