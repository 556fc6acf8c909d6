"""A definition runs in the suite's own process, so a timer has to stop one that never returns."""

import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import TypeVar

T = TypeVar("T")

DEFAULT_TIMEOUT, IMPORT_TIMEOUT = 30.0, 120.0  # seconds, for backends too
# A timeout may suit a fast kernel only, or be more than a timer holds.
_SHORTEST, _LONGEST = 2.0, 1e8  # seconds
_AGAIN = 0.1  # seconds, in case a bare `except` has swallowed the interruption
_timeout: ContextVar[float | None] = ContextVar("timeout", default=None)


class NoResult(BaseException):
    """Raised inside the definition. It is no `Exception`, so that the definition's own handlers let it pass."""


@contextmanager
def definitions_within(timeout: float) -> Iterator[None]:
    """Sets a time limit for definitions. Outside it, as when a user calls a definition directly, there is none."""
    if not _is_timer_free():
        yield
        return
    token, handler = _timeout.set(max(timeout, _SHORTEST)), signal.signal(signal.SIGALRM, _interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGALRM, handler)
        _timeout.reset(token)


def supervised(call: Callable[[], T], more_seconds: float = 0.0) -> T:
    """Runs a definition's own code. Restores the working folder, and raises `NoResult` once the time is over."""
    timeout, folder = _timeout.get(), os.getcwd()
    limit = min(timeout + more_seconds, _LONGEST) if timeout and _is_timer_free() else 0
    try:
        if limit:
            signal.setitimer(signal.ITIMER_REAL, limit, _AGAIN)
        return _interruptible(call)
    except NoResult as stop:
        if limit:  # or else it is that of a definition which has called this one
            stop.args = (f"no result within the timeout of {limit:.3g} s",)
        raise
    finally:
        if limit:
            signal.setitimer(signal.ITIMER_REAL, 0)
        os.chdir(folder)


def _interruptible(call: Callable[[], T]) -> T:
    """The timer raises only beneath this frame, so a repeat cannot hit the code that stops the timer."""
    return call()


def _interrupt(_: int, frame: FrameType | None) -> None:
    is_inside = any(each.f_code is _interruptible.__code__ for each, _ in traceback.walk_stack(frame))
    if is_inside and sys.gettrace() is None:  # a debugger may take as long as it likes
        raise NoResult


def _is_timer_free() -> bool:
    """It needs POSIX and the main thread. One that runs is another's limit, such as pytest-timeout's."""
    has_timer = hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
    return has_timer and not any(signal.getitimer(signal.ITIMER_REAL))
