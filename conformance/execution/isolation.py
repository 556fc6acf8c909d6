"""A backend in a worker process. Its death or silence is a verdict, and the next call gets a new process."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.reduction import send_handle
from typing import Any, TypeVar

from lodcheck.backends import BackendError
from lodcheck.conformance.execution import child, scenarios, worker
from lodcheck.conformance.execution.session import InProcessSession, Session
from lodcheck.conformance.execution.verdict import Failure, Stop
from lodcheck.conformance.operators.case import Case
from lodcheck.reference.lod_tensor import rows_of

T = TypeVar("T")

DEFAULT_TIMEOUT = 30.0
IMPORT_TIMEOUT = 120.0
LARGE_CASE, LARGE_CASE_PATIENCE = 150_000, 10  # input elements; factor on the timeout
LOG_LIMIT = 1500
FORK_EXPENSE, IMPORT_EXPENSE, HANG_EXPENSE = 2, 100, 200


class _Silent(Exception):
    pass


class _Gone(Exception):
    pass


class IsolatedSession(Session):
    isolated = True

    def __init__(self, spec: str, timeout: float) -> None:
        super().__init__(spec)
        self._timeout = timeout
        self._slowest = 0.0
        self._process: subprocess.Popen[bytes] | None = None
        self._connection: Connection | None = None
        self._fork: int | None = None  # the serving process, if that is a fork of `_process`
        self._last_good: tuple[Any, ...] | None = None
        self._log = b""
        self._import()

    def call(self, scenario: Callable[..., T], case: Case, route: str | None, *arguments: Any) -> T:
        request, phase = (scenario, case, route, *arguments), scenarios.phase_of(route)
        large = sum(rows_of(value).size for value in case.inputs.values()) > LARGE_CASE
        limit = min(self._timeout, max(1.0, 5 * self._slowest)) if self.impatient else self._timeout
        limit *= LARGE_CASE_PATIENCE if large else 1
        try:
            reply: T = self._exchange(request, limit)
        except _Silent:
            log = self._output()
            self.expense += HANG_EXPENSE
            self.restart()
            message = f"no result after {limit:g} s (--timeout sets the limit)"
            raise Stop(Failure("timeout", phase, "no result", message, log=log)) from None
        except _Gone:
            symptom = _cause_of_death(self._end_server(grace=2.0))
            raise Stop(
                Failure("crash", phase, symptom, f"the process died: {symptom}", log=self._output())
            ) from None
        if isinstance(reply, Stop) and isinstance(reply.verdict, Failure) and reply.verdict.kind == "crash":
            self._restart_if_broken(limit)
        if isinstance(reply, Exception):
            raise reply
        if not large:
            self._last_good = request
        return reply

    def restart(self) -> None:
        if self._connection is not None:
            self._end_server(grace=0.0)

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
        if self._process is not None:
            child.kill_group(self._process)
            self._control.close()
            self._pipe.close()
        self._process = self._connection = self._fork = None

    def _restart_if_broken(self, limit: float) -> None:
        """After a lost CUDA context every call raises, and each later case would be blamed for it."""
        with contextlib.suppress(_Silent, _Gone):
            if self._last_good and not isinstance(self._exchange(self._last_good, limit), Exception):
                return
        self.restart()

    def _import(self) -> None:
        self._process, self._control = child.start(
            worker.__name__, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        assert self._process.stdout is not None
        self._pipe = self._process.stdout
        os.set_blocking(self._pipe.fileno(), False)
        limit = max(self._timeout, IMPORT_TIMEOUT)
        try:
            self._control.send(self.name)
            reply = self._receive(self._control, limit)
        except _Silent:
            reply = BackendError(f"backend {self.name!r} did not import within {limit:g} s")
        except _Gone:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(2)
            cause = _cause_of_death(child.kill_group(self._process))
            reply = BackendError(f"backend {self.name!r} died on import: {cause}")
        except BaseException as error:
            reply = error
        if isinstance(reply, BaseException):
            self.close()
            raise reply
        self.description, forks = reply
        self._connection = None if forks else self._control

    def _exchange(self, request: tuple[Any, ...], limit: float) -> Any:
        if self._process is None:
            self._import()
        self._log = b""
        try:
            if self._connection is None:
                self._connection, theirs = child.connected_pair()
                with theirs:
                    send_handle(self._control, theirs.fileno(), None)
                self._fork = self._receive(self._control, IMPORT_TIMEOUT)
            started = time.monotonic()
            self._connection.send(request)
        except OSError:
            raise _Gone from None
        reply = self._receive(self._connection, limit)
        self._slowest = max(self._slowest, time.monotonic() - started)
        return reply

    def _receive(self, connection: Connection, limit: float) -> Any:
        """The next message. Output is read meanwhile, so that a chatty backend neither blocks nor fills a disk."""
        deadline = time.monotonic() + limit
        sources: list[Any] = [connection, self._pipe]
        while True:
            ready: list[Any] = wait(sources, min(max(deadline - time.monotonic(), 0), 3600))
            if self._pipe in ready and not self._read_output():
                sources.remove(self._pipe)
            if connection in ready:
                try:
                    return connection.recv()
                except (EOFError, OSError):
                    raise _Gone from None
            if time.monotonic() >= deadline:
                raise _Silent

    def _read_output(self) -> bool:
        with contextlib.suppress(BlockingIOError):
            chunk = os.read(self._pipe.fileno(), 1 << 16)
            self._log = (self._log + chunk)[-LOG_LIMIT:]
            return bool(chunk)
        return True

    def _output(self) -> str:
        """The end of what it printed, less the suite's own frames in the dump of a fatal signal."""
        lines = self._log.decode(errors="replace").splitlines()
        noise = (os.path.dirname(__file__), 'File "<string>"', "Extension modules:")
        return "\n".join(line[-200:] for line in lines if line and not any(word in line for word in noise))

    def _end_server(self, grace: float) -> int:
        """End the process that serves calls, letting a dying one finish first. Returns its exit code."""
        assert self._process is not None and self._connection is not None
        if self._fork is not None:
            self.expense += FORK_EXPENSE
            fork, self._fork = self._fork, None
            if not self._control.poll(grace):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(fork, signal.SIGKILL)
            with contextlib.suppress(_Gone, _Silent):
                code: int = self._receive(self._control, IMPORT_TIMEOUT)
                self._connection.close()
                self._connection = None
                return code
        self.expense += IMPORT_EXPENSE
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(grace)
        self._read_output()
        code = child.kill_group(self._process)
        self.close()
        return code


def _cause_of_death(code: int) -> str:
    names = {number.value: number.name for number in signal.Signals}
    return f"exit status {code}" if code >= 0 else names.get(-code, f"signal {-code}")


def backend_name(backend: Any) -> str:
    return backend if isinstance(backend, str) else getattr(backend, "__name__", type(backend).__name__)


def open_session(backend: Any, timeout: float = DEFAULT_TIMEOUT, in_process: bool = False) -> Session:
    """Only a backend given by name or path can be loaded in another process."""
    backend = os.fspath(backend) if isinstance(backend, os.PathLike) else backend
    if isinstance(backend, str) and not in_process:
        return IsolatedSession(backend, timeout)
    return InProcessSession(backend, backend_name(backend))
