"""How far one result is from the reference's, element by element."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import count

import numpy as np

from lodcheck.conformance.operators.case import Tensors, widened
from lodcheck.conformance.tolerance.expectation import Expectation
from lodcheck.reference.arguments import is_float
from lodcheck.reference.lod_tensor import Array, rows_of

# From a number to the expectation and the kernel's result for that nearby case; None if there is no such call.
NearbyCall = Callable[[int], tuple[Expectation, Tensors] | None]


class Deviation:
    """The errors of a result with the reference's shapes: 0 where any value is right, infinite for a wrong NaN."""

    def __init__(self, expectation: Expectation, actual: Tensors) -> None:
        self.expectation, self.expected = expectation, expectation.values
        self.actual = {name: widened(rows_of(value)) for name, value in actual.items()}
        if expectation.backward and (nearest := expectation.operator.nearest_gradients):
            self.expected = self.expected | nearest(expectation.case, self.expected, self.actual)
        self.errors = {name: self._errors(name) for name in actual}

    @cached_property
    def signed(self) -> dict[str, Array]:
        return {
            name: np.copysign(self.errors[name], own - self.expected[name])
            for name, own in self.actual.items()
        }

    def _errors(self, name: str) -> Array:
        expectation, expected, actual = self.expectation, self.expected[name], self.actual[name]
        errors: Array = np.abs(actual - expected)
        is_finite, nearest_is_right = (
            np.isfinite(errors.max(initial=0)),
            expectation.allowance.rounds_to_nearest,
        )
        if is_float(rows_of(expectation.tensors[name]).dtype) and (nearest_is_right or not is_finite):
            # The nearest number of the dtype is right under any rule, even if that is an infinity.
            same = actual == widened(expected.astype(expectation.rounding.dtype))
            errors = np.where(same if nearest_is_right else same & ~np.isfinite(errors), 0.0, errors)
        if not is_finite:
            errors = np.where(
                np.isnan(errors), np.where(np.isnan(actual) & np.isnan(expected), 0.0, np.inf), errors
            )
        return zeroed(errors, expectation.undefined(name))


class NearbyErrors(Iterable[dict[str, Array]]):
    """The signed errors of the nearby calls. Each call is made when it is first needed, and only once."""

    def __init__(self, call: NearbyCall, original: Deviation) -> None:
        self._call, self._shapes = call, {name: values.shape for name, values in original.actual.items()}
        self._made: list[dict[str, Array] | None] = []

    def __iter__(self) -> Iterator[dict[str, Array]]:
        for number in count():
            if number == len(self._made):
                self._made.append(self._errors(number))
            if (errors := self._made[number]) is None:
                return
            yield errors

    def _errors(self, number: int) -> dict[str, Array] | None:
        if (called := self._call(number)) is None:
            return None
        expectation, result = called
        own = {name: rows_of(result[name]) for name in self._shapes if name in result}
        if {name: rows.size for name, rows in own.items()} != {
            n: np.prod(s) for n, s in self._shapes.items()
        }:
            return None
        return Deviation(
            expectation, {name: rows.reshape(self._shapes[name]) for name, rows in own.items()}
        ).signed


def zeroed(values: Array, places: Array) -> Array:
    return np.where(places, 0.0, values) if places.any() else np.asarray(values)
