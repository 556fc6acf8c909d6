"""Hypothesis strategies for the structure of a case. numpy fills its arrays later, from a drawn seed."""

from collections.abc import Sequence
from random import Random
from typing import TypeVar

from hypothesis import HealthCheck, Phase, Verbosity, given, seed, settings
from hypothesis import strategies as st

from lodcheck.conformance.case import Recipe
from lodcheck.conformance.domain import Domain
from lodcheck.conformance.search.patterns import patterns
from lodcheck.reports.conditions import Value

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
def recipes(draw: st.DrawFn, domain: Domain, dtype: str, patterned: bool = True) -> Recipe:
    """`patterned=False` leaves the short lengths as drawn, for the caller to shape."""
    wishes: dict[str, Value] = {}
    for axis in sorted(domain.axes, key=lambda axis: axis != "values"):  # the regime limits other axes
        options = domain.options(wishes, axis) or list(domain.axes[axis])
        usual = [options[0]] * len(options) if axis in domain.operator.activations else []
        wishes[axis] = pick(draw, usual + options)
    lengths, case_seed = short_lengths(draw), pick(draw, range(_RANGE))
    if patterned:
        pattern = pick(draw, list(patterns(domain.operator.ragged, domain.allows_empty).values()))
        lengths = pattern(lengths, Random(case_seed))
    choices = domain.simplest(**wishes) or domain.simplest()
    assert choices is not None
    return Recipe(domain.operator.name, dtype, tuple(lengths), choices, case_seed)


def examples(strategy: st.SearchStrategy[T], count: int, from_seed: int) -> list[T]:
    """Up to `count` examples, the simplest first."""
    found: list[T] = []

    @seed(from_seed)
    @settings(
        settings.get_profile("default"),
        max_examples=count,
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
