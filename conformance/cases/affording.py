"""Cuts a recipe down to what the reference can compute in good time.

Work is counted in elements computed, and not in seconds, so that a seed gives the same cases on every machine.
"""

import math
from dataclasses import replace
from random import Random

from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.recipe import Recipe, ties_in
from lodcheck.conformance.errors import UsageError
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reference.signature import Scope
from lodcheck.reference.sizes import value_of

ORDINARY_WORK = 2e6  # about a tenth of a second, for both passes with noise
_MOST_FOR_LIMITS = 10 * ORDINARY_WORK
_FEW = 4
# Of a recipe that a file names. The search's own stay below these.
MOST_ROWS, MOST_ELEMENTS, MOST_WORK = 2**19, 2**26, 3e10


def work_of(operator: Operator, recipe: Recipe) -> float:
    return operator.work(recipe) if operator.work else 0.0


def require_within_limits(operator: Operator, recipe: Recipe) -> None:
    """A few bytes of a file can name a case that no machine can build. Raises `UsageError`."""
    rows = len(recipe.lengths) * max(*recipe.lengths, 1)  # as a padded kernel gets them
    if rows > MOST_ROWS:
        raise UsageError(
            f"its sequences times its longest length are more than the limit of {MOST_ROWS:,} rows"
        )
    for tensor in operator.tensors.values():
        leading = {Scope.SHARED: 1, Scope.SEQUENCES: len(recipe.lengths)}.get(tensor.scope, rows)
        dims = (value_of(dim, recipe.choices) for dim in tensor.dims)
        if leading * math.prod(dim or 1 for dim in dims if isinstance(dim, int)) > MOST_ELEMENTS:
            raise UsageError(f"its {tensor.name} has more than the limit of {MOST_ELEMENTS:,} elements")
    halved = replace(recipe, lengths=tuple((length + 1) // 2 for length in recipe.lengths))
    if work_of(operator, halved) > MOST_WORK:
        raise UsageError("its sequences are over twice as long as the reference can afford at these sizes")


def affordable(
    domain: Domain, recipe: Recipe, budget: float = ORDINARY_WORK, keep_lengths: bool = False
) -> Recipe:
    """Halves its largest extent, again and again. One, picked by the seed, is spared until the rest are small."""
    if work_of(domain.operator, recipe) <= budget:
        return recipe
    budget = max(budget, min(budget * _cost_of_limits(domain, recipe), _MOST_FOR_LIMITS))
    spared = Random(recipe.seed).choice(
        [name for name, (size, _) in _cuts(domain, recipe).items() if size > _FEW] or [""]
    )
    while work_of(domain.operator, recipe) > budget and (cuts := _cuts(domain, recipe)):
        if keep_lengths:
            cuts = {name: cut for name, cut in cuts.items() if name in domain.operator.sizes} or cuts
        recipe = cuts[max(cuts, key=lambda name: _FEW + 0.5 if name == spared else cuts[name][0])][1]
    return recipe


def _cost_of_limits(domain: Domain, recipe: Recipe) -> float:
    """A factor. A kernel that takes only large sizes must not lose its long sequences for that."""
    operator, unlimited = domain.operator, Domain.of(domain.operator, {})
    own, least_of_all = (
        {size: min(_numbers(each, size)) for size in operator.sizes} for each in (domain, unlimited)
    )
    if own == least_of_all:
        return 1.0
    with_limits, without = (work_of(operator, recipe.choosing(**least)) for least in (own, least_of_all))
    return with_limits / without if 0 < without < math.inf else 1.0


def _cuts(domain: Domain, recipe: Recipe) -> dict[str, tuple[int, Recipe]]:
    """For each extent that can be halved: how large it is, and the recipe after that."""
    lengths, longest = recipe.lengths, max(recipe.lengths)
    cuts = {}
    if longest > 2:  # one past a power of two stays so
        capped = tuple(min(length, longest // 2 + 1) for length in lengths)
        cuts["the longest length"] = longest, replace(recipe, lengths=capped)
    if len(lengths) > 2:
        kept = sorted(
            sorted(range(len(lengths)), key=lambda n: lengths[n] < longest)[: len(lengths) // 2 + 1]
        )
        cuts["the sequences"] = len(lengths), replace(recipe, lengths=tuple(lengths[n] for n in kept))
    for size in domain.operator.sizes:
        own, values = recipe[size], _numbers(domain, size)
        follows = any(size == tied for tied, _ in ties_in(recipe.choices))
        if not follows and (smaller := [value for value in values if value < own]):
            nearest = min(smaller, key=lambda value: abs(value - own // 2 - own % 2))
            cuts[size] = own, recipe.choosing(**{size: nearest})
    return cuts


def _numbers(domain: Domain, size: str) -> list[int]:
    return [value for value in domain.axes[size] if isinstance(value, int)]
