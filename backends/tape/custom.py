"""Functions beyond numpy's: `erf`, and any that comes with its own derivative."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from lodcheck.backends.tape import elementwise_rules
from lodcheck.backends.tape.arithmetic import Arithmetic, Back
from lodcheck.backends.tape.errors import TapeError
from lodcheck.backends.tape.variable import Variable, apply, flat, origin_of, plain
from lodcheck.reference.arguments import is_float
from lodcheck.reference.interception import intercepted_by
from lodcheck.reference.lod_tensor import Array


def erf(x: Any) -> Any:
    """The error function of an array or a Variable.

    >>> erf([0.0, 1.0]).round(4)
    array([0.    , 0.8427])
    """
    return apply(elementwise_rules.RULES[elementwise_rules.erf], x)


def with_gradient(backward: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorate a function from plain arrays to one array, so that the tape differentiates it with `backward`.

    `backward(upstream, result, *args, **kwargs)` returns the gradient of the first argument, or a tuple with one
    for each positional argument, where None stands for zeros. Keyword arguments get no gradient.

    >>> from lodcheck.backends.tape import Tape
    >>> @with_gradient(lambda upstream, result, x: upstream)
    ... def straight_through(x):
    ...     return np.round(x)
    >>> run = Tape().run(lambda p: straight_through(p["x"]).sum(), {"x": [0.25, 1.75]})
    >>> run.loss, run.gradients()["x"].tolist()
    (2.0, [1.0, 1.0])
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            name = getattr(function, "__name__", "the function")
            nested = [arg for arg in args if isinstance(arg, list | tuple)]
            if any(map(origin_of, flat([*nested, *kwargs.values()]))):
                raise TapeError(
                    f"{name} got a Variable by keyword or in a list, which would lose its gradient",
                    "pass it as a positional argument of its own",
                )
            options = {key: plain(v) if isinstance(v, Variable) else v for key, v in kwargs.items()}
            if not any(isinstance(arg, Variable) for arg in args):
                return function(*args, **options)
            return apply(
                lambda arithmetic, *arrays: _run(name, function, backward, arithmetic, arrays, options), *args
            )

        return call

    return decorate


def _run(
    name: str,
    function: Any,
    backward: Any,
    arithmetic: Arithmetic,
    args: tuple[Any, ...],
    options: dict[str, Any],
) -> tuple[Any, Back]:
    # Both functions get copies, since other steps keep these arrays for their own gradients.
    with intercepted_by(None):
        returned = function(*map(plain, args), **options)
    if isinstance(returned, tuple | dict):
        raise TapeError(f"{name} returned several values", "return one array, or write a function for each")
    out = np.array(returned)
    out = arithmetic.rounded(out) if is_float(out.dtype) else out
    latest: list[Any] = [None, ()]  # the tape asks for one operand's gradient at a time

    def back(d: Array, k: int) -> Any:
        if latest[0] is not d:
            with intercepted_by(None):
                gradients = backward(d.copy(), out.copy(), *map(plain, args), **options)
            latest[:] = d, gradients if isinstance(gradients, tuple) else (gradients,)
        if k >= len(latest[1]):
            raise TapeError(
                f"the derivative of {name} returned nothing for argument {k + 1}",
                "return a tuple with a gradient, or None, for each positional argument",
            )
        gradient = np.zeros_like(args[k]) if latest[1][k] is None else np.array(latest[1][k], args[k].dtype)
        if gradient.shape != args[k].shape:
            raise TapeError(
                f"the derivative of {name} returned shape {gradient.shape} for argument {k + 1}",
                f"return that argument's shape, {args[k].shape}",
            )
        return arithmetic.rounded(gradient)

    return out, back
