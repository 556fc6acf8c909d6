"""The arguments of one call, and how to make others like them."""

import inspect
import math
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lodcheck.backends.convert.tensors import as_array, as_tensor, is_tensor
from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.errors import UsageError
from lodcheck.reference.lod_tensor import Array
from lodcheck.reference.signature import python_signature

_MOST_SAMPLED = 200_000  # elements


def map_leaves(function: Callable[[str, Any], Any], tree: Any, path: str) -> Any:
    """Nested tuples, lists and dicts, with `function(path, leaf)` in place of each leaf."""
    if isinstance(tree, Mapping):
        return {key: map_leaves(function, value, f"{path}[{key!r}]") for key, value in tree.items()}
    if not isinstance(tree, tuple | list):
        return function(path, tree)
    items = [map_leaves(function, value, f"{path}[{place}]") for place, value in enumerate(tree)]
    return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)


def leaves_of(tree: Any, path: str) -> dict[str, Any]:
    """The leaves of nested tuples, lists and dicts by their paths, without those that are None."""
    if isinstance(tree, Mapping | tuple | list):
        items = tree.items() if isinstance(tree, Mapping) else enumerate(tree)
        return {at: leaf for key, value in items for at, leaf in leaves_of(value, f"{path}[{key!r}]").items()}
    return {} if tree is None else {path: tree}


def is_array(value: Any) -> bool:
    return is_tensor(value) or isinstance(value, np.ndarray)


def is_module(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def dtype_of(value: Any) -> str:
    return str(value.dtype).removeprefix("torch.")


def is_whole(dtype: str) -> bool:
    return dtype.startswith(("int", "uint", "bool"))


def converted(value: Any, dtype: str) -> Any:
    return (
        value.to(getattr(sys.modules["torch"], dtype))
        if is_tensor(value)
        else value.astype(DTYPES.get(dtype, dtype))
    )


@dataclass(eq=False)
class Argument:
    """One tensor or array of the example. It is never written to."""

    name: str
    given: Any
    is_parameter: bool = False  # of a module, so its shape is fixed

    def __post_init__(self) -> None:
        self.shape, self.dtype = tuple(self.given.shape), dtype_of(self.given)
        self.is_float = self.dtype in DTYPES
        if not (self.is_float or is_whole(self.dtype)):
            raise UsageError(
                f"{self.name} has dtype {self.dtype}; expected integers, booleans or one of {', '.join(DTYPES)}. "
                "Pass it in one of those, and convert it in both functions"
            )

    @cached_property
    def values(self) -> Array:
        """The argument's values, in float64 or int64."""
        return as_array(self.given).astype(np.float64 if self.is_float else np.int64)

    @cached_property
    def sample(self) -> Array:
        """Its values, or whole rows from the corner of a large tensor of floats."""
        shape = list(self.shape)
        while self.is_float and math.prod(shape) > _MOST_SAMPLED:
            axis = int(np.argmax(shape[:-1])) if math.prod(shape[:-1]) > 1 else -1
            shape[axis] //= 2
        if tuple(shape) == self.shape:
            return self.values
        return as_array(self.given[tuple(map(slice, shape))]).astype(np.float64)

    @cached_property
    def strides(self) -> tuple[int, ...]:
        """The argument's strides, in elements."""
        if is_tensor(self.given):
            return tuple(self.given.stride())
        return tuple(abs(stride) // self.given.itemsize for stride in self.given.strides)

    @property
    def broadcast_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.shape) if size > 1 and not self.strides[axis]]

    def like(self, values: Array) -> Any:
        """New memory with these values, in the example's dtype, on its device, and laid out as it is."""
        values = np.asarray(values).astype(DTYPES.get(self.dtype, self.dtype))
        strides = self._strides_for(values)
        extent = 1 + sum((size - 1) * stride for size, stride in zip(values.shape, strides, strict=True))
        memory = np.full(extent if values.size else 0, np.nan if self.is_float else 0, values.dtype)
        view = np.ndarray(values.shape, values.dtype, memory, strides=[s * values.itemsize for s in strides])
        view[...] = values
        if not is_tensor(self.given):
            return view
        return as_tensor(memory, self.given.device).as_strided(values.shape, strides).detach()

    def _strides_for(self, values: Array) -> list[int]:
        """The axes keep their order in memory, and a slice of wider rows stays one."""
        repeated = [a for a in self.broadcast_axes if values.size and (values == values.take([0], a)).all()]
        dense = all(size == 1 or stride for size, stride in zip(self.shape, self.strides, strict=True))
        order = list(reversed(range(values.ndim)))
        moving = [axis for axis in order if self.shape[axis] > 1]
        by_stride = iter(sorted(moving, key=self.strides.__getitem__) if dense else moving)
        strides, step, example_step = [0] * values.ndim, 1, 1
        for axis in (next(by_stride) if axis in moving else axis for axis in order):
            if axis in repeated:
                continue
            if axis in moving and self.strides[axis]:
                gap = self.strides[axis] - example_step
                whole = self.strides[axis] % example_step == 0
                step = step * (self.strides[axis] // example_step) if whole else step + max(gap, 0)
                example_step = self.strides[axis] * self.shape[axis]
            strides[axis], step = step, step * max(values.shape[axis], 1)
        return strides


class Example:
    """The user's call. Its tensors and its plain integers go by the names of the reference's parameters."""

    def __init__(self, reference: Any, args: Any, kwargs: Mapping[str, Any] | None) -> None:
        args = (args,) if is_array(args) else args
        if not isinstance(args, tuple | list) or not isinstance(kwargs, Mapping | None):
            raise UsageError("expected the example's arguments as a tuple, and its keywords as a dict")
        self._keywords = dict(kwargs or {})
        self._positional = dict(zip(_parameter_names(reference, len(args)), args, strict=True))
        self.arguments: dict[str, Argument] = {}
        self.integers: dict[str, int] = {}
        self._names: dict[str, str] = {}  # by path: a tensor that is given twice is one argument
        for key, tree in (*self._positional.items(), *self._keywords.items()):
            for path, leaf in leaves_of(tree, key).items():
                if is_array(leaf):
                    twin = next((each for each in self.arguments.values() if each.given is leaf), None)
                    self._names[path] = twin.name if twin else path
                    self.arguments.setdefault(self._names[path], twin or Argument(path, leaf))
                elif type(leaf) is int:
                    self._names[path], self.integers[path] = path, leaf
        if not self.arguments:
            raise UsageError("the example holds no PyTorch tensor or numpy array")

    def call_with(self, values: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The example's arguments and keywords, with these in place of those of their names."""

        def filled(trees: Mapping[str, Any]) -> dict[str, Any]:
            return {
                key: map_leaves(lambda path, leaf: values.get(self._names.get(path, ""), leaf), tree, key)
                if any(path in self._names for path in leaves_of(tree, key))
                else tree
                for key, tree in trees.items()
            }

        return tuple(filled(self._positional).values()), filled(self._keywords)


def _parameter_names(function: Any, count: int) -> list[str]:
    names: list[str] = []
    with suppress(TypeError, ValueError):  # a compiled function need not have a signature
        parameters = python_signature(function.forward if is_module(function) else function).parameters
        names = [name for name, p in parameters.items() if p.kind < inspect.Parameter.VAR_POSITIONAL]
    return [*names, *(f"args[{place}]" for place in range(len(names), count))][:count]
