"""An array that is on the host or on a backend's device, and is copied over only when it is needed there."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lodcheck.reference.arguments import Shape
from lodcheck.reference.lod_tensor import Array


@dataclass(frozen=True)
class Device:
    """A backend's hooks. The host is None."""

    to_device: Callable[[Any], Any]
    to_host: Callable[[Any], Any]
    synchronize: Callable[[], None]

    def download(self, array: Any) -> Array:
        self.synchronize()  # the kernel that writes the array may still be running
        return np.asarray(self.to_host(array))


class Storage:
    def __init__(self, array: Any, device: Device | None = None, dtype: Any = None) -> None:
        """`dtype` is needed on a device, whose own dtypes may not be numpy's."""
        array = np.asarray(array) if device is None else array
        self._copies = {device: array}
        self._home = device
        self.shape: Shape = tuple(array.shape)
        self.dtype: np.dtype[Any] = array.dtype if device is None else np.dtype(dtype)

    def on(self, device: Device | None) -> Any:
        if device not in self._copies:
            if device is not None:
                self._copies[device] = device.to_device(self.on(None))
            elif self._home is not None:
                self._copies[None] = self._home.download(self._copies[self._home])
        return self._copies[device]

    @property
    def host(self) -> Array:
        array: Array = self.on(None)
        return array


class Withheld(Storage):
    """An output that a backend does not return. Only using it is an error."""

    def __init__(self, shape: Shape, dtype: Any, complaint: Exception) -> None:
        self.shape, self.dtype, self._complaint = shape, np.dtype(dtype), complaint

    def on(self, device: Device | None) -> Any:
        raise self._complaint
