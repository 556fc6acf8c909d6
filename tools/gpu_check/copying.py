"""The yardstick for pooling, as a backend for `lodcheck bench --check none`: it only copies its input."""

import operator
from functools import partial

from lodcheck.backends import load
from lodcheck.backends.timed import Prepared, Task


class Copy:
    def __init__(self, backend: str = "cupy") -> None:
        self._backend = load(backend)
        self.synchronize = self._backend.synchronize
        self.timed_forms = {"copy": self._prepare}

    def _prepare(self, task: Task) -> Prepared:
        source = self._backend.to_device(task.inputs["x"].data)
        target = source.copy()
        # CuPy makes this assignment a cudaMemcpyAsync, whereas copy() is a kernel of its own.
        return partial(operator.setitem, target, ..., source), lambda _: (self._backend.to_host(target), {})


class EmulatedCopy(Copy):
    def __init__(self) -> None:
        super().__init__("cupy-emulated")
