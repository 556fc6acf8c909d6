"""Puts a kernel's arrays into memory in a chosen layout, and notices a write outside them.

An array's frame (see layouts.py) lies between two *guard bands*. Those, and the frame's gaps, hold a fill.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from lodcheck.backends.interface import Backend
from lodcheck.backends.storing import bits_of, poison
from lodcheck.conformance.execution import host_memory
from lodcheck.conformance.execution.layouts import FAR, Frame, Layout, frame_of
from lodcheck.conformance.execution.verdict import Declined, Stop
from lodcheck.reference.arguments import is_float
from lodcheck.reference.lod_tensor import Array

GUARD_PAGES = (Layout.BEFORE_GUARD_PAGE, Layout.AFTER_GUARD_PAGE)
_BAND = 256  # elements. A band is a multiple of it, so that the frame stays aligned.
# NaN shows a read that is multiplied by zero. A number shows one that a maximum takes, and an addition to it.
_FILLED_WITH_NUMBERS = (Layout.BETWEEN_NUMBERS, Layout.READ_ONLY, Layout.AFTER_GUARD_PAGE)
_NUMBER = 7.0


class StrayWrite(NamedTuple):
    name: str
    side: str  # "before", "after" or "between the elements of"
    values: int


class _Placed(NamedTuple):
    name: str
    frame: Frame
    start: int  # of the frame in `base`
    base: Any  # flat, with the bands
    before: Array  # what `base` held at first


class Memory:
    """Places a call's arrays among guard bands.

    `to_device` and `to_host` move a whole array, and are not used where the kernel works in host memory.
    """

    def __init__(
        self, backend: Backend, to_device: Callable[[Array], Any], to_host: Callable[[Any], Array]
    ) -> None:
        self._backend, self._to_device, self._to_host = backend, to_device, to_host
        self._share = backend.share_host_array
        self._placed: list[_Placed] = []
        self.has_reserved = False

    def layouts(self) -> set[Layout]:
        """The layouts that this backend's arrays can have. Raises `Stop` if they have no views."""
        if self._backend.has_immutable_arrays:  # a view of one is a contiguous copy
            return set()
        lacking = set() if self._share and host_memory.HAS_GUARD_PAGES else set(GUARD_PAGES)
        if not (host_memory.CAN_RESERVE if self._share else self._backend.reserve):
            lacking.add(Layout.FAR_ROWS)
        sample = self._to_device(np.zeros((2, 2), np.float32))
        if not (hasattr(sample, "expand") or hasattr(sample, "__array_function__")):
            lacking.add(Layout.BROADCAST)
        with _needing_views():
            Frame((2, 2), (slice(1), slice(0, 2, 2)), swapped=1).view(sample)
        return set(Layout) - lacking

    def forget(self) -> None:
        self._placed.clear()
        self.has_reserved = False

    def place(
        self, name: str, array: Array, layout: Layout, number: int = 0, is_written: bool = False
    ) -> Any:
        """A copy for the kernel, as a view. Raises `Stop` if the device cannot give the layout."""
        if (frame := frame_of(layout, array, number, FAR * (2 if self._share else 1))) is None:
            return self._to_device(array.copy())
        if layout is Layout.FAR_ROWS:
            return self._in_reserved(array, frame, frame.view)
        base, start = self._framed(array, layout, frame, is_written)
        with _needing_views():
            view = self._viewed(name, base, start, frame)
            if layout is Layout.BROADCAST:
                view = (
                    view.expand(array.shape)
                    if hasattr(view, "expand")
                    else np.broadcast_to(view, array.shape)
                )
        if isinstance(view, np.ndarray):
            view.flags.writeable = is_written or layout not in (Layout.READ_ONLY, Layout.AFTER_GUARD_PAGE)
        return view

    def allocate(self, name: str, array: Array) -> Any:
        """As `place` between numbers, for an array that is the kernel's own: its storage leaves the bands out."""
        assert self._share
        base, start = self._framed(array, Layout.BETWEEN_NUMBERS, frame := Frame(array.shape), True)
        self._placed.append(_Placed(name, frame, start, base, base.copy()))
        return self._share(base[start : start + array.size].reshape(array.shape))

    def place_far(self, array: Array, start: int) -> Any:
        """An array whose entries from `start` on are these. The memory before them is only reserved."""
        if Layout.FAR_ROWS not in self.layouts():
            raise Stop(Declined("the backend cannot reserve memory"))
        frame = Frame((start + len(array), *array.shape[1:]), (slice(start, None),))
        return self._in_reserved(array, frame, lambda whole: whole)

    def bounded(self) -> AbstractContextManager[None]:
        """For the kernel's call."""
        return host_memory.little_further_memory() if self.has_reserved and self._share else nullcontext()

    def stray_write(self) -> StrayWrite | None:
        """The first write into any guard band or gap. That array is watched no longer."""
        for number, placed in enumerate(self._placed):
            now = placed.base if self._share else self._to_host(placed.base)
            changed = bits_of(now) != bits_of(placed.before)
            for side, count in _outside(changed, placed) if changed.any() else ():
                if count:
                    del self._placed[number]
                    return StrayWrite(placed.name, side, count)
        return None

    def _framed(self, array: Array, layout: Layout, frame: Frame, is_written: bool) -> tuple[Array, int]:
        """Flat host memory with the array in its frame, and where that starts."""
        size = math.prod(frame.shape)
        band = _BAND * (math.prod(array.shape[1:]) // _BAND + 1)  # the index -1 falls into it
        start = 0 if layout is Layout.AFTER_GUARD_PAGE else band + (layout is Layout.UNALIGNED)
        count = start + size + band * (layout is not Layout.BEFORE_GUARD_PAGE)
        if layout in GUARD_PAGES:
            base = host_memory.beside_guard_page(count, array.dtype, layout is Layout.BEFORE_GUARD_PAGE)
        else:
            base = host_memory.aligned(count, array.dtype)
        if is_float(array.dtype):
            base[...] = _NUMBER if layout in _FILLED_WITH_NUMBERS else poison((), array.dtype)
        else:  # a stray index must lead nowhere far
            base[...] = poison((), array.dtype) if is_written and array.dtype.kind == "i" else 0
        own = frame.view(base[start : start + size].reshape(frame.shape))
        own[...] = array[frame.part] if layout is Layout.BROADCAST else array
        return base, start

    def _viewed(self, name: str, base: Array, start: int, frame: Frame) -> Any:
        inside = slice(start, start + math.prod(frame.shape))
        if self._share:
            theirs = self._share(base)
            self._placed.append(_Placed(name, frame, start, base, base.copy()))
        elif hasattr(theirs := self._to_device(base), "reshape"):
            self._placed.append(_Placed(name, frame, start, theirs, self._to_host(theirs)))
        else:
            return frame.view(self._to_device(base[inside].reshape(frame.shape)))
        return frame.view(theirs[inside].reshape(frame.shape))

    def _in_reserved(self, array: Array, frame: Frame, given: Callable[[Any], Any]) -> Any:
        try:
            if self._share:
                whole = self._share(host_memory.reserved(math.prod(frame.shape), array.dtype))
                whole = whole.reshape(frame.shape)
            else:
                assert self._backend.reserve
                whole = self._backend.reserve(frame.shape, array.dtype)
        except (MemoryError, RuntimeError, OSError):
            raise Stop(Declined("the memory cannot be reserved")) from None
        frame.view(whole)[...] = self._to_device(array.copy())
        self.has_reserved = True
        return given(whole)


@contextmanager
def _needing_views() -> Iterator[None]:
    try:
        yield
    except (TypeError, AttributeError, NotImplementedError):
        raise Stop(Declined("the device's arrays have no views")) from None


def _outside(changed: Array, placed: _Placed) -> Iterator[tuple[str, int]]:
    frame, end = placed.frame, placed.start + math.prod(placed.frame.shape)
    yield "before", int(changed[: placed.start].sum())
    yield "after", int(changed[end:].sum())
    inside = changed[placed.start : end].reshape(frame.shape)
    yield "between the elements of", int(inside.sum() - frame.view(inside).sum())
