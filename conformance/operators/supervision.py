"""A definition runs in the suite's own process, so a timer has to stop one that never returns."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

DEFAULT_TIMEOUT, IMPORT_TIMEOUT = 30.0, 120.0  # seconds, for backends too
_SHORTEST, _LONGEST = (
    2.0,
    1e8,
)  # seconds. A timeout may suit a fast kernel only, or be more than a timer holds.
_AGAIN = 0.1  # seconds, in case a bare `except` has swallowed the interruption
_timeout: ContextVar[float | None] = ContextVar("timeout", default=None)


class NoResult(BaseException):
    """Raised inside the definition. It is no `Exception`, so that the definition's own handlers let it pass."""


@contextmanager
def definitions_within(timeout: float) -> Iterator[None]:
    """Outside this, as when a user calls a definition directly, there is no limit."""
    if not _is_timer_free():
        yield
        return
    token, handler = _timeout.set(max(timeout, _SHORTEST)), signal.signal(signal.SIGALRM, _interrupt)
    try:
        yield
    finally:
        # A repeated interruption can keep `supervised` from stopping its timer, and the next would end the process.
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        _timeout.reset(token)


@contextmanager
def supervised(more_seconds: float = 0.0) -> Iterator[None]:
    """Around a definition's own code. Restores the working folder, and raises `NoResult` once the time is over."""
    timeout, folder = _timeout.get(), os.getcwd()
    limit = min(timeout + more_seconds, _LONGEST) if timeout and _is_timer_free() else 0
    try:
        if limit:
            signal.setitimer(signal.ITIMER_REAL, limit, _AGAIN)
        yield
    except NoResult as stop:
        if limit:  # or else it is that of a definition which has called this one
            stop.args = (f"no result within the timeout of {limit:.3g} s",)
        raise
    finally:
        if limit:
            signal.setitimer(signal.ITIMER_REAL, 0)
        os.chdir(folder)


def _interrupt(*_: object) -> None:
    if sys.gettrace() is None:  # a debugger may take as long as it likes
        raise NoResult


def _is_timer_free() -> bool:
    """It needs POSIX and the main thread. One that runs is another's limit, such as pytest-timeout's."""
    has_timer = hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
    return has_timer and not any(signal.getitimer(signal.ITIMER_REAL))
