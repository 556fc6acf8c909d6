"""Runs searches side by side. Each searcher process has the backend in a worker process of its own."""

import signal
import subprocess
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any

from lodcheck.backends import BackendError
from lodcheck.conformance.execution import child
from lodcheck.conformance.execution.isolation import open_session
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.running.cells import Options, Task, search
from lodcheck.conformance.tolerance.rounding import rounding_of
from lodcheck.reports.model.files import FileError

# A backend's place in the run, and a search on it, or None for its description.
Job = tuple[int, Task | None]


@dataclass
class Searcher:
    """Does jobs in this process, with one backend loaded at a time."""

    backends: list[Any]
    options: Options
    timeout: float
    in_process: bool
    _open: tuple[int, Session] | None = None

    def map(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, Any]]:
        return ((job, self.do(job)) for job in jobs)

    def do(self, job: Job) -> Any:
        number, task = job
        if self._open is None or self._open[0] != number:
            self.close()
            self._open = number, open_session(self.backends[number], self.timeout, self.in_process)
            for dtype in self._open[1].description.dtypes:  # while the worker imports the same
                rounding_of(dtype)
        session = self._open[1]
        return session.description if task is None else search(session, task, self.options)

    def close(self) -> None:
        if self._open is not None:
            self._open[1].close()
            self._open = None


class Pool:
    """Does jobs on copies of a searcher, and yields them as they finish."""

    def __init__(self, searcher: Searcher, size: int) -> None:
        self._processes: dict[Connection, subprocess.Popen[bytes]] = {}
        for _ in range(size):
            process, connection = child.start(__name__)
            self._processes[connection] = process
            connection.send(searcher)

    def map(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, Any]]:
        waiting, idle = list(jobs)[::-1], list(self._processes)
        busy: dict[Any, Job] = {}
        while waiting or busy:
            while waiting and idle:
                busy[idle[-1]] = waiting.pop()
                idle.pop().send(list(busy.values())[-1])
            for connection in wait(list(busy)):
                assert isinstance(connection, Connection)
                try:
                    reply = connection.recv()
                except (EOFError, OSError):
                    code = self._processes[connection].wait()
                    raise ChildProcessError(
                        f"a search process ended with status {code}: out of memory?"
                    ) from None
                if isinstance(reply, Exception):
                    raise reply
                idle.append(connection)
                yield busy.pop(connection), reply

    def close(self) -> None:
        for process in self._processes.values():
            process.terminate()
        for connection, process in self._processes.items():
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            child.kill_group(process)
            connection.close()


def main(connection: Connection) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that the worker is closed below
    searcher: Searcher = connection.recv()
    try:
        while True:
            job = connection.recv()
            try:
                reply = searcher.do(job)
            except (BackendError, FileError) as error:
                reply = error
            except Exception:
                reply = RuntimeError(f"in a search process:\n{traceback.format_exc()}")
            connection.send(reply)
    except (EOFError, OSError):
        pass
    finally:
        searcher.close()
