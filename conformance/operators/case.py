"""One call of an operator, with its values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lodcheck.backends.batches import HOSTILE, Padding
from lodcheck.reference.arguments import is_float
from lodcheck.reference.lod_tensor import Array, LoDTensor, like, rows_of
from lodcheck.reports.model.conditions import Value

Tensors = dict[str, Any]  # name -> array or LoDTensor


@dataclass(frozen=True, eq=False)
class Case:
    """`op(**case.arguments)` is the call, and `op_grad(case.grads, **case.arguments)` its backward pass."""

    op: str
    dtype: str
    inputs: Tensors  # those that are given, the operator's first input first
    attributes: dict[str, Any]
    grads: dict[str, Array] = field(default_factory=dict)  # upstream gradients by output name
    choices: Mapping[str, Value] = field(default_factory=dict)  # of its recipe, if it had one
    definition: Any = None  # of a user's operator, in a case that is handed to the user
    padding: Padding = HOSTILE  # for a kernel whose batches have any

    @property
    def arguments(self) -> dict[str, Any]:
        return self.inputs | self.attributes

    @property
    def first(self) -> Any:
        return next(iter(self.inputs.values()))

    @property
    def lengths(self) -> list[int]:
        """The lengths of the first LoDTensor, or else the input of that name. Without either, the number of rows."""
        for value in self.inputs.values():
            if isinstance(value, LoDTensor):
                return list(value.lengths.tolist())
        if "lengths" in self.inputs:
            return list(self.inputs["lengths"].reshape(-1).tolist())
        return [len(self.first) if self.first.ndim else 1]

    def map_floats(self, function: Callable[[Array], Array]) -> "Case":
        """The case with `function` applied to every float input and upstream gradient."""
        return replace(self, inputs=map_floats(self.inputs, function), grads=map_floats(self.grads, function))

    def with_inputs(self, **inputs: Any) -> "Case":
        """The case with some inputs replaced, or left out where None is given."""
        merged = self.inputs | inputs
        return replace(self, inputs={name: value for name, value in merged.items() if value is not None})

    def with_attributes(self, **attributes: Any) -> "Case":
        return replace(self, attributes=self.attributes | attributes)

    def __repr__(self) -> str:
        shown = [
            f"{name}={value!r}" if isinstance(value, LoDTensor) else f"{name}=<{value.shape}>"
            for name, value in self.inputs.items()
        ]
        shown += [f"{name}={value!r}" for name, value in self.attributes.items()]
        return f"Case({self.op}, {self.dtype}, {', '.join(shown)}, grads on {list(self.grads)})"


def map_floats(tensors: Tensors, function: Callable[[Array], Array]) -> Tensors:
    return {
        name: like(value, function(rows)) if is_float((rows := rows_of(value)).dtype) else value
        for name, value in tensors.items()
    }


def float_arrays(tensors: Tensors) -> dict[str, Array]:
    return {name: rows for name, value in tensors.items() if is_float((rows := rows_of(value)).dtype)}


def differs(first: object, second: object) -> bool:
    a, b = rows_of(first), rows_of(second)
    return bool(a.shape != b.shape or a.dtype != b.dtype or a.tobytes() != b.tobytes())


def widened(array: Array) -> Array:
    return np.asarray(array, np.float64)


def finite(array: Any) -> Array:
    """The array with 0 for NaN, and the largest number for an infinity. It is not a copy, unless it has to be."""
    return np.asarray(array if np.isfinite(array).all() else np.nan_to_num(array))


def elements_of(case: Case) -> int:
    return sum(int(rows_of(value).size) for value in case.inputs.values())
