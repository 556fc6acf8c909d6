"""The variations of a shrunk recipe that show what its failure needs."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.recipe import Lengths, Recipe
from lodcheck.reports.model.conditions import Value

_FAR_SEED = 10_000  # beyond those that are drawn
_TELLING_SIZES = (3, 8, 64, 7, 129, 16)
_TELLING_LENGTHS: tuple[Lengths, ...] = ((1,), (5,), (2, 4, 3), (3, 2, 1), (2, 2), (2, 0, 4))
_MORE_LENGTHS: tuple[Lengths, ...] = (
    *((2,), (3,), (1, 1), (2, 1), (1, 2), (2, 3, 3), (3, 3, 2)),
    *((0,), (0, 0), (0, 2), (2, 0), (0, 0, 1), (1, 0, 0), (3, 0, 0, 2)),
)


@dataclass
class Group:
    """If every recipe of `sample` still fails, these features do not matter, and `rest` can be left out."""

    sample: list[Recipe]
    rest: list["Group"] = field(default_factory=list)


def variations(domain: Domain, recipe: Recipe, dtypes: list[str]) -> Iterator[Group]:
    """Those likeliest to pass come first, since a failing one may be what uses up the budget."""
    near = neighbours(recipe.lengths)
    first_lengths = list(dict.fromkeys([*near[:3], *_TELLING_LENGTHS]))
    more_lengths = [
        lengths for lengths in dict.fromkeys([*_MORE_LENGTHS, *near]) if lengths not in first_lengths
    ]
    sample, rest = (
        [replace(recipe, lengths=each) for each in batch] for batch in (first_lengths, more_lengths)
    )
    yield Group(sample[:3])
    # Shrinking left an axis off its simplest value only where that matters. Fresh cases try the others.
    plain = [axis for axis, values in domain.axes.items() if recipe[axis] == values[0]]
    yield from (along(domain, recipe, axis) for axis in domain.axes if axis not in plain)
    yield Group([replace(recipe, dtype=dtype) for dtype in dtypes])
    yield Group(sample, [Group(rest)])
    if units := [size for size in domain.operator.free_sizes if size in plain]:
        yield Group(
            [recipe.choosing(**dict.fromkeys(units, 3))]
        )  # for hints, which one unit cannot tell apart


def _alternatives(domain: Domain, recipe: Recipe, axis: str) -> list[Value]:
    values, own = list(domain.axes[axis]), recipe[axis]
    if axis in domain.operator.open_sizes:
        # A kernel that is chosen by size goes wrong in an interval, often for odd or even sizes alone.
        further = [own + 2, own + own // 4 * 2, own + own // 2 * 2 + 2] if own > max(_TELLING_SIZES) else []
        values = [*([own - 1] if own > 1 else []), own + 1, *further, *_TELLING_SIZES, *values]
    elif axis == "values" and own in domain.operator.regimes:
        values = [value for value in values if value not in domain.operator.extremes]
    return [
        value
        for value in dict.fromkeys(values)
        if value != own and value in domain.limits.get(axis, (value,))
    ]


def along(domain: Domain, recipe: Recipe, axis: str) -> Group:
    varied = recipe.plain if axis == "values" else recipe
    recipes = [varied.choosing(**{axis: value}) for value in _alternatives(domain, recipe, axis)]
    return Group(recipes[:7], [Group(recipes[7:])]) if axis in domain.operator.sizes else Group(recipes)


def earlier_calls(domain: Domain, recipe: Recipe) -> list[Recipe]:
    """The likeliest to leave something behind that this one reads: its shapes, other values, every optional input.

    A kernel may write nothing for an empty sequence, so a call in which it has a row goes first.
    """
    other = replace(recipe.plain, seed=recipe.seed + _FAR_SEED)
    for axis in domain.operator.optional_axes:
        if domain.contains(fuller := other.choosing(**{axis: True})):
            other = fuller
    filled = replace(other, lengths=tuple(max(length, 1) for length in other.lengths))
    return [filled, other] if 0 in other.lengths and domain.contains(filled) else [other]


def neighbours(lengths: Lengths) -> list[Lengths]:
    longest = max(lengths)
    candidates = [
        tuple(max(length, 1) for length in lengths),
        lengths[:-1],
        tuple(min(length, max(longest - 1, 1)) for length in lengths),
        lengths[1:],
        lengths[::-1],
        tuple(length + 1 for length in lengths),
        tuple(2 * length for length in lengths),
        (*lengths, 1),
        (longest + 1, *lengths),
        (*lengths, 0),
        # As many rows in two sequences: is it the length that matters, or the number of rows?
        *([(longest // 2, longest - longest // 2, *lengths[1:])] if longest > 5 else []),
    ]
    return [each for each in dict.fromkeys(candidates) if each and each != lengths]
