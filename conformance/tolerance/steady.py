"""Steady error: the part of an error that stays in nearby calls. It shows faults far inside the allowance.

Rounding errors of two nearby calls are independent, so the mean product of their errors estimates the square of the
steady part. That part is never larger than the whole error, so an accurate kernel needs no nearby call.
"""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from lodcheck.conformance.operators.case import float_arrays
from lodcheck.conformance.tolerance import stored_outputs
from lodcheck.conformance.tolerance.deviation import Deviation, NearbyErrors
from lodcheck.conformance.tolerance.expectation import Allowances, Expectation
from lodcheck.conformance.tolerance.problem_scale import ORDINARY
from lodcheck.conformance.tolerance.slices import Slices
from lodcheck.reference.lod_tensor import Array
from lodcheck.reference.signature import Scope

# Each call has to agree with those before it. Scatter does so by chance in at most half of the calls.
CALLS, _FEW_CALLS = 8, 2
FEWEST_VALUES = 32  # of a slice other than the whole tensor
# A few values do not average out the roundings that stay. For one value, the bound is this many times as high, and
# its steady error has to be this many times its scatter.
_LONE_BOUND, _LONE_SCATTER = 1.5, 3.0
_STAYING = 2  # times the square of the scatter; about 1.4 was the most in PyTorch's 16-bit recurrences
_HIGHEST_FLOOR = (
    1.25  # times the bound. Above it, right kernels had steady errors of several times the floor.
)
_REDRAWN_TERMS = 256  # a nearby call moves a term too little to redraw the rounding of a longer sum
_CLEAR_OF_DENORMALS = 64  # times the smallest normal number


@dataclass(frozen=True)
class SteadyError:
    tensor: str
    where: str  # such as " in sequence 2"; empty for the whole tensor
    inside: Array  # the slice's elements
    size: float  # over the root mean square of the slice's values
    bound: float  # the largest size that rounding explains there
    gain: float  # the part of the error that is in proportion to the values, with its sign
    calls: int


def steady_error(deviation: Deviation, first: Allowances, nearby: NearbyErrors) -> SteadyError | None:
    """The steady error of the first tensor that has one. `first` is the first estimate of the allowances."""
    expectation = deviation.expectation
    suspects = [each for name in deviation.actual if (each := _suspect(deviation, name, first[name]))]
    if not suspects or not _has_ordinary_inputs(expectation):
        return None
    wanted = _FEW_CALLS if expectation.rounding.few_runs else CALLS
    for calls, errors in enumerate(islice(nearby, wanted), 1):
        suspects = [each for each in suspects if each.agrees_with(errors[each.name])]
        if suspects and calls == 1:  # the floors take noise runs, and most scatter is dismissed without them
            floors = expectation.allowance.steady_floors(expectation)
            suspects = [each for each in suspects if each.is_above(floors[each.name])]
        if suspects and calls == wanted:
            found = next((each.worst() for each in suspects if each.is_above_its_scatter()), None)
            return (
                None if found and stored_outputs.may_explain(expectation, found.size - found.bound) else found
            )
        if not suspects:
            break
    return None


def _has_ordinary_inputs(expectation: Expectation) -> bool:
    """On other inputs, right kernels err steadily: they flush denormals, and a large exponent absorbs a small one."""
    for name, rows in float_arrays(expectation.case.inputs).items():
        sizes = np.abs(rows[np.isfinite(rows)])
        if np.count_nonzero((sizes < expectation.rounding.smallest) & (sizes > 0)) > rows.size / 100:
            return False
        is_bounded = getattr(expectation.operator.tensors.get(name), "within", None)
        if expectation.allowance.follows_one_algorithm and not is_bounded and sizes.max(initial=0) > ORDINARY:
            return False
    return True


def _bound(expectation: Expectation, name: str) -> float:
    """The steady relative error of a right kernel. Each of many like terms may lose half a last place of their sum."""
    rounding, lengths = expectation.rounding, expectation.case.lengths
    is_shared = expectation.operator.tensors[name].scope is Scope.SHARED
    rows = sum(lengths) if is_shared else max(lengths, default=0)
    adds_rows = expectation.allowance.follows_one_algorithm  # the other allowances' floors count the terms
    return (
        rounding.steady_bound + adds_rows * max(rows - _REDRAWN_TERMS, 0) * rounding.accumulator_epsilon / 2
    )


def _suspect(deviation: Deviation, name: str, allowance: Array) -> "_Suspect | None":
    """The tensor as a suspect; None if its errors are too small for any slice to have a steady one."""
    expectation, errors, expected = deviation.expectation, deviation.errors[name], deviation.expected[name]
    if expectation.operator.tensors[name].integer or not errors.ndim or not errors.any():
        return None
    counts = expectation.magnitude(name) >= _CLEAR_OF_DENORMALS * expectation.rounding.smallest
    counts = counts & (allowance > 0) & np.isfinite(expected + errors) & ~expectation.undefined(name)
    may_be_flushed = (expected != 0) & (np.abs(expected) < expectation.rounding.smallest)
    counts = counts & ~may_be_flushed
    weights = np.where(counts, 1 / allowance, 0.0)
    values = _weighted(expected, weights)
    if _weighted(errors, weights).max() <= _bound(expectation, name) * np.sqrt(np.mean(values**2)):
        return None
    suspect = _Suspect(deviation, name, weights, values)
    return suspect if suspect.remains() else None


class _Suspect:
    """A tensor with slices that may have a steady error. It keeps sums of squares, one for each slice.

    Values and errors are taken over their allowance, so that a large sequence does not outweigh a small one.
    """

    def __init__(self, deviation: Deviation, name: str, weights: Array, values: Array) -> None:
        self.name, self._weights, self._slices = name, weights, Slices(deviation.expectation, name)
        sums, errors = self._slices.sums, _weighted(deviation.signed[name], weights)
        self._counts, self._values, self._along = sums(values != 0), sums(values**2), sums(errors * values)
        self._expected = values
        self._total, self._calls = errors, 1  # the sum of all calls' errors
        self._steady = self._errors = sums(errors**2)
        self._bounds = _bound(deviation.expectation, name) ** 2 * self._values
        self._margins = 1 + (_LONE_BOUND**2 - 1) / self._counts
        self._remaining = (self._counts >= FEWEST_VALUES) | (np.arange(len(self._counts)) == 0)

    def remains(self) -> bool:
        self._remaining &= self._steady > self._bounds * self._margins
        return bool(self._remaining.any())

    def agrees_with(self, errors: Array) -> bool:
        errors = _weighted(errors, self._weights)
        self._steady = self._slices.sums(errors * self._total) / self._calls
        self._errors = self._errors + self._slices.sums(errors**2)
        self._total, self._calls = self._total + errors, self._calls + 1
        return self.remains()

    def is_above(self, floor: Array) -> bool:
        """A slice whose floor is above its bound cancels or absorbs. Its bound grows, or it is given up."""
        floors = self._slices.sums(_weighted(floor, self._weights, np.inf) ** 2)
        self._remaining &= floors <= _HIGHEST_FLOOR**2 * self._bounds
        self._bounds = np.maximum(self._bounds, floors**2 / self._bounds)
        return self.remains()

    def is_above_its_scatter(self) -> bool:
        pairs = self._calls * (self._calls - 1)
        self._steady = (self._slices.sums(self._total**2) - self._errors) / pairs
        scatter = self._errors / self._calls - self._steady
        self._remaining &= self._steady * self._counts > _LONE_SCATTER**2 * scatter
        # A kernel that rounds often also has some roundings that stay. Unlike a wrong factor, they err both ways.
        in_proportion = self._slices.sums(self._total * self._expected / self._calls) ** 2 / self._values
        self._remaining &= (
            np.maximum(in_proportion, self._steady - _STAYING * scatter) > self._bounds * self._margins
        )
        # An error that sits in a few of the values, as where one unit's state stagnates, is for their allowances.
        self._remaining &= (
            self._spread(self._total) >= np.minimum(FEWEST_VALUES, self._spread(self._expected)) / 2
        )
        return self.remains()

    def _spread(self, values: Array) -> Array:
        """How many of each slice's values make up most of its sum of squares."""
        return np.asarray(self._slices.sums(values**2) ** 2 / self._slices.sums(values**4))

    def worst(self) -> SteadyError:
        """The first slice that is about as far off as any. The whole tensor comes first."""
        sizes = np.sqrt(np.where(self._remaining, self._steady / self._values, 0))
        number = int(np.flatnonzero(sizes >= 0.7 * sizes.max())[0])
        bounds, gains = np.sqrt(self._bounds * self._margins / self._values), self._along / self._values
        where, inside = self._slices.described(number)
        return SteadyError(
            self.name,
            where,
            inside,
            sizes[number].item(),
            bounds[number].item(),
            gains[number].item(),
            self._calls - 1,
        )


def _weighted(values: Array, weights: Array, if_not_finite: float = 0.0) -> Array:
    return np.where(weights > 0, np.where(np.isfinite(values), values, if_not_finite) * weights, 0.0)
