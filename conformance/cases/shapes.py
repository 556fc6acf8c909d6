"""Recipes that give a kernel arrays of the same shapes, with other offsets and values."""

from collections.abc import Hashable
from dataclasses import replace
from itertools import pairwise
from random import Random

from lodcheck.conformance.cases.affording import ORDINARY_WORK, work_of
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.lods import lengths_of
from lodcheck.conformance.cases.recipe import Lengths, Recipe
from lodcheck.conformance.operators.declaration import Outline

VALUE_AXES = ("values", "upstream", "upstream_values")
_ATTEMPTS, _TILE = 40, 16


def shape_of(operator: Outline, recipe: Recipe, is_padded: bool) -> Hashable:
    """All that a kernel may be compiled for, of a recipe's case."""
    extents = [(max if is_padded else sum)(lengths_of(recipe, lod)) for lod in ("", *operator.other_lods)]
    choices = sorted(item for item in recipe.choices.items() if item[0] not in VALUE_AXES)
    return recipe.op, recipe.dtype, len(recipe.lengths), *extents, *choices


def of_the_same_shape(domain: Domain, recipe: Recipe, is_padded: bool, random: Random) -> Recipe:
    """A recipe that needs no new compiling: with another seed, and other lengths if there are any."""
    operator = domain.operator
    shape, most_work = (
        shape_of(operator, recipe, is_padded),
        max(work_of(operator, recipe), 2 * ORDINARY_WORK),
    )
    for _ in range(_ATTEMPTS):
        draw = _under_the_longest if is_padded else _with_the_same_rows
        lengths = draw(recipe.lengths, domain.allows_empty and random.random() < 0.5, random)
        other = replace(recipe, lengths=lengths, seed=random.randrange(10_000))
        if shape_of(operator, other, is_padded) == shape and work_of(operator, other) <= most_work:
            return other
    return recipe


def _under_the_longest(lengths: Lengths, with_empty: bool, random: Random) -> Lengths:
    longest = max(lengths)
    others = [
        random.choice((longest, 1, *[random.randint(1, longest)] * 3)) if longest else 0 for _ in lengths[1:]
    ]
    if with_empty and others:
        empty = random.randint(1, max(len(others) // 2, 1))
        others[:empty] = [0] * empty
    return tuple(random.sample([longest, *others], len(lengths)))


def _with_the_same_rows(lengths: Lengths, with_empty: bool, random: Random) -> Lengths:
    rows, count = sum(lengths), len(lengths)
    if rows < count or count == 1:
        return tuple(random.sample(lengths, count))
    cuts = random.sample(range(1, rows), count - 1)
    edge = random.randrange(0, rows, _TILE) + random.choice((0, 0, 1, -1))
    if 1 < edge < rows and edge not in cuts and random.random() < 0.5:
        cuts[-1] = edge
    if with_empty:
        cuts[0] = random.choice((0, rows, *cuts[1:3]))
    return tuple(end - start for start, end in pairwise(sorted([0, *cuts, rows])))
