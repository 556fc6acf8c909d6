"""How far a correct kernel may be from the reference. Each operator picks a rule for a case."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from lodcheck.conformance.operators.case import Case, finite, float_arrays
from lodcheck.conformance.tolerance.expectation import Allowance, Allowances, Expectation, Provisional
from lodcheck.conformance.tolerance.noise import Noise, noise_rounds, steady_runs
from lodcheck.conformance.tolerance.rounding import units_at
from lodcheck.reference.lod_tensor import Array
from lodcheck.reference.signature import Scope

_ABSORBED = 4  # epsilons of the accumulator, of the terms that a small value is added to
_ROUNDING_SHARE = 0.3  # noise of up to this many epsilons is about as large as real rounding errors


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
    added_last: str = ""  # an input before whose addition the sum so far may be stored

    def estimates(self, expectation: Expectation) -> Iterator[Allowances]:
        magnitudes, allowances = self._worst_case(expectation)
        yield allowances
        # If the terms of one sign overflow, so does some order. An unbounded allowance is never a pass.
        largest, unbounded = expectation.rounding.accumulator_largest, {}
        for name, values in expectation.values.items():
            one_sign = np.abs(magnitudes[name]) / 2 + _finite_magnitude(values) / 2
            unbounded[name] = np.where(one_sign > largest, np.inf, allowances[name])
        yield unbounded

    def steady_floors(self, expectation: Expectation) -> Allowances:
        """A long sum of like terms errs in one direction, so all but the result's own rounding may be steady."""
        _, allowances = self._worst_case(expectation)
        return {name: allowances[name] - _own_rounding(expectation, name) for name in expectation.values}

    def _worst_case(self, expectation: Expectation) -> tuple[dict[str, Array], Allowances]:
        """The sums of the terms' magnitudes, and the allowances that follow from them."""
        if (key := (self, expectation.view)) not in expectation.memo:
            sizes = expectation.case.map_floats(_finite_magnitude)
            magnitudes = expectation.evaluate(sizes)
            expectation.memo[key] = magnitudes, self._from_magnitudes(expectation, sizes, magnitudes)
        known: tuple[dict[str, Array], Allowances] = expectation.memo[key]
        return known

    def _from_magnitudes(
        self, expectation: Expectation, sizes: Case, magnitudes: dict[str, Array]
    ) -> Allowances:
        case, rounding = expectation.case, expectation.rounding
        arrays = [*float_arrays(case.inputs).values(), *(case.grads.values() if expectation.backward else ())]
        integers = self.exact_on_integers and all((array == np.rint(array)).all() for array in arrays)
        # A flushed denormal is an error of up to the smallest normal number in each operand.
        flushed, operands = magnitudes, [*float_arrays(sizes.inputs).values(), *sizes.grads.values()]
        if any(((array < rounding.smallest) & (array > 0)).any() for array in operands):
            flushed = expectation.evaluate(sizes.map_floats(partial(_flushable, smallest=rounding.smallest)))
        allowances = {}
        for name, values in expectation.values.items():
            # The sum can overflow float64 itself, and an allowance that is not finite would pass anything.
            magnitude = finite(np.abs(magnitudes[name]))
            terms = np.asarray(self.terms(case, name), np.float64)
            terms = terms.reshape(-1, *[1] * (values.ndim - 1)) if terms.ndim else terms
            inexact = terms * (not integers or magnitude.max(initial=0) * rounding.accumulator_epsilon > 1)
            relative = (inexact / 2 + 2) * rounding.accumulator_epsilon + 2 * rounding.product_epsilon
            allowances[name] = (
                relative * magnitude
                + _own_rounding(expectation, name)
                + rounding.epsilon * (0.0 if expectation.backward else sizes.inputs.get(self.added_last, 0.0))
                + np.abs(finite(np.abs(flushed[name])) - magnitude)
                + rounding.smallest * (1 + inexact * (rounding.dtype != np.float16))
            )
        return allowances


class Noisy(Allowance):
    """An allowance of some units, where a unit is how far rounding-sized noise moves the reference's result."""

    rounds_to_nearest = False
    follows_one_algorithm = True

    def noise_runs(self, expectation: Expectation) -> Iterator[tuple[Noise, dict[str, Array]]]:
        """Runs of the whole case, each with its noise: a few random ones, then the two biased ones."""
        raise NotImplementedError

    def steady_floors(self, expectation: Expectation) -> Allowances:
        """The errors of the plain form may be steady in part: those of steps that the inputs hardly move."""
        rounding = expectation.rounding
        floors = {
            name: rounding.steady_bound * clipped
            + _lost_in_the_accumulator(expectation, name)
            + rounding.smallest
            for name, clipped in expectation.scale.clipped_results.items()
        }
        squares: dict[str, list[Array]] = {name: [] for name in floors}
        for noise, moved in self.noise_runs(expectation):
            for name, values in expectation.values.items():
                if noise.bias:
                    floors[name] = np.maximum(floors[name], np.abs(moved[name] - values))
                else:
                    squares[name].append((moved[name] - values) ** 2)
        return {
            name: np.maximum(floor, np.sqrt(np.mean(squares[name], axis=0))) for name, floor in floors.items()
        }


@dataclass(frozen=True)
class Perturbed(Noisy):
    """An allowance from noise on the inputs alone."""

    can_be_biased: ClassVar[bool] = False  # whether `noisy` can make biased errors, which keep their sign

    def noisy(self, expectation: Expectation, noise: Noise) -> dict[str, Array]:
        return expectation.evaluate(noise.on_inputs(expectation.case))

    def noise_runs(self, expectation: Expectation) -> Iterator[tuple[Noise, dict[str, Array]]]:
        for noise in steady_runs(self._epsilon(expectation) * _ROUNDING_SHARE, self.can_be_biased):
            # Behind an open gate, a stored state can be rounded the same way at every step.
            is_doubled = noise.bias and not expectation.backward
            yield noise, self.noisy(expectation, replace(noise, amplitude=2.0) if is_doubled else noise)

    def estimates(self, expectation: Expectation) -> Iterator[Allowances]:
        allowances = self._floors(expectation)
        yield allowances
        for runs in noise_rounds(self._epsilon(expectation), self.can_be_biased):
            for count, noise in enumerate(runs, 1):
                allowances = covering(expectation, allowances, self.noisy(expectation, noise), noise)
                yield (
                    allowances
                    if expectation.rounding.few_runs or count == len(runs)
                    else Provisional(allowances)
                )
        yield absorbing(expectation, allowances)

    def _epsilon(self, expectation: Expectation) -> float:
        rounding = expectation.rounding
        return (
            rounding.epsilon if self.recurrent or rounding.product_epsilon else rounding.accumulator_epsilon
        )

    def _floors(self, expectation: Expectation) -> Allowances:
        """Gates and probabilities lie between 0 and 1, and are computed to an epsilon of that range."""
        rounding, floors = expectation.rounding, {}
        for name, grouping in expectation.groupings.items():
            gate = rounding.function_epsilon * (
                expectation.upstream_scale(name) if expectation.backward else 1
            )
            floor = np.maximum(rounding.epsilon * expectation.magnitude(name), gate)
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
    """The allowances, raised to some units. A unit is this noise run's largest move in each sequence."""
    raised = dict(allowances)
    for name, noisy in moved.items():
        values, grouping = expectation.values[name], expectation.groupings[name]
        move = _where_finite(values, np.abs(expectation.view(name, noisy) - values))
        unit = np.fmin(grouping.largest(move) / noise.amplitude, np.inf)  # a NaN counts as infinite
        raised[name] = np.maximum(allowances[name], grouping.spread(units_at(noise.epsilon) * unit))
    return raised


def absorbing(expectation: Expectation, allowances: Allowances) -> Allowances:
    """The allowances, raised by what a small result loses beside values of the problem's own scale."""
    rounding, raised = expectation.rounding, dict(allowances)
    for name in (name for name in allowances if not expectation.operator.tensors[name].integer):
        floor = rounding.units / 2 * rounding.epsilon * expectation.scale.unsaturated(name)
        if expectation.backward:
            # A backward pass may start from a stored exponent, which is as large as a product of two inputs.
            fine = rounding.accumulator_epsilon
            lost = np.minimum(fine * expectation.scale.largest_input(name) ** 2, _ABSORBED * math.sqrt(fine))
            floor = floor + lost * expectation.magnitude(name)
        raised[name] = np.maximum(allowances[name], floor + _lost_in_the_accumulator(expectation, name))
    return raised


def _own_rounding(expectation: Expectation, name: str) -> Array:
    return 2 * expectation.rounding.epsilon * _finite_magnitude(expectation.values[name])


def _lost_in_the_accumulator(expectation: Expectation, name: str) -> Array:
    """What a small value may lose when it is added to large terms that later cancel."""
    terms = expectation.scale.gradient(name) if expectation.backward else expectation.magnitude(name)
    return _ABSORBED * expectation.rounding.accumulator_epsilon * terms


def _finite_magnitude(array: Array) -> Array:
    return _where_finite(array, np.abs(array))


def _where_finite(array: Array, values: Array) -> Array:
    """The values where the array is finite, and 0 elsewhere."""
    return np.asarray(values if (places := np.isfinite(array)).all() else np.where(places, values, 0.0))


def _flushable(magnitude: Array, smallest: float) -> Array:
    return np.where(magnitude < smallest, 0.0, magnitude)
