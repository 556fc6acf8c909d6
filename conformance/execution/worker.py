"""The process that holds a backend."""

import os
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path
from typing import Any

from lodcheck.backends.errors import BackendError, BackendUnavailable, message_of
from lodcheck.backends.interface import Backend
from lodcheck.conformance.cases.dtypes import finfo
from lodcheck.conformance.execution.adapter import Adapter
from lodcheck.conformance.execution.channel import Channel
from lodcheck.conformance.execution.child import die_with_parent
from lodcheck.conformance.execution.description import Description, describe, kernel_of
from lodcheck.conformance.execution.verdict import Stop
from lodcheck.conformance.operators.case import Case
from lodcheck.conformance.operators.declaration import Outline


class Host:
    """A loaded backend that runs scenarios."""

    def __init__(self, given: Any, operators: list[Outline]) -> None:
        self._backend, self._operators = Backend(given), {operator.name: operator for operator in operators}
        name = self._backend.name
        self._adapters: dict[str, Adapter] = {}
        try:
            self.description: Description = describe(self._backend, operators)
        except BackendError as error:
            kind = BackendUnavailable if isinstance(error, BackendUnavailable) else BackendError
            raise kind(f"backend {name!r}: {message_of(error)}") from error
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise BackendError(
                f"backend {name!r} cannot describe itself: {type(error).__name__}: {message_of(error)}"
            ) from error

    def run(self, scenario: Callable[..., Any], case: Case, *arguments: Any) -> Any:
        if case.op not in self._adapters:
            kernel = kernel_of(self._backend, self._operators[case.op])
            self._adapters[case.op] = Adapter(kernel or self._backend.kernel(self._operators[case.op]))
        try:
            return scenario(self._adapters[case.op], case, *arguments)
        finally:
            self._adapters[case.op].reset()


def main(control: Connection) -> None:
    import resource  # POSIX only, and every command imports this module

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a search may crash it hundreds of times
    try:
        host = Host(*control.recv())
    except BackendError as error:
        control.send(error)
        return
    forks = _can_fork()
    control.send((host.description, forks))
    if not forks:
        _serve(host, control)
    _serve_in_fork(host, control)
    for name in host.description.dtypes:  # what a dtype imports, each further fork would import again
        finfo(name)
    while True:
        _serve_in_fork(host, control)


def _can_fork() -> bool:
    """Forking spares a crash the import. Threads do not survive it, and neither does the CUDA driver's state."""
    tasks = list(Path("/proc/self/task").glob("*"))
    children = [path.read_text() for task in tasks for path in task.glob("children")]
    return len(tasks) == 1 and not any(children) and b"/libcuda.so" not in (tasks[0] / "maps").read_bytes()


def _serve_in_fork(host: Host, control: Connection) -> None:
    try:
        connection = Channel(recv_handle(control))
    except (EOFError, OSError):
        os._exit(0)
    _flush()
    if (pid := os.fork()) == 0:
        die_with_parent()
        _serve(host, connection)
    connection.close()
    control.send(pid)
    control.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _serve(host: Host, connection: Connection) -> None:
    """Answers with a result, a `Stop`, or the error of a fault in the suite itself. Never returns."""
    try:
        while True:
            request = connection.recv()
            try:
                reply = host.run(*request)
            except Stop as stop:
                reply = stop
            except Exception:
                reply = RuntimeError(f"in the worker process:\n{traceback.format_exc()}")
            _flush()
            connection.send(reply)
    finally:
        os._exit(0)


def _flush() -> None:
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream is not None and not stream.closed:
            stream.flush()
