"""Rounding-sized noise, which shows how far rounding alone can move a result."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lodcheck.conformance.operators.case import Case
from lodcheck.reference.lod_tensor import Array

FIRST_RUNS = 4
CONFIRMING_RUNS = 4
# Louder noise crosses a near tie or kink that rounding can cross only now and then. Its moves are scaled back.
LOUD_RUNS, LOUDNESS = 4, 6.0


@dataclass(frozen=True)
class Noise:
    """That of one run."""

    random: np.random.Generator
    epsilon: float
    loudness: float = 1.0
    lean: int = 0  # 1 or -1: errors keep that sign, and near ties and kinks are taken that way

    @property
    def size(self) -> float:
        return self.loudness * self.epsilon

    def draw(self, like: Array) -> Array:
        return self.random.uniform(-self.size, self.size, like.shape)

    def error(self, like: Array) -> Array | float:
        return self.lean * self.size / 4 if self.lean else self.draw(like)

    def on_inputs(self, case: Case) -> Case:
        return case.map_floats(
            lambda array: array + np.where(np.isfinite(array), array * self.draw(array), 0.0)
        )


def noise_rounds(epsilon: float, leans: bool, few: bool = False) -> Iterator[list[Noise]]:
    """A few runs; then more of the same, and what random noise misses: ties, kinks, errors that keep their sign."""
    random = np.random.default_rng(0)  # the same case always gets the same verdict
    plain, loud = Noise(random, epsilon), Noise(random, epsilon, LOUDNESS)
    yield [plain] * (1 if few else FIRST_RUNS)
    leaning = [Noise(random, epsilon, lean=sign) for sign in (-1, 1) if leans]
    yield [plain] * (0 if few else CONFIRMING_RUNS) + [loud] * (1 if few else LOUD_RUNS) + leaning
