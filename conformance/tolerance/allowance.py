"""How far a correct kernel may be from the reference. Each operator picks one of three rules for a case."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from lodcheck.conformance.operators.case import Case, finite, float_arrays
from lodcheck.conformance.tolerance.expectation import Allowance, Allowances, Expectation, Provisional
from lodcheck.conformance.tolerance.noise import Noise, noise_rounds
from lodcheck.conformance.tolerance.rounding import units_at
from lodcheck.reference.lod_tensor import Array
from lodcheck.reference.signature import Scope


@dataclass(frozen=True)
class Exact(Allowance):
    """Selections and data movement: the value itself, unless it is a denormal, which may be flushed."""

    def estimates(self, expectation: Expectation) -> Iterator[Allowances]:
        smallest = expectation.rounding.smallest
        yield {
            name: np.where(np.abs(values) < smallest, smallest, 0.0)
            for name, values in expectation.values.items()
        }


@dataclass(frozen=True)
class Summed(Allowance):
    """Sums of products, in any order: the worst case of rounding, from the sum of the terms' magnitudes.

    That sum is the operator applied to the magnitudes of its inputs. There is no floor, so tiny inputs are
    checked as closely as any others.
    """

    # How many terms make an element of that output or gradient: one number, or one for each row.
    terms: Callable[[Case, str], Any]
    exact_on_integers: bool = True  # False if it divides

    def estimates(self, expectation: Expectation) -> Iterator[Allowances]:
        case, rounding = expectation.case, expectation.rounding
        arrays = [*float_arrays(case.inputs).values(), *(case.grads.values() if expectation.backward else ())]
        integers = self.exact_on_integers and all((array == np.rint(array)).all() for array in arrays)
        # A flushed denormal is an error of up to the smallest normal number in each operand.
        sizes = case.map_floats(_finite_magnitude)
        magnitudes = flushed = expectation.evaluate(sizes)
        operands = [*float_arrays(sizes.inputs).values(), *sizes.grads.values()]
        if any(((array < rounding.smallest) & (array > 0)).any() for array in operands):
            flushed = expectation.evaluate(sizes.map_floats(partial(_flushable, smallest=rounding.smallest)))
        allowances = {}
        for name, values in expectation.values.items():
            # It can overflow float64 itself, and an allowance that is not finite would pass anything.
            magnitude = finite(np.abs(magnitudes[name]))
            terms = np.asarray(self.terms(case, name), np.float64)
            terms = terms.reshape(-1, *[1] * (values.ndim - 1)) if terms.ndim else terms
            inexact = terms * (not integers or magnitude.max(initial=0) * rounding.accumulator_epsilon > 1)
            relative = (inexact / 2 + 2) * rounding.accumulator_epsilon + 2 * rounding.product_epsilon
            allowances[name] = (
                relative * magnitude
                + 2 * rounding.epsilon * _finite_magnitude(values)
                + np.abs(finite(np.abs(flushed[name])) - magnitude)
                + rounding.smallest * (1 + inexact * (rounding.dtype != np.float16))
            )
        yield allowances
        # If the terms of one sign overflow, so does some order. An unbounded allowance is never a pass.
        unbounded = {}
        for name, values in expectation.values.items():
            one_sign = np.abs(magnitudes[name]) / 2 + _finite_magnitude(values) / 2
            unbounded[name] = np.where(one_sign > rounding.accumulator_largest, np.inf, allowances[name])
        yield unbounded


@dataclass(frozen=True)
class Perturbed(Allowance):
    """Anything else: a number of units, where a unit is how far noise of one epsilon moves the reference."""

    floor: float = 1.0  # the magnitude whose epsilon an output may always be off by: 1 behind a sigmoid
    rounds_to_nearest = False
    leans: ClassVar[bool] = False  # whether `noisy` can make errors that keep their sign

    def noisy(self, expectation: Expectation, noise: Noise) -> dict[str, Array]:
        return expectation.evaluate(noise.on_inputs(expectation.case))

    def estimates(self, expectation: Expectation) -> Iterator[Allowances]:
        rounding = expectation.rounding
        epsilon = (
            rounding.epsilon if self.recurrent or rounding.product_epsilon else rounding.accumulator_epsilon
        )
        allowances = self._floors(expectation)
        yield allowances
        for runs in noise_rounds(epsilon, self.leans):
            for count, noise in enumerate(runs, 1):
                allowances = covering(expectation, allowances, self.noisy(expectation, noise), noise)
                yield allowances if rounding.hasty or count == len(runs) else Provisional(allowances)

    def _floors(self, expectation: Expectation) -> Allowances:
        rounding, floors = expectation.rounding, {}
        for name, grouping in expectation.groupings.items():
            scale = expectation.upstream_scale(name) if expectation.backward else self.floor
            floor = rounding.epsilon * np.maximum(expectation.magnitude(name), scale)
            if grouping.scope is Scope.SHARED:
                # A sum over all rows: its rounding grows as the root of their number, and noise does not show it.
                rows = sum(expectation.case.lengths)
                floor = floor * max(
                    1.0, math.sqrt(rows) / 8 * rounding.accumulator_epsilon / rounding.epsilon
                )
            floors[name] = rounding.units * np.maximum(floor, rounding.smallest)
        return floors


def covering(
    expectation: Expectation, allowances: Allowances, moved: dict[str, Array], noise: Noise
) -> Allowances:
    """Widened to a number of units, where a unit is the largest move of a noise run in each sequence."""
    widened = dict(allowances)
    for name, noisy in moved.items():
        values, grouping = expectation.values[name], expectation.groupings[name]
        move = _where_finite(values, np.abs(noisy - values))
        unit = np.fmin(grouping.largest(move) / noise.loudness, np.inf)  # a NaN counts as infinite
        widened[name] = np.maximum(allowances[name], grouping.spread(units_at(noise.epsilon) * unit))
    return widened


def _finite_magnitude(array: Array) -> Array:
    return _where_finite(array, np.abs(array))


def _where_finite(array: Array, values: Array) -> Array:
    """0 elsewhere."""
    return np.asarray(values if (places := np.isfinite(array)).all() else np.where(places, values, 0.0))


def _flushable(magnitude: Array, smallest: float) -> Array:
    return np.where(magnitude < smallest, 0.0, magnitude)
