"""Float values like those of an example's tensor, and harder ones."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lodcheck.conformance.cases.dtypes import finfo
from lodcheck.conformance.comparing.example import Argument
from lodcheck.reference.arguments import Shape
from lodcheck.reference.lod_tensor import Array

LIKE_THE_EXAMPLE = "normal"
REGIMES = (LIKE_THE_EXAMPLE, "signed", "negative", "ties", "zeros", "small", "large", "shifted", "huge")
_FEW, _MANY = 8, 64  # values: fewer show no pattern, and fewer show no distribution


def resized(example: Array, shape: Shape) -> Array:
    """The values stretched to another shape, so that a mask keeps its structure."""
    if not example.size:
        return np.zeros(shape, example.dtype)
    places = (np.arange(new) * old // max(new, 1) for old, new in zip(example.shape, shape, strict=True))
    return np.array(example[np.ix_(*places)] if shape else example)


def keeps_its_rows(example: Array, mask: Array) -> bool:
    """Whether a value that every row of the example has is in every row here. A row without one may be undefined."""
    everywhere = [each for each in np.unique(example) if example.ndim and (example == each).any(-1).all()]
    return all((mask == each).any(-1).all() for each in everywhere)


class _Property(NamedTuple):
    """A property of a tensor that a kernel may rely on. An example has it if imposing it changes nothing."""

    words: str
    impose: Callable[[Array], Array]


def _log_normalised(rows: Array) -> Array:
    return np.asarray(rows - np.logaddexp.reduce(rows, -1, keepdims=True))


def _repeating(columns: Callable[[int], Array]) -> Callable[[Array], Array]:
    return lambda rows: rows[..., columns(rows.shape[-1])]


def _symmetric(rows: Array) -> Array:
    is_square = rows.ndim > 1 and rows.shape[-1] == rows.shape[-2]
    return (rows + rows.swapaxes(-1, -2)) / 2 if is_square else rows * np.nan


_PROPERTIES = (
    _Property("sorted", lambda rows: np.sort(rows)),
    _Property("sorted", lambda rows: -np.sort(-rows)),
    _Property("symmetric", _symmetric),
    _Property("equal halves", _repeating(lambda size: np.arange(size) % max(size // 2, 1))),
    _Property("equal pairs", _repeating(lambda size: np.arange(size) // 2 * 2)),
    _Property("rows sum to 1", lambda rows: np.abs(rows) / np.abs(rows).sum(-1, keepdims=True)),
    _Property("rows of length 1", lambda rows: rows / np.linalg.norm(rows, axis=-1, keepdims=True)),
    _Property("log-probabilities", _log_normalised),
)


def with_triangle(example: Array, rows: Array) -> Array:
    """Where the example is constant above or below its diagonal, so is the result."""
    if (
        example.ndim < 2
        or not example.shape[-1] == example.shape[-2] > 2
        or (example == example.flat[0]).all()
    ):
        return rows
    for side in (np.less, np.greater):
        own, new = (side(*np.indices(each.shape[-2:])) for each in (example, rows))
        if (example[..., own] == example[..., own].flat[0]).all():
            rows = np.where(new, example[..., own].flat[0], rows)
    return rows


class Floats:
    """Draws one float argument.

    With `is_data` it takes the harder values, and with `is_first` it may also leave the example's sign.
    """

    def __init__(self, argument: Argument, is_data: bool, is_first: bool) -> None:
        self._example, self._dtype = argument.sample, argument.dtype
        self._finite = np.sort(self._example[np.isfinite(self._example)])
        distinct = len(np.unique(self._example))
        self.is_constant = distinct <= 1
        self._is_mask = 1 < distinct <= 2 and self._example.size >= _FEW
        self._low, self._high = map(float, self._finite[[0, -1]] if self._finite.size else (0, 0))
        self._is_free = is_data and not (self._is_mask or self._properties)
        self._is_signed = self._low < 0 < self._high or self._low == self._high == 0
        self.leaves_its_sign = is_first and self._is_free and not self._is_signed and self._low >= 0
        self._is_first = is_first

    @cached_property
    def _properties(self) -> list[_Property]:
        rows, slack = self._example, 2 * float(finfo(self._dtype).eps) + 1e-5
        if self.is_constant or rows.size < _FEW // 2 or rows.shape[-1] < 2:
            return []
        with np.errstate(all="ignore"):
            held = [each for each in _PROPERTIES if np.allclose(each.impose(rows), rows, slack, 1e-7)]
        return [each for each in held if each.words != "sorted" or rows.size >= _FEW]

    @property
    def within(self) -> tuple[float, float] | None:
        if self._is_signed or self.leaves_its_sign or self._finite.size < self._example.size:
            return None
        return (-math.inf, 0.0) if self._low < 0 else (0.0, 1.0 if self._high <= 1 else math.inf)

    @property
    def words(self) -> str:
        if self.is_constant:
            return ""
        sign = {None: "", (-math.inf, 0.0): "negative", (0.0, 1.0): "from 0 to 1"}.get(
            self.within, "positive"
        )
        return ", ".join(["a mask"] if self._is_mask else [each.words for each in self._properties]) or sign

    def draw(self, shape: Shape, regime: str, random: np.random.Generator, is_narrow: bool) -> Array:
        """New values for the argument. `is_narrow` says that the case's dtype has 16 bits."""
        rows = resized(self._example, shape)
        if not self._is_mask:
            drawn = self._ordinary(shape, random)
            if self._is_free and regime != LIKE_THE_EXAMPLE and drawn.size:
                drawn = self._harder(drawn, regime, random, is_narrow)
            rows = np.where(np.isfinite(rows), drawn, rows)
        with np.errstate(all="ignore"):
            for each in self._properties if rows.size else ():
                rows = each.impose(rows)
        return with_triangle(self._example, rows)

    def is_like(self, rows: Array) -> bool:
        """Nearby cases move a mask's values, but not its zeros."""
        return not self._is_mask or keeps_its_rows(self._example == 0, rows == 0)

    def _ordinary(self, shape: Shape, random: np.random.Generator) -> Array:
        """Weights of ones and states of zeros would hide a kernel that ignores them."""
        values = self._finite
        if self._low == self._high:
            return np.asarray(
                self._low * random.uniform(0.5, 1, shape) if self._low else random.normal(0, 0.5, shape)
            )
        if self._is_signed and len(values) < _MANY:
            return random.normal(0, np.sqrt(np.mean(values**2)), shape)
        return np.asarray(
            np.interp(random.uniform(0, len(values) - 1, shape), np.arange(len(values)), values)
        )

    def _harder(self, rows: Array, regime: str, random: np.random.Generator, is_narrow: bool) -> Array:
        if not (self._is_signed or self.leaves_its_sign):
            return rows
        spread = float(np.sqrt(np.mean(self._finite**2))) or 1.0
        if self.leaves_its_sign:
            rows = random.normal(0, 2 * spread, rows.shape)
        some = random.random(rows.shape) < 1 / 3
        harder = {
            "negative": -spread / 2 - np.abs(rows),
            "ties": np.sign(rows) * spread * ~some,
            "zeros": np.where(some | (random.random((*rows.shape[:-1], 1)[: rows.ndim]) < 1 / 3), 0.0, rows),
            "small": rows * (1 / 16 if self._dtype == "float16" else 1e-3),
            "large": rows * 8,
        }
        if self._is_first:
            harder["shifted"] = rows + spread * (30 if is_narrow else 1000)
            harder["huge"] = np.where(some, np.sign(rows) * 10 ** random.uniform(1, 3, rows.shape), rows)
        return np.asarray(harder.get(regime, rows))
