"""Copies of a case with rounding-sized noise, which show how far rounding alone can move its result."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lodcheck.conformance.case import Case
from lodcheck.conformance.rounding import units_at
from lodcheck.conformance.spec import Operator
from lodcheck.reference.activations import ACTIVATIONS
from lodcheck.reference.lod_tensor import Array

FIRST_RUNS = 4
CONFIRMING_RUNS = 8


class Noise:
    def __init__(self, operator: Operator, case: Case, epsilon: float) -> None:
        self._case, self._epsilon = case, epsilon
        self._random = np.random.default_rng(0)  # the same case always gets the same verdict
        self._activations = {
            name: case.attributes.get(name, operator.defaults[name]) for name in operator.activations
        }

    def first_runs(self) -> Iterator[Case]:
        return (self._noisy() for _ in range(FIRST_RUNS))

    def confirming_runs(self) -> Iterator[Case]:
        """More of the same, then what random noise misses: errors that keep their sign, and a relu's kink."""
        yield from (self._noisy() for _ in range(CONFIRMING_RUNS))
        if self._activations:
            yield from (self._noisy(lean=sign) for sign in (-1, 1))

    def _noisy(self, lean: int = 0) -> Case:
        case = self._case.map_floats(lambda array: array + array * self._draw(array))
        return case.with_attributes(
            **{name: _NoisyActivation(kind, self, lean) for name, kind in self._activations.items()}
        )

    def _draw(self, like: Array) -> Array:
        return self._random.uniform(-self._epsilon, self._epsilon, like.shape)


@dataclass(frozen=True)
class _NoisyActivation:
    """Noise on the input alone would vanish in a saturated gate, so the result gets its own."""

    kind: str
    noise: Noise
    lean: int  # 1 or -1: always err that way

    def function(self, x: Array) -> Array:
        exact = ACTIVATIONS[self.kind].function
        if self.kind in ("sigmoid", "tanh"):
            return exact(x + self.noise._draw(x)) + self._error(x)
        # An exact zero stays one in any kernel, and noise would push it across relu's kink.
        return exact(x + self.noise._draw(x) * (x != 0)) * (1 + self._error(x))

    def derivative(self, x: Array) -> Array:
        exact = ACTIVATIONS[self.kind].derivative
        if self.kind in ("sigmoid", "tanh"):
            return exact(x) + self._error(x)
        epsilon = self.noise._epsilon
        reach = self.lean * units_at(epsilon) * epsilon * max(1.0, np.nan_to_num(np.abs(x)).max())
        return exact(x + reach * (x != 0)) * (1 + self._error(x))

    def _error(self, x: Array) -> Array | float:
        return self.lean * self.noise._epsilon / 4 if self.lean else self.noise._draw(x)
