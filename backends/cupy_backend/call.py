"""One operator call's arguments and results: checked, placed on the device, and converted."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lodcheck.backends.cupy_backend.device import Device, DeviceArray
from lodcheck.backends.cupy_backend.launch import Launch, kernel_name, lanes_for
from lodcheck.backends.cupy_backend.sources import C_NAMES, C_TYPES, WORKING
from lodcheck.reference.activations import ACTIVATIONS as ALL_ACTIVATIONS
from lodcheck.reference.arguments import FLOAT_DTYPES, Precision, Shape, numbers, read_choice, read_integers
from lodcheck.reference.lod_tensor import Array, has_own_dtype, like, rows_of

PATHS = ("auto", "stepwise", "persistent")
ACTIVATIONS = ("identity", "sigmoid", "tanh", "relu")  # as numbered in activations.cuh

Gradients = dict[str, Any]
Pullback = Callable[[Mapping[str, Any]], Gradients]


class Engine:
    """What an operator runs on. The operators become its methods in `KernelBackend`."""

    def __init__(self, device: Device, path: str = "auto") -> None:
        self.device = device
        self.path = read_choice("path", path, PATHS)

    def call(self, name: str, first_input: Any) -> "Call":
        return Call(self, name, first_input)

    def working_call(self, name: str, first_input: Any) -> "Call":
        """For kernels that take every input in the working dtype."""
        return Call(self, name, first_input, widens=True)


class Call(Precision):
    """The first float input sets the dtype of a call, and whether its results go back to the host."""

    def __init__(self, engine: Engine, name: str, first_input: Any, *, widens: bool = False) -> None:
        self.device, self.path, rows = engine.device, engine.path, rows_of(first_input)
        self._on_host = not self.device.owns(rows)
        super().__init__(name, first_input if self._on_host else np.empty(0, rows.dtype))
        if C_NAMES.get(self.dtype) not in WORKING:
            raise TypeError(f"{name} has dtype {self.dtype}; expected one of {', '.join(FLOAT_DTYPES)}")
        self._read_as = self.working if widens else self.dtype

    def read(self, name: str, value: Any) -> DeviceArray:
        """An input, C-contiguous on the device. May be the caller's own array: never write to it."""
        array = rows_of(value)
        if not self.device.owns(array):
            array = numbers(name, value)
            array = self.device.upload(array if has_own_dtype(value) else array.astype(self.dtype))
        if array.dtype != self.dtype:
            raise TypeError(f"{name} has dtype {array.dtype}; expected {self.dtype}, as {self._source} has")
        return convert(self.device, array if array.flags.c_contiguous else array.copy(), self._read_as)

    def kept(self, array: DeviceArray, needed: bool) -> DeviceArray:
        """What was read, out of reach of the caller's later changes if that is needed. None stays None."""
        return array.copy() if needed and array is not None and array.dtype == self.dtype else array

    def read_integers(self, name: str, value: Any) -> Array:
        """Indices, on the host, where they can be checked before a kernel trusts them."""
        array = rows_of(value)
        return read_integers(name, self.device.download(array) if self.device.owns(array) else value)

    def zeros(self, shape: Shape) -> DeviceArray:
        return self.device.zeros(shape, self._read_as)

    def result(self, array: DeviceArray, template: Any = None) -> Any:
        """A result in the caller's dtype and place, under the LoD of `template` if that has one."""
        return like(template, self.deliver(convert(self.device, array, self.dtype)))

    def deliver(self, array: DeviceArray) -> Any:
        return self.device.download(array) if self._on_host else array


def working_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return C_TYPES[WORKING[C_NAMES[dtype]]]


def activation_number(name: str, value: Any) -> int:
    word = read_choice(name, value, ALL_ACTIVATIONS)
    if word not in ACTIVATIONS:
        raise NotImplementedError(f"the recurrent kernels have no {word}")
    return ACTIVATIONS.index(word)


def convert(device: Device, array: DeviceArray, dtype: np.dtype[Any]) -> DeviceArray:
    if array.dtype == dtype:
        return array
    out = device.empty(array.shape, dtype)
    lanes = lanes_for(device, min(array.dtype, dtype, key=lambda kind: kind.itemsize), array.size, array)
    kernel = kernel_name("convert", array.dtype, dtype, lanes)
    Launch(device, kernel, x=array, out=out, size=array.size).run(array.size // lanes)
    return out


def upload_indices(device: Device, *arrays: Array | None) -> list[DeviceArray]:
    """Several int64 vectors in one transfer. None stays None."""
    joined = device.upload(
        np.concatenate([a for a in arrays if a is not None], dtype=np.int64, casting="unsafe")
    )
    views, end = [], 0
    for array in arrays:
        views.append(None if array is None else joined[end : (end := end + len(array))])
    return views
