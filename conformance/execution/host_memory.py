"""Host memory that malloc does not give: beside a page that cannot be read, or reserved and never touched."""

import ctypes
import mmap
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np

from lodcheck.reference.lod_tensor import Array

HAS_GUARD_PAGES = sys.platform != "win32"
CAN_RESERVE = sys.platform == "linux"  # elsewhere `little_further_memory` could not bound a call
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)  # Python names Linux's flag from 3.13 on
_NO_ACCESS = 0
_ALIGNMENT = 256  # bytes, as a GPU's allocator gives
_LEAD = 2**31  # elements
_HEADROOM = 2**30  # bytes that a call on reserved memory may allocate


def aligned(count: int, dtype: np.dtype[Any]) -> Array:
    raw = np.empty(count * dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(count, dtype, raw, -raw.ctypes.data % _ALIGNMENT)


def beside_guard_page(count: int, dtype: np.dtype[Any], ends_there: bool) -> Array:
    """A flat array. To touch the byte after its end, or else the one before its start, kills the process."""
    page, size = mmap.PAGESIZE, count * dtype.itemsize
    usable = -(-size // page) * page
    mapping = mmap.mmap(-1, usable + page, mmap.MAP_PRIVATE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
    if _mprotect()(address + usable * ends_there, page, _NO_ACCESS):
        raise OSError(ctypes.get_errno(), "mprotect failed")
    return np.ndarray(count, dtype, mapping, usable - size if ends_there else page)


def reserved(count: int, dtype: np.dtype[Any]) -> Array:
    """Flat zeros, which cost only the pages that are written.

    More zeros lie before them, so that an offset which wraps to a negative one reads those and does not crash.
    """
    mapping = mmap.mmap(-1, (_LEAD + count) * dtype.itemsize, mmap.MAP_PRIVATE | _NO_RESERVE)
    with suppress(OSError):  # Linux may be built without huge pages
        mapping.madvise(mmap.MADV_NOHUGEPAGE)  # or each row that is written would take 2 MB
    return np.ndarray(count, dtype, mapping, _LEAD * dtype.itemsize)


@contextmanager
def little_further_memory() -> Iterator[None]:
    """Limits new allocations.

    A right kernel may copy all that is reserved, which must raise and not fill the machine's memory.
    """
    import resource

    import psutil  # slow to import

    before = resource.getrlimit(resource.RLIMIT_AS)
    wanted = psutil.Process().memory_info().vms + _HEADROOM
    bound = min(limit for limit in (wanted, *before) if limit != resource.RLIM_INFINITY)
    resource.setrlimit(resource.RLIMIT_AS, (bound, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


@cache
def _mprotect() -> Any:
    function = ctypes.CDLL(None, use_errno=True).mprotect
    function.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    return function
