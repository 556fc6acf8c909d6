"""The float types under test, and how coarsely a correct kernel may round in each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np


class _Dtypes(Mapping[str, np.dtype[Any]]):
    """By name. ml_dtypes takes a second to import, so a process does that only once it needs bfloat16."""

    _NAMES = ("float32", "float64", "float16", "bfloat16")

    def __getitem__(self, name: str) -> np.dtype[Any]:
        if name not in self:
            raise KeyError(name)
        dtype: np.dtype[Any] = np.dtype(import_module("ml_dtypes").bfloat16 if name == "bfloat16" else name)
        return dtype

    def __contains__(self, name: object) -> bool:
        return name in self._NAMES

    def __iter__(self) -> Iterator[str]:
        return iter(self._NAMES)

    def __len__(self) -> int:
        return len(self._NAMES)


DTYPES = _Dtypes()
# The internal precisions that a backend may declare, with their epsilons.
PRECISIONS = {"float32": 2.0**-23, "tf32": 2.0**-10, "float16": 2.0**-10, "bfloat16": 2.0**-7}

UNITS = 32
COARSE_UNITS = 4  # for types of 11 bits or fewer: 32 bfloat16 epsilons would be 25%


@dataclass(frozen=True)
class Rounding:
    dtype: np.dtype[Any]
    epsilon: float  # of what is stored: results, and states between steps
    product_epsilon: float  # of the operands of a product
    accumulator_epsilon: float  # of sums and other arithmetic: float32 at the least
    smallest: float  # the smallest normal number; anything below may be flushed
    largest: float
    accumulator_largest: float

    @property
    def units(self) -> int:
        return units_at(self.epsilon)


def units_at(epsilon: float) -> int:
    return COARSE_UNITS if epsilon > 1e-4 else UNITS


@cache
def rounding_of(dtype: str, declared_precision: str | None = None) -> Rounding:
    stored = (import_module("ml_dtypes") if dtype == "bfloat16" else np).finfo(DTYPES[dtype])
    accumulator = np.finfo(np.float64 if dtype == "float64" else np.float32)
    declared = PRECISIONS[declared_precision] if declared_precision else 0.0
    return Rounding(
        DTYPES[dtype],
        epsilon=max(float(stored.eps), declared),
        product_epsilon=declared,
        accumulator_epsilon=max(float(accumulator.eps), min(declared, PRECISIONS["float32"])),
        smallest=float(stored.smallest_normal),
        largest=float(stored.max),
        accumulator_largest=float(accumulator.max),
    )


def is_float(array: Any) -> bool:
    return bool(array.dtype.kind == "f" or (array.dtype.kind == "V" and array.dtype.name == "bfloat16"))
