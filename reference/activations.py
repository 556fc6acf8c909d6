"""The activations, as operators and as the attributes of the recurrent operators."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lodcheck.reference.arguments import Precision, check_flag, read_choice, read_number
from lodcheck.reference.lod_tensor import Array, like
from lodcheck.reference.signature import Scope, Tensor, signed

_ANY = Tensor(Scope.ELEMENTS, (..., "width"))
_FAR = 800  # beyond it exp(-|x|) is 0 in every dtype, so holding x there spares the product of 0 and infinity
_SATURATED = 80.0  # beyond it a sigmoid is 1 in every dtype, and up to it exp stays within float32


@dataclass(frozen=True)
class Activation:
    """An element-wise function and its derivative, both of the function's input.

    The recurrent operators take one wherever they take an activation's name:

    >>> cube = Activation(lambda x: x**3, lambda x: 3 * x**2)
    """

    function: Callable[[Array], Array]
    derivative: Callable[[Array], Array]


def _held(x: Array, low: Any, high: Any) -> Array:
    """np.clip takes twice as long on the few values of a step."""
    result: Array = np.minimum(np.maximum(x, low), high)
    return result


def _sigmoid(x: Array) -> Array:
    growth = np.exp(np.minimum(x, _SATURATED))
    result: Array = growth / (1.0 + growth)
    return result


def _sigmoid_derivative(x: Array) -> Array:
    decay = np.exp(-abs(x))
    result: Array = decay / np.square(1.0 + decay)
    return result


def _tanh_derivative(x: Array) -> Array:
    decay = np.square(np.exp(-abs(x)))  # unlike 1 - tanh², this keeps its digits in the tails
    result: Array = 4.0 * decay / np.square(1.0 + decay)
    return result


def _normal_share(x: Array) -> Array:
    """Of the standard normal distribution, below x. Unlike 1 + erf, erfc keeps its digits in the lower tail."""
    tails = np.fromiter(map(math.erfc, np.ravel(-x / math.sqrt(2)).tolist()), float, x.size)
    return np.asarray(tails.reshape(x.shape) / 2, x.dtype)


def _normal_density(x: Array) -> Array:
    return np.asarray(np.exp(-x * x / 2) / math.sqrt(2 * math.pi))


def _self_gated(gate: Callable[[Array], Array], gate_slope: Callable[[Array], Array]) -> Activation:
    """x * gate(x)."""

    def derivative(x: Array) -> Array:
        near = _held(x, -_FAR, _FAR)
        return np.asarray(gate(near) + near * gate_slope(near))

    return Activation(lambda x: np.maximum(x, -_FAR) * gate(_held(x, -_FAR, _FAR)), derivative)


def _gelu(approximate: bool = False) -> Activation:
    check_flag("approximate", approximate)
    if not approximate:
        return _self_gated(_normal_share, _normal_density)
    # (1 + tanh(u)) / 2 is sigmoid(2u).
    scale, cubic = 2 * math.sqrt(2 / math.pi), 0.044715
    return _self_gated(
        lambda x: _sigmoid(scale * (x + cubic * x**3)),
        lambda x: _sigmoid_derivative(scale * (x + cubic * x**3)) * scale * (1 + 3 * cubic * x**2),
    )


def _softsign(x: Array) -> Array:
    finite = _held(x, np.finfo(x.dtype).min, np.finfo(x.dtype).max)
    return np.asarray(finite / (1 + np.abs(finite)))


def _between(x: Array, low: float, high: float) -> Array:
    """1 strictly inside, and 0 elsewhere."""
    return np.asarray(np.heaviside(x - low, 0) * np.heaviside(high - x, 0))


def clipping(low: float, high: float) -> Activation:
    return Activation(lambda x: _held(x, low, high), lambda x: _between(x, low, high))


def composed(outer: Activation, inner: Activation) -> Activation:
    return Activation(
        lambda x: outer.function(inner.function(x)),
        lambda x: outer.derivative(inner.function(x)) * inner.derivative(x),
    )


def _elu(alpha: float = 1.0) -> Activation:
    alpha = read_number("alpha", alpha)
    return Activation(
        lambda x: np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0))),
        lambda x: np.where(x > 0, 1, alpha * np.exp(np.minimum(x, 0))),
    )


def _leaky_relu(alpha: float = 0.01) -> Activation:
    alpha = read_number("alpha", alpha)
    return Activation(
        lambda x: np.maximum(x, 0) + (alpha * np.minimum(x, 0) if alpha else 0),
        lambda x: np.heaviside(x, 0) + alpha * np.heaviside(-x, 1),
    )


def _hard_sigmoid(alpha: float = 0.2, beta: float = 0.5) -> Activation:
    alpha, beta = read_number("alpha", alpha), read_number("beta", beta)
    line = Activation(lambda x: alpha * (x if alpha else np.sign(x)) + beta, lambda x: np.full_like(x, alpha))
    return composed(clipping(0, 1), line)


# As the recurrent operators name them: each with its default attributes.
ACTIVATIONS: Mapping[str, Activation] = {
    "identity": Activation(np.copy, np.ones_like),
    "sigmoid": Activation(_sigmoid, _sigmoid_derivative),
    "tanh": Activation(np.tanh, _tanh_derivative),
    "relu": Activation(lambda x: np.maximum(x, 0), lambda x: np.heaviside(x, 0)),
    "gelu": _gelu(),
    "silu": _self_gated(_sigmoid, _sigmoid_derivative),
    "softplus": Activation(lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))), _sigmoid),
    "softsign": Activation(_softsign, lambda x: (1 / (1 + np.abs(x))) ** 2),
    "relu6": clipping(0, 6),
    "elu": _elu(),
    "leaky_relu": _leaky_relu(),
    "hard_sigmoid": _hard_sigmoid(),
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


def _forward(activation: Activation, x: Any) -> Any:
    precision = Precision("x", x)
    return like(x, precision.round(activation.function(precision.read("x", x))))


def _backward(activation: Activation, grads: Mapping[str, Any], x: Any) -> dict[str, Array]:
    precision = Precision("x", x)
    values = precision.read("x", x)
    d_out = precision.read_grad(grads, values.shape)
    return {"x": precision.round(d_out * activation.derivative(values))}


@signed({"x": _ANY}, {"out": _ANY})
def identity(x: Any) -> Any:
    """A copy of `x`, an array or a LoDTensor."""
    return _forward(ACTIVATIONS["identity"], x)


@signed({"x": _ANY}, {"out": _ANY.but(within=(0, 1))})
def sigmoid(x: Any) -> Any:
    """1 / (1 + exp(-x)) of an array or a LoDTensor, with no clamp and no overflow."""
    return _forward(ACTIVATIONS["sigmoid"], x)


@signed({"x": _ANY}, {"out": _ANY.but(within=(-1, 1))})
def tanh(x: Any) -> Any:
    """The hyperbolic tangent of an array or a LoDTensor."""
    return _forward(ACTIVATIONS["tanh"], x)


@signed({"x": _ANY}, {"out": _ANY})
def relu(x: Any) -> Any:
    """max(x, 0) of an array or a LoDTensor. NaN gives NaN."""
    return _forward(ACTIVATIONS["relu"], x)


@signed({"x": _ANY}, {"out": _ANY})
def gelu(x: Any, *, approximate: bool = False) -> Any:
    """x times the standard normal share below x; with `approximate`, the usual formula in tanh."""
    return _forward(_gelu(approximate), x)


@signed({"x": _ANY}, {"out": _ANY})
def silu(x: Any) -> Any:
    """x * sigmoid(x), also called swish."""
    return _forward(ACTIVATIONS["silu"], x)


@signed({"x": _ANY}, {"out": _ANY.but(within=(0, math.inf))})
def softplus(x: Any) -> Any:
    """log(1 + exp(x)), with no threshold and no overflow."""
    return _forward(ACTIVATIONS["softplus"], x)


@signed({"x": _ANY}, {"out": _ANY.but(within=(-1, 1))})
def softsign(x: Any) -> Any:
    """x / (1 + |x|)."""
    return _forward(ACTIVATIONS["softsign"], x)


@signed({"x": _ANY}, {"out": _ANY.but(within=(0, 6))})
def relu6(x: Any) -> Any:
    """x held between 0 and 6."""
    return _forward(ACTIVATIONS["relu6"], x)


@signed({"x": _ANY}, {"out": _ANY})
def elu(x: Any, *, alpha: float = 1.0) -> Any:
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere."""
    return _forward(_elu(alpha), x)


@signed({"x": _ANY}, {"out": _ANY})
def leaky_relu(x: Any, *, alpha: float = 0.01) -> Any:
    """x where it is positive, and alpha * x elsewhere."""
    return _forward(_leaky_relu(alpha), x)


@signed({"x": _ANY}, {"out": _ANY.but(within=(0, 1))})
def hard_sigmoid(x: Any, *, alpha: float = 0.2, beta: float = 0.5) -> Any:
    """alpha * x + beta, held between 0 and 1."""
    return _forward(_hard_sigmoid(alpha, beta), x)


def identity_grad(grads: Mapping[str, Any], x: Any) -> dict[str, Array]:
    """The gradient of `identity`: `{"out": upstream}` to `{"x": gradient}`."""
    return _backward(ACTIVATIONS["identity"], grads, x)


def sigmoid_grad(grads: Mapping[str, Any], x: Any) -> dict[str, Array]:
    """The gradient of `sigmoid`: `{"out": upstream}` to `{"x": gradient}`."""
    return _backward(ACTIVATIONS["sigmoid"], grads, x)


def tanh_grad(grads: Mapping[str, Any], x: Any) -> dict[str, Array]:
    """The gradient of `tanh`: `{"out": upstream}` to `{"x": gradient}`."""
    return _backward(ACTIVATIONS["tanh"], grads, x)


def relu_grad(grads: Mapping[str, Any], x: Any) -> dict[str, Array]:
    """The gradient of `relu`: `{"out": upstream}` to `{"x": gradient}`. The derivative at 0 is 0."""
    return _backward(ACTIVATIONS["relu"], grads, x)


def gelu_grad(grads: Mapping[str, Any], x: Any, *, approximate: bool = False) -> dict[str, Array]:
    """The gradient of `gelu`."""
    return _backward(_gelu(approximate), grads, x)


def silu_grad(grads: Mapping[str, Any], x: Any) -> dict[str, Array]:
    """The gradient of `silu`."""
    return _backward(ACTIVATIONS["silu"], grads, x)


def softplus_grad(grads: Mapping[str, Any], x: Any) -> dict[str, Array]:
    """The gradient of `softplus`."""
    return _backward(ACTIVATIONS["softplus"], grads, x)


def softsign_grad(grads: Mapping[str, Any], x: Any) -> dict[str, Array]:
    """The gradient of `softsign`."""
    return _backward(ACTIVATIONS["softsign"], grads, x)


def relu6_grad(grads: Mapping[str, Any], x: Any) -> dict[str, Array]:
    """The gradient of `relu6`."""
    return _backward(ACTIVATIONS["relu6"], grads, x)


def elu_grad(grads: Mapping[str, Any], x: Any, *, alpha: float = 1.0) -> dict[str, Array]:
    """The gradient of `elu`."""
    return _backward(_elu(alpha), grads, x)


def leaky_relu_grad(grads: Mapping[str, Any], x: Any, *, alpha: float = 0.01) -> dict[str, Array]:
    """The gradient of `leaky_relu`."""
    return _backward(_leaky_relu(alpha), grads, x)


def hard_sigmoid_grad(
    grads: Mapping[str, Any], x: Any, *, alpha: float = 0.2, beta: float = 0.5
) -> dict[str, Array]:
    """The gradient of `hard_sigmoid`."""
    return _backward(_hard_sigmoid(alpha, beta), grads, x)
