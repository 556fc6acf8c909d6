"""Cuts a recipe down to what the reference can compute in good time.

Work is counted in elements computed, and not in seconds, so that a seed gives the same cases on every machine.
"""

import math
from collections.abc import Collection
from dataclasses import replace
from random import Random
from typing import cast

import numpy as np

from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.lods import lengths_of
from lodcheck.conformance.cases.recipe import Recipe, ties_in
from lodcheck.conformance.cases.repeating import repetition_of
from lodcheck.conformance.errors import UsageError
from lodcheck.conformance.operators.declaration import EDGES, Operator
from lodcheck.reference.signature import Scope, Tensor
from lodcheck.reference.sizes import value_of

ORDINARY_WORK = 2e6  # about a tenth of a second, for both passes with noise
_MOST_FOR_LIMITS = 10 * ORDINARY_WORK
_WORK_AN_ELEMENT = 2  # it is drawn, rounded, sent to the backend, and compared with its gradient
_FEW = 4
LENGTHS = _LONGEST, _SEQUENCES = "the longest length", "the sequences"  # the extents that are no sizes
# Of a recipe that a file names. The search's own stay below these.
MOST_ROWS, MOST_ELEMENTS, MOST_WORK = 2**19, 2**26, 3e10


def work_of(operator: Operator, recipe: Recipe) -> float:
    """The one measure of a case's cost: that of the reference, for both passes, or of handling its arrays."""
    repetition = repetition_of(operator, recipe)
    computed = operator.work(repetition.distinct if repetition else recipe) if operator.work else 0.0
    return max(computed, _WORK_AN_ELEMENT * elements_in(operator, recipe))


def elements_in(operator: Operator, recipe: Recipe) -> int:
    """The number of values in a recipe's inputs and outputs, as far as their declared dimensions say."""
    rows = {"": recipe.rows}
    repetition = repetition_of(operator, recipe) if operator.other_lods else None
    for lod in operator.other_lods:
        lengths = lengths_of(repetition.distinct if repetition else recipe, lod)
        rows[lod] = int(np.bincount(repetition.sources) @ lengths) if repetition else sum(lengths)
    given = (each for each in operator.tensors.values() if not each.axis or recipe.choices.get(each.axis))
    return sum(
        _elements(operator, tensor, recipe, rows.get(tensor.lod or "", recipe.rows)) for tensor in given
    )


def _elements(operator: Operator, tensor: Tensor, recipe: Recipe, rows: int) -> int:
    sequences = len(recipe.lengths) if operator.ragged else recipe.rows
    leading = {Scope.SHARED: 1, Scope.SEQUENCES: sequences}.get(tensor.scope, rows)
    dims = [value_of(dim, recipe.choices) for dim in tensor.dims_in(recipe.choices)]
    known = [dim or 1 for dim in dims if isinstance(dim, int)]
    if dims and not known:  # it is taken to be as wide as the widest size
        known = [max((recipe[size] for size in operator.sizes), default=1)]
    return leading * math.prod(known)


def require_within_limits(operator: Operator, recipe: Recipe) -> None:
    """A few bytes of a file can name a case that no machine can build. Raises `UsageError`."""
    rows = len(recipe.lengths) * max(*recipe.lengths, 1)  # as a padded kernel gets them
    if rows > MOST_ROWS:
        raise UsageError(
            f"its sequences times its longest length are more than the limit of {MOST_ROWS:,} rows"
        )
    for tensor in operator.tensors.values():
        if _elements(operator, tensor, recipe, rows) > MOST_ELEMENTS:
            raise UsageError(f"its {tensor.name} has more than the limit of {MOST_ELEMENTS:,} elements")
    halved = replace(recipe, lengths=tuple((length + 1) // 2 for length in recipe.lengths))
    if work_of(operator, halved) > MOST_WORK:
        raise UsageError("its sequences are over twice as long as the reference can afford at these sizes")


def affordable(
    domain: Domain, recipe: Recipe, budget: float = ORDINARY_WORK, keep: Collection[str] = ()
) -> Recipe:
    """The recipe with its largest extent halved, again and again.

    Those in `keep` stay, so the result may still be over the budget.

    One extent, picked by the seed, is spared until the rest are small.
    """
    if work_of(domain.operator, recipe) <= budget:
        return recipe
    budget = budget if keep else budget_within_limits(domain, recipe, budget)
    large = [name for name, (size, _) in _cuts(domain, recipe, keep).items() if size > _FEW]
    spared = Random(recipe.seed).choice(large or [""])
    while work_of(domain.operator, recipe) > budget and (cuts := _cuts(domain, recipe, keep)):
        recipe = cuts[max(cuts, key=lambda name: _FEW + 0.5 if name == spared else cuts[name][0])][1]
    return recipe


def budget_within_limits(domain: Domain, recipe: Recipe, budget: float) -> float:
    """A kernel that takes only large sizes must not lose its long sequences for that."""
    operator = domain.operator
    own = {size: min(_numbers(domain, size)) for size in operator.sizes}
    least = {
        size: min(cast(tuple[int, ...], operator.size_limits.get(size, operator.sizes[size]))) for size in own
    }
    if own == least:
        return budget
    with_limits, without = (work_of(operator, recipe.choosing(**sizes)) for sizes in (own, least))
    factor = with_limits / without if 0 < without < math.inf else 1.0
    return max(budget, min(budget * factor, _MOST_FOR_LIMITS))


def _cuts(domain: Domain, recipe: Recipe, keep: Collection[str]) -> dict[str, tuple[int, Recipe]]:
    """For each extent that can be halved: how large it is, and the recipe after that."""
    lengths, longest = recipe.lengths, max(recipe.lengths)
    cuts = {}
    if longest > 2 and _LONGEST not in keep:  # one past a power of two stays so
        capped = tuple(min(length, longest // 2 + 1) for length in lengths)
        cuts[_LONGEST] = longest, replace(recipe, lengths=capped)
    if len(lengths) > 2 and _SEQUENCES not in keep:
        kept = sorted(
            sorted(range(len(lengths)), key=lambda n: lengths[n] < longest)[: len(lengths) // 2 + 1]
        )
        cuts[_SEQUENCES] = len(lengths), replace(recipe, lengths=tuple(lengths[n] for n in kept))
    for size in domain.operator.sizes:
        own, values = recipe[size], _numbers(domain, size)
        values += [domain.nearest(size, own // 2)] * (own > 2 * EDGES[-1])
        is_bound = size in keep or any(
            size == tied or (size == other and tied in keep) for tied, other in ties_in(recipe.choices)
        )
        if not is_bound and (smaller := [value for value in values if value < own]):
            nearest = min(smaller, key=lambda value: abs(value - own // 2 - own % 2))
            cuts[size] = own, recipe.choosing(**{size: nearest})
    return cuts


def _numbers(domain: Domain, size: str) -> list[int]:
    return [value for value in domain.axes[size] if isinstance(value, int)]
