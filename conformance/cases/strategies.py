"""Hypothesis strategies for the structure of a case. numpy fills its arrays later, from a drawn seed."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import count
from random import Random
from typing import TypeVar

from hypothesis import HealthCheck, Phase, Verbosity, given, seed, settings
from hypothesis import strategies as st

from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.operators.case import Recipe
from lodcheck.conformance.search.patterns import patterns
from lodcheck.reports.model.conditions import Value

T = TypeVar("T")

# Hypothesis mixes in integers from the source of whatever modules are imported. None lies up here, so a
# seed gives the same cases in every program.
_FAR = 0x5F3A_91C4_0000
_RANGE = 5040  # a multiple of most numbers of options
_FRACTION = st.integers(_FAR, _FAR + _RANGE - 1)


def pick(draw: st.DrawFn, options: Sequence[T]) -> T:
    """Shrinks towards the first option."""
    return options[(draw(_FRACTION) - _FAR) * len(options) // _RANGE] if len(options) > 1 else options[0]


def short_lengths(draw: st.DrawFn) -> list[int]:
    return [pick(draw, range(1, 7)) for _ in range(pick(draw, range(1, 6)))]


@st.composite
def recipes(draw: st.DrawFn, domain: Domain, dtype: str) -> Recipe:
    wishes: dict[str, Value] = {}
    for axis in sorted(domain.axes, key=lambda axis: axis != "values"):  # the regime limits other axes
        options = domain.options(wishes, axis) or list(domain.axes[axis])
        usual = [options[0]] * len(options) if axis in domain.operator.activations else []
        wishes[axis] = pick(draw, usual + options)
    lengths, case_seed = short_lengths(draw), pick(draw, range(_RANGE))
    pattern = pick(draw, list(patterns(domain.operator.ragged, domain.allows_empty).values()))
    lengths = pattern(lengths, Random(case_seed))
    choices = domain.simplest(**wishes) or domain.simplest()
    assert choices is not None
    return Recipe(domain.operator.name, dtype, tuple(lengths), choices, case_seed)


@st.composite
def _skeleton(draw: st.DrawFn) -> tuple[list[int], int]:
    return short_lengths(draw), pick(draw, range(_RANGE))


@cache
def skeletons(from_seed: int) -> list[tuple[list[int], int]]:
    """Short lengths with a seed each. Starting Hypothesis costs more than a small check, so checks share these."""
    return examples(_skeleton(), 128, from_seed)


def endless(strategy: st.SearchStrategy[T], batch: int, from_seed: int) -> Iterator[T]:
    for number in count():
        yield from examples(strategy, batch, from_seed + number)


def examples(strategy: st.SearchStrategy[T], most: int, from_seed: int) -> list[T]:
    """Up to `most` examples, the simplest first."""
    found: list[T] = []

    @seed(from_seed)
    @settings(
        settings.get_profile("default"),
        max_examples=most,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    @given(strategy)
    def collect(example: T) -> None:
        found.append(example)

    collect()
    return found
