"""Hypothesis strategies for the structure of a case. numpy fills its arrays later, from a drawn seed."""

from collections.abc import Callable
from functools import cache

from hypothesis import strategies as st

from lodcheck.conformance.cases.affording import affordable
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.recipe import Lengths, Recipe
from lodcheck.reports.model.conditions import Value

SEEDS = st.integers(0, 9999)
_SHORT, LONGEST, MOST_SEQUENCES = 6, 129, 65
_TILE_EDGES = (8, 9, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129)
_TILES = (16, 32, 64, 128)
_ORDERS: tuple[Callable[[list[int]], list[int]], ...] = (
    *[list] * 4,
    sorted,
    lambda lengths: sorted(lengths, reverse=True),
    lambda lengths: [*lengths, max(lengths)],
    lambda lengths: [min(lengths[0], 16)] * len(lengths),
)


@cache
def _one_in(times: int) -> st.SearchStrategy[bool]:
    """A boolean that is true once in so many draws, and shrinks to False."""
    return st.sampled_from(range(times)).map(lambda number: number == times - 1)


@cache
@st.composite
def _count(draw: st.DrawFn, least: int, most: int) -> int:
    """Any number, often moved up onto the next edge of a tile. Small ones stay, so that it shrinks well."""
    count, on_edge = draw(st.integers(least, most)), draw(st.booleans())
    return min(edge for edge in _TILE_EDGES if edge >= count) if on_edge and count > _SHORT else count


@st.composite
def batches(draw: st.DrawFn, allow_empty: bool) -> Lengths:
    """A few short sequences. Then, each regardless of the others: empty ones, many more, a long one, an order."""
    least = draw(st.integers(0 if allow_empty else 1, 1))
    lengths = draw(
        st.lists(
            st.integers(least, draw(st.sampled_from((_SHORT, _SHORT, 3, 2, 1, 15)))), min_size=1, max_size=6
        )
    )
    if draw(_one_in(7)):
        more = max(draw(_count(1, MOST_SEQUENCES)) - len(lengths), 0)
        lengths += draw(st.lists(st.integers(least, 3), min_size=more, max_size=more))
    if draw(_one_in(7)):
        lengths.insert(len(lengths) - draw(st.integers(0, len(lengths))), draw(_count(least, LONGEST)))
    return tuple(draw(st.sampled_from(_ORDERS))(lengths))


@st.composite
def tiled_batches(draw: st.DrawFn, allow_empty: bool) -> Lengths:
    """Two or more tiles of rows, in which lengths and offsets lie on and beside the tiles' edges."""
    tile, lengths = draw(st.sampled_from(_TILES)), list[int]()
    wanted = tile + 2 if tile == _TILES[-1] else 2 * tile + 2
    while sum(lengths) < wanted:
        beside, spare = draw(st.sampled_from((0, 1, -1))), -sum(lengths) % tile or tile
        long = tile * draw(st.integers(1, 1 + (tile <= 64 and not lengths))) + beside
        options = (long, spare + beside, draw(st.integers(1, _SHORT)), int(not allow_empty))
        lengths.append(max(draw(st.sampled_from(options[: 2 if len(lengths) > 4 else 4])), not allow_empty))
    return (*lengths, *draw(st.lists(st.integers(int(not allow_empty), 2), max_size=1)))


@st.composite
def _row_counts(draw: st.DrawFn, allow_empty: bool) -> Lengths:
    least = draw(st.integers(0 if allow_empty else 1, 1))
    return (draw(_count(least, LONGEST) if draw(_one_in(2)) else st.integers(least, _SHORT)),)


@cache
def lengths_for(ragged: bool, allow_empty: bool) -> st.SearchStrategy[Lengths]:
    """An operator that is not ragged has only a number of rows."""
    return batches(allow_empty) if ragged else _row_counts(allow_empty)


@st.composite
def recipes(draw: st.DrawFn, domain: Domain, dtype: str) -> Recipe:
    wishes: dict[str, Value] = {}
    for axis in sorted(domain.axes, key=lambda axis: axis != "values"):  # the regime limits other axes
        options = domain.options(wishes, axis) or list(domain.axes[axis])
        usual = [options[0]] * len(options) if axis in domain.operator.seldom_changed else []
        wishes[axis] = draw(st.sampled_from(usual + options))
    choices = domain.simplest(**wishes) or domain.simplest()
    assert choices is not None
    lengths = draw(lengths_for(domain.operator.ragged, domain.allows_empty))
    return affordable(domain, Recipe(domain.operator.name, dtype, lengths, choices, draw(SEEDS)))
