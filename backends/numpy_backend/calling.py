"""What the `_vjp` functions of this backend share."""

from collections.abc import Callable, Mapping, Sequence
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
