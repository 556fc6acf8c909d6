"""A stand-in for the GPU that runs every CUDA thread on the host, in a new order at each launch."""

import ctypes
import random
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lodcheck.backends.cupy_backend import sources
from lodcheck.backends.cupy_backend.device import Configuration, KernelError, Limits, Matrix, Starter
from lodcheck.backends.cupy_backend.emulator.build import build
from lodcheck.backends.cupy_backend.emulator.memory import EmulatedArray
from lodcheck.reference.arguments import Shape
from lodcheck.reference.lod_tensor import Array

# An H100's limits, with few multiprocessors: small cases then reach the code that large ones do on a GPU.
SMALL_HOPPER = Limits(multiprocessors=16, shared_bytes=227 * 1024)


class EmulatedDevice:
    def __init__(
        self, *, seed: int = 0, limits: Limits = SMALL_HOPPER, folder: Path = sources.KERNEL_FOLDER
    ) -> None:
        self.limits = limits
        self._folder = folder
        self._random = random.Random(seed)
        self._entries: dict[str, Any] = {}

    def build_all(self) -> None:
        for file in sources.files():
            self._load(file)

    def owns(self, value: Any) -> bool:
        return isinstance(value, EmulatedArray)

    def address(self, array: EmulatedArray) -> int:
        return array.address

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> EmulatedArray:
        return EmulatedArray.poisoned(shape, dtype)

    def zeros(self, shape: Shape, dtype: np.dtype[Any]) -> EmulatedArray:
        array = self.empty(shape, dtype)
        array.fill(0)
        return array

    def upload(self, array: Array) -> EmulatedArray:
        return EmulatedArray.copy_of(array)

    def download(self, array: EmulatedArray) -> Array:
        return array.values.copy()

    def prepare(self, kernel: str, configuration: Configuration, arrays: Sequence[EmulatedArray]) -> Starter:
        if kernel not in self._entries:
            self._load(sources.instantiations()[kernel])
        entry = self._entries[kernel]
        guard_count = 2 * len(arrays)
        guards = struct.pack(f"{guard_count}P", *(guard for array in arrays for guard in array.guards))

        def start(blocks: int, values: Sequence[Any]) -> None:
            arguments = b"".join([struct.pack("Q", value.nbytes) + value.tobytes() for value in values])
            seed = self._random.getrandbits(64)
            shape = struct.pack("7Q", blocks, *configuration, seed, len(arguments), guard_count)
            if failure := entry(shape, arguments, guards):
                raise KernelError(f"{kernel}: {failure.decode()}")

        return start

    def gemm(self, m: int, n: int, k: int, a: Matrix, b: Matrix, c: Matrix) -> None:
        with np.errstate(all="ignore"):
            np.matmul(_blas_view(a, m, k), _blas_view(b, k, n), out=_blas_view(c, m, n))

    def synchronize(self) -> None:
        """Launches have ended by the time they return."""

    def info(self) -> dict[str, str]:
        return {"device": "no GPU: CUDA kernels emulated on the host", "numpy": np.__version__}

    def _load(self, file: str) -> None:
        # PyDLL keeps the interpreter lock, and so guards the scheduler's globals.
        library = ctypes.PyDLL(str(build(file, self._folder)))
        for number, kernel in enumerate(sources.kernels_in(file)):
            entry = self._entries[kernel] = library[f"launch_{number}"]
            entry.argtypes, entry.restype = [ctypes.c_char_p] * 3, ctypes.c_char_p


def _blas_view(matrix: Matrix, rows: int, columns: int) -> Array:
    """The operand from its address and leading dimension alone, as cuBLAS reads it."""
    array, leading, transposed = matrix
    shape = (columns, rows) if transposed else (rows, columns)
    if leading < shape[0]:
        raise KernelError(f"a leading dimension is {leading}; expected at least {shape[0]}")
    size = array.dtype.itemsize
    view: Array = np.ndarray(shape, array.dtype, array.allocation, array.offset, (size, leading * size))
    return view.T if transposed else view
