"""The errors that a correct kernel may make in each step, as random or one-signed noise on float64 values.

Steps go by the names of numpy's functions, for definitions in either library.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lodcheck.backends.tape.arithmetic import Arithmetic
from lodcheck.conformance.operators.evaluation.terms import Terms, zero_unless_finite
from lodcheck.reference.lod_tensor import Array

_FINEST = 2.0**-50  # finer noise would itself be rounded away in float64
_FLOAT32 = np.finfo(np.float32)
_LARGEST_PLACED = 8
_LARGEST_POOL = 1 << 14

# Kernels compute these from each other or from 1 + x, and so lose the digits of a small result.
# The error is absolute, and the range is kept.
_BOUNDED = {"sigmoid": (0.0, 1.0), "tanh": (-1.0, 1.0), "erf": (-1.0, 1.0)}
_ABSOLUTE = frozenset((*_BOUNDED, "erfc", "logaddexp", "logcumsumexp", "log1p", "softplus"))
# Fast versions of these err absolutely too, but only in the accumulator's last digits.
_APPROXIMATED = frozenset(("sin", "cos", "log", "log2", "log10"))
# The lowest operand of each. Rounding is monotonic, and so does not cross it as noise can.
_LOWEST = {"sqrt": 0.0, "rsqrt": 0.0, "log": 0.0, "log2": 0.0, "log10": 0.0, "log1p": -1.0}
_MAGNIFYING = frozenset(("sin", "cos", "tan", "exp", "exp2"))


@dataclass(frozen=True)
class StepNoise:
    """The settings of one noisy run."""

    random: np.random.Generator
    epsilon: float  # of what is stored, or of a declared precision if that is coarser
    accumulator_epsilon: float  # float32's at the least
    smallest: float  # the smallest normal number of the dtype
    largest: float  # the largest finite number of the dtype
    amplitude: float = 1.0  # a factor on the noise; the caller scales the moves back
    bias: int = 0  # 1 or -1: errors keep one sign, and every near tie or kink is taken that way
    reach: float = 0.0  # with `bias`: the relative distance within which a tie or kink is near
    crosses_exact_ties: bool = True  # with `bias`. At a kink any slope is right, but only one value.
    passes_extremes: bool = True  # False: no gradient goes through the maximum or minimum of an array


class NoisyArithmetic(Arithmetic):
    """The arithmetic of steps on values that depend on the inputs: each result may be stored in the dtype."""

    def __init__(self, run: StepNoise) -> None:
        self._run, self._random, self._bias = run, run.random, run.bias
        self.is_biased = bool(run.bias)
        self._fine = max(run.accumulator_epsilon, _FINEST) * run.amplitude
        self._coarse = max(run.epsilon * run.amplitude, self._fine)
        # Rounding to nearest has little bias. An accumulator that truncates, or a fast function, has more.
        self._shift = run.bias * max(self._coarse / 16, self._fine / 4)
        self._keeps_range = bool(run.bias) or run.amplitude > 1
        self._factors, self._used = np.empty(0), 0
        self._sums = Terms()  # only in a biased run
        self.is_backward = self.overflowed = False
        # In the backward pass: a forward step overflowed, and yet the outputs are finite.
        self.survived_overflow = False
        self.passes_extremes = run.passes_extremes

    def given(self, values: Array) -> Array:
        """A noisy copy of an input or an upstream gradient. It is in the dtype already, so it cannot overflow."""
        noisy = np.array(values, np.float64)
        # Values such as 0.5, 1 and 3 are placed on purpose. Their ties and comparisons stay exact.
        is_placed = (np.frexp(noisy)[0] * 4 % 1 == 0) & (np.abs(noisy) <= _LARGEST_PLACED)
        noisy *= np.where(is_placed, 1.0, self._factor(noisy))
        if self._keeps_range:
            self._underflow(noisy)
        return np.where(np.abs(noisy) > np.maximum(self._run.largest, np.abs(values)), values, noisy)

    def rounded(self, values: Any) -> Any:
        if values.dtype.kind != "f":
            return values
        values *= self._factor(values)
        return self._in_range(values) if self._keeps_range else values

    def elementwise(self, function: Any, operands: Sequence[Any]) -> Any:
        name = function.__name__
        if name == "multiply":  # half of all steps
            return self.rounded(function(*operands))
        operands = self.operands(name, operands)
        return self.result(name, np.asarray(function(*operands)), operands)

    def operands(self, name: str, operands: Sequence[Any]) -> Sequence[Any]:
        """The operands as an element-wise step reads them."""
        first, *rest = operands
        if name in _LOWEST:
            return [np.where(first < _LOWEST[name], 2 * _LOWEST[name] - first, first)]
        if name == "power" and np.ndim(rest[0]) == 0 and rest[0] % 1:
            return [np.abs(first), *rest]
        return operands

    def result(self, name: str, values: Array, operands: Sequence[Any]) -> Any:
        if values.dtype.kind != "f":
            return values
        if name in ("add", "subtract"):
            return self._added(values, *operands)
        if name in _ABSOLUTE or name in _APPROXIMATED:
            error = self._draw(values, self._coarse if name in _ABSOLUTE else self._fine) / 4
            np.add(values, error, out=values, where=values != 0)
        values = self.rounded(values)
        if name in _BOUNDED:
            low, high = _BOUNDED[name]
            values[...] = 2 * np.minimum(np.maximum(values, low), high) - values
        return values

    def summed(self, values: Any, magnitudes: Callable[[], Any], terms: Any) -> Any:
        if values.dtype.kind != "f" or not values.size:
            return values
        size, total = magnitudes(), np.abs(values)
        # In sequence, each addition rounds a partial sum. The errors add up as a random walk, or, if the terms
        # are alike, in one direction: a quarter of an epsilon each at worst, which 32 units of the last term cover.
        error = size / 2 + total * (np.sqrt(terms) / 4 + (terms / 128 if self._bias else 0))
        error = self._fine * error * (self._bias or self._random.uniform(-1, 1, values.shape))
        if self._keeps_range:  # if the terms of one sign overflow the accumulator, so does some order
            error = np.where(
                size / 2 + total / 2 > max(self._run.largest, float(_FLOAT32.max)), np.inf, error
            )
        values = np.asarray(values)
        values = self.rounded(np.add(values, error, out=values, where=np.isfinite(values)))
        if self._bias:
            self._sums.note(values, size / np.sqrt(np.maximum(terms, 1)))
        return values

    def scatter(self, total: Array, index: Any, values: Any) -> None:
        before = total[index].copy()

        def gathered(start: Any, terms: Any) -> Any:
            total[index] = start
            np.add.at(total, index, terms)
            return total[index].copy()

        terms, size = gathered(before != 0, 1), gathered(np.abs(before), np.abs(values))
        exact = gathered(before, values)
        total[index] = np.where(terms > 1, self.summed(exact.copy(), lambda: size, terms), exact)

    def compared(self, a: Any, b: Any) -> Any:
        if not self._bias:
            return a
        a, b = np.asarray(a), np.asarray(b)
        # Values that noise has left equal are exact, as an input is that equals a constant.
        return a + self._bias * np.maximum(self._near(a), self._near(b)) * (
            self._run.crosses_exact_ties | (a != b)
        )

    def ranked(self, a: Array) -> Array:
        if not self._bias:
            return a
        # Multiples of the golden ratio differ for any two places, and widely for neighbours.
        tilt = (np.arange(a.size).reshape(a.shape) * 0.6180339887498949) % 1 * 2 - 1
        tilted: Array = a + self._bias * tilt * self._near(a)
        return tilted

    def winners(self, a: Array, best: Array, axis: Any) -> Array:
        if not self._bias or not a.size:
            return super().winners(a, best, axis)
        reach = self._near(best)
        if (size := self._sums.behind(a)) is not None:
            reach = np.maximum(reach, self._run.reach * zero_unless_finite(size))
        near = (np.abs(a - best) <= reach) | (a == best)
        rank = np.where(near, self._bias * np.arange(a.size).reshape(a.shape), -a.size)
        chosen: Array = near & (rank == rank.max(axis, keepdims=True))
        return chosen

    def _near(self, values: Array) -> Any:
        """How far rounding may have moved these values. Their mean stands in for terms that have cancelled."""
        size = zero_unless_finite(np.abs(values))
        if (terms := self._sums.behind(values)) is not None:
            size = np.maximum(size, zero_unless_finite(terms))
        return self._run.reach * np.maximum(size, size.sum() / max(size.size, 1)) + 1e-300

    def _added(self, values: Array, a: Any, b: Any) -> Any:
        if np.count_nonzero(a) + np.count_nonzero(b) == getattr(a, "size", 1) + getattr(b, "size", 1):
            values = self.rounded(values)
        else:  # adding zero is exact
            np.copyto(values, self.rounded(values.copy()), where=(a != 0) & (b != 0))
        if self._bias:
            self._sums.note(values, np.maximum(np.abs(a), np.abs(b)))
        return values

    def _factor(self, like: Array) -> Any:
        """1 plus a rounding error, for each element. They are drawn in bulk: a draw costs more than a small step."""
        if self._bias:
            return 1 + self._shift
        start, end = self._used, self._used + like.size
        if end > len(self._factors):
            count = max(like.size, min(4 * len(self._factors), _LARGEST_POOL), 256)
            self._factors = self._random.uniform(1 - self._coarse / 2, 1 + self._coarse / 2, count)
            start, end = 0, like.size
        self._used = end
        return self._factors[start:end] if like.ndim == 1 else self._factors[start:end].reshape(like.shape)

    def _draw(self, like: Array, size: float) -> Any:
        return (self._factor(like) - 1) * (2 * size / self._coarse)

    def _in_range(self, values: Any) -> Any:
        values = np.asarray(values)
        if self.survived_overflow:  # kernels write a slope so that it is 0 there, and not 0 x inf
            values[np.isnan(values)] = 0
        size = np.abs(values)
        if np.count_nonzero(over := size > self._run.largest):
            self.overflowed |= bool(np.isfinite(values[over]).any())
            values[over] *= np.inf
        if np.count_nonzero(size < self._run.smallest):
            self._underflow(values)
        return values

    def _underflow(self, values: Array) -> None:
        tiny = np.abs(values) < self._run.smallest
        if self._run.smallest <= _FLOAT32.smallest_normal:
            values[tiny] = 0
        else:  # float16's denormals are kept, evenly spaced
            step = self._run.smallest * 2.0**-11 * self._run.amplitude
            small = values[tiny]
            direction = self._bias or self._random.uniform(-1, 1, small.shape)
            values[tiny] = small + direction * np.clip(small, -step, step)


class NoisyConstants(Arithmetic):
    """The arithmetic of steps on constants, such as tables of angles, which kernels compute in the accumulator.

    What float32 holds exactly stays exact, and ties are left alone, so that masks and indices do not change.
    """

    def __init__(self, run: StepNoise) -> None:
        self._run, self._size = run, max(run.accumulator_epsilon, _FINEST) * run.amplitude

    def rounded(self, values: Any) -> Any:
        values = np.asarray(values)
        if values.dtype.kind == "f":
            np.copyto(values, self._moved(values), where=values != values.astype(np.float32))
        return values

    def elementwise(self, function: Any, operands: Sequence[Any]) -> Any:
        operands = self.operands(function.__name__, operands)
        return self.rounded(function(*operands))

    def operands(self, name: str, operands: Sequence[Any]) -> Sequence[Any]:
        if name in _MAGNIFYING:
            return [self._moved(np.asarray(operands[0]))]
        if name == "power":
            return [self.rounded(np.array(operand)) for operand in operands]
        return operands

    def result(self, name: str, values: Array, operands: Sequence[Any]) -> Any:
        return self.rounded(values)

    def summed(self, values: Any, magnitudes: Callable[[], Any], terms: Any) -> Any:
        return self.rounded(values)

    def _moved(self, values: Array) -> Any:
        return values * (1 + self._size * (self._run.bias or self._run.random.uniform(-1, 1, values.shape)))
