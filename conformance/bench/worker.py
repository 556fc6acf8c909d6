"""The process that holds one backend on one workload, and does what the parent asks of it."""

import cProfile
import gc
import math
import traceback
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from lodcheck.backends.errors import BackendError, Misplaced, message_of
from lodcheck.backends.interface import Backend
from lodcheck.backends.storage import Storage
from lodcheck.backends.timed import Prepare, Results, Task, timed_forms
from lodcheck.conformance.bench import cuda
from lodcheck.conformance.bench.gauges import MemoryGauge, seconds_per_call, settle
from lodcheck.conformance.bench.ordinary import prepare_ordinary
from lodcheck.conformance.bench.sources import loaded_files
from lodcheck.conformance.bench.workload import Workload
from lodcheck.reference.lod_tensor import Array, like, rows_of

WARM_UP_SECONDS = 0.25
SLOW_CALL_SECONDS = 5
SAMPLE_SECONDS = 0.05  # a quicker call is repeated for this long, and the sample is the mean


class Worker:
    """Times one backend, in its own process. Each public method is a request."""

    def load(self, spec: str) -> tuple[dict[str, str], list[str], list[str]]:
        """The backend's `info()`, its timed forms, and the files that it is made of."""
        backend = self._backend = Backend(spec)
        self._synchronize, self._forms = backend.synchronize, timed_forms(backend.members)
        return backend.info(), list(self._forms), loaded_files()

    def has(self, ops: Collection[str]) -> set[str]:
        return set(filter(self._backend.has, ops))

    def warm_up(
        self, form: str, workload: Workload, backward: bool, threads: int, borrow: Mapping[str, str]
    ) -> tuple[int | None, int | None]:
        """Prepare the workload and run it for a while. Returns the first call's host and device memory."""
        self._workload, self._task = workload, workload.task(backward, threads)
        if workload.dtype not in self._backend.dtypes:
            raise NotImplementedError(f"it has no {workload.dtype}")
        self._is_ordinary = not form
        self._prepare: Prepare = (
            self._forms[form] if form else partial(prepare_ordinary, self._backend, borrow, workload)
        )
        # A tiny batch first, so that what a framework imports on first use is not counted as memory.
        with suppress(NotImplementedError):
            self._prepare(replace(workload, lengths=(2, 1), context=()).task(backward, threads))[0]()
        gc.collect()
        memory = MemoryGauge()
        run, self._collect = self._prepare(self._task)

        def call() -> None:
            self._result = None  # or two results would be in memory at once
            self._result = run()

        self._call = call
        memory.forget_peak()
        latest = seconds_per_call(call, self._synchronize, 1)
        peaks = memory.peak(), cuda.device_bytes()
        # A later call is the one that is checked, unless calls are too slow to make one more.
        spent = latest if latest > SLOW_CALL_SECONDS else 0.0
        while spent < WARM_UP_SECONDS:
            latest = seconds_per_call(call, self._synchronize, 1)
            spent += max(latest, 1e-3)
        self._calls = math.ceil(SAMPLE_SECONDS / max(latest, 1e-5))
        return peaks

    def results(self) -> Results:
        """The results of the latest call."""
        return self._plain(self._collect(self._result))

    def results_of(self, task: Task) -> Results:
        """The results of a new call."""
        run, collect = self._prepare(task)
        result = run()
        self._synchronize()
        return self._plain(collect(result))

    def count_bytes(self) -> int | None:
        return self._workload.count_bytes(self._task)

    def precision(self, dtype: str) -> str | None:
        return self._backend.precision.get(dtype)

    def tensor_dtypes(self) -> dict[str, str]:
        """The wider dtypes that the ordinary functions declare.

        A timed form of its own returns the workload's dtype.
        """
        return self._backend.kernel(self._workload.signature).tensor_dtypes if self._is_ordinary else {}

    def codes(self) -> tuple[tuple[tuple[str, str], ...], tuple[str, ...]]:
        """The ordinary functions' 8-bit inputs with their dtypes, and those that have a scale."""
        storage = (
            self._backend.kernel(self._workload.signature).form.storage if self._is_ordinary else Storage()
        )
        return tuple(storage.codes.items()), storage.scaled

    def sample(self, queued: bool) -> float:
        return seconds_per_call(self._call, self._synchronize, self._calls, queued)

    def forget(self) -> None:
        """Free the workload's memory, before the next one."""
        for name in ("_task", "_call", "_collect", "_result"):
            vars(self).pop(name, None)
        gc.collect()
        cuda.empty_pool()

    def cprofile(self, path: Path) -> None:
        with cProfile.Profile() as profile:
            seconds_per_call(self._call, self._synchronize, 1)
        profile.dump_stats(path)

    def cuda_profile(self, title: str) -> bool:
        if not cuda.uses_cuda():
            return False
        with cuda.profiled(title):
            seconds_per_call(self._call, self._synchronize, 1)
        return True

    def _plain(self, results: Results) -> Results:
        """The results as numpy arrays by name, so that the parent needs no framework to receive them."""
        outputs, gradients = self._workload.by_output(results[0]), results[1]
        return (
            {name: like(value, _numbers(value)) for name, value in outputs.items()},
            {name: _numbers(value) for name, value in gradients.items()},
        )


def _numbers(value: Any) -> Array:
    array = np.asarray(rows_of(value))
    if array.dtype.hasobject:
        raise TypeError(f"a result is of type {type(value).__name__}; expected an array")
    return array


def main(connection: Connection) -> None:
    worker = Worker()
    while True:
        try:
            request, arguments = connection.recv()
        except EOFError:
            return
        try:
            reply = "done", getattr(worker, request)(*arguments)
        except NotImplementedError as error:
            reply = "unsupported", message_of(error) or "it raised NotImplementedError"
        except (BackendError, Misplaced) as error:
            reply = "crash", message_of(error)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{Path(frame.filename).name}, line {frame.lineno}"
            reply = "crash", f"{type(error).__name__}: {message_of(error):.500} ({place})"
        settle()
        connection.send(reply)
