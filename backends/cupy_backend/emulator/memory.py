"""The emulator's device memory."""

import math
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from lodcheck.reference.arguments import Shape
from lodcheck.reference.lod_tensor import Array

# As in scheduler.h.
GUARD_BYTES = 256
POISON = 0xFF


class EmulatedArray:
    """An array between two guard bands of NaN. Like CuPy's, it makes views but never passes for numpy's."""

    def __init__(self, values: Array, allocation: Array, start: int) -> None:
        self.values, self.allocation, self._start = values, allocation, start
        self.shape, self.dtype, self.strides = values.shape, values.dtype, values.strides
        self.ndim, self.size, self.nbytes, self.flags = values.ndim, values.size, values.nbytes, values.flags

    @classmethod
    def poisoned(cls, shape: Shape, dtype: np.dtype[Any]) -> "EmulatedArray":
        allocation = np.empty(math.prod(shape) * dtype.itemsize + 2 * GUARD_BYTES, np.uint8)
        allocation.fill(POISON)
        array = cls(np.ndarray(shape, dtype, allocation, GUARD_BYTES), allocation, allocation.ctypes.data)
        array.offset = GUARD_BYTES
        return array

    @classmethod
    def copy_of(cls, values: Array) -> "EmulatedArray":
        array = cls.poisoned(values.shape, values.dtype)
        array.values[...] = values
        return array

    @cached_property
    def offset(self) -> int:
        """Of the first value, in bytes from the start of the allocation."""
        return self.values.ctypes.data - self._start

    @property
    def address(self) -> int:
        return self._start + self.offset if self.size else 0  # CuPy allocates nothing for an empty array

    @property
    def guards(self) -> tuple[int, int]:
        return self._start, self._start + len(self.allocation) - GUARD_BYTES

    @property
    def T(self) -> "EmulatedArray":
        return self._wrap(self.values.T)

    def transpose(self, *axes: Any) -> "EmulatedArray":
        return self._wrap(self.values.transpose(*axes))

    def swapaxes(self, first: int, second: int) -> "EmulatedArray":
        return self._wrap(self.values.swapaxes(first, second))

    def reshape(self, *shape: Any) -> "EmulatedArray":
        return self._wrap(self.values.reshape(*shape))

    def copy(self) -> "EmulatedArray":
        return self.copy_of(self.values)

    def fill(self, value: float) -> None:
        self.values.fill(value)

    def __getitem__(self, index: Any) -> "EmulatedArray":
        return self._wrap(np.asarray(self.values[index]))

    def __setitem__(self, index: Any, value: Any) -> None:
        if not isinstance(value, EmulatedArray) and np.ndim(value):
            raise TypeError("a host array cannot be assigned to a device array; use the backend's to_device")
        self.values[index] = value.values if isinstance(value, EmulatedArray) else value

    def __len__(self) -> int:
        return len(self.values)

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a device array does not convert to numpy implicitly; use the backend's to_host")

    def __repr__(self) -> str:
        return f"EmulatedArray(shape={self.shape}, dtype={self.dtype})"

    def _wrap(self, values: Array) -> "EmulatedArray":
        is_view = values.base is self.allocation
        return EmulatedArray(values, self.allocation, self._start) if is_view else self.copy_of(values)
