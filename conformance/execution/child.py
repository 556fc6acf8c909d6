"""Starting, watching and ending a child process."""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any

from lodcheck.backends.neighbours import path_without_folders
from lodcheck.conformance.errors import UsageError
from lodcheck.conformance.execution.channel import Channel as Channel
from lodcheck.conformance.execution.channel import connected_pair

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_PR_SET_PDEATHSIG = 1
_LOG_LIMIT = 20_000  # bytes: a stack dump, and the last words before it
_POLL_SECONDS = 0.01


def require_processes() -> None:
    if not hasattr(os, "killpg"):
        raise UsageError(
            "this needs worker processes, which need a POSIX system such as Linux, macOS or WSL. Without one, "
            "`run --in-process`, `export`, `verify` and `report` work"
        )


class Silent(Exception):
    """The child did not answer in time."""


class Gone(Exception):
    """The child's end of the connection is closed."""


class Child:
    """A process in a session of its own, so that Ctrl-C reaches only the parent, which ends it in good order.

    The end of what it prints is kept in `log`, unless `output` names a file, or is None for the parent's own.
    `threads` sizes its thread pools. The default is the user's setting, or else 1: processes are many.
    `variables` are further defaults for its environment.
    """

    def __init__(
        self,
        command: Sequence[str],
        *,
        output: Any = subprocess.PIPE,
        threads: int | None = None,
        variables: Mapping[str, str] | None = None,
        **popen_options: Any,
    ) -> None:
        require_processes()
        pools = dict.fromkeys(_THREAD_VARIABLES, str(threads or 1))
        environment = {**(variables or {}), **os.environ}
        self.log = b""
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=None if output is None else subprocess.STDOUT,
            start_new_session=True,
            env=environment | pools if threads else pools | environment,
            **popen_options,
        )
        self._pipe = self.process.stdout
        self._ended = False
        # However this process dies, the pipe closes, and what the child started does not stay behind.
        self._undertaker = subprocess.Popen(
            ["/bin/sh", "-c", f"read line; kill -s KILL -- -{self.process.pid}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def wait(self, seconds: float) -> int | None:
        """The child's exit code, or None if it still runs after so long."""
        deadline = time.monotonic() + seconds
        while self.process.poll() is None and time.monotonic() < deadline:
            self._watch([], _POLL_SECONDS)
        return self.process.returncode

    def interrupt(self) -> None:
        """Interrupts the child, as Ctrl-C would in a terminal of its own."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGINT)

    def end(self, grace: float = 0.0) -> int:
        """Let it finish for `grace` seconds, then kill it and all that it started. Returns its exit code."""
        if self._ended:  # its process id may be another's by now
            return self.process.wait()
        self.wait(grace)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self._ended = True
        with self._undertaker:
            self._undertaker.kill()
        self._watch([], 0)
        self._close_pipe()
        return self.process.wait()

    def _watch(self, connections: list[Connection], seconds: float) -> bool:
        """Whether a message is ready. Reads output, so that a chatty child neither blocks nor fills a disk."""
        sources: list[Any] = [*connections, self._pipe] if self._pipe else connections
        watched = select.poll()
        for source in sources:
            watched.register(source, select.POLLIN)
        ready = dict(watched.poll(1000 * seconds))
        if self._pipe and self._pipe.fileno() in ready:
            chunk = os.read(self._pipe.fileno(), 1 << 16)
            self.log = (self.log + chunk)[-_LOG_LIMIT:]
            if not chunk:
                self._close_pipe()
        return any(connection.fileno() in ready for connection in connections)

    def _close_pipe(self) -> None:
        if self._pipe:
            self._pipe.close()
        self._pipe = None


class PythonChild(Child):
    """Runs `module.main(connection)` in an interpreter that imports as this one does, and dies with it."""

    def __init__(self, module: str, **options: Any) -> None:
        require_processes()
        self.connection, theirs = connected_pair()
        # What is imported stays, so collecting among it would be time lost, then and later.
        code = (
            f"import gc, sys; gc.disable(); sys.path[:] = {path_without_folders()!r}; "
            f"from {__name__} import Channel, die_with_parent; die_with_parent(); "
            f"from {module} import main; gc.freeze(); gc.enable(); main(Channel({theirs.fileno()}))"
        )
        with theirs:
            command = [sys.executable, "-X", "faulthandler", "-c", code]
            super().__init__(command, pass_fds=[theirs.fileno()], **options)

    def send(self, message: Any) -> None:
        with contextlib.suppress(OSError):  # if it is dead, `receive` will say so
            self.connection.send(message)

    def receive(self, seconds: float, connection: Connection | None = None) -> Any:
        """The next message, from the child or over `connection` from a fork of it. Raises `Silent` or `Gone`."""
        connection = connection or self.connection
        deadline = time.monotonic() + seconds
        while not self._watch([connection], min(max(deadline - time.monotonic(), 0), 3600)):
            if time.monotonic() >= deadline:
                raise Silent
        try:
            return connection.recv()
        except (EOFError, OSError):
            raise Gone from None

    def end(self, grace: float = 0.0) -> int:
        self.connection.close()
        return super().end(grace)


def cause_of_death(code: int) -> str:
    names = {number.value: number.name for number in signal.Signals}
    return f"exit status {code}" if code >= 0 else names.get(-code, f"signal {-code}")


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
