"""Which recipes a check tries, and how many."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from random import Random

from lodcheck.conformance import checks
from lodcheck.conformance.building import FEW_SEQUENCES, UPSTREAM_VALUES
from lodcheck.conformance.case import Recipe
from lodcheck.conformance.checks import Check
from lodcheck.conformance.domain import Domain
from lodcheck.conformance.execution.description import Support
from lodcheck.conformance.search.covering import Covering
from lodcheck.conformance.search.drawing import examples, recipes
from lodcheck.conformance.search.patterns import Lengths, patterns
from lodcheck.conformance.spec import Operator
from lodcheck.reports.conditions import Value


@dataclass(frozen=True)
class Profile:
    name: str
    cases: int  # for a check and an operator of effort 1, in float32 or float64
    size: int  # the largest tier of `scale` cases

    def budget(self, operator: Operator, check: Check, dtype: str) -> int:
        # 16-bit kernels mostly share their logic with float32, and each case needs noise runs.
        share = 0.25 if dtype.endswith("16") else 1
        return max(2, math.ceil(self.cases * operator.effort * check.effort * share))


PROFILES = {
    profile.name: profile
    for profile in (Profile("quick", 40, 0), Profile("standard", 240, 1), Profile("deep", 3000, 2))
}
# Finite differences need a smooth function, and values of about the size of a step's unit.
_SMOOTH_REGIMES = ("normal", "memory", "negative", "sweep")


def search_space(operator: Operator, support: Support, check: Check) -> Domain:
    """Where a failure may be shrunk and varied."""
    domain = Domain.of(operator, support.limits if check.forward else support.backward_limits)
    if check is checks.NUMERIC_GRADIENT:
        smooth = tuple(regime for regime in operator.regimes if regime in _SMOOTH_REGIMES)
        domain = domain.with_axes(values=smooth or operator.regimes[:1])
    elif check is checks.EXTREMES:
        domain = domain.with_axes(values=operator.regimes + operator.extremes)
    if not check.backward or not (support.routes or check is checks.NUMERIC_GRADIENT):
        return domain
    names = [tensor.name for tensor in operator.outputs if tensor.differentiable]
    if check is checks.NUMERIC_GRADIENT:
        names = [name for name in names if name in operator.returned]
    upstream = (*names, "all") if len(names) > 1 else (names[0],)
    return domain.with_axes(upstream=upstream, upstream_values=UPSTREAM_VALUES)


def planned(domain: Domain, check: Check, dtype: str, profile: Profile, seed: str) -> Iterator[Recipe]:
    operator, random = domain.operator, Random(seed)
    if "upstream" in domain.axes and check.forward:  # these checks are not about which output has one
        domain = domain.with_axes(upstream=domain.axes["upstream"][-1:])
    if check is checks.SCALE:
        return _large(domain, dtype, profile, random)
    if check is checks.EXTREMES:
        domain = domain.with_axes(values=operator.extremes)
    if domain.simplest() is None:
        return iter(())
    return _varied(domain, dtype, profile.budget(operator, check, dtype), random, trivial=not check.backward)


def _varied(domain: Domain, dtype: str, batch: int, random: Random, trivial: bool) -> Iterator[Recipe]:
    """Hypothesis draws every recipe. Seven in eight then take their choices from the covering design."""
    shapes = patterns(domain.operator.ragged, domain.allows_empty)
    covering = Covering(domain.with_axes(pattern=tuple(shapes)), random)
    strategy = recipes(domain, dtype, patterned=False)
    drawn = (recipe for _ in count() for recipe in examples(strategy, max(batch, 4), random.getrandbits(32)))
    for number, recipe in enumerate(drawn):
        as_drawn = number % 8 == (0 if trivial else 7)
        row = (
            None
            if as_drawn
            else covering.next(usual=number % 2 == trivial and bool(domain.operator.activations))
        )
        shape = shapes[str(row.pop("pattern"))] if row else shapes["drawn"]
        lengths = tuple(shape(list(recipe.lengths), random))
        yield replace(recipe, lengths=lengths, choices=row or recipe.choices, seed=recipe.seed + number)


def _large(domain: Domain, dtype: str, profile: Profile, random: Random) -> Iterator[Recipe]:
    operator = domain.operator
    slow = operator.as_single_steps is not None  # the reference takes 0.1 ms a row
    regime = "integers" if "integers" in operator.regimes else operator.regimes[0]
    fixed: dict[str, tuple[Value, ...]] = {axis: domain.axes[axis][:1] for axis in operator.activations}
    fixed |= {
        axis: domain.axes[axis][:1]
        for axis in ("rank", "lod_depth", "upstream_values")
        if axis in domain.axes
    }
    # Only float32 gets the costliest cases, unless they are cheap or the profile is deep.
    tier = profile.size + (profile.size == 1 and (dtype == "float32" or not slow)) * 0.5
    for least_tier, width, lengths in _large_shapes(random, domain.allows_empty):
        if tier < least_tier:
            continue
        allowed = [each for each in domain.limits.get("width", (width,)) if isinstance(each, int)]
        width = min(allowed, key=lambda each: (each < width, abs(each - width)), default=width)
        many_rows = sum(lengths) > 1000
        values = regime if many_rows else operator.regimes[0]
        covering = Covering(domain.with_axes(**fixed, width=(width,), values=(values,)), random)
        rounds = (
            operator.scale_rounds
            if (least_tier <= 1 and profile.size) or not slow
            else min(1, operator.scale_rounds)
        )
        for number in range(rounds):
            if (choices := covering.next(usual=False)) is None:
                continue
            if operator.scale_rounds > 2 and (axis := next(iter(operator.attributes), None)):
                choices[axis] = domain.axes[axis][number % len(domain.axes[axis])]
            if slow and many_rows and "upstream" in choices:
                choices["upstream_values"] = FEW_SEQUENCES
                if max(lengths) > 10_000 and profile.size < 2:
                    choices["upstream"] = None
            shape = lengths if operator.ragged else (sum(lengths),)
            yield Recipe(operator.name, dtype, shape, choices, random.randrange(1000))


def _large_shapes(random: Random, allows_empty: bool) -> Iterator[tuple[float, int, Lengths]]:
    """(tier, width, lengths), across the limits of blocks, grids and 16-bit indices."""

    def batch(sequences: int, longest: int) -> Lengths:
        return (*(random.randint(not allows_empty, longest) for _ in range(sequences - 1)), longest)

    yield 0, 130, (2, 3, 1)
    yield 0, 2, batch(1025, 2)
    yield 1, 256, (1, 3, 2)
    yield 1, 257, (3, 1, 2)
    yield 1, 3, (300, 2)
    yield 1.5, 1025, (1, 2)
    yield 1.5, 2, (65_537,)
    yield 1.5, 2, batch(66_000, 3)
    yield 2, 1024, (2, 4, 3)
    yield 2, 512, batch(33, 9)
    yield 2, 32, batch(256, 600)
