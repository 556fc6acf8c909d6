"""Runs searches side by side. Each searcher process has the backend in a worker process of its own."""

import signal
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection, wait
from typing import Any

from lodcheck.backends import BackendError
from lodcheck.conformance.errors import UsageError
from lodcheck.conformance.execution.child import Gone, PythonChild, Silent, cause_of_death
from lodcheck.conformance.execution.isolation import DEFAULT_MEMORY, open_session
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.operators.registry import Registry
from lodcheck.conformance.operators.supervision import definitions_within
from lodcheck.conformance.running.budget import Portion, Turns
from lodcheck.conformance.running.cells import search
from lodcheck.conformance.running.options import Options
from lodcheck.conformance.search.planning import Cell
from lodcheck.conformance.tolerance.sharing import Shared
from lodcheck.reports.model.files import FileError
from lodcheck.reports.model.run import Finding, Result

# A backend's place in the run, and a search on it, a portion of a budget, or None for its description.
Job = tuple[int, Cell | Portion | None]
Leaders = Mapping[Job, Sequence[Job]]  # the jobs that each waits for, and whose findings it is given
_PATIENCE = 5  # seconds, for a searcher process to stop


class _Queue:
    def __init__(self, jobs: Iterable[Job], leaders: Leaders | None) -> None:
        self._leaders = leaders or {}
        # A job may be given several times, as a backend's loading is: once for each process.
        self.waiting = [(job, frozenset(self._leaders.get(job, ()))) for job in jobs]
        self._findings: dict[Job, list[Finding]] = {}  # of the jobs that have finished

    def ready(self) -> list[Job]:
        """The jobs that can start, of the first backend that has any left: a process holds one backend at a time."""
        first, finished = next((job[0] for job, _ in self.waiting), None), set(self._findings)
        return [
            job
            for job, leaders in self.waiting
            if leaders <= finished and (job[1] is None or job[0] == first)
        ]

    def take(self, job: Job) -> tuple[Finding, ...]:
        del self.waiting[next(place for place, (each, _) in enumerate(self.waiting) if each is job)]
        return tuple(finding for each in self._leaders.get(job, ()) for finding in self._findings[each])

    def finish(self, job: Job, reply: Any) -> tuple[Job, Any]:
        self._findings[job] = reply.findings if isinstance(reply, Result) else []
        return job, reply


@dataclass
class Searcher:
    """Does jobs in this process, with one backend loaded at a time."""

    backends: list[Any]
    operators: Registry
    options: Options
    timeout: float
    in_process: bool
    few_shapes: bool | None = None
    worker_memory: float = DEFAULT_MEMORY
    _shared: Shared = field(default_factory=Shared)
    _open: tuple[int, Session] | None = None
    _cut_short: dict[Job, Result] = field(default_factory=dict)

    def tell(self, announce: Callable[[Result], None]) -> None:
        self.options = replace(self.options, announce=announce)

    def map(self, jobs: Iterable[Job], leaders: Leaders | None = None) -> Iterator[tuple[Job, Any]]:
        queue = _Queue(jobs, leaders)
        while ready := queue.ready():
            self.options = replace(self.options, explained=queue.take(ready[0]))
            yield queue.finish(ready[0], self.do(ready[0]))

    def do(self, job: Job) -> Any:
        with definitions_within(self.timeout):
            return self._do(job)

    def _do(self, job: Job) -> Any:
        number, cell = job
        if self._open is None or self._open[0] != number:
            self.close()
            self._open = (
                number,
                open_session(
                    self.backends[number], self.operators, self.timeout, self.in_process, self.worker_memory
                ),
            )
            self._open[1].few_shapes = self.few_shapes
            if len(self.backends) > 1:
                self._open[1].memo[Shared] = self._shared
        session = self._open[1]
        if isinstance(cell, Portion):
            return self._take_turns(number, Turns(session, cell, self.options))
        try:
            return session.description if cell is None else search(session, cell, self.options)
        except KeyboardInterrupt as error:
            result = getattr(error, "result", None)
            if result is not None and (result.cases or result.findings):
                self._cut_short[job] = result
            raise

    def _take_turns(self, number: int, turns: Turns) -> dict[Job, Result]:
        try:
            turns.run()
        except KeyboardInterrupt:
            self._cut_short |= {(number, cell): result for cell, result in turns.results().items()}
            raise
        return {(number, cell): result for cell, result in turns.results().items()}

    def unfinished(self) -> dict[Job, Result]:
        """What the search that was interrupted had found."""
        return self._cut_short

    def close(self) -> None:
        if self._open is not None:
            self._open[1].close()
            self._open = None


@dataclass
class _LastWords:
    """The last message of a searcher process that was told to stop."""

    unfinished: dict[Job, Result]


@dataclass
class _Announcement:
    result: Result


class Pool:
    """Does jobs on copies of a searcher, and yields them as they finish."""

    def __init__(self, searcher: Searcher, size: int) -> None:
        self._children = [PythonChild(__name__, output=None) for _ in range(size)]
        self._busy: dict[Any, tuple[PythonChild, Job]] = {}  # by connection
        self._cut_short: dict[Job, Result] = {}
        self._latest: dict[PythonChild, Job] = {}
        self._first_to: dict[
            tuple[Any, ...], PythonChild
        ] = {}  # search an operator and dtype, on any backend
        self._announce: Callable[[Result], None] | None = None
        for child in self._children:
            child.send(searcher)

    def tell(self, announce: Callable[[Result], None]) -> None:
        self._announce = announce

    def _next_for(self, child: PythonChild, ready: list[Job]) -> Job:
        """A process's next job: of its own operator, or else of one that no other has.

        Shapes and explanations are then reused.
        """

        def subject(job: Job | None) -> tuple[Any, ...]:
            return (job[0], job[1].op, job[1].dtype) if job and isinstance(job[1], Cell) else ()

        own, others = subject(self._latest.get(child)), [subject(job) for _, job in self._busy.values()]

        def distance(job: Job) -> tuple[Any, ...]:
            its = subject(job)
            taken = [its[:2] in (each[:2] for each in others), its in others]
            return (
                job[0],
                its != own,
                its[:2] != own[:2] or taken[1],
                self._first_to.get(its[1:], child) is not child,
                *taken,
            )

        job = self._latest[child] = min(ready, key=distance)
        self._first_to.setdefault(subject(job)[1:], child)
        return job

    def map(self, jobs: Iterable[Job], leaders: Leaders | None = None) -> Iterator[tuple[Job, Any]]:
        queue, idle, busy = _Queue(jobs, leaders), list(self._children), self._busy
        while queue.waiting or busy:
            while idle and (ready := queue.ready()):
                job = self._next_for(child := idle.pop(), ready)
                child.send((job, queue.take(job)))
                busy[child.connection] = child, job
            for connection in wait(list(busy)):
                child, job = busy.pop(connection)
                try:
                    reply = child.receive(0)
                except Gone:
                    cause = cause_of_death(child.end(grace=5))
                    raise ChildProcessError(f"a search process died ({cause}): out of memory?") from None
                if isinstance(reply, _Announcement):
                    busy[connection] = child, job
                    if self._announce:
                        self._announce(reply.result)
                    continue
                if isinstance(reply, Exception):
                    raise reply
                if isinstance(reply, _LastWords):  # a scheduler signals every process of a job
                    self._cut_short |= reply.unfinished
                    raise KeyboardInterrupt
                idle.append(child)
                yield queue.finish(job, reply)

    def unfinished(self) -> dict[Job, Result]:
        """Stops the searches that are under way, and returns what they had found."""
        deadline = time.monotonic() + _PATIENCE
        for child, _ in self._busy.values():
            child.process.terminate()
        for child, job in self._busy.values():
            with suppress(Gone, Silent):
                while isinstance(reply := child.receive(deadline - time.monotonic()), _Announcement):
                    pass
                if isinstance(reply, _LastWords):
                    self._cut_short |= reply.unfinished
                elif isinstance(reply, Result):
                    self._cut_short[job] = reply
                elif isinstance(reply, dict):
                    self._cut_short |= reply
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
        searcher.tell(lambda result: connection.send(_Announcement(result)))
        while True:
            job, explained = connection.recv()
            searcher.options = replace(searcher.options, explained=explained)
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
