"""The command's signals and standard streams. Neither may cost a run its verdict."""

import errno
import io
import math
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

# A scheduler's SIGTERM and a closing terminal's SIGHUP keep the results so far, as Ctrl-C does.
_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT") if hasattr(signal, name)
]
_SECONDS_TO_SAVE = 10
_deaf_until = -math.inf


def stop_on_signals() -> None:
    for number in _SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as nohup leaves SIGHUP
            signal.signal(number, _interrupt)


def hold_signals() -> None:
    """Holds signals back while results are saved. They often come in pairs, and the second would lose the results."""
    global _deaf_until
    _deaf_until = time.monotonic() + _SECONDS_TO_SAVE


def _interrupt(*_: object) -> None:
    if time.monotonic() >= _deaf_until:
        hold_signals()
        raise KeyboardInterrupt


class _Stream(io.FileIO):
    """Remembers that a write failed, and does not raise."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno != errno.EPIPE:  # `| head` has all that it wanted
                self.error = error
                with suppress(OSError):
                    os.write(2, data)
            return len(data)


@contextmanager
def forgiving_streams() -> Iterator[None]:
    """What standard output cannot take goes to standard error, and an exit status of 0 becomes 2."""
    output = _replaced("stdout")
    _replaced("stderr")
    try:
        yield
    except SystemExit as ending:
        if output:
            sys.stdout.flush()
            if output.error:
                print(f"Error: cannot write to standard output: {output.error.strerror}", file=sys.stderr)
                raise SystemExit(ending.code or 2) from None
        raise


def _replaced(name: str) -> _Stream | None:
    original = getattr(sys, name)
    try:
        stream = _Stream(original.fileno(), "w", closefd=False)
    except (AttributeError, OSError, ValueError):  # it is closed, or is not a file
        return None
    text = io.TextIOWrapper(
        io.BufferedWriter(stream), original.encoding, "backslashreplace", line_buffering=True
    )
    setattr(sys, name, text)
    return stream
