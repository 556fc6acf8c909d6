"""The GPU, through CuPy. All work goes to CuPy's current device and stream."""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from lodcheck.backends.cupy_backend.device import Configuration, DeviceArray, Limits, Matrix, Starter
from lodcheck.backends.cupy_backend.sources import instantiations, read_source
from lodcheck.backends.errors import BackendUnavailable
from lodcheck.reference.arguments import Shape
from lodcheck.reference.lod_tensor import Array

COMPILER_OPTIONS = ("--std=c++17",)  # and no fast math
LEAST_CAPABILITY = 70  # the barrier between blocks uses acquire and release, which came with sm_70
DEFAULT_SHARED_BYTES = 48 * 1024  # a kernel has to ask for more
INSTALL = 'run pip install ".[cuda13]" in a lodcheck checkout, or ".[cuda12]" for a CUDA 12 driver'
WITHOUT_GPU = "The backend cupy-emulated checks the same kernels without a GPU"


class CudaDevice:
    def __init__(self) -> None:
        self._cupy = _import_cupy()
        _check_gpu(self._cupy)
        self._cublas = _load_libraries(self._cupy)
        self._kernels: dict[tuple[str, bool], Any] = {}
        self._one_and_zero = {np.dtype(kind): np.array([1, 0], kind) for kind in (np.float32, np.float64)}
        self._scales = {dtype: pair.ctypes.data for dtype, pair in self._one_and_zero.items()}

    @property
    def limits(self) -> Limits:
        attributes = self._cupy.cuda.Device().attributes
        return Limits(
            attributes["MultiProcessorCount"],
            attributes["MaxSharedMemoryPerBlockOptin"],
            attributes["MaxThreadsPerBlock"],
            attributes["MaxGridDimX"],
        )

    def owns(self, value: Any) -> bool:
        if not isinstance(value, self._cupy.ndarray):
            return False
        if value.size and value.data.device_id != (current := self._cupy.cuda.runtime.getDevice()):
            raise ValueError(
                f"an array is on GPU {value.data.device_id}; expected the current GPU, {current}"
            )
        return True

    def address(self, array: DeviceArray) -> int:
        return int(array.data.ptr)

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> DeviceArray:
        return self._cupy.empty(shape, dtype)

    def zeros(self, shape: Shape, dtype: np.dtype[Any]) -> DeviceArray:
        return self._cupy.zeros(shape, dtype)

    def upload(self, array: Array) -> DeviceArray:
        return self._cupy.array(array, order="C")

    def download(self, array: DeviceArray) -> Array:
        result: Array = self._cupy.asnumpy(array)
        return result

    def prepare(self, kernel: str, configuration: Configuration, arrays: Sequence[DeviceArray]) -> Starter:
        threads, shared_bytes, cooperative = configuration
        function = self._kernels.get((kernel, cooperative))
        if function is None:
            # A module per instantiation: a user waits only for what they call, and CuPy caches it on disk.
            module = self._cupy.RawModule(
                code=read_source(instantiations()[kernel]),
                options=COMPILER_OPTIONS,
                name_expressions=(kernel,),
                enable_cooperative_groups=cooperative,
            )
            function = self._kernels[kernel, cooperative] = module.get_function(kernel)
        if shared_bytes > DEFAULT_SHARED_BYTES:
            function.max_dynamic_shared_size_bytes = self.limits.shared_bytes
        return lambda blocks, values: function((blocks,), (threads,), values, shared_mem=shared_bytes)

    def gemm(self, m: int, n: int, k: int, a: Matrix, b: Matrix, c: Matrix) -> None:
        # cupy.matmul and cupy.cublas.gemm would copy a block of columns, and cost more time per step.
        cublas, dtype = self._cublas, c.array.dtype
        one = self._scales[dtype]
        (cublas.sgemm if dtype.itemsize == 4 else cublas.dgemm)(
            self._cupy.cuda.get_cublas_handle(),
            cublas.CUBLAS_OP_T if a.transposed else cublas.CUBLAS_OP_N,
            cublas.CUBLAS_OP_T if b.transposed else cublas.CUBLAS_OP_N,
            *(m, n, k, one),
            *(a.array.data.ptr, a.leading, b.array.data.ptr, b.leading),
            *(one + dtype.itemsize, c.array.data.ptr, c.leading),
        )

    def synchronize(self) -> None:
        self._cupy.cuda.get_current_stream().synchronize()

    def info(self) -> dict[str, str]:
        runtime = self._cupy.cuda.runtime
        return {
            "device": runtime.getDeviceProperties(runtime.getDevice())["name"].decode(),
            "compute_capability": self._cupy.cuda.Device().compute_capability,
            "cupy": self._cupy.__version__,
            "cuda_driver": str(runtime.driverGetVersion()),
            "cuda_runtime": str(runtime.runtimeGetVersion()),
        }


def _import_cupy() -> Any:
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        problem = "is not installed" if error.name == "cupy" else f"does not import ({str(error).strip()})"
        raise BackendUnavailable(f"CuPy {problem}; {INSTALL}. {WITHOUT_GPU}") from error


def _check_gpu(cupy: Any) -> None:
    runtime = cupy.cuda.runtime
    try:
        runtime.getDeviceCount()  # an error if there is none
    except runtime.CUDARuntimeError as error:
        major = runtime.runtimeGetVersion() // 1000 if runtime.driverGetVersion() else None
        if major is None:
            problem = "no NVIDIA driver is installed; install one, on a machine with an NVIDIA GPU"
        else:
            problem = (
                f"CUDA finds no usable GPU ({error}); this CuPy needs a GPU and a driver for CUDA {major}"
            )
        raise BackendUnavailable(f"{problem}. {WITHOUT_GPU}") from error
    if (capability := int(cupy.cuda.Device().compute_capability)) < LEAST_CAPABILITY:
        raise BackendUnavailable(
            f"the GPU has compute capability {capability / 10}; the kernels need {LEAST_CAPABILITY / 10} "
            f"or more. {WITHOUT_GPU}"
        )


def _load_libraries(cupy: Any) -> Any:
    """Returns CuPy's binding of cuBLAS. CuPy itself would miss a library only at its first use."""
    try:
        cupy.cuda.nvrtc.getVersion()
        return cupy.cuda.cublas
    except (ImportError, RuntimeError) as error:
        raise BackendUnavailable(
            f"CuPy cannot load NVRTC or cuBLAS ({error}); install the CUDA toolkit, "
            'or run pip install "cupy-cuda13x[ctk]" (cupy-cuda12x for CUDA 12)'
        ) from error
