"""Cases of `scale` in every interval between two powers of two, since kernels are chosen by size."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from random import Random

from lodcheck.conformance.cases.affording import ORDINARY_WORK, work_of
from lodcheck.conformance.cases.building import FEW_SEQUENCES
from lodcheck.conformance.cases.domain import ASKED_SIZES, Domain
from lodcheck.conformance.cases.lods import relation_axis
from lodcheck.conformance.cases.recipe import Lengths, Recipe
from lodcheck.conformance.operators.declaration import EDGES, Operator
from lodcheck.conformance.search.covering import Covering
from lodcheck.conformance.search.large import (
    FORWARD_ALONE,
    head_counts,
    nearest_size,
    plain_domain,
    with_ties_kept,
)
from lodcheck.conformance.search.large_shapes import DEEP, STANDARD
from lodcheck.reference.signature import EQUALS, Scope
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
    domain: Domain, dtype: str, tier: int, random: Random, leads: bool, few_shapes: bool
) -> Iterator[Recipe]:
    for recipe in _recipes(domain, dtype, tier, random, leads, edges=leads and not few_shapes):
        is_ordinary = max(*recipe.lengths, *map(recipe.__getitem__, domain.operator.sizes), 0) <= EDGES[-1]
        yield from [recipe] if is_ordinary or few_shapes else _for_each_kernel(domain, recipe)


def _for_each_kernel(domain: Domain, recipe: Recipe) -> Iterator[Recipe]:
    """Where an attribute names the kernel, each kernel has its own dispatch."""
    if (axis := domain.operator.selecting_attribute) is None:
        yield recipe
        return
    yield from filter(domain.contains, (recipe.choosing(**{axis: value}) for value in domain.axes[axis]))


def _recipes(
    domain: Domain, dtype: str, tier: int, random: Random, leads: bool, edges: bool
) -> Iterator[Recipe]:
    """`edges`: with the first and the last number of each interval beyond the ordinary sizes."""
    operator = domain.operator
    if tier < STANDARD:
        return
    small = {size: nearest_size(domain, size, _SMALL) for size in operator.free_sizes}
    covering = Covering(plain_domain(domain), random)  # the flags take turns

    one_head = {size: nearest_size(domain, size, 1) for size in head_counts(operator)}
    apart = {f"{size}{EQUALS}{other}": False for size, other in operator.equal_sizes}  # if the kernel allows
    short_others = dict.fromkeys(map(relation_axis, operator.other_lods), "other")

    def recipes(lengths: Lengths, sizes: dict[str, int], backward: bool = True) -> Iterator[Recipe]:
        """The first that fits, since some flags, many heads and a long second LoD are dear."""
        # Sizes first: a rank that allows one column alone must give way.
        plain: dict[str, Value] = {**small, **one_head, **sizes}
        for wishes in (covering.around({**small, **sizes, **apart}), plain, plain | short_others):
            if recipe := fitting(lengths, sizes, wishes, backward):
                yield recipe
                return

    def fitting(
        lengths: Lengths, sizes: dict[str, int], wishes: dict[str, Value], backward: bool
    ) -> Recipe | None:
        if max(sum(lengths), *sizes.values(), 0) > 1000 and "integers" in operator.regimes:
            wishes = wishes | {"values": "integers"}  # they add exactly, so one lost term shows
        if (choices := domain.simplest(**wishes)) is None:
            return None
        recipe = Recipe(
            operator.name,
            dtype,
            lengths if operator.ragged else (sum(lengths),),
            with_ties_kept(choices),
            random.randrange(1000),
        )
        work = work_of(operator, recipe)
        if "upstream" in choices and (not backward or work > _WORK[tier]):
            recipe = recipe.choosing(upstream=None)
        elif "upstream" in choices and operator.is_slow and len(lengths) > 100:
            recipe = recipe.choosing(upstream_values=FEW_SEQUENCES)
        fits = work <= _WORK[tier] * FORWARD_ALONE and _parameters(operator, recipe) <= _MOST_PARAMETERS[tier]
        return recipe if fits and domain.contains(recipe) else None

    for low, high in pairwise(_POWERS):
        between = range(low + 1, high + 1)
        ends = (low + 1, high) if edges and low >= _LONG else ()
        for size in operator.sizes:
            allowed = [n for n in domain.limits.get(size, between) if isinstance(n, int) and n in between]
            for place, value in enumerate(_one_of_each_kind(allowed, random)):
                choices = domain.simplest(**small | {size: value}) or {}
                light = _parameters(operator, Recipe(operator.name, dtype, (1,), choices)) <= _MANY_PARAMETERS
                yield from recipes((1, 2), {size: value}, light or not place)
            if high in allowed:  # one row of whole vectors, as in decoding, often has a kernel of its own
                yield from recipes((1,), {size: high}, light)
            for value in ends:
                if value in allowed and light:
                    yield from recipes((1, 2), {size: value})
        is_long = operator.is_slow and low >= _LONG and tier < DEEP
        # Each step costs time, so the other dtypes keep to the interval's first quarter.
        lengths = _one_of_each_kind(between[: low // 4] if is_long and not leads else between, random)
        if is_long:
            yield from recipes(tuple(lengths), {}, backward=False)
        else:
            for length in (*lengths, *ends):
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
