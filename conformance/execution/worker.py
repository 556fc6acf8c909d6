"""The process that holds a backend."""

import os
import resource
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path
from typing import Any

from lodcheck.backends import BackendError, load
from lodcheck.conformance.execution.adapter import Adapter
from lodcheck.conformance.execution.child import die_with_parent
from lodcheck.conformance.execution.description import Description, describe
from lodcheck.conformance.execution.verdict import Stop
from lodcheck.conformance.operators.builtin import OPERATORS
from lodcheck.conformance.operators.case import Case
from lodcheck.conformance.tolerance.rounding import rounding_of


class Host:
    """A loaded backend that runs scenarios."""

    def __init__(self, backend: Any, name: str) -> None:
        self._backend = load(backend) if isinstance(backend, str) else backend
        self._adapters: dict[str, Adapter] = {}
        try:
            self.description: Description = describe(self._backend)
        except BackendError as error:
            raise type(error)(f"backend {name!r}: {error}") from error
        except Exception as error:
            raise BackendError(
                f"backend {name!r} cannot describe itself: {type(error).__name__}: {error}"
            ) from error

    def run(self, scenario: Callable[..., Any], case: Case, *arguments: Any) -> Any:
        if case.op not in self._adapters:
            self._adapters[case.op] = Adapter(self._backend, OPERATORS[case.op])
        return scenario(self._adapters[case.op], case, *arguments)


def main(control: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a search may crash it hundreds of times
    spec = control.recv()
    try:
        host = Host(spec, spec)
    except BackendError as error:
        control.send(error)
        return
    forks = _can_fork()
    control.send((host.description, forks))
    for name in host.description.dtypes:  # what a dtype imports, each fork would otherwise import again
        rounding_of(name)
    if not forks:
        _serve(host, control)
    while True:
        _serve_in_fork(host, control)


def _can_fork() -> bool:
    """Forking spares a crash the import. It is safe only without threads, which a CUDA context also has."""
    tasks = list(Path("/proc/self/task").glob("*"))
    children = [path.read_text() for task in tasks for path in task.glob("children")]
    return len(tasks) == 1 and not any(children)


def _serve_in_fork(host: Host, control: Connection) -> None:
    try:
        connection = Connection(recv_handle(control))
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
