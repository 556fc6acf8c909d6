"""How a definition's work grows with the lengths and the sizes: a polynomial through a few small traced runs."""

import math
from collections.abc import Callable, Mapping
from itertools import product

import numpy as np
from numpy.polynomial.polynomial import polyval, polyvander

from lodcheck.conformance.cases.lods import lengths_of
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.operators.declaration import Outline
from lodcheck.conformance.operators.evaluation.running import STEP_WORK
from lodcheck.reference.lod_tensor import Array
from lodcheck.reference.signature import Scope
from lodcheck.reference.sizes import value_of

MOST_ELEMENTS = 3e7  # that one sequence may compute, which its tape then holds: about 1 GB
_LONG, _SHORT, _SIZE = 64, 4, 4
_HIGHEST_DEGREE = 3  # a steeper rise is a jump, as from an early return, and says nothing of larger cases
_CALL_STEPS = 3  # what calling a definition costs
# From one sequence's length in each LoD, and the sizes, to its steps and its elements.
Count = Callable[[Mapping[str, int], Mapping[str, int]], tuple[float, float]]


class Work:
    """An upper estimate for a recipe's sequences in which the LoD `longer` is the longest.

    One power for each size would not do: attention grows with L x L + L x K + L x V, and not with L x L x K x V.
    """

    def __init__(
        self, operator: Outline, allowed: Mapping[str, list[int]], count: Count, step_cost: float, longer: str
    ) -> None:
        self._longer = longer
        self._operator, self._step_cost, self._lods = operator, step_cost, ("", *operator.other_lods)
        sizes = {name: _rising(values) for name, values in allowed.items()}
        least = {name: values[0] for name, values in sizes.items()}
        # One LoD stays the longer in every run. Which it is may decide whether a mask or an early return saves work.
        is_longer = {lod: lod == longer and len(self._lods) > 1 for lod in self._lods}
        long = {
            lod: _LONG * 3 // 2 if is_longer[lod] else _LONG // min(len(self._lods), 2) for lod in self._lods
        }
        short = {lod: _SHORT * (_HIGHEST_DEGREE + 2 if is_longer[lod] else 1) for lod in self._lods}
        at_long, at_short = count(long, least), count(short, least)

        nodes = [
            values[: 1 + _degree(count(short, least | {name: values[1]}), at_short, values[1] / values[0])]
            if len(values) > 1
            else values
            for name, values in sizes.items()
        ]
        for lod in self._lods:
            degree = _degree(count(long | {lod: 2 * long[lod]}, least), at_long, 2)
            nodes.append([short[lod] + _SHORT * step for step in range(1 + degree)])
        counts = [
            count(
                dict(zip(self._lods, point[len(sizes) :], strict=True)), dict(zip(sizes, point, strict=False))
            )
            for point in product(*nodes)
        ]
        self._coefficients = _through(nodes, np.reshape(counts, (*map(len, nodes), 2, 1)))
        # Short sequences do not show what a whole chunk of rows costs.
        fitted = self._counts(least, {lod: np.array([length]) for lod, length in long.items()})
        self._coefficients *= np.maximum(np.reshape(at_long, (2, 1)) / np.maximum(fitted, 1), 1)

    def __call__(self, recipe: Recipe) -> float:
        lengths = {lod: np.array(lengths_of(recipe, lod), float) for lod in self._lods}
        if self._operator.leader("").scope is not Scope.ROWS:
            lengths = {"": np.ones(max(recipe.rows, 1) if self._operator.has_rows else 1)}
        is_own = np.argmax([*lengths.values()][::-1], axis=0) == [*lengths][::-1].index(self._longer)
        if not is_own.any():
            return 0.0
        lengths = {lod: own[is_own] for lod, own in lengths.items()}
        steps, elements = self._counts({size: recipe[size] for size in self._operator.sizes}, lengths)
        # Each sequence gets a copy of the parameters, and gives them a gradient.
        elements = elements + sum(
            math.prod(value_of(dim, recipe.choices) for dim in tensor.dims)
            * (lengths[tensor.lod or ""] if tensor.scope is Scope.ROWS else 1)
            for tensor in self._operator.inputs
        )
        # Its small runs may have returned early, or hidden such a table in one step: each row beside each other.
        elements = np.maximum(elements, math.prod(lengths.values()))
        if elements.max() > MOST_ELEMENTS:
            return math.inf
        return float((elements + (steps + _CALL_STEPS) * self._step_cost * STEP_WORK).sum())

    def _counts(self, sizes: Mapping[str, int], lengths: Mapping[str, Array]) -> Array:
        """The steps and the elements of each sequence."""
        counts = self._coefficients
        for value in map(np.asarray, (*sizes.values(), *lengths.values())):
            counts = polyval(value, counts, tensor=False)
        return counts


def _rising(values: list[int]) -> list[int]:
    """Of the allowed values, those nearest to 4, 8, 12 and so on."""
    base = min(values[:-1] or values, key=lambda value: abs(value - _SIZE))
    chosen = [base]
    while later := [value for value in values if value > chosen[-1]]:
        chosen.append(min(later, key=lambda value: abs(value - chosen[-1] - base)))
    return chosen


def _degree(after: tuple[float, float], before: tuple[float, float], ratio: float) -> int:
    """The degree of the work's growth.

    It is rounded up, since at these small sizes the term that grows fastest does not lead yet.
    """
    growth = max(new / max(old, 1) for new, old in zip(after, before, strict=True))
    return min(max(math.ceil(math.log(growth, ratio) - 0.1), 1), _HIGHEST_DEGREE) if growth > 1 else 0


def _through(nodes: list[list[int]], counts: Array) -> Array:
    """The coefficients of the polynomial through `counts` on that grid, without those that lower it."""
    for axis, values in enumerate(nodes):
        inverse = np.linalg.inv(polyvander(values, len(values) - 1))
        counts = np.moveaxis(np.tensordot(inverse, counts, (1, axis)), 0, axis)
    return np.asarray(np.maximum(counts.round(6), 0))
