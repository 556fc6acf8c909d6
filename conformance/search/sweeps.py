"""The fixed cases of `extremes`: a function through its whole range, and extreme values in chosen places."""

import math
from collections.abc import Iterator
from itertools import product
from random import Random

from lodcheck.conformance.cases.affording import affordable
from lodcheck.conformance.cases.building import NON_FINITE_UPSTREAM, build
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.every_value import EVERY_VALUE
from lodcheck.conformance.cases.features import initial_states
from lodcheck.conformance.cases.lods import relation_axis
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.cases.values import EDGE_SEEDS, STEEP
from lodcheck.conformance.operators.case import elements_of
from lodcheck.conformance.operators.declaration import MASKS
from lodcheck.conformance.search.covering import Covering
from lodcheck.conformance.search.large import plain_domain
from lodcheck.conformance.search.profiles import DEEP, QUICK

_FEW, _MANY, _ALL_OF_FLOAT32 = 2**16, 2**20, 2**32
_ROW = 256  # elements
_STEEP_SEQUENCES, _STEEP_SIZE = 6, 4
_LIMIT_CASES, _LIMIT_LENGTHS, _LIMIT_SIZE = 12, (12, 9), 3
_EDGE_KINDS, _EDGE_LENGTHS, _EDGE_SIZE = ("nan", "inf", "minus_inf"), (3, 2), 9
_MASKED = 260  # elements: more than the usual tiles


def sweep_recipes(domain: Domain, dtype: str, tier: int, exhaustive: bool) -> Iterator[Recipe]:
    """Cases that walk through a dtype's numbers. With `exhaustive`, `deep` may go through all of float32."""
    operator = domain.operator
    if not operator.is_elementwise():
        return
    at_once = _FEW if tier == QUICK or dtype.endswith("16") else _MANY
    # A definition's reference goes by sequences, and would take hours.
    whole = exhaustive and tier == DEEP and dtype == "float32" and not operator.work
    # Judged by sequence, a row's values must be alike: of 2^16, a few dozen lie in one binade.
    row = _ROW if not operator.ragged or at_once == _MANY else _ROW // 8
    sizes = {size: domain.nearest(size, row) for size in operator.free_sizes[:1]}
    ends = ({name: domain.axes[name][end] for name in operator.attribute_values} for end in (0, -1))
    for attributes in {repr(each): each for each in ends}.values():
        if (choices := domain.simplest(**sizes, **attributes, values=EVERY_VALUE)) is None:
            continue
        columns = elements_of(build(operator, Recipe(operator.name, dtype, (1,), choices)))
        rows = math.ceil(at_once / columns)
        for start in range(0, _ALL_OF_FLOAT32 if whole else at_once, rows * columns):
            yield Recipe(operator.name, dtype, (1,) * rows if operator.ragged else (rows,), choices, start)


def steep_recipes(domain: Domain, dtype: str, tier: int, random: Random) -> Iterator[Recipe]:
    """Cases with each activation in each place, at inputs where exp overflows.

    In single steps, an unbounded one stays in range.
    """
    operator = domain.operator
    if tier == QUICK or dtype == "float16":
        return
    wishes = {size: domain.nearest(size, _STEEP_SIZE) for size in operator.free_sizes}
    wishes |= {each.axis: True for each in initial_states(operator) if each.axis}
    for axis in operator.activations:
        for kind in domain.axes[axis]:
            if choices := domain.simplest(**{axis: kind}, **wishes, values=STEEP):
                yield Recipe(operator.name, dtype, (1,) * _STEEP_SEQUENCES, choices, random.randrange(1000))


def limit_recipes(domain: Domain, dtype: str, tier: int, random: Random) -> Iterator[Recipe]:
    """Where extremes go into one input of several, each needs its turn at the largest values, also beside no rows."""
    operator = domain.operator
    if tier == QUICK or not operator.confines_extremes or "limit" not in domain.axes["values"]:
        return
    sizes = {size: domain.nearest(size, _LIMIT_SIZE) for size in operator.sizes}
    covering = Covering(plain_domain(domain), random)
    for relation in ("same", "all_empty")[: 1 + bool(operator.other_lods)]:
        wishes = (
            dict.fromkeys(map(relation_axis, operator.other_lods), relation) | sizes | {"values": "limit"}
        )
        for _ in range(_LIMIT_CASES):
            if choices := domain.simplest(**covering.around(wishes)):
                recipe = Recipe(operator.name, dtype, _LIMIT_LENGTHS, choices, random.randrange(10_000))
                yield affordable(domain, recipe)


def edge_recipes(domain: Domain, dtype: str, tier: int, random: Random) -> Iterator[Recipe]:
    """A value that is not finite in the very first place, where a reduction starts, and in a vector loop's tail."""
    operator = domain.operator
    if tier == QUICK:
        return
    sizes = {
        size: domain.nearest(size, _EDGE_SIZE if size in operator.free_sizes else 2)
        for size in operator.sizes
    }
    covering, lengths = Covering(plain_domain(domain), random), _EDGE_LENGTHS[: 1 + operator.ragged]
    for kind, seed in product(_EDGE_KINDS, EDGE_SEEDS):
        if kind in domain.axes["values"] and (
            choices := domain.simplest(**covering.around(sizes | {"values": kind}))
        ):
            yield affordable(domain, Recipe(operator.name, dtype, lengths, choices, seed))


def mask_recipes(domain: Domain, dtype: str, tier: int, random: Random) -> Iterator[Recipe]:
    """Whole tiles masked before the only score, and after it: along a sequence, and along a row."""
    operator = domain.operator
    kinds = [kind for kind in MASKS if kind in domain.axes["values"] and tier != QUICK]
    narrow = {size: domain.nearest(size, 1) for size in operator.free_sizes}
    shapes = [((_MASKED,), narrow)]
    shapes += [((2,), narrow | {size: domain.nearest(size, _MASKED)}) for size in narrow]
    covering = Covering(plain_domain(domain), random)
    for lengths, sizes in shapes if kinds else ():
        wishes = covering.around(sizes)  # one shape for all kinds, which a kernel that compiles can afford
        for kind, seed in product(kinds, EDGE_SEEDS):
            if choices := domain.simplest(**wishes | {"values": kind}):
                yield affordable(domain, Recipe(operator.name, dtype, lengths, choices, seed))


def overflow_recipes(domain: Domain, dtype: str, random: Random) -> Iterator[Recipe]:
    """An upstream gradient that has overflowed, as it does now and then under loss scaling."""
    operator = domain.operator
    wishes = {size: domain.nearest(size, _LIMIT_SIZE) for size in operator.sizes}
    wishes |= dict.fromkeys(operator.optional_axes, True)
    for kind in NON_FINITE_UPSTREAM if "upstream" in domain.axes else ():
        if choices := domain.simplest(**wishes, upstream_values=kind):
            lengths = _EDGE_LENGTHS[: 1 + operator.ragged]
            yield Recipe(operator.name, dtype, lengths, choices, random.randrange(1000))
