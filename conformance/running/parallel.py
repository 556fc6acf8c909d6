"""Runs searches side by side. Each searcher process has the backend in a worker process of its own."""

import signal
import time
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from typing import Any

from lodcheck.backends import BackendError
from lodcheck.conformance.cases.dtypes import finfo
from lodcheck.conformance.errors import UsageError
from lodcheck.conformance.execution.child import Gone, PythonChild, Silent, cause_of_death
from lodcheck.conformance.execution.isolation import open_session
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.operators.registry import Registry
from lodcheck.conformance.running.cells import Options, search
from lodcheck.conformance.search.planning import Cell
from lodcheck.reports.model.files import FileError
from lodcheck.reports.model.run import Result

# A backend's place in the run, and a search on it, or None for its description.
Job = tuple[int, Cell | None]
_PATIENCE = 5  # seconds, for a searcher process to stop


@dataclass
class Searcher:
    """Does jobs in this process, with one backend loaded at a time."""

    backends: list[Any]
    operators: Registry
    options: Options
    timeout: float
    in_process: bool
    _open: tuple[int, Session] | None = None
    _cut_short: dict[Job, Result] = field(default_factory=dict)

    def map(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, Any]]:
        return ((job, self.do(job)) for job in jobs)

    def do(self, job: Job) -> Any:
        number, cell = job
        if self._open is None or self._open[0] != number:
            self.close()
            self._open = (
                number,
                open_session(self.backends[number], self.operators, self.timeout, self.in_process),
            )
            for dtype in self._open[1].description.dtypes:  # while the worker imports the same
                finfo(dtype)
        session = self._open[1]
        try:
            return session.description if cell is None else search(session, cell, self.options)
        except KeyboardInterrupt as error:
            result = getattr(error, "result", None)
            if result is not None and (result.cases or result.findings):
                self._cut_short[job] = result
            raise

    def unfinished(self) -> dict[Job, Result]:
        """What the search that was interrupted had found."""
        return self._cut_short

    def close(self) -> None:
        if self._open is not None:
            self._open[1].close()
            self._open = None


@dataclass
class _LastWords:
    """Of a searcher process that was told to stop."""

    unfinished: dict[Job, Result]


class Pool:
    """Does jobs on copies of a searcher, and yields them as they finish."""

    def __init__(self, searcher: Searcher, size: int) -> None:
        self._children = [PythonChild(__name__, output=None) for _ in range(size)]
        self._busy: dict[Any, tuple[PythonChild, Job]] = {}  # by connection
        self._cut_short: dict[Job, Result] = {}
        for child in self._children:
            child.send(searcher)

    def map(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, Any]]:
        waiting, idle, busy = list(jobs)[::-1], list(self._children), self._busy
        while waiting or busy:
            while waiting and idle:
                child, job = idle.pop(), waiting.pop()
                child.send(job)
                busy[child.connection] = child, job
            for connection in wait(list(busy)):
                child, job = busy.pop(connection)
                try:
                    reply = child.receive(0)
                except Gone:
                    cause = cause_of_death(child.end(grace=5))
                    raise ChildProcessError(f"a search process died ({cause}): out of memory?") from None
                if isinstance(reply, Exception):
                    raise reply
                if isinstance(reply, _LastWords):  # a scheduler signals every process of a job
                    self._cut_short |= reply.unfinished
                    raise KeyboardInterrupt
                idle.append(child)
                yield job, reply

    def unfinished(self) -> dict[Job, Result]:
        """Stops the searches that are under way, and returns what they had found."""
        deadline = time.monotonic() + _PATIENCE
        for child, _ in self._busy.values():
            child.process.terminate()
        for child, job in self._busy.values():
            with suppress(Gone, Silent):
                reply = child.receive(deadline - time.monotonic())
                if isinstance(reply, _LastWords):
                    self._cut_short |= reply.unfinished
                elif isinstance(reply, Result):
                    self._cut_short[job] = reply
        return self._cut_short

    def close(self) -> None:
        for child in self._children:
            child.process.terminate()
        for child in self._children:
            child.wait(_PATIENCE)  # before its connection closes, so that it has one reason to end at a time
            child.end()


def _stop(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a second one must not keep the worker from being closed
    raise KeyboardInterrupt


def main(connection: Connection) -> None:
    searcher: Searcher = connection.recv()
    try:
        signal.signal(signal.SIGTERM, _stop)
        while True:
            job = connection.recv()
            try:
                reply = searcher.do(job)
            except (BackendError, FileError, UsageError) as error:
                reply = error
            except Exception:
                reply = RuntimeError(f"in a search process:\n{traceback.format_exc()}")
            connection.send(reply)
    except KeyboardInterrupt:
        with suppress(OSError):
            connection.send(_LastWords(searcher.unfinished()))
    except (EOFError, OSError):
        pass
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        searcher.close()
