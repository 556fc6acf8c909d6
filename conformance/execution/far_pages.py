"""A call whose pages and slots lie past element 2^31 of their arrays. The memory before them is never touched."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np

from lodcheck.backends.storage import BLOCK_TABLE, SLOTS
from lodcheck.conformance.execution.adapter import Adapter
from lodcheck.conformance.execution.verdict import Declined, Failure, Stop
from lodcheck.conformance.operators.case import Case, Tensors

ELEMENTS = 2**31
_HEADROOM = 2**30  # bytes that the call may allocate


def at_far_pages(adapter: Adapter, case: Case, _: None) -> Tensors:
    """Declines if the memory cannot be reserved, or if the kernel would copy it all."""
    storage, host, reserved, skipped = adapter.storage, dict(case.inputs), {}, {}
    for index, names in ((BLOCK_TABLE, storage.pages), (SLOTS, storage.pools)):
        if not (arrays := {name: host[name] for name in names if name in host}):
            continue
        # Entries of one element get only half as far, since an index is an int32.
        start = math.ceil(ELEMENTS / max(2, *(math.prod(array.shape[1:]) for array in arrays.values())))
        is_skipped = (host[index] == storage.padding_slot) & (index == SLOTS)
        host[index] = np.where(is_skipped, host[index], host[index] + start).astype(np.int32)
        for name, array in arrays.items():
            reserved[name], skipped[name] = adapter.reserved(array, start), start
    inputs = adapter.upload(host) | reserved
    try:
        on_host = all(str(getattr(array, "device", "cpu")) == "cpu" for array in reserved.values())
        with _little_further_memory() if on_host else nullcontext():
            result = adapter.forward(case, inputs)
    except Stop as stop:
        if isinstance(stop.verdict, Failure) and "memory" in stop.verdict.message.lower():
            raise Stop(Declined("it copies its whole cache")) from None
        raise
    pools = {output: result[output][skipped[name] :] for name, output in storage.pools.items()}
    return adapter.download(result | pools, "forward")


@contextmanager
def _little_further_memory() -> Iterator[None]:
    """A right kernel may convert its whole cache. That must raise, and not fill the machine's memory."""
    if sys.platform != "linux":
        raise Stop(Declined("only Linux can bound a call's memory"))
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
