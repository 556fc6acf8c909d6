"""The arguments of a call at other sizes and lengths, with values like the example's."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np

from lodcheck.conformance.cases.values import Values
from lodcheck.conformance.comparing.floats import Floats
from lodcheck.conformance.comparing.integers import Dim, Integers
from lodcheck.conformance.comparing.pair import Pair
from lodcheck.conformance.comparing.structure import Batch, Structure, part_of, product_of
from lodcheck.reference.lod_tensor import Array
from lodcheck.reference.sizes import value_of


def floats_of(pair: Pair) -> dict[str, Floats]:
    """The harder values go into the tensors that begin as the first does, and not into weights."""
    floats = [each for each in pair.arguments.values() if each.is_float]
    return {
        each.name: Floats(
            each, not each.is_parameter and each.shape[:1] == floats[0].shape[:1], each is floats[0]
        )
        for each in floats
    }


class Drawing:
    """Draws arguments like the example's.

    `zeroed` names tensors that are results' buffers, which a kernel may add to.
    """

    def __init__(
        self,
        pair: Pair,
        structure: Structure,
        floats: Mapping[str, Floats],
        zeroed: frozenset[str] = frozenset(),
    ) -> None:
        self._pair, self.structure, self.floats, self._zeroed = pair, structure, floats, zeroed
        self.integers = {
            name: Integers(each, self._extents_beside(name), pair.returned_dimensions)
            for name, each in pair.arguments.items()
            if not (each.is_float or name in structure.parts or name in structure.kept)
        }

    def _extents_beside(self, name: str) -> dict[Dim, int]:
        """The other tensors' dimensions, and the products of two, as a page table's pages and their size."""
        structure = self.structure
        known, own = structure.extents(structure.sizes, structure.batch), structure.dims[name]
        others = [dim for other, dims in structure.dims.items() if other != name for dim in dims if dim != 1]
        dims = list(dict.fromkeys([*others, *own]))
        high = int(self._pair.arguments[name].values.max(initial=0))
        foreign = [dim for dim in dims if dim not in own and value_of(dim, known) >= high]
        # Labels are not bounded by their own number, though a permutation is.
        bounding = [
            dim
            for dim in dims
            if dim not in own or not foreign or others.count(dim) > 1 or _fits(dim, known, high)
        ]
        products = [
            product_of((a, b))
            for a, b in combinations(dims, 2)
            if max(value_of(a, known), value_of(b, known)) < high
        ]
        return {dim: value_of(dim, known) for dim in (*bounding, *products)}

    def example(self) -> dict[str, Any]:
        integers = {name: np.array(self._pair.example.integers[name]) for name in self.structure.followers}
        return {name: each.values for name, each in self._pair.arguments.items()} | integers

    def draw(self, sizes: Mapping[str, int], batch: Batch, values: Values) -> dict[str, Array]:
        structure, drawn = self.structure, {}
        known, is_narrow = structure.extents(sizes, batch), values.recipe.dtype.endswith("16")
        for name, shape in structure.shapes(sizes, batch).items():
            argument, random = self._pair.arguments[name], values.stream(name)
            shape = tuple(max(size, 0) for size in shape)
            if name in structure.kept:
                rows = argument.values
            elif name in self._zeroed:
                rows = np.zeros(shape, np.float64 if argument.is_float else np.int64)
            elif part := structure.parts.get(name):
                rows = np.resize(part_of(part.kind, batch[part.rows]), shape)
            elif argument.is_float:
                rows = self.floats[name].draw(shape, values["values"], random, is_narrow)
            else:
                rows = self.integers[name].draw(shape, known, random)
            for axis in argument.broadcast_axes if rows.size else ():
                rows = np.broadcast_to(rows.take([0], axis), shape)
            drawn[name] = np.array(rows)
        for name, dim in structure.followers.items():
            drawn[name] = np.array(max(value_of(dim, known), structure.floors.get(name, 0)))
        return drawn

    def unlike_the_example(self, drawn: Mapping[str, Any]) -> str | None:
        """The name of a tensor whose values a kernel need not take."""
        kinds: dict[str, Floats | Integers] = {**self.floats, **self.integers}
        return next((name for name, each in kinds.items() if not each.is_like(drawn[name])), None)


def _fits(dim: Dim, known: Mapping[str, int], high: int) -> bool:
    return bool(value_of(dim, known) == high + 1)
