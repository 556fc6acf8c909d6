"""How large the terms of a sum were. That, not the sum, is the scale of its error.

Arrays are known by their address, which a reshaped view and a PyTorch tensor share.
"""

from typing import Any

import numpy as np

from lodcheck.reference.lod_tensor import Array


class Terms:
    def __init__(self) -> None:
        self._known: dict[int, tuple[Array, Any]] = {}  # an entry keeps its array, and so its address

    def note(self, values: Array, size: Any) -> None:
        self._known[_address(values)] = values, size

    def behind(self, values: Any) -> Any:
        """The size of the terms behind these values; None if they are not a sum that was noted."""
        if not self._known or not isinstance(values, np.ndarray):
            return None
        if (known := self._known.get(_address(values))) is None:
            return None
        original, size = known
        if original.size != values.size:
            return None
        if original.flags.c_contiguous and values.flags.c_contiguous:
            return np.broadcast_to(size, original.shape).reshape(values.shape)
        return zero_unless_finite(size).mean()


def zero_unless_finite(values: Any) -> Any:
    return np.where(np.isfinite(values), values, 0.0)


def _address(values: Array) -> int:
    return int(values.__array_interface__["data"][0])
