"""How coarsely a correct kernel may round in each float type."""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from lodcheck.conformance.cases.dtypes import DTYPES, PRECISIONS, accumulator_of, finfo
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.tolerance.sharing import Shared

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
    few_runs: bool = False  # a fault is already established, so fewer noise runs and nearby calls will do
    shared: Shared | None = field(default=None, compare=False)  # in a run of several backends

    @property
    def units(self) -> int:
        return units_at(self.epsilon)

    @property
    def function_epsilon(self) -> float:
        """The epsilon of the arithmetic inside an activation."""
        return max(self.accumulator_epsilon, self.product_epsilon)

    @property
    def steady_bound(self) -> float:
        """The steady relative error that rounded constants, fast functions and truncated operands may explain."""
        return self.epsilon + 3 * self.product_epsilon + 2 * UNITS * self.accumulator_epsilon


def units_at(epsilon: float) -> int:
    return COARSE_UNITS if epsilon > 1e-4 else UNITS


@cache
def rounding_of(dtype: str, declared_precision: str | None = None) -> Rounding:
    stored, accumulator = finfo(dtype), finfo(accumulator_of(dtype))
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


def rounding_on(session: Session, dtype: str) -> Rounding:
    """The rounding of a dtype on this backend, with the precision that it declares."""
    rounding = rounding_of(dtype, session.description.precision.get(dtype))
    shared = session.memo.get(Shared)
    return (
        replace(rounding, few_runs=session.few_runs, shared=shared)
        if session.few_runs or shared
        else rounding
    )
