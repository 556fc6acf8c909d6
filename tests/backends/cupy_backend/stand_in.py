"""The part of CuPy that the backend calls, on top of the emulator, with CuPy's and CUDA's rules for it."""

import ctypes
import sys
from types import SimpleNamespace

import numpy as np

from lodcheck.backends.cupy_backend.device import Configuration
from lodcheck.backends.cupy_backend.emulator.memory import EmulatedArray

HANDLE, OP_N, OP_T = 77, 0, 1


class CUDARuntimeError(RuntimeError):
    pass


class Kernel:
    def __init__(self, emulator, name, cooperative):
        self.emulator, self.name, self.cooperative = emulator, name, cooperative
        self.max_dynamic_shared_size_bytes = 48 * 1024

    def __call__(self, grid, block, args, *, shared_mem=0):
        assert isinstance(args, tuple)
        assert all(isinstance(value, np.generic) or value.size == 1 for value in args)
        assert shared_mem <= self.max_dynamic_shared_size_bytes <= self.emulator.limits.shared_bytes
        self.emulator.prepare(self.name, Configuration(*block, shared_mem, self.cooperative), [])(*grid, args)


def gemm_of(dtype):
    def at(address, rows, columns, leading, transposed=OP_N):
        if transposed == OP_T:
            return at(address, columns, rows, leading).T
        assert leading >= rows
        size = np.dtype(dtype).itemsize
        memory = (ctypes.c_char * (((columns - 1) * leading + rows) * size)).from_address(address)
        return np.ndarray((rows, columns), dtype, memory, strides=(size, leading * size))

    def gemm(handle, transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
        assert (handle, at(beta, 1, 1, 1).item()) == (HANDLE, 0)
        at(c, m, n, ldc)[...] = at(alpha, 1, 1, 1) * (at(a, m, k, lda, transa) @ at(b, k, n, ldb, transb))

    return gemm


def install(monkeypatch, emulator):
    """Returns the module, with one GPU."""

    def raw_module(*, code, options, name_expressions, enable_cooperative_groups):
        def get_function(name):
            assert (
                name in name_expressions and name.partition("<")[0] + "(" in code and '#include "' not in code
            )
            return Kernel(emulator, name, enable_cooperative_groups)

        return SimpleNamespace(get_function=get_function)

    limits = emulator.limits
    attributes = {
        "MultiProcessorCount": limits.multiprocessors,
        "MaxSharedMemoryPerBlockOptin": limits.shared_bytes,
        "MaxThreadsPerBlock": limits.threads,
        "MaxGridDimX": limits.blocks,
    }
    pointer = property(lambda array: SimpleNamespace(ptr=array.address, device_id=0))
    monkeypatch.setattr(EmulatedArray, "data", pointer, raising=False)
    cupy = SimpleNamespace(
        __version__="14.2.0",
        ndarray=EmulatedArray,
        empty=emulator.empty,
        zeros=emulator.zeros,
        array=lambda values, order: emulator.upload(values),
        asnumpy=emulator.download,
        RawModule=raw_module,
        cuda=SimpleNamespace(
            Device=lambda: SimpleNamespace(attributes=attributes, compute_capability="90"),
            get_cublas_handle=lambda: HANDLE,
            get_current_stream=lambda: emulator,
            nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
            cublas=SimpleNamespace(
                sgemm=gemm_of(np.float32), dgemm=gemm_of(np.float64), CUBLAS_OP_N=OP_N, CUBLAS_OP_T=OP_T
            ),
            runtime=SimpleNamespace(
                CUDARuntimeError=CUDARuntimeError,
                getDevice=lambda: 0,
                getDeviceCount=lambda: 1,
                getDeviceProperties=lambda number: {"name": b"Stand-in"},
                driverGetVersion=lambda: 13000,
                runtimeGetVersion=lambda: 13000,
            ),
        ),
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    return cupy
