"""The four activations, in a form that writes into a given buffer."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lodcheck.reference.arguments import Precision, read_choice
from lodcheck.reference.lod_tensor import Array, like

from .calling import Pullback, pullback_of, quiet

# In a step loop, converting the Python number 1 would take as long as adding it.
ONE = {kind: np.ones((), kind) for kind in (np.float32, np.float64, np.longdouble)}


class Activation(NamedTuple):
    apply: Callable[[Array, Array], object]  # (x, out); they may be the same array
    slope: Callable[[Array], Array]  # the derivative, from the activation's result, as a new array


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


ACTIVATIONS = {
    "identity": Activation(np.positive, np.ones_like),
    "sigmoid": Activation(_sigmoid, _sigmoid_slope),
    "tanh": Activation(np.tanh, _tanh_slope),
    "relu": Activation(lambda x, out: np.maximum(x, 0, out=out), np.sign),
}


def read_activation(name: str, value: Any) -> Activation:
    return ACTIVATIONS[read_choice(name, value, ACTIVATIONS)]


def _vjp_of(name: str) -> Callable[[Any], tuple[Any, Pullback]]:
    @quiet
    def vjp(x: Any) -> tuple[Any, Pullback]:
        activation, precision = ACTIVATIONS[name], Precision("x", x)
        values = precision.read("x", x)
        out = np.empty(values.shape, values.dtype)
        activation.apply(np.atleast_1d(values), np.atleast_1d(out))
        pullback = pullback_of(precision, out.shape, lambda d_out: {"x": d_out * activation.slope(out)})
        return like(x, out.astype(precision.dtype)), pullback

    vjp.__name__ = vjp.__qualname__ = f"{name}_vjp"
    return vjp


identity_vjp, sigmoid_vjp, tanh_vjp, relu_vjp = map(_vjp_of, ("identity", "sigmoid", "tanh", "relu"))
