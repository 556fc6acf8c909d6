"""What the suite asks of a framework's wrapper during a call that it judges. `bench` and the tape ask nothing."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from lodcheck.reference.lod_tensor import Array


class Watch(NamedTuple):
    # Makes the device array for a parameter such as `offsets`.
    lod_part: Callable[[str, Array], Any]
    # If set, it makes a copy between guard bands of each array that the kernel allocates on the host.
    allocation: Callable[[Array], Any] | None = None


WATCH: ContextVar[Watch | None] = ContextVar("WATCH", default=None)
