"""Cases of `scale` in every interval between two powers of two, since kernels are chosen by size."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from random import Random

from lodcheck.conformance.cases.affording import ORDINARY_WORK, work_of
from lodcheck.conformance.cases.building import FEW_SEQUENCES
from lodcheck.conformance.cases.domain import ASKED_SIZES, Domain
from lodcheck.conformance.cases.recipe import Lengths, Recipe
from lodcheck.conformance.operators.declaration import EDGES, Operator
from lodcheck.conformance.search.covering import Covering
from lodcheck.conformance.search.large import DEEP, FORWARD_ALONE, STANDARD, nearest_size, plain_domain
from lodcheck.reference.signature import Scope
from lodcheck.reference.sizes import value_of
from lodcheck.reports.model.conditions import Value

_POWERS = [2**power for power in range(ASKED_SIZES[-1].bit_length())]
_SMALL = 3
_MOST_SEQUENCES = {STANDARD: 1024, DEEP: ASKED_SIZES[-1]}
_MOST_PARAMETERS = {STANDARD: 4.3e6, DEEP: 1.7e7}  # elements: a recurrence's weights grow as D squared
_MANY_PARAMETERS = 1.1e6  # beyond it, one value of an interval gets the backward pass
_LONG = 256  # beyond it, `standard` gives a slow reference an interval's lengths in one batch, forward only
_WORK = {STANDARD: ORDINARY_WORK, DEEP: 25 * ORDINARY_WORK}


def interval_recipes(
    domain: Domain, dtype: str, tier: int, random: Random, few_shapes: bool
) -> Iterator[Recipe]:
    for recipe in _recipes(domain, dtype, tier, random):
        is_ordinary = max(*recipe.lengths, *map(recipe.__getitem__, domain.operator.sizes), 0) <= EDGES[-1]
        yield from [recipe] if is_ordinary or few_shapes else _for_each_kernel(domain, recipe)


def _for_each_kernel(domain: Domain, recipe: Recipe) -> Iterator[Recipe]:
    """Where an attribute names the kernel, each kernel has its own dispatch."""
    if (axis := domain.operator.selecting_attribute) is None:
        yield recipe
        return
    yield from filter(domain.contains, (recipe.choosing(**{axis: value}) for value in domain.axes[axis]))


def _recipes(domain: Domain, dtype: str, tier: int, random: Random) -> Iterator[Recipe]:
    operator = domain.operator
    if tier < STANDARD:
        return
    small = {size: nearest_size(domain, size, _SMALL) for size in operator.free_sizes}
    covering = Covering(plain_domain(domain), random)  # the flags take turns

    def recipes(
        lengths: Lengths, sizes: dict[str, int], backward: bool = True, plain: bool = False
    ) -> Iterator[Recipe]:
        # Sizes first: a rank that allows one column alone must give way.
        wishes: dict[str, Value] = {**small, **sizes}
        if not plain:
            wishes = covering.around(wishes)
        if max(sum(lengths), *sizes.values(), 0) > 1000 and "integers" in operator.regimes:
            wishes["values"] = "integers"  # they add exactly, so one lost term shows
        if (choices := domain.simplest(**wishes)) is None:
            return
        recipe = Recipe(
            operator.name,
            dtype,
            lengths if operator.ragged else (sum(lengths),),
            choices,
            random.randrange(1000),
        )
        work = work_of(operator, recipe)
        if "upstream" in choices and (not backward or work > _WORK[tier]):
            recipe = recipe.choosing(upstream=None)
        elif "upstream" in choices and operator.is_slow and len(lengths) > 100:
            recipe = recipe.choosing(upstream_values=FEW_SEQUENCES)
        fits = work <= _WORK[tier] * FORWARD_ALONE and _parameters(operator, recipe) <= _MOST_PARAMETERS[tier]
        if fits and domain.contains(recipe):
            yield recipe
        elif math.isinf(work) and not plain:  # some flags multiply the work
            yield from recipes(lengths, sizes, backward, plain=True)

    for low, high in pairwise(_POWERS):
        between = range(low + 1, high + 1)
        for size in operator.sizes:
            allowed = [n for n in domain.limits.get(size, between) if isinstance(n, int) and n in between]
            for place, value in enumerate(_one_of_each_kind(allowed, random)):
                choices = domain.simplest(**small | {size: value}) or {}
                light = _parameters(operator, Recipe(operator.name, dtype, (1,), choices)) <= _MANY_PARAMETERS
                yield from recipes((1, 2), {size: value}, light or not place)
            if high in allowed:  # one row of whole vectors, as in decoding, often has a kernel of its own
                yield from recipes((1,), {size: high}, light)
        lengths = _one_of_each_kind(between, random)
        if operator.is_slow and low >= _LONG and tier < DEEP:
            yield from recipes(tuple(lengths), {}, backward=False)
        else:
            for length in lengths:
                yield from recipes((length, 2) if operator.ragged else (length,), {})
        if operator.ragged and high <= _MOST_SEQUENCES[tier]:
            batch = random.choices(range(not domain.allows_empty, _SMALL), k=lengths[0] - 1)
            yield from recipes((*batch, _SMALL), {})


def _one_of_each_kind(numbers: Sequence[int], random: Random) -> list[int]:
    """An odd one, an even one that fills no vector, and one of the roundest, in any order."""
    if not numbers:
        return []
    vector = min(max(n & -n for n in numbers), max(numbers[-1] // 8, 4), 256)
    kinds = [n for n in numbers if n % 2], [n for n in numbers if n % 4 == 2]
    rounded = [n for n in numbers if n % (1 << vector.bit_length() - 1) == 0]
    chosen = list(dict.fromkeys(random.choice(kind) for kind in (*kinds, rounded) if kind))
    return random.sample(chosen, len(chosen))


def _parameters(operator: Operator, recipe: Recipe) -> int:
    shared = (tensor for tensor in operator.inputs if tensor.scope is Scope.SHARED)
    return sum(
        math.prod(value_of(dim, recipe.choices) for dim in tensor.dims if dim not in (None, ...))
        for tensor in shared
    )
