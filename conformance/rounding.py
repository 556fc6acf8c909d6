"""The float types under test, and how coarsely a correct kernel may round in each."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

DTYPES: dict[str, np.dtype[Any]] = {
    "float32": np.dtype(np.float32),
    "float64": np.dtype(np.float64),
    "float16": np.dtype(np.float16),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
}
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
    stored = ml_dtypes.finfo(DTYPES[dtype])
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
    return bool(array.dtype.kind == "f" or array.dtype == DTYPES["bfloat16"])
