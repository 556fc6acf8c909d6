"""Profiler ranges and device memory, through whichever of CuPy and PyTorch a backend has put on a GPU."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def _library() -> Any:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and torch.cuda.is_initialized():
        return torch
    return cupy if cupy and cupy.cuda.is_available() else None


def uses_cuda() -> bool:
    return _library() is not None


@contextmanager
def profiled(title: str) -> Iterator[None]:
    """One NVTX range, between cudaProfilerStart and cudaProfilerStop."""
    library = _library()
    if library.__name__ == "torch":
        capture, named = library.cuda.profiler.profile(), library.cuda.nvtx.range("{}", title)
    else:
        profiler = importlib.import_module("cupyx.profiler")
        capture, named = profiler.profile(), profiler.time_range(title)
    with capture, named:
        yield


def device_bytes() -> int | None:
    """What the library's memory pool has taken from the device. It keeps all of that, so this is a peak."""
    if (library := _library()) is None:
        return None
    if library.__name__ == "torch":
        return int(library.cuda.max_memory_reserved())
    return int(library.get_default_memory_pool().total_bytes())


def empty_pool() -> None:
    """Give the device back what the pool holds unused, for the other backends' processes."""
    if (library := _library()) is None:
        return
    if library.__name__ == "torch":
        library.cuda.empty_cache()
    else:
        library.get_default_memory_pool().free_all_blocks()
