"""Running commands side by side, against a time limit."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from lodcheck.conformance.execution.child import Child
from tools.gpu_check.requirements import CHECKOUT
from tools.gpu_check.targets import Target

SECONDS_TO_SAVE = 12  # between a stage's interruption and its limit
BUDGET = 0.85  # of the time until that interruption; the rest is for starting, and for writing results
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Stage:
    part: str  # one of plan.PARTS
    log: Path
    command: Sequence[str]
    budgeting: Callable[[int], Sequence[str]] = lambda seconds: ()  # the options that tell it its budget
    target: Target | None = None  # for a benchmark
    advisory: bool = False  # its findings or missed targets do not fail the check

    @property
    def name(self) -> str:
        return self.log.stem

    @property
    def results(self) -> Path:
        return self.log.with_suffix(".json")


@dataclass(frozen=True)
class Ending:
    stage: Stage
    code: int | None  # None if the program does not exist
    stopped: bool
    seconds: float


def run_together(stages: Sequence[Stage], limit: float, stopping: threading.Event) -> Iterator[Ending]:
    """Yields each as it ends. Shortly before the limit, or on `stopping`, a stage gets Ctrl-C, and then is killed."""
    with ThreadPoolExecutor(len(stages)) as pool:
        try:
            for done in as_completed([pool.submit(_run, stage, limit, stopping) for stage in stages]):
                yield done.result()
        except BaseException:
            stopping.set()
            raise


def _run(stage: Stage, limit: float, stopping: threading.Event) -> Ending:
    started, grace = time.monotonic(), min(SECONDS_TO_SAVE, limit / 4)
    budget = max(1, math.floor(BUDGET * (limit - grace)))
    with stage.log.open("w") as output:
        try:
            child = Child([*stage.command, *stage.budgeting(budget)], output=output, threads=1, cwd=CHECKOUT)
        except FileNotFoundError:
            return Ending(stage, None, False, 0)
    while stopped := child.wait(_POLL_SECONDS) is None:
        if stopping.is_set() or time.monotonic() >= started + limit - grace:
            child.interrupt()
            break
    return Ending(stage, child.end(grace), stopped, time.monotonic() - started)
