"""The ways in which an array may lie in memory. Each is a view of a *frame*, a larger contiguous array."""

import math
from enum import Enum
from typing import Any, NamedTuple

from lodcheck.reference.arguments import Shape
from lodcheck.reference.lod_tensor import Array

FAR = 2**31  # elements: the first offset that an int32 cannot hold
_MOST_FAR_ROWS = 1024  # each takes a page of memory, and another for its page table


class Layout(Enum):
    """How an array lies in memory. Each value completes the sentence "When x …", which a finding begins with."""

    BETWEEN_NANS = "lies inside a larger array, between NaNs"
    BETWEEN_NUMBERS = "lies inside a larger array, between other numbers"
    UNALIGNED = "starts at an address that is aligned only to one element"
    READ_ONLY = "is read-only"
    BEFORE_GUARD_PAGE = "ends where unreadable memory begins"
    AFTER_GUARD_PAGE = "starts where unreadable memory ends"
    STRIDED = "is strided"
    FORTRAN = "is in Fortran order"
    SLICED = "is a slice of wider rows"
    TRANSPOSED = "has its first two axes transposed in memory"
    ROWS_APART = "has gaps between its rows"
    FAR_ROWS = "has rows past element 2^31 of its memory, where a 32-bit offset wraps"
    BROADCAST = "is broadcast, with a stride of 0"


class Frame(NamedTuple):
    shape: Shape  # as it lies in memory
    part: tuple[Any, ...] = ()
    swapped: int = 0  # the axis that changes places with the first

    def view(self, array: Any) -> Any:
        """The part that the kernel gets of an array in the frame's shape, on the host or a device."""
        array = array.swapaxes(0, self.swapped) if self.swapped else array
        return array[self.part] if self.part else array


def frame_of(layout: Layout, array: Array, number: int, reach: int = 2 * FAR) -> Frame | None:
    """The larger array of which this one is a view, in that layout. None if the layout would change nothing.

    `number` gives each of a call's arrays its own strides. The last of far rows lies about `reach` elements on.
    """
    shape = array.shape
    if not shape:
        return None
    match layout:
        case Layout.STRIDED:
            return Frame((*shape[:-1], 2 * shape[-1] + 1), (..., slice(0, 2 * shape[-1], 2)))
        case Layout.FORTRAN:
            return _swapped(shape, len(shape) - 1) if len(shape) > 1 else None
        case Layout.TRANSPOSED:
            return _swapped(shape, 1) if len(shape) > 2 else None
        case Layout.SLICED if len(shape) > 1:
            wider = (shape[0], *(size + 1 for size in shape[1:-1]), shape[-1] + 2 + number)
            return Frame(wider, (*map(slice, shape[:-1]), slice(1, shape[-1] + 1)))
        case Layout.ROWS_APART if len(shape) > 1:
            return Frame((shape[0], 2 + number % 3, *shape[1:]), (slice(None), 1))
        case Layout.FAR_ROWS if len(shape) > 1 and array.size and 1 < shape[0] <= _MOST_FAR_ROWS:
            stride = min(FAR, math.ceil(reach / (shape[0] - 1)))
            return Frame((shape[0], math.ceil(stride / array[0].size) + number, *shape[1:]), (slice(None), 0))
        case Layout.BROADCAST:
            index = tuple(slice(1 if _repeats(array, axis) else None) for axis in range(len(shape)))
            return Frame(shape, index) if slice(1) in index else None
        case Layout.SLICED | Layout.ROWS_APART | Layout.FAR_ROWS:
            return None
    return Frame(shape)


def _swapped(shape: Shape, axis: int) -> Frame:
    return Frame((shape[axis], *shape[1:axis], shape[0], *shape[axis + 1 :]), swapped=axis)


def _repeats(array: Array, axis: int) -> bool:
    return array.shape[axis] > 1 and bool(array.size and (array == array.take([0], axis)).all())
