"""A backend in a worker process. Its death or silence is a verdict, and the next call gets a new process."""

import contextlib
import os
import signal
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from typing import Any, TypeVar

from lodcheck.backends import BackendError
from lodcheck.conformance.execution import scenarios, worker
from lodcheck.conformance.execution.channel import connected_pair
from lodcheck.conformance.execution.child import Gone, PythonChild, Silent, cause_of_death
from lodcheck.conformance.execution.repeating import at_the_end
from lodcheck.conformance.execution.session import InProcessSession, Overdue, Session
from lodcheck.conformance.execution.verdict import Failure, Stop
from lodcheck.conformance.operators.case import Case, elements_of
from lodcheck.conformance.operators.registry import Registry
from lodcheck.conformance.operators.supervision import DEFAULT_TIMEOUT as DEFAULT_TIMEOUT
from lodcheck.conformance.operators.supervision import IMPORT_TIMEOUT

T = TypeVar("T")

DEFAULT_MEMORY = 1.2  # GB
OVERTIME = 3.0  # seconds that a call may go on past the run's deadline
_BETWEEN_WEIGHINGS = 0.25  # seconds
LARGE_CASE = 150_000  # input elements
MANY_SEQUENCES = 10_000  # are a large case however short, since a right kernel may be quadratic in them
PATIENCE = 10  # a factor on the timeout, for a large case and for a call that may compile
_MARGIN = 5  # a factor on what a like call has taken
LOG_LIMIT = 1500
THREADS = 3  # of `with_threads`: an odd number seldom divides the work evenly
# Idle threads would otherwise take the cores from the other workers.
_NO_SPINNING = {"OMP_WAIT_POLICY": "PASSIVE", "KMP_BLOCKTIME": "0", "OPENBLAS_THREAD_TIMEOUT": "4"}
FORK_EXPENSE, IMPORT_EXPENSE, HANG_EXPENSE = 2, 100, 200


class IsolatedSession(Session):
    isolated = True

    def __init__(
        self,
        spec: str,
        operators: Registry,
        timeout: float,
        memory: float = DEFAULT_MEMORY,
        threads: int | None = None,
    ) -> None:
        super().__init__(spec, operators)
        self._threads, self._declared_operators = threads, operators
        self._threaded: IsolatedSession | None = None
        self.timeout, self._most_bytes = timeout, memory * 1e9
        self._bytes_needed = 0  # the most that a new process has held after its first call
        self._calls, self._weighed = 0, 0.0  # of the serving process
        self._spare: PythonChild | None = None  # already importing, once a process has been lost
        self._imports = 0
        self._slowest = 0.0
        # The seconds of each kernel's first call, by operator, dtype and route.
        self._first_calls: dict[tuple[str, str, str | None], float] = {}
        self._has_hung = False
        self._child: PythonChild | None = None
        self._connection: Connection | None = None
        self._fork: int | None = None  # the serving process, if that is a fork of `_child`
        self._last_good: tuple[Any, ...] | None = None
        self._import()

    def _run(self, scenario: Callable[..., T], case: Case, route: str | None, *arguments: Any) -> T:
        request, phase = (scenario, case, route, *arguments), scenarios.phase_of(route)
        large = elements_of(case) > LARGE_CASE or len(case.lengths) > MANY_SEQUENCES or scenario is at_the_end
        kernel = case.op, case.dtype, route
        limit = self._limit(self._first_calls.get(kernel), large)
        self._replace_if_grown()
        child, left = self._child or self._import(), max(self.deadline - time.monotonic(), 0) + OVERTIME
        started = time.monotonic()
        try:
            reply: T = self._exchange(child, request, min(limit, left))
            self._calls += scenario not in scenarios.QUESTIONS
        except Silent:
            if left < limit:
                self.restart()
                raise Overdue from None
            log = _output(child)
            self.expense, self._has_hung = self.expense + HANG_EXPENSE, True
            self.restart()
            message = f"no result after {limit:g} s (--timeout sets the limit)"
            raise Stop(Failure("timeout", phase, "no result", message, log=log)) from None
        except Gone:
            symptom = cause_of_death(self._end_server(grace=2.0))
            raise Stop(
                Failure("crash", phase, symptom, f"the process died: {symptom}", log=_output(child))
            ) from None
        stop = _stop_in(reply)
        if isinstance(stop, Stop) and isinstance(stop.verdict, Failure) and stop.verdict.kind == "crash":
            self._restart_if_broken(child, limit)
        if isinstance(reply, Exception):
            raise reply
        if not (large or stop or scenario in scenarios.QUESTIONS):
            self._last_good = request
            self._first_calls.setdefault(kernel, time.monotonic() - started)
        return reply

    def _limit(self, first_call: float | None, is_large: bool) -> float:
        """Seconds for a call. A kernel may compile in its first one, and as long again for another shape."""
        if first_call is None:
            limit = self.timeout * (1 if self._has_hung else PATIENCE)
        else:
            limit = max(self.timeout, round(_MARGIN * first_call))
        if self.impatient:
            limit = min(limit, max(1.0, _MARGIN * self._slowest))
        return PATIENCE * min(limit, self.timeout) if is_large else min(limit, PATIENCE * self.timeout)

    def restart(self) -> None:
        if self._connection is not None:
            self._end_server(grace=0.0)

    def with_threads(self) -> Session:
        """Raises `BackendError` if the backend cannot be loaded a second time."""
        if self._threaded is None:
            self._threaded = IsolatedSession(
                self.name, self._declared_operators, self.timeout, self._most_bytes / 1e9, THREADS
            )
        self._threaded.deadline, self._threaded.impatient = self.deadline, self.impatient
        return self._threaded

    def close(self) -> None:
        if self._threaded is not None:
            self._threaded.close()
        self._end_child()
        if self._spare is not None:
            self._spare.end()
        self._spare = None

    def _replace_if_grown(self) -> None:
        """Restarts a worker that has grown, as one does that keeps a program for every shape.

        One that is large from the start may double.

        The start is the first call, not the import: only then do CUDA's libraries become resident.
        """
        if self._child is None or self._connection is None:
            return
        if self._calls > 1 and time.monotonic() < self._weighed + _BETWEEN_WEIGHINGS:
            return
        resident, self._weighed = _resident_bytes(self._fork or self._child.process.pid), time.monotonic()
        if self._calls <= 1:
            self._bytes_needed = max(self._bytes_needed, resident)
        elif resident > max(self._most_bytes, 2 * self._bytes_needed):
            expense = self.expense
            self.restart()
            self.expense = expense  # memory differs between machines, and the findings must not

    def _end_child(self) -> None:
        if self._connection is not None:
            self._connection.close()
        if self._child is not None:
            self._child.end()
        self._child = self._connection = self._fork = None

    def _restart_if_broken(self, child: PythonChild, limit: float) -> None:
        """After a lost CUDA context every call raises, and each later case would be blamed for it."""
        with contextlib.suppress(Silent, Gone):
            if self._last_good and not _stop_in(self._exchange(child, self._last_good, limit)):
                return
        self.restart()

    def _import(self) -> PythonChild:
        child = self._child = self._spare or self._start()
        self._spare, self._imports = None, self._imports + 1
        limit = max(self.timeout, IMPORT_TIMEOUT)
        try:
            reply = child.receive(limit)
        except Silent:
            reply = BackendError(f"backend {self.name!r} did not import within {limit:g} s")
        except Gone:
            cause = cause_of_death(child.end(grace=2.0))
            reply = BackendError(f"backend {self.name!r} died on import: {cause}")
        except BaseException as error:
            reply = error
        if isinstance(reply, BaseException):
            self.close()
            raise reply
        description, forks = reply
        self._describe(description)
        self._connection = None if forks else child.connection
        if self._imports > 1 and not forks:
            self._spare = self._start()
        return child

    def _start(self) -> PythonChild:
        child = PythonChild(
            worker.__name__, threads=self._threads, variables=_NO_SPINNING if self._threads else {}
        )
        child.send((self.name, [operator.outline() for operator in self.operators.values()]))
        return child

    def _exchange(self, child: PythonChild, request: tuple[Any, ...], limit: float) -> Any:
        child.log = b""
        try:
            if self._connection is None:
                self._connection, theirs = connected_pair()
                with theirs:
                    send_handle(child.connection, theirs.fileno(), None)
                self._fork = child.receive(IMPORT_TIMEOUT)
            started = time.monotonic()
            self._connection.send(request)
        except OSError:
            raise Gone from None
        reply = child.receive(limit, self._connection)
        self._slowest = max(self._slowest, time.monotonic() - started)
        return reply

    def _end_server(self, grace: float) -> int:
        """End the process that serves calls, letting a dying one finish first. Returns its exit code."""
        assert self._child is not None and self._connection is not None
        self._calls = 0
        if self._fork is not None:
            self.expense += FORK_EXPENSE
            fork, self._fork = self._fork, None
            if not self._child.connection.poll(grace):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(fork, signal.SIGKILL)
            with contextlib.suppress(Gone, Silent):
                code: int = self._child.receive(IMPORT_TIMEOUT)
                self._connection.close()
                self._connection = None
                return code
        self.expense += IMPORT_EXPENSE
        code = self._child.end(grace)
        self._end_child()
        return code


def _stop_in(reply: Any) -> Exception | None:
    if isinstance(reply, scenarios.Training):
        return reply.stop
    return reply if isinstance(reply, Exception) else None


def _resident_bytes(pid: int) -> int:
    import psutil  # slow to import, and every command imports this module

    with contextlib.suppress(psutil.Error):
        return int(psutil.Process(pid).memory_info().rss)
    return 0


def _output(child: PythonChild) -> str:
    """The end of what the worker printed, less the suite's own frames in the dump of a fatal signal."""
    lines = child.log[-LOG_LIMIT:].decode(errors="replace").splitlines()
    noise = (os.path.dirname(__file__), 'File "<string>"', "Extension modules:")
    return "\n".join(line[-200:] for line in lines if line and not any(word in line for word in noise))


def open_session(
    backend: Any,
    operators: Registry,
    timeout: float = DEFAULT_TIMEOUT,
    in_process: bool = False,
    memory: float = DEFAULT_MEMORY,
) -> Session:
    """Loads a backend, in another process if it is given by name or path."""
    backend = os.fspath(backend) if isinstance(backend, os.PathLike) else backend
    if isinstance(backend, str) and not in_process:
        return IsolatedSession(backend, operators, timeout, memory)
    session = InProcessSession(backend, operators)
    session.timeout = timeout
    return session
