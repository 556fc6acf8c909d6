"""Splitting a batch by instance, and merging it again. An instance is a row, or a sequence of a LoDTensor.

Nothing here writes into an array: indexing and `np.concatenate` are all it takes, and the tape
differentiates both.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lodcheck.reference.arguments import numbers
from lodcheck.reference.lod_tensor import Array, LoDTensor, has_own_dtype, offsets_of, rows_of


def read_list(name: str, values: Any) -> list[Any]:
    """Arrays and LoDTensors. A bare array is refused: it would pass for a list of its rows."""
    if not isinstance(values, list | tuple):
        raise TypeError(
            f"{name} is of type {type(values).__name__}; expected a list or tuple, even of one item or none"
        )
    return [
        value if isinstance(value, LoDTensor) or has_own_dtype(value) else numbers(f"{name}[{k}]", value)
        for k, value in enumerate(values)
    ]


def check_instances(name: str, values: Sequence[Any], count: int, why: str) -> None:
    for k, value in enumerate(values):
        if isinstance(value, LoDTensor):
            if len(value.lengths) != count:
                raise ValueError(f"{name}[{k}] has {len(value.lengths)} sequences; expected {count}: {why}")
        elif tuple(value.shape[:1]) != (count,):
            raise ValueError(f"{name}[{k}] has shape {tuple(value.shape)}; expected {count} rows: {why}")


def check_alike(name: str, values: Sequence[Any], models: Sequence[Any], where: str) -> None:
    """`values` must be fit to merge with `models`."""
    if len(values) != len(models):
        raise ValueError(f"{name} has {len(values)} items; expected {len(models)}, as {where}")
    for k, (value, model) in enumerate(zip(values, models, strict=True)):
        if _describe(value) != _describe(model):
            raise ValueError(f"{name}[{k}] is {_describe(value)}; expected {_describe(model)}, as {where}")


def select(value: Any, instances: Array) -> Any:
    """A copy of the instances with these numbers, in this order. Outer levels of a LoD are dropped."""
    if not isinstance(value, LoDTensor):
        return value[instances]
    lengths = value.lengths[instances]
    offsets = offsets_of(lengths)
    rows = np.arange(offsets[-1]) + np.repeat(value.offsets[instances] - offsets[:-1], lengths)
    return LoDTensor(value.data[rows], [offsets])


def merge(parts: Sequence[Any], places: Sequence[Array]) -> Any:
    """Undoes `select`: instance i of `parts[k]` becomes instance `places[k][i]`."""
    joined: Any = np.concatenate([rows_of(part) for part in parts])
    if isinstance(parts[0], LoDTensor):
        joined = LoDTensor.from_lengths(joined, [np.concatenate([part.lengths for part in parts])])
    return select(joined, np.argsort(np.concatenate(places)))


def _describe(value: Any) -> str:
    kind = "a LoDTensor" if isinstance(value, LoDTensor) else "an array"
    return f"{kind} with rows of shape {tuple(rows_of(value).shape[1:])}"
