"""The one way to launch a kernel. CuPy checks no argument, so this checks them all, on either device."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from lodcheck.backends.cupy_backend.device import Configuration, Device, DeviceArray, KernelError
from lodcheck.backends.cupy_backend.signature import Parameter, parameters_of
from lodcheck.backends.cupy_backend.sources import C_NAMES, VECTOR_BYTES, instantiations

PLAIN = Configuration()


@cache
def kernel_name(template: str, *arguments: Any) -> str:
    """`kernel_name("activation", dtype, 4)` is `activation<float, 4>`."""
    words = (C_NAMES[value] if isinstance(value, np.dtype) else str(value) for value in arguments)
    return f"{template}<{', '.join(words)}>"


def lanes_for(device: Device, dtype: np.dtype[Any], size: int, *arrays: DeviceArray | None) -> int:
    """How many values a thread may take at once: a whole vector, if the size and addresses allow it."""
    lanes = VECTOR_BYTES // dtype.itemsize
    addresses = (device.address(array) for array in arrays if array is not None)
    return lanes if size % lanes == 0 and math.gcd(*addresses) % VECTOR_BYTES == 0 else 1


class Launch:
    """A kernel and its checked arguments, by name. A struct is a dict of its fields."""

    def __init__(
        self, device: Device, kernel: str, configuration: Configuration = PLAIN, /, **arguments: Any
    ) -> None:
        if kernel not in instantiations():
            raise KernelError(f"{kernel} is not among the kernels that are built")
        self._device, self._kernel, self._configuration = device, kernel, configuration
        self._limits = device.limits
        self._check_range("threads per block", configuration.threads, 1, self._limits.threads)
        self._check_range("bytes of shared memory", configuration.shared_bytes, 0, self._limits.shared_bytes)
        self._parameters = {parameter.name: parameter for parameter in parameters_of(kernel)}
        self._arrays: list[DeviceArray] = []  # kept alive, since the kernel gets only their addresses
        self._values = self._encode_all("", parameters_of(kernel), arguments)
        self._start = device.prepare(kernel, configuration, self._arrays)

    def run_blocks(self, blocks: int, /, **scalars: Any) -> None:
        """Launch, with new values for some scalar parameters."""
        if blocks == 0:  # CuPy would launch one
            return
        # One block always fits a multiprocessor. CuPy would shrink a cooperative grid that does not fit.
        most = self._limits.multiprocessors if self._configuration.cooperative else self._limits.blocks
        self._check_range("blocks", blocks, 1, most)
        for name, value in scalars.items():
            parameter = self._parameters.get(name)
            if parameter is None or parameter.pointee is not None or parameter.fields:
                raise KernelError(f"{self._kernel} has no scalar parameter {name}")
            self._values[name] = self._scalar(name, parameter.layout, value)
        self._start(blocks, tuple(self._values.values()))

    def run(self, threads: int, /, **scalars: Any) -> None:
        """Launch the fewest blocks that hold this many threads."""
        self.run_blocks(-(-threads // self._configuration.threads), **scalars)

    def _check_range(self, what: str, value: int, least: int, most: int) -> None:
        if not least <= value <= most:
            raise KernelError(f"{self._kernel} was given {value} {what}; expected {least} to {most}")

    def _encode_all(self, prefix: str, parameters: Sequence[Parameter], given: Any) -> dict[str, Any]:
        names = [parameter.name for parameter in parameters]
        if not isinstance(given, Mapping) or given.keys() != set(names):
            found = ", ".join(given) if isinstance(given, Mapping) else f"a {type(given).__name__}"
            raise KernelError(
                f"{self._kernel}: {prefix or 'it '}was given {found}; expected {', '.join(names)}"
            )
        return {p.name: self._encode(prefix + p.name, p, given[p.name]) for p in parameters}

    def _encode(self, name: str, parameter: Parameter, value: Any) -> Any:
        if parameter.fields:
            fields = self._encode_all(f"{name} ", parameter.fields, value)
            # CuPy passes a numpy array of one item by value. As plain bytes, it spends no time on the fields.
            return np.array([tuple(fields.values())], parameter.layout).view(f"V{parameter.layout.itemsize}")
        if parameter.pointee is None:
            return self._scalar(name, parameter.layout, value)
        if value is None and parameter.optional:
            return np.uint64(0)
        if not self._device.owns(value):
            raise KernelError(
                f"{self._kernel}: {name} is of type {type(value).__name__}; expected a device array"
            )
        if value.dtype != parameter.pointee:
            raise KernelError(f"{self._kernel}: {name} has dtype {value.dtype}; expected {parameter.pointee}")
        if not value.flags.c_contiguous:
            raise KernelError(
                f"{self._kernel}: {name} has strides {value.strides}; expected a C-contiguous array"
            )
        self._arrays.append(value)
        return np.uint64(self._device.address(value))

    def _scalar(self, name: str, dtype: np.dtype[Any], value: Any) -> Any:
        """A Python number takes the parameter's width if it fits. A numpy scalar must have it already."""
        if isinstance(value, np.generic):
            if value.dtype == dtype:
                return value
        elif isinstance(value, float if dtype.kind == "f" else int):
            try:
                return dtype.type(value)
            except OverflowError:
                pass
        raise KernelError(f"{self._kernel}: {name} is {value!r}; expected a value of type {dtype}")
