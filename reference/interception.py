"""How the tape takes over the operator calls of a function, so that a model is written only once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Handler = Callable[[str, tuple[Any, ...], dict[str, Any]], Any]  # operator name, args, kwargs

_handler: ContextVar[Handler | None] = ContextVar("lodcheck operator handler", default=None)


def interceptable(operator: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @wraps(operator)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        handler = _handler.get()
        if handler is None:
            return operator(*args, **kwargs)
        return cast(Result, handler(operator.__name__, args, kwargs))

    return call


@contextmanager
def intercepted_by(handler: Handler | None) -> Iterator[None]:
    """Send this thread's operator calls to `handler`; with None, to the reference again."""
    token = _handler.set(handler)
    try:
        yield
    finally:
        _handler.reset(token)
