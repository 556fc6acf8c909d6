"""An operator is written once, as its `_vjp`. Its forward and `_grad` functions follow from that."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from lodcheck.reference.arguments import Precision, Shape
from lodcheck.reference.lod_tensor import Array

Arguments = ParamSpec("Arguments")
Outputs = TypeVar("Outputs")
Grads = Mapping[str, Any]
Gradients = dict[str, Array]
# A pullback owns what it needs: it may be called many times, and after the inputs or outputs have changed.
Pullback = Callable[[Grads], Gradients]


def quiet(function: Callable[Arguments, Outputs]) -> Callable[Arguments, Outputs]:
    """Without floating-point warnings: `exp` overflows by design, and non-finite values are passed on."""
    return np.errstate(all="ignore")(function)


def forward_of(vjp: Callable[Arguments, tuple[Outputs, Pullback]]) -> Callable[Arguments, Outputs]:
    @wraps(vjp)
    def forward(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Outputs:
        return vjp(*args, **kwargs)[0]

    _rename(forward, vjp, "")
    return forward


def gradient_of(
    vjp: Callable[Arguments, tuple[Any, Pullback]],
) -> Callable[..., Gradients]:
    @wraps(vjp)
    def gradient(grads: Grads, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Gradients:
        return vjp(*args, **kwargs)[1](grads)

    grads = inspect.Parameter("grads", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    _rename(gradient, vjp, "_grad", grads)
    return gradient


def _rename(function: Any, vjp: Any, suffix: str, *leading: inspect.Parameter) -> None:
    function.__name__ = function.__qualname__ = vjp.__name__.removesuffix("_vjp") + suffix
    function.__doc__ = f"As `lodcheck.reference.{function.__name__}`."
    parameters = [*leading, *inspect.signature(vjp).parameters.values()]
    function.__signature__ = inspect.Signature(parameters)


def pullback_of(
    precision: Precision,
    shape: Shape,
    backward: Callable[[Array], Gradients],
    outputs: Sequence[str] = ("out",),
) -> Pullback:
    """The pullback of an operator whose first output alone has a gradient. `backward` is in the working dtype."""

    @quiet
    def pullback(grads: Grads) -> Gradients:
        gradients = backward(precision.read_grad(grads, shape, outputs))
        return {name: precision.round(gradient) for name, gradient in gradients.items()}

    return pullback
