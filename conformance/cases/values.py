"""Random values for a recipe's arrays."""

import zlib
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from lodcheck.conformance.cases.dtypes import accumulator_of, finfo
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.operators.declaration import MASKS
from lodcheck.reference.lod_tensor import Array, LoDTensor

# The regimes that `Values.rows` knows.
OFFSET, SPIKE, OPPOSED = "offset", "spike", "opposed"  # see `Values.rows`
ROW_REGIMES = ("normal", "negative", "ties", "small", "large", "mixed", "integers", OFFSET, SPIKE)
# These act only along many rows: a far one decides the result, or decays pile up. Large cases take them in turn.
FAR_REACHING = ("memory", "near_upper_bound", SPIKE, "near_lower_bound", OPPOSED, OFFSET)
# A variance from sums of squares loses most digits beside these, and the dtype still resolves a spread of 1.
_OFFSETS = {"float64": 1e7, "float32": 1e3, "float16": 60.0, "bfloat16": 20.0}
_SPIKE = 20.0  # as a score, it outweighs a million others
_TILES = (16, 32, 64, 128, 256, 512)
STEEP = "steep"  # huge values in every input that belongs to sequences, whatever the activations
# Under these seeds, which no search draws, a single extreme value goes into the first and the last element.
# A mask leaves only those.
EDGE_SEEDS = {1_000_000: 0, 2_000_000: -1}


class Values:
    """Draws a recipe's arrays.

    Each name has a random stream of its own, so that changing one choice leaves the other arrays alone.
    """

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.smallest = float(finfo(recipe.dtype).smallest_normal)
        # float16 spans only 6e-5 to 6e4.
        self.large, self.small = (16.0, 1 / 16) if recipe.dtype == "float16" else (1e3, 1e-6)

    def __getitem__(self, axis: str) -> Any:
        return self.recipe[axis]

    def stream(self, name: str) -> np.random.Generator:
        return np.random.default_rng([self.recipe.seed, zlib.crc32(name.encode())])

    def normal(self, name: str, *shape: int, scale: float = 1.0) -> Array:
        values = self.stream(name).standard_normal(shape)
        values *= scale
        return values

    def with_zeros(self, name: str, array: Array) -> Array:
        """`array` with a third of its rows, and of the other elements, exactly zero."""
        random = self.stream(f"{name} zeros")
        array = np.where(random.random(array.shape) < 1 / 3, 0.0, array)
        array[random.random(array.shape[:1]) < 1 / 3] = 0.0
        return array

    def rows(self, name: str, *shape: int, lengths: Sequence[int] = ()) -> Array:
        """An array in the recipe's regime, if that is one of `ROW_REGIMES`; else normal values.

        `lengths` divide its rows, if the recipe's own do not.
        """
        random, regime = self.stream(name), self.recipe["values"]
        if regime == "ties":
            return random.integers(-1, 2, shape) * 0.5
        if regime == "integers":  # these add exactly in any order, and their sum grows with the length
            return random.choice([-1.0, 0.0, 1.0], shape, p=[0.2, 0.2, 0.6])
        values = random.standard_normal(shape)
        if regime == OFFSET:
            return values + float(self.stream("offset").choice([-1, 1])) * _OFFSETS[self.recipe.dtype]
        if regime == SPIKE and values.size:
            return self._with_spikes(np.abs(values), lengths)
        if regime == "negative":
            return -0.5 - np.abs(values)
        if regime == "mixed" and shape[:1] == (self.recipe.rows,):  # large sequences beside small ones
            scales = random.choice([self.small, 1.0, self.large], len(self.recipe.lengths))
            values *= np.repeat(scales, self.recipe.lengths).reshape(-1, *[1] * (len(shape) - 1))
        return values * {"small": self.small, "large": 20.0}.get(regime, 1.0)

    def _with_spikes(self, values: Array, lengths: Sequence[int]) -> Array:
        """One row of each sequence outweighs the rest, on a tile's edge. Each head or column has its own.

        Where rows are wider than the sequences are long, one column of each row does.
        """
        random, lengths = self.stream("spikes"), lengths or self.recipe.lengths
        if sum(lengths) != len(values) or (values.ndim == 2 and values.shape[1] > max(lengths)):
            parts = [values.reshape(-1, values.shape[-1]).T]
        else:
            parts = [part for part in np.split(values, np.cumsum(lengths)[:-1]) if len(part)]
        for part in parts:
            table, count = part.reshape(len(part), -1) if part.ndim == 1 else part, len(part)
            tiles = random.choice([tile for tile in _TILES if tile < count] or [count], table.shape[1])
            edges = random.integers(count // tiles + 1) * tiles - random.integers(2, size=len(tiles))
            table[edges % count, np.arange(len(tiles))] += _SPIKE
        return values

    def ragged(self, rows: Array) -> Any:
        """`rows` under the recipe's lengths and "lod_depth" (1 without that axis; 0 gives the array)."""
        depth = self.recipe.choices.get("lod_depth", 1)
        assert isinstance(depth, int)
        if not depth:
            return rows
        levels = [np.array([0, *accumulate(self.recipe.lengths)])]
        return LoDTensor(rows, levels if depth == 1 else self._nested(levels, depth))

    def _nested(self, levels: list[Array], depth: int) -> list[Array]:
        random = self.stream("lod")
        while len(levels) < depth:
            items = len(levels[0]) - 1
            cuts = np.sort(random.integers(0, items + 1, random.integers(0, 4)))
            levels = [np.concatenate([[0], cuts, [items]]), *levels]
        return levels

    def place(self, drawn: Any) -> int:
        """An index that was drawn for an extreme value, or else the seed's edge."""
        return EDGE_SEEDS.get(self.recipe.seed, int(drawn))

    def extreme(self, array: Array, stands_alone: bool, ceiling: float = np.inf) -> Array:
        """`array` with the recipe's extreme values put in. `stands_alone`: no two elements are ever added."""
        random, regime = self.stream("extremes"), self.recipe["values"]
        array = array.copy()
        if array.size == 0:
            return array
        signs = np.where(array < 0, -1.0, 1.0)
        some = random.random(array.shape) < 0.5
        one = np.unravel_index(self.place(random.integers(array.size)) % array.size, array.shape)
        some[one] = True
        if regime in ("huge", STEEP):  # around where exp(x) and exp(2x) overflow, in every dtype
            return np.where(some, signs * 10 ** random.uniform(1, 3.5, array.shape), array)
        if regime == "limit":
            room = 1 if stands_alone else 16 * array.size
            dtype = self.recipe.dtype
            top = min(float(finfo(dtype).max), min(float(finfo(accumulator_of(dtype)).max), ceiling) / room)
            return signs * top * np.minimum(1, 10 ** random.uniform(-3, 0.5, array.shape))
        if regime == "tiny":  # on both sides of the smallest normal number
            return signs * self.smallest * 10 ** random.uniform(-2, 3, array.shape)
        if regime in MASKS:
            return self._masked(array, ceiling)
        if regime == "nan_row":
            array[one[0]] = np.nan
        elif regime == "minus_inf" and random.random() < 0.5:  # a whole column: the max of nothing but -inf
            np.moveaxis(array, 0, -1)[one[1:]] = -np.inf
        else:
            array[one] = {"nan": np.nan, "inf": np.inf, "minus_inf": -np.inf}[regime]
        return array

    def _masked(self, array: Array, ceiling: float) -> Array:
        """An array masked as real scores are: a run at the start or the end of an axis, whole tiles, or all of it."""
        random, lowest = self.stream("mask"), min(float(finfo(self.recipe.dtype).max), ceiling)
        filler = {"masked_inf": np.inf, "masked_lowest": lowest}.get(
            self.recipe["values"], min(1e9, lowest / 6)
        )
        if self.recipe.seed in EDGE_SEEDS:  # all of the longest axis, but for one end
            along = np.moveaxis(array, int(np.argmax(array.shape)), -1)
            along[..., np.delete(np.arange(along.shape[-1]), self.place(0))] = -filler
            return array
        along = np.moveaxis(array, -1 if array.shape[-1] > 1 and random.random() < 0.75 else 0, -1)
        size = along.shape[-1]
        runs = [run for run in (1, size // 2, size - 1, size, 16, 32, 64) if run <= size - np.isinf(filler)]
        run = random.choice(runs or [0], (*along.shape[:-1], 1))
        along[(np.arange(size) < run)[..., :: random.choice([1, -1])]] = -filler
        return array
