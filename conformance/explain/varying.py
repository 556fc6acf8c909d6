"""Step 2, vary: changes one thing at a time in the smallest case, to see which changes make it pass."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random

from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.recipe import Lengths, Recipe
from lodcheck.conformance.cases.shapes import of_the_same_shape
from lodcheck.conformance.explain.evidence import Evidence
from lodcheck.conformance.explain.trials import Trials
from lodcheck.reports.model.conditions import Value

_SEEDS = 2  # for each variation of a case that fails only with some values
_SIZES = (3, 8, 7, 64)
_BATCHES: tuple[Lengths, ...] = (
    (1,),
    (5,),
    (2, 4, 3),
    (3, 2, 1),
    (2, 2),
    (2, 0, 4),
    (0,),
    (0, 0),
    (0, 2),
    (2, 0),
)
_FAR_SEED = 10_000  # beyond those that are drawn


def vary(evidence: Evidence) -> None:
    trials, smallest = evidence.trials, evidence.smallest
    for recipe in _variations(trials, smallest.recipe):
        evidence.add(trials.failing(recipe, _SEEDS if evidence.by_luck else 1))
    # A kernel that is right only for whole tiles fails at every small size.
    for size in () if evidence.passing else trials.operator.free_sizes:
        if _SIZES[-1] in _alternatives(trials.domain, smallest.recipe, size):
            evidence.add(trials.failing(smallest.recipe.choosing(**{size: _SIZES[-1]}), 1))


def _variations(trials: Trials, recipe: Recipe) -> Iterator[Recipe]:
    """Recipes that differ in one thing.

    Those likeliest to pass come first, since the budget may end before the rest.
    """
    domain, batches = trials.domain, neighbours(recipe.lengths)
    if trials.compiles:  # other offsets in arrays of the same shapes need no compiling
        is_padded, random = trials.session.support(recipe.op).form.is_padded, Random(0)
        yield from (of_the_same_shape(domain, recipe, is_padded, random) for _ in _BATCHES)
    # Conditions that name no dtype speak for all of them.
    yield from (replace(recipe, dtype=dtype) for dtype in dtypes_of(trials))
    yield from (replace(recipe, lengths=lengths) for lengths in batches[:4])
    # Shrinking left an axis off its simplest value only where that matters. Fresh cases do most for the others.
    plain = [axis for axis, values in domain.axes.items() if recipe[axis] == values[0]]
    for axis in (axis for axis in domain.axes if axis not in plain):
        yield from (recipe.choosing(**{axis: value}) for value in _alternatives(domain, recipe, axis))
    for axis in plain:
        yield from (recipe.choosing(**{axis: value}) for value in _alternatives(domain, recipe, axis)[:2])
    yield from (replace(recipe, lengths=lengths) for lengths in (*batches[4:], *_BATCHES))
    # With a single unit, many known mistakes give the same result.
    yield recipe.choosing(**{size: 3 for size in domain.operator.free_sizes if size in plain})


def dtypes_of(trials: Trials) -> list[str]:
    """All dtypes that the kernel has, whichever the run selected."""
    return [
        each for each in trials.session.support(trials.operator.name).dtypes if each in trials.check.dtypes
    ]


def _alternatives(domain: Domain, recipe: Recipe, axis: str) -> list[Value]:
    values, own = list(domain.axes[axis]), recipe[axis]
    if axis in domain.operator.sizes:
        values = [*sizes_near(own), *_SIZES, *values[:3]]
    allowed = domain.limits.get(axis, values)
    return [value for value in dict.fromkeys(values) if value != own and value in allowed]


def sizes_near(size: int) -> list[int]:
    """A kernel that is chosen by size goes wrong in an interval, often for odd or even sizes alone."""
    next_power = 1 << size.bit_length()
    return [
        n for n in (size - 1, size + 1, size + 2, next_power, next_power + 1, 2 * size, 3 * size) if n > 0
    ]


def neighbours(lengths: Lengths) -> list[Lengths]:
    longest = max(lengths)
    candidates = [
        tuple(max(length, 1) for length in lengths),
        lengths[:-1],
        tuple(min(length, max(longest - 1, 1)) for length in lengths),
        # As many rows in more sequences: is it the length that matters, or the number of rows?
        tuple(part for n in lengths for part in ((n // 2, n - n // 2) if n == longest > 1 else (n,))),
        lengths[1:],
        lengths[::-1],
        tuple(length + 1 for length in lengths),
        tuple(2 * length for length in lengths),
        (*lengths, 1),
        (longest + 1, *lengths),
        (*lengths, 0),
    ]
    return [each for each in dict.fromkeys(candidates) if each and each != lengths]


def earlier_calls(domain: Domain, recipe: Recipe) -> list[Recipe]:
    """The calls likeliest to leave something behind that this one reads.

    They have its shapes, other values and every optional input.

    A kernel may write nothing for an empty sequence, so a call in which it has a row goes first.
    """
    other = replace(recipe.plain, seed=recipe.seed + _FAR_SEED)
    for axis in domain.operator.optional_axes:
        if domain.contains(fuller := other.choosing(**{axis: True})):
            other = fuller
    filled = replace(other, lengths=tuple(max(length, 1) for length in other.lengths))
    return [filled, other] if 0 in other.lengths and domain.contains(filled) else [other]
