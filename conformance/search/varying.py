"""An endless series of unlike recipes."""

from collections.abc import Iterator
from functools import cache
from itertools import count
from random import Random

from hypothesis import strategies as st

from lodcheck.conformance.cases.affording import LENGTHS, ORDINARY_WORK, affordable, budget_within_limits
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.features import length_traits
from lodcheck.conformance.cases.lods import ALIKE, relation_axis
from lodcheck.conformance.cases.recipe import Lengths, Recipe
from lodcheck.conformance.cases.strategies import lengths_for, recipes, tiled_batches
from lodcheck.conformance.search.covering import Covering
from lodcheck.conformance.search.drawing import endless, examples

_AT_ONCE, _CANDIDATES = 60, 6
_ONE_TILED_IN = 5


def varied(domain: Domain, dtype: str, budget: int, pool: int, seed: int, random: Random) -> Iterator[Recipe]:
    """Hypothesis draws every batch, and one recipe in eight whole. The design pairs up the rest."""
    operator, covering = domain.operator, Covering(domain, random)
    whole = endless(recipes(domain, dtype), max(budget // 8, 1), random.getrandbits(32))
    # A check with few cases must not spend them all on edges, where most faults have nothing to act on.
    middling = {size: domain.axes[size][:4][-1] for size in operator.sizes}
    if ordinary := domain.simplest(**dict.fromkeys(operator.optional_axes, True), **middling):
        yield Recipe(
            operator.name, dtype, (2, 4, 3) if operator.ragged else (5,), ordinary, random.randrange(1000)
        )
    for number in count():
        usual = number % 2 == 0 and bool(operator.seldom_changed)
        if number % 8 == 7 or (row := covering.next(usual)) is None:
            yield next(whole)
            continue
        if operator.tiled and number % _ONE_TILED_IN == 1:
            lengths = random.choice(_drawn_batches(True, domain.allows_empty, pool, seed, tiled=True))
            recipe = Recipe(operator.name, dtype, lengths, row, random.randrange(10_000))
            recipe = _alike_in_length(domain, recipe, random)
            yield affordable(
                domain, recipe, budget_within_limits(domain, recipe, ORDINARY_WORK), keep=LENGTHS
            )
            continue
        drawn = _drawn_batches(operator.ragged, domain.allows_empty, pool, seed * 1000 + number // 500)
        candidates = random.choices(drawn, k=_CANDIDATES)
        lengths = candidates[covering.best_beside(row, [length_traits(each) for each in candidates])]
        yield Recipe(operator.name, dtype, lengths, row, random.randrange(10_000))


def _alike_in_length(domain: Domain, recipe: Recipe, random: Random) -> Recipe:
    """So that a second LoD lies on the edges too."""
    for axis in map(relation_axis, domain.operator.other_lods):
        if near := [each for each in ("same", *ALIKE) if each in domain.axes[axis]]:
            recipe = recipe.choosing(**{axis: random.choice(near)})
    return recipe


@cache
def _drawn_batches(
    ragged: bool, allow_empty: bool, pool: int, seed: int, tiled: bool = False
) -> list[Lengths]:
    """Starting Hypothesis costs more than a small check, so checks share these."""
    # It follows each example with variations of it. Drawing many batches at once makes those a small share.
    strategy = tiled_batches(allow_empty) if tiled else lengths_for(ragged, allow_empty)
    drawn = examples(st.tuples(*[strategy] * _AT_ONCE), pool // (2 if tiled else 1), seed)[1:]
    return [lengths for _, lengths in dict.fromkeys(pair for example in drawn for pair in enumerate(example))]
