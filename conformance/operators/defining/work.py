"""How a definition's work grows with the length and with each size, from a few small traced runs."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from lodcheck.conformance.cases.lods import lengths_of
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.operators.declaration import Outline
from lodcheck.conformance.operators.evaluation.running import STEP_WORK
from lodcheck.reference.signature import Scope
from lodcheck.reference.sizes import value_of

MOST_ELEMENTS = 3e7  # that one sequence may compute, which its tape then holds: about 1 GB
_LENGTH, _SHORT, _SIZE = 64, 4, 4
_CALL_STEPS = 3  # what calling a definition costs
# From a length and the sizes to the steps and the elements of one sequence.
Count = Callable[[int, Mapping[str, int]], tuple[float, float]]


@dataclass(frozen=True)
class _Growth:
    """amount x (length / _LENGTH)^length_power x the product of (size / its base)^its power."""

    amount: float
    length_power: int
    sizes: dict[str, tuple[int, int]]  # name -> its base and its power

    def at(self, lengths: np.ndarray, recipe: Recipe) -> np.ndarray:
        factor = math.prod(max(recipe[name] / base, 1) ** power for name, (base, power) in self.sizes.items())
        return np.asarray(self.amount * factor * (lengths / _LENGTH) ** self.length_power)


class Work:
    """An upper estimate for any recipe."""

    def __init__(
        self, operator: Outline, allowed: Mapping[str, list[int]], count: Count, step_cost: float
    ) -> None:
        self._operator, self._step_cost = operator, step_cost
        pairs = {name: _base_and_double(values) for name, values in allowed.items()}
        base = {name: pair[0] for name, pair in pairs.items()}
        usual, longer, short = (count(length, base) for length in (_LENGTH, 2 * _LENGTH, _SHORT))
        wider = {name: count(_SHORT, base | {name: pair[1]}) for name, pair in pairs.items()}
        self._steps, self._elements = (
            _Growth(
                usual[k],
                _power(longer[k], usual[k], 2),
                {
                    name: (low, _power(wider[name][k], short[k], high / low))
                    for name, (low, high) in pairs.items()
                },
            )
            for k in range(2)
        )

    def __call__(self, recipe: Recipe) -> float:
        operator = self._operator
        lengths = np.max([lengths_of(recipe, lod) for lod in ("", *operator.other_lods)], axis=0)
        # Each sequence gets a copy of the parameters, and gives them a gradient.
        elements = self._elements.at(lengths, recipe) + sum(
            math.prod(value_of(dim, recipe.choices) for dim in tensor.dims)
            * (lengths if tensor.scope is Scope.ROWS else 1)
            for tensor in operator.inputs
        )
        if elements.max() > MOST_ELEMENTS:
            return math.inf
        steps = self._steps.at(lengths, recipe) + _CALL_STEPS
        return float((elements + steps * self._step_cost * STEP_WORK).sum())


def _base_and_double(values: list[int]) -> tuple[int, int]:
    base = min(values[:-1] or values, key=lambda value: abs(value - _SIZE))
    return base, min(
        [value for value in values if value > base] or [base], key=lambda value: abs(value - 2 * base)
    )


def _power(after: float, before: float, ratio: float) -> int:
    """Rounded up: at these small sizes, the term that grows fastest does not lead yet."""
    if ratio == 1 or after <= before:
        return 0
    return math.ceil(math.log(after / max(before, 1), ratio) - 0.1)
