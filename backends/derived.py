"""An operator is written once, as its `_vjp`. Its forward and `_grad` functions follow from that."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

from lodcheck.reference.signature import python_signature

Arguments = ParamSpec("Arguments")
Outputs = TypeVar("Outputs")

# Not a mark on the function: `functools.wraps` would copy that to a wrapper which does more.
_SOURCES: WeakKeyDictionary[Callable[..., Any], Callable[..., Any]] = WeakKeyDictionary()


def forward_of(vjp: Callable[Arguments, tuple[Outputs, Any]]) -> Callable[Arguments, Outputs]:
    @wraps(vjp)
    def forward(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Outputs:
        return vjp(*args, **kwargs)[0]

    _register(forward, vjp, "")
    return forward


def gradient_of(vjp: Callable[..., tuple[Any, Callable[..., Outputs]]]) -> Callable[..., Outputs]:
    @wraps(vjp)
    def gradient(grads: Mapping[str, Any], *args: Any, **kwargs: Any) -> Outputs:
        return vjp(*args, **kwargs)[1](grads)

    _register(gradient, vjp, "_grad", inspect.Parameter("grads", inspect.Parameter.POSITIONAL_OR_KEYWORD))
    return gradient


def is_derived(function: Any, vjp: Any) -> bool:
    """Whether `function` only calls that very `vjp`, so that to judge both would run the same code twice."""
    function, vjp = (getattr(each, "__func__", each) for each in (function, vjp))
    return inspect.isfunction(function) and function in _SOURCES and _SOURCES[function] is vjp


def _register(function: Any, vjp: Any, suffix: str, *leading: inspect.Parameter) -> None:
    function.__name__ = function.__qualname__ = vjp.__name__.removesuffix("_vjp") + suffix
    function.__doc__ = f"As `lodcheck.reference.{function.__name__}`."
    function.__signature__ = inspect.Signature([*leading, *python_signature(vjp).parameters.values()])
    _SOURCES[function] = vjp
