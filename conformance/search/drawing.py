"""Runs Hypothesis, so that a seed gives the same cases in every program and no file is left behind."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any, TypeVar

from hypothesis import HealthCheck, Phase, Verbosity, given, seed, settings, target
from hypothesis.internal.conjecture.providers import HypothesisProvider
from hypothesis.strategies import SearchStrategy

T = TypeVar("T")


def examples(strategy: SearchStrategy[T], most: int, from_seed: int) -> list[T]:
    """Up to `most` examples, the simplest first."""
    found: list[T] = []
    _run(strategy, lambda example: found.append(example), most, from_seed, [Phase.generate])
    return found


def endless(strategy: SearchStrategy[T], batch: int, from_seed: int) -> Iterator[T]:
    for number in count():
        yield from examples(strategy, batch + 1, from_seed + number)[1:]


def climb(strategy: SearchStrategy[T], score: Callable[[T], float], most: int, from_seed: int) -> None:
    """Scores up to `most` examples. Hypothesis changes those that score highest, in search of a higher score."""

    def scored(example: T) -> None:
        target(score(example))

    _run(strategy, scored, most, from_seed, [Phase.generate, Phase.target])


def _run(
    strategy: SearchStrategy[T], visit: Callable[[T], None], most: int, from_seed: int, phases: Any
) -> None:
    own = settings(
        settings.get_profile("default"),
        max_examples=most,
        phases=phases,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )

    @seed(from_seed)
    @own
    @given(strategy)
    def search(example: T) -> None:
        visit(example)

    with _without_mined_constants():
        search()


@contextmanager
def _without_mined_constants() -> Iterator[None]:
    """Hypothesis mixes in the numbers of whatever source files are imported, and keeps them in `.hypothesis`.

    It has no setting for that. A test fails if this stops working.
    """
    provider: Any = HypothesisProvider
    original = getattr(provider, "_maybe_draw_constant", None)
    provider._maybe_draw_constant = lambda *arguments, **options: None
    try:
        yield
    finally:
        provider._maybe_draw_constant = original
