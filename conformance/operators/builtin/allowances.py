"""Allowances that only some operators need."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lodcheck.conformance.operators.case import finite
from lodcheck.conformance.tolerance.allowance import Exact
from lodcheck.conformance.tolerance.expectation import Allowance, Allowances, Expectation
from lodcheck.reference.lod_tensor import Array, rows_of

_DERIVATIVE_UNITS = 12
_SMALL_COEFFICIENTS = 256  # a rational approximation multiplies its input by about 1/200 before it divides


@dataclass(frozen=True)
class Copied(Allowance):
    """An output that holds copies is exact. The gradient adds up over the copies."""

    gradient: Allowance

    def estimates(self, expectation: Expectation) -> Iterator[Allowances]:
        return (self.gradient if expectation.backward else Exact()).estimates(expectation)


@dataclass(frozen=True)
class Normalized(Allowance):
    """A softmax, at the scale of each distribution's largest probability.

    A floor of 1, as behind a sigmoid, would let zeros pass for the small probabilities of a long sequence.
    """

    # (x, an array of its shape) -> for each element, the largest value in its distribution
    largest: Callable[[Any, Array], Array]
    size: Callable[[Any], Any]  # x -> for each element, how many share its distribution

    def estimates(self, expectation: Expectation) -> Iterator[Allowances]:
        case, rounding = expectation.case, expectation.rounding
        x, probabilities = case.first, rows_of(expectation.operator.run_forward(case)["out"])
        peak = self.largest(x, finite(probabilities))
        score = self.largest(x, np.where(probabilities > 0, np.abs(rows_of(x)), 0.0))
        # Rounding a large score, as exp(x - logsumexp(x)) does, moves some of the others' weight.
        shift = np.minimum(2 * rounding.accumulator_epsilon * score, 1 - peak)
        total = self.size(x) * rounding.accumulator_epsilon  # the sum, in any order
        allowance = peak * (rounding.units * rounding.epsilon + total + shift) + rounding.smallest
        if not expectation.backward:
            yield {"out": allowance}
            return
        upstream = self.largest(x, np.abs(case.grads.get("out", np.zeros_like(probabilities))))
        yield {"x": 2 * upstream * allowance + rounding.smallest}


@dataclass(frozen=True)
class Pointwise(Allowance):
    """One function of one number, held to what mathematical libraries reach."""

    units: int
    # From the input to the magnitude whose epsilon a result may always be off by.
    floor: Callable[[Array], Any] = lambda x: 0.0
    slope_floor: Callable[[Array], Any] | None = None  # the same for the derivative, if that differs
    keeps_sign: bool = True
    rounds_to_nearest = False

    def estimates(self, expectation: Expectation) -> Iterator[Allowances]:
        rounding, ((name, values),) = expectation.rounding, expectation.values.items()
        # A derivative is computed from the result, as in 1 - y * y, and so inherits its absolute error.
        own = self.slope_floor if expectation.backward and self.slope_floor else self.floor
        floor = finite(own(rows_of(expectation.case.first)))
        if expectation.backward:
            floor = expectation.upstream_scale(name) * np.maximum(floor, 1)
        units = min(rounding.units, _DERIVATIVE_UNITS if expectation.backward else self.units)
        flushed = rounding.smallest * (1 if rounding.dtype == np.float16 else _SMALL_COEFFICIENTS)
        if rounding.product_epsilon > rounding.accumulator_epsilon:  # a declared precision may be float16's
            flushed = max(flushed, float(np.finfo(np.float16).smallest_normal))
        yield {name: units * rounding.epsilon * np.maximum(finite(np.abs(values)), floor) + flushed}
