"""Rounding-sized noise, which shows how far rounding alone can move a result."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from lodcheck.conformance.operators.case import Case
from lodcheck.reference.lod_tensor import Array

FIRST_RUNS = 4
CONFIRMING_RUNS = 4
# Amplified noise crosses a near tie or kink that rounding can cross only now and then. Its moves are scaled back.
AMPLIFIED_RUNS, AMPLITUDE = 4, 6.0
_BLOCK = 4096


class _Uniform:
    """The numbers that `random.uniform` would give call by call. A call costs more than a step's arithmetic."""

    def __init__(self, random: np.random.Generator) -> None:
        self._random, self._block, self._used = random, np.zeros(0), 0
        self._scaled: dict[float, Array] = {}

    def within(self, size: float, like: Array) -> Array:
        if self._used + like.size > len(self._block):
            more = self._random.random(max(like.size, _BLOCK))
            self._block, self._used, self._scaled = np.concatenate([self._block[self._used :], more]), 0, {}
        if size not in self._scaled:
            self._scaled[size] = 2 * size * self._block - size
        start, self._used = self._used, self._used + like.size
        return self._scaled[size][start : self._used].reshape(like.shape)


@dataclass(frozen=True)
class Noise:
    """The noise of one run."""

    random: np.random.Generator
    uniform: _Uniform
    epsilon: float
    amplitude: float = 1.0
    bias: int = 0  # 1 or -1: errors keep that sign, and near ties and kinks are taken that way

    @cached_property
    def size(self) -> float:
        return self.amplitude * self.epsilon

    def draw(self, like: Array) -> Array:
        return self.uniform.within(self.size, like)

    def error(self, like: Array) -> Array | float:
        return self.bias * self.size / 4 if self.bias else self.draw(like)

    def on_inputs(self, case: Case) -> Case:
        return case.map_floats(
            lambda array: array + np.where(np.isfinite(array), array * self.draw(array), 0.0)
        )


def noise_rounds(epsilon: float, can_be_biased: bool, few: bool = False) -> Iterator[list[Noise]]:
    """Two rounds of runs. The second adds what plain noise misses: ties, kinks, and errors that keep their sign."""
    random = np.random.default_rng(0)  # the same case always gets the same verdict
    noise = partial(Noise, random, _Uniform(random), epsilon)
    plain, amplified = noise(), noise(AMPLITUDE)
    yield [plain] * (1 if few else FIRST_RUNS)
    biased = [noise(bias=sign) for sign in (-1, 1) if can_be_biased]
    yield [plain] * (0 if few else CONFIRMING_RUNS) + [amplified] * (1 if few else AMPLIFIED_RUNS) + biased


def steady_runs(epsilon: float, can_be_biased: bool) -> list[Noise]:
    """The runs of the first round, and the two biased ones."""
    first, second = noise_rounds(epsilon, can_be_biased)
    return first + [noise for noise in second if noise.bias]
