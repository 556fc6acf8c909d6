"""Allowances that only some operators need."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lodcheck.conformance.operators.case import finite
from lodcheck.conformance.tolerance.allowance import Exact
from lodcheck.conformance.tolerance.expectation import Allowance, Allowances, Expectation
from lodcheck.conformance.tolerance.rounding import Rounding
from lodcheck.reference.lod_tensor import Array, rows_of

_DERIVATIVE_UNITS = 12
_STORED_ONCE = 0.6  # epsilons: half of one, and a little for the steps beside it
_SMALL_COEFFICIENTS = 256  # a rational approximation multiplies its input by about 1/200 before it divides


@dataclass(frozen=True)
class Copied(Allowance):
    """An output that holds copies is exact. The gradient adds up over the copies."""

    gradient: Allowance

    def estimates(self, expectation: Expectation) -> Iterator[Allowances]:
        return self._of(expectation).estimates(expectation)

    def steady_floors(self, expectation: Expectation) -> Allowances:
        return self._of(expectation).steady_floors(expectation)

    def _of(self, expectation: Expectation) -> Allowance:
        return self.gradient if expectation.backward else Exact()


@dataclass(frozen=True)
class Normalized(Allowance):
    """A softmax, at the scale of each distribution's largest probability.

    A floor of 1, as behind a sigmoid, would let zeros pass for the small probabilities of a long sequence.
    """

    # (x, an array of its shape) -> for each element, the largest value in its distribution
    largest: Callable[[Any, Array], Array]
    size: Callable[[Any], Any]  # x -> for each element, how many share its distribution

    def estimates(self, expectation: Expectation) -> Iterator[Allowances]:
        rounding, (_, peak, accumulated) = expectation.rounding, self._distributions(expectation)
        allowance = peak * (rounding.units * rounding.epsilon + accumulated) + rounding.smallest
        if expectation.backward:
            yield {
                "x": 2 * self.largest(expectation.case.first, _upstream(expectation)) * allowance
                + rounding.smallest
            }
        else:
            yield {"out": allowance}

    def steady_floors(self, expectation: Expectation) -> Allowances:
        rounding, (probabilities, peak, accumulated) = expectation.rounding, self._distributions(expectation)
        if not expectation.backward:
            return {"out": probabilities * accumulated + rounding.smallest}
        # Where one probability is nearly 1, its gradient is a difference that the stored probability absorbs.
        upstream = self.largest(expectation.case.first, _upstream(expectation))
        relative = rounding.steady_bound * peak + 2 * accumulated
        return {"x": (probabilities * relative + rounding.smallest) * upstream + rounding.smallest}

    def _distributions(self, expectation: Expectation) -> tuple[Array, Array, Array]:
        """The probabilities, each distribution's largest, and their relative error from the accumulator."""
        case, epsilon = expectation.case, expectation.rounding.accumulator_epsilon
        x, probabilities = case.first, finite(rows_of(expectation.operator.run_forward(case)["out"]))
        peak = self.largest(x, probabilities)
        score = self.largest(x, np.where(probabilities > 0, np.abs(rows_of(x)), 0.0))
        # Rounding a large score, as exp(x - logsumexp(x)) does, moves some of the others' weight.
        shift = np.minimum(2 * epsilon * score, 1 - peak)
        return probabilities, peak, self.size(x) * epsilon + shift  # with the sum, in any order


def _upstream(expectation: Expectation) -> Array:
    return np.asarray(np.abs(expectation.case.grads.get("out", np.zeros_like(expectation.values["x"]))))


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
        relative = self._units(expectation) * rounding.epsilon * finite(np.abs(values))
        yield {name: np.maximum(relative, self._floor(expectation)) + _flushed(rounding)}

    def steady_floors(self, expectation: Expectation) -> Allowances:
        return dict.fromkeys(expectation.values, self._floor(expectation) + _flushed(expectation.rounding))

    def _units(self, expectation: Expectation) -> int:
        return min(expectation.rounding.units, _DERIVATIVE_UNITS if expectation.backward else self.units)

    def _floor(self, expectation: Expectation) -> Array:
        """Functions are computed in the accumulator. A value on the way may be stored, as in 1 + erf(x)."""
        rounding, (name,), units = expectation.rounding, expectation.values, self._units(expectation)
        own = self.slope_floor if expectation.backward and self.slope_floor else self.floor
        floor = finite(own(rows_of(expectation.case.first)))
        if not expectation.backward:
            return np.asarray(floor * max(units * rounding.function_epsilon, _STORED_ONCE * rounding.epsilon))
        # A derivative is computed from the result, as in 1 - y * y, and so inherits its absolute error.
        return np.asarray(expectation.upstream_scale(name) * np.maximum(floor, 1) * units * rounding.epsilon)


def _flushed(rounding: Rounding) -> float:
    if rounding.product_epsilon > rounding.accumulator_epsilon:  # a declared precision may be float16's
        return float(np.finfo(np.float16).smallest_normal)
    return rounding.smallest * (1 if rounding.dtype == np.float16 else _SMALL_COEFFICIENTS)
