"""The little that differs between a GPU and the emulator: memory, launches and matrix products."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from lodcheck.reference.arguments import Shape
from lodcheck.reference.lod_tensor import Array

DeviceArray = Any
Starter = Callable[[int, Sequence[Any]], None]  # blocks, and one numpy value per parameter


class KernelError(RuntimeError):
    """A launch breaks its kernel's signature or the device's limits, or the emulator saw it misbehave."""


class Limits(NamedTuple):
    multiprocessors: int
    shared_bytes: int  # per block
    threads: int = 1024  # per block
    blocks: int = 2**31 - 1


class Configuration(NamedTuple):
    threads: int = 256
    shared_bytes: int = 0
    cooperative: bool = False  # all blocks run at once, so they may wait for each other


class Matrix(NamedTuple):
    """An operand as BLAS sees it: column-major, from the first value of `array`."""

    array: DeviceArray
    leading: int
    transposed: bool = False


class Device(Protocol):
    @property
    def limits(self) -> Limits: ...

    def owns(self, value: Any) -> bool: ...

    def address(self, array: DeviceArray) -> int: ...

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> DeviceArray: ...

    def zeros(self, shape: Shape, dtype: np.dtype[Any]) -> DeviceArray: ...

    def upload(self, array: Array) -> DeviceArray:
        """A C-contiguous copy on the device."""

    def download(self, array: DeviceArray) -> Array: ...

    def prepare(self, kernel: str, configuration: Configuration, arrays: Sequence[DeviceArray]) -> Starter:
        """What starts `kernel`, any number of times. `arrays` are those that its arguments point into."""

    def gemm(self, m: int, n: int, k: int, a: Matrix, b: Matrix, c: Matrix) -> None:
        """c (m x n) = a (m x k) times b (k x n), in float32 or float64."""

    def synchronize(self) -> None: ...

    def info(self) -> dict[str, str]: ...
