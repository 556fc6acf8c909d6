"""Argument checks common to all operators. Each error names the argument and what was expected."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from lodcheck.reference.lod_tensor import Array, LoDTensor, has_own_dtype, rows_of

FLOAT_DTYPES = ("float16", "bfloat16", "float32", "float64")
Shape = tuple[int, ...]


class Precision:
    """The dtype of one call: that of its first input. 16-bit types are computed in float32."""

    def __init__(self, name: str, first_input: Any) -> None:
        self._source = name
        self.dtype: np.dtype[Any] = np.dtype(np.float64)
        if has_own_dtype(first_input):
            self.dtype = np.asarray(rows_of(first_input)).dtype
            if not is_float(self.dtype):
                expected = ", ".join(FLOAT_DTYPES)
                raise TypeError(f"{name} has dtype {self.dtype}; expected one of {expected}")
        self.working: np.dtype[Any] = np.dtype(np.float32) if self.dtype.itemsize == 2 else self.dtype

    def read(self, name: str, value: Any) -> Array:
        """An input's values in the working dtype. May be the caller's own array: never write to it."""
        array = numbers(name, value)
        if not has_own_dtype(value):
            array = array.astype(self.dtype)
        elif array.dtype != self.dtype:
            raise TypeError(f"{name} has dtype {array.dtype}; expected {self.dtype}, as {self._source} has")
        return array.astype(self.working, copy=False)

    def read_optional(self, name: str, value: Any) -> Array | None:
        return None if value is None else self.read(name, value)

    def read_integers(self, name: str, value: Any) -> Array:
        return read_integers(name, value)

    def given_grads(self, grads: Any, shapes: Mapping[str, Shape]) -> dict[str, Array]:
        """The upstream gradients that were given."""
        check_grad_names(grads, shapes)
        return {
            name: self._upstream(name, grad, shapes[name]) for name, grad in grads.items() if grad is not None
        }

    def read_grads(self, grads: Any, shapes: Mapping[str, Shape]) -> dict[str, Array]:
        """The upstream gradient of every output in `shapes`; zeros for those that `grads` leaves out."""
        given = self.given_grads(grads, shapes)
        return {name: given[name] if name in given else self.zeros(shape) for name, shape in shapes.items()}

    def read_grad(self, grads: Any, shape: Shape, outputs: Sequence[str] = ("out",)) -> Array:
        """The upstream gradient of the first of `outputs`; zeros if it was left out."""
        check_grad_names(grads, outputs)
        given = grads.get(outputs[0])
        return self.zeros(shape) if given is None else self._upstream(outputs[0], given, shape)

    def _upstream(self, output: str, given: Any, shape: Shape) -> Array:
        array = self.read(name := f"grads[{output!r}]", given)
        check_shape(name, array, shape, f"the shape of {output}")
        return array

    def zeros(self, shape: Shape) -> Array:
        """In the dtype that `read` gives."""
        return np.zeros(shape, self.working)

    def round(self, result: Array) -> Array:
        """A result in the caller's dtype."""
        return np.asarray(result).astype(self.dtype, copy=False)


Reader = TypeVar("Reader", bound=Precision)
# Begins a call from its first float input: `Precision`, or a backend's own kind, which reads onto a device.
Begin = Callable[[str, Any], Reader]


def is_float(dtype: Any) -> bool:
    return bool(dtype.kind == "f" or (dtype.kind not in "iu" and dtype.type.__name__ in FLOAT_DTYPES))


def read_ragged(name: str, value: Any) -> tuple[Precision, LoDTensor]:
    """The precision of a call whose first input is a LoDTensor, and that input in the working dtype."""
    check_ragged(name, value)
    precision = Precision(name, value)
    return precision, value.with_data(precision.read(name, value))


def read_integers(name: str, value: Any) -> Array:
    array = numbers(name, value)
    if array.size == 0 and not has_own_dtype(value):  # numpy makes floats of []
        array = array.astype(np.int64)
    check_integer_dtype(name, array)
    return array


def numbers(name: str, value: Any) -> Array:
    try:
        array = np.asarray(rows_of(value))
    except ValueError:
        raise ValueError(f"{name} has rows of different sizes; expected a rectangular array") from None
    if array.dtype.kind in "OUSc":
        found = "None" if value is None else f"of dtype {array.dtype}"
        raise TypeError(f"{name} is {found}; expected an array of real numbers")
    return array


def check_ragged(name: str, value: Any) -> None:
    if not isinstance(value, LoDTensor):
        raise TypeError(
            f"{name} is of type {type(value).__name__}; expected a LoDTensor "
            "(see LoDTensor.from_sequences and LoDTensor.from_lengths)"
        )


def check_shape(name: str, array: Any, expected: Shape, why: str) -> None:
    if tuple(array.shape) != expected:
        raise ValueError(f"{name} has shape {tuple(array.shape)}; expected {expected}: {why}")


def check_bias(name: str, array: Any, size: int, why: str) -> None:
    if tuple(array.shape) not in ((1, size), (size,)):
        raise ValueError(f"{name} has shape {tuple(array.shape)}; expected (1, {size}) or ({size},): {why}")


def check_column(name: str, array: Any, why: str, rows: int | None = None) -> None:
    shape, size = tuple(array.shape), "T" if rows is None else rows
    if not shape or shape[1:] not in ((), (1,)) or rows not in (None, shape[0]):
        raise ValueError(f"{name} has shape {shape}; expected ({size}, 1) or ({size},): {why}")


def check_integer_dtype(name: str, array: Any) -> None:
    # By name, since not every library's dtype is numpy's.
    if "int" not in str(array.dtype):
        raise TypeError(f"{name} has dtype {array.dtype}; expected integers")


def check_flag(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} is {value!r}; expected True or False")


def check_grad_names(grads: Any, outputs: Iterable[str]) -> None:
    names = list(outputs)
    if not isinstance(grads, Mapping):
        raise TypeError(
            f"grads is of type {type(grads).__name__}; expected a dict from output names "
            f"({', '.join(names)}) to arrays"
        )
    for name in grads:
        if name not in names:
            raise ValueError(f"grads names {name!r}; expected only outputs: {', '.join(names)}")


def read_number(name: str, value: Any) -> float:
    if isinstance(value, str | bytes) or np.ndim(value) != 0 or not hasattr(value, "__float__"):
        raise TypeError(f"{name} is {value!r}; expected a real number")
    return float(value)


def read_integer(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} is {value!r}; expected an integer")
    return int(value)


def read_choice(name: str, value: Any, choices: Iterable[str]) -> str:
    """One of `choices`, given in any letter case."""
    if isinstance(value, str) and value.lower() in choices:
        return value.lower()
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"{name} is {value!r}; expected one of {', '.join(choices)}")
