"""Integers like those of an example's tensor. What held between them and the sizes holds in every case."""

from collections.abc import Mapping

import numpy as np

from lodcheck.conformance.comparing.example import Argument
from lodcheck.conformance.comparing.floats import keeps_its_rows, resized, with_triangle
from lodcheck.reference.arguments import Shape
from lodcheck.reference.lod_tensor import Array
from lodcheck.reference.sizes import value_of

Dim = str | int
_BY_CHANCE = 0.05


class Integers:
    """Draws one integer argument.

    `extents` holds each dimension that its values might index or count, with its value in the example.

    `returned` holds the dimensions of the example's results, if those are known.
    """

    def __init__(self, argument: Argument, extents: Mapping[Dim, int], returned: set[int] | None) -> None:
        self._example = example = argument.values
        negative, self._valid = np.unique(example[example < 0]), example[example >= 0]
        self._low, self._high = (
            (int(self._valid.min()), int(self._valid.max())) if self._valid.size else (0, 0)
        )
        self._is_mask, self._is_data = self._high <= 1 and len(negative) <= 1, len(negative) > 1
        self._marker = int(negative[0]) if len(negative) == 1 else None  # such as a label to ignore
        # A value as large as a dimension is a length. Any other may be an index.
        self._bounds = {dim: int(size > self._high) for dim, size in extents.items() if size >= self._high}
        self._nearest = min(self._bounds, key=extents.__getitem__, default=None)
        self._fills = self._nearest is not None and extents[self._nearest] <= 2 * self._high + 2
        self._is_index = not (self._is_mask or self._is_data)
        self._is_distinct = self._is_index and 1 < len(np.unique(self._valid)) == self._valid.size
        if self._is_distinct and self._nearest is not None and returned is not None:
            # A few ids differ by chance. Places to write to may have to, and what they index is then returned.
            room = extents[self._nearest]
            chance = np.prod(1 - np.arange(self._valid.size) / room)
            is_written = any(extents[dim] in returned for dim in self._bounds)
            self._is_distinct = bool(is_written or chance < _BY_CHANCE or self._valid.size >= room)
        self._order = next(
            (way for way in (1, -1) if example.size > 2 and (way * np.diff(example) >= 0).all()), 0
        )

    @property
    def may_repeat(self) -> bool:
        return self._is_index and not self._is_distinct

    @property
    def words(self) -> str:
        if not self._is_index:
            return "a mask" if self._is_mask else "integers like the example's"
        limit = f"up to {self._high}"
        if self._fills and self._nearest is not None:
            limit = f"{'below' if self._bounds[self._nearest] else 'up to'} {self._nearest}"
        marker = f" or {self._marker}" if self._marker is not None else ""
        return f"{'distinct ' * self._is_distinct}{'sorted ' * abs(self._order)}integers {limit}{marker}"

    def draw(self, shape: Shape, sizes: Mapping[str, int], random: np.random.Generator) -> Array:
        if self._is_mask:
            return with_triangle(self._example, resized(self._example, shape))
        if self._is_data:
            return np.asarray(random.choice(self._example.ravel(), shape))
        limits = [value_of(dim, sizes) - below for dim, below in self._bounds.items()]
        high = max(min([*limits, *[self._high] * (not self._fills)]), 0)
        low, count = min(self._low, 1, high), int(np.prod(shape))
        drawn = low + random.choice(
            high + 1 - low, count, replace=not self._is_distinct or count > high + 1 - low
        )
        if count and high not in drawn and (random.random() < 0.5 or 0 in self._bounds.values()):
            drawn[random.integers(count)] = high
        if self._marker is not None:
            drawn[1:][random.random(max(count - 1, 0)) < (self._example < 0).mean()] = self._marker
        rows = drawn.reshape(shape)
        return np.asarray(self._order * np.sort(self._order * rows) if self._order else rows)

    def is_like(self, rows: Array) -> bool:
        """Whether these values are of the example's kind. They are not where the sizes left no room for that."""
        if self._is_mask:
            return keeps_its_rows(self._example, rows)
        valid = rows[rows >= 0]
        if self._is_index and self._low > 0 and (valid == 0).any():
            return False
        return not self._is_distinct or len(np.unique(valid)) == valid.size
