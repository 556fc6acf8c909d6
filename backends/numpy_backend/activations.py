"""The activations, in a form that writes into a given buffer."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lodcheck.reference.arguments import Precision, check_flag, read_choice, read_number
from lodcheck.reference.lod_tensor import Array, like

from .calling import Pullback, pullback_of, quiet
from .normal import normal_share

# In a step loop, converting the Python number 1 would take as long as adding it.
ONE = {kind: np.ones((), kind) for kind in (np.float32, np.float64, np.longdouble)}


class Activation(NamedTuple):
    apply: Callable[[Array, Array], object]  # (x, out); they may be the same array
    slope: Callable[[Array], Array]  # the derivative, as a new array
    of_input: bool = False  # whether `slope` takes the input. Taking the result spares keeping that.

    def slope_at(self, result: Array, given: Any) -> Array:
        return self.slope(given if self.of_input else result)


def held(x: Array, low: float, high: float, out: Array | None = None) -> Array:
    """In a step loop, np.clip takes twice as long."""
    result: Array = np.minimum(np.maximum(x, low), high, out=out)
    return result


def _sigmoid(x: Array, out: Array) -> None:
    denominator = np.negative(x, order="C")  # contiguous, even if x is a block of columns
    np.exp(denominator, denominator)  # where this overflows, 1 / inf gives the right limit
    denominator += ONE[x.dtype.type]
    np.reciprocal(denominator, out)


def _sigmoid_slope(y: Array) -> Array:
    slope: Array = 1 - y
    slope *= y
    return slope


def _tanh_slope(y: Array) -> Array:
    slope: Array = 1 - y * y
    return slope


def _plain(function: Callable[[Array], Any], slope: Callable[[Array], Any]) -> Activation:
    return Activation(lambda x, out: np.copyto(out, function(x)), slope, of_input=True)


def _logistic(x: Array) -> Array:
    result: Array = 1 / (1 + np.exp(-x))
    return result


def _times_gate(gate: Callable[[Array], Array], gate_slope: Callable[[Array], Array]) -> Activation:
    def times(x: Array, factor: Array) -> Array:  # an infinite x gives the limit
        return np.where(factor == 0, 0, x * factor)

    return _plain(lambda x: times(x, gate(x)), lambda x: gate(x) + times(x, gate_slope(x)))


def _gelu(approximate: bool) -> Activation:
    check_flag("approximate", approximate)
    if not approximate:
        return _times_gate(normal_share, lambda x: np.exp(-0.5 * x * x) * (2 * math.pi) ** -0.5)
    scale = math.sqrt(8 / math.pi)

    def gate(x: Array) -> Array:
        return _logistic(scale * x * (1 + 0.044715 * x * x))

    return _times_gate(gate, lambda x: gate(x) * gate(-x) * scale * (1 + 0.134145 * np.minimum(x * x, 1e4)))


def _bounded(low: float, high: float, scale: float = 1.0, shift: float = 0.0) -> Activation:
    def line(x: Array) -> Array:
        return (x if scale else np.sign(x)) * scale + shift

    return _plain(
        lambda x: held(line(x), low, high),
        lambda x: ((line(x) > low) & (line(x) < high)) * x.dtype.type(scale),
    )


def _elu(alpha: float) -> Activation:
    return _plain(
        lambda x: np.where(x > 0, x, alpha * np.expm1(x)), lambda x: np.where(x > 0, 1, alpha * np.exp(x))
    )


def _leaky_relu(alpha: float) -> Activation:
    return _plain(
        lambda x: np.where(x < 0, alpha * x if alpha else 0, x),
        lambda x: np.where(x > 0, 1, x.dtype.type(alpha)),
    )


ACTIVATIONS = {
    "identity": Activation(np.positive, np.ones_like),
    "sigmoid": Activation(_sigmoid, _sigmoid_slope),
    "tanh": Activation(np.tanh, _tanh_slope),
    "relu": Activation(lambda x, out: np.maximum(x, 0, out=out), np.sign),
    "gelu": _gelu(False),
    "silu": _times_gate(_logistic, lambda x: _logistic(x) * _logistic(-x)),
    "softplus": _plain(lambda x: np.logaddexp(x, 0), _logistic),
    "softsign": _plain(
        lambda x: np.where(np.isinf(x), np.sign(x), x / (1 + abs(x))), lambda x: (1 + abs(x)) ** -2
    ),
    "relu6": _bounded(0, 6),
    "elu": _elu(1.0),
    "leaky_relu": _leaky_relu(0.01),
    "hard_sigmoid": _bounded(0, 1, 0.2, 0.5),
}


def read_activation(name: str, value: Any, clip: float | None = None) -> Activation:
    """With its input held between -clip and clip."""
    inner = ACTIVATIONS[read_choice(name, value, ACTIVATIONS)]
    if clip is None:
        return inner

    def slope(x: Array) -> Array:
        result = np.empty_like(x)
        inner.apply(near := held(x, -clip, clip), result)
        return np.asarray(inner.slope_at(result, near) * (abs(x) < clip))

    return Activation(lambda x, out: inner.apply(held(x, -clip, clip), out), slope, of_input=True)


@quiet
def _vjp(activation: Activation, x: Any) -> tuple[Any, Pullback]:
    precision = Precision("x", x)
    values = precision.read("x", x)
    out = np.empty(values.shape, values.dtype)
    activation.apply(np.atleast_1d(values), np.atleast_1d(out))
    kept = values.copy() if activation.of_input else out
    pullback = pullback_of(precision, out.shape, lambda d_out: {"x": d_out * activation.slope(kept)})
    return like(x, out.astype(precision.dtype)), pullback


def _vjp_of(name: str) -> Callable[[Any], tuple[Any, Pullback]]:
    def vjp(x: Any) -> tuple[Any, Pullback]:
        return _vjp(ACTIVATIONS[name], x)

    vjp.__name__ = vjp.__qualname__ = f"{name}_vjp"
    return vjp


identity_vjp, sigmoid_vjp, tanh_vjp, relu_vjp = map(_vjp_of, ("identity", "sigmoid", "tanh", "relu"))
silu_vjp, softplus_vjp, softsign_vjp, relu6_vjp = map(_vjp_of, ("silu", "softplus", "softsign", "relu6"))


def gelu_vjp(x: Any, *, approximate: bool = False) -> tuple[Any, Pullback]:
    return _vjp(_gelu(approximate), x)


def elu_vjp(x: Any, *, alpha: float = 1.0) -> tuple[Any, Pullback]:
    return _vjp(_elu(read_number("alpha", alpha)), x)


def leaky_relu_vjp(x: Any, *, alpha: float = 0.01) -> tuple[Any, Pullback]:
    return _vjp(_leaky_relu(read_number("alpha", alpha)), x)


def hard_sigmoid_vjp(x: Any, *, alpha: float = 0.2, beta: float = 0.5) -> tuple[Any, Pullback]:
    return _vjp(_bounded(0, 1, read_number("alpha", alpha), read_number("beta", beta)), x)
