"""Copies of a case with rounding-sized noise, which show how far rounding alone can move its result."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lodcheck.conformance.operators.case import Case
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.tolerance.rounding import units_at
from lodcheck.reference.activations import ACTIVATIONS
from lodcheck.reference.lod_tensor import Array

FIRST_RUNS = 4
CONFIRMING_RUNS = 4
# Louder noise crosses a near tie or kink that rounding can cross only now and then. Its moves are scaled back.
LOUD_RUNS, LOUDNESS = 4, 6.0


class Noise:
    """Yields noisy cases, each with the factor by which its noise exceeds an epsilon."""

    def __init__(self, operator: Operator, case: Case, epsilon: float) -> None:
        self._case, self._epsilon = case, epsilon
        self._random = np.random.default_rng(0)  # the same case always gets the same verdict
        self._activations = {
            name: case.attributes.get(name, operator.defaults[name]) for name in operator.activations
        }

    def first_runs(self) -> Iterator[tuple[Case, float]]:
        return (self._noisy() for _ in range(FIRST_RUNS))

    def confirming_runs(self) -> Iterator[tuple[Case, float]]:
        """More of the same, then what random noise misses: ties, kinks, and errors that keep their sign."""
        yield from (self._noisy() for _ in range(CONFIRMING_RUNS))
        yield from (self._noisy(loudness=LOUDNESS) for _ in range(LOUD_RUNS))
        if self._activations:
            yield from (self._noisy(lean=sign) for sign in (-1, 1))

    def _noisy(self, loudness: float = 1.0, lean: int = 0) -> tuple[Case, float]:
        source = _Source(self._random, loudness * self._epsilon, lean)
        case = self._case.map_floats(
            lambda array: array + np.where(np.isfinite(array), array * source.draw(array), 0.0)
        )
        activations = {name: _NoisyActivation(kind, source) for name, kind in self._activations.items()}
        return case.with_attributes(**activations), loudness


@dataclass(frozen=True)
class _Source:
    random: np.random.Generator
    size: float
    lean: int  # 1 or -1: an activation always errs that way

    def draw(self, like: Array) -> Array:
        return self.random.uniform(-self.size, self.size, like.shape)

    def error(self, like: Array) -> Array | float:
        return self.lean * self.size / 4 if self.lean else self.draw(like)


@dataclass(frozen=True)
class _NoisyActivation:
    """Noise on the input alone would vanish in a saturated gate, so the result gets its own."""

    kind: str
    noise: _Source

    def function(self, x: Array) -> Array:
        exact, noise = ACTIVATIONS[self.kind].function, self.noise
        if self.kind in ("sigmoid", "tanh"):
            return exact(x + noise.draw(x)) + noise.error(x)
        # An exact zero stays one in any kernel, and noise would push it across relu's kink.
        return exact(x + noise.draw(x) * (x != 0)) * (1 + noise.error(x))

    def derivative(self, x: Array) -> Array:
        exact, noise = ACTIVATIONS[self.kind].derivative, self.noise
        if self.kind in ("sigmoid", "tanh"):
            return exact(x) + noise.error(x)
        if noise.lean:  # every input within rounding of the kink is taken across it
            x = x + noise.lean * units_at(noise.size) * noise.size * np.fmax(1.0, np.abs(x).max()) * (x != 0)
        return exact(x) * (1 + noise.error(x))
