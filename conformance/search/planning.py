"""Which recipes a check tries, and how many."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from random import Random

from lodcheck.conformance import checks
from lodcheck.conformance.cases.building import UPSTREAM_VALUES
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.strategies import endless, recipes, skeletons
from lodcheck.conformance.checks import Check
from lodcheck.conformance.execution.description import Support
from lodcheck.conformance.operators.case import Recipe
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.search.covering import Covering
from lodcheck.conformance.search.large import DEEP, QUICK, STANDARD, large_recipes
from lodcheck.conformance.search.patterns import patterns


@dataclass(frozen=True)
class Profile:
    name: str
    cases: int  # for a check and an operator of effort 1, in float32 or float64
    tier: int  # of the `scale` cases
    fewest: int = 2  # cases, for any check

    def budget(self, operator: Operator, check: Check, dtype: str) -> int:
        # 16-bit kernels mostly share their logic with float32, and each case needs noise runs.
        share = 0.25 if dtype.endswith("16") else 1
        fewest = self.fewest if share == 1 else math.ceil(self.fewest / 2)
        if check is checks.EXTREMES:  # it has seven kinds of values to get through
            fewest = max(3 * fewest, len(operator.extremes) + 1 if share == 1 else 0)
        return max(fewest, math.ceil(self.cases * operator.effort * check.effort * share))


PROFILES = {
    profile.name: profile
    for profile in (
        Profile("quick", 40, QUICK),
        Profile("standard", 240, STANDARD, 8),
        Profile("deep", 3000, DEEP, 100),
    )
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


def planned(domain: Domain, check: Check, dtype: str, profile: Profile, seed: int) -> Iterator[Recipe]:
    """The same for a seed whatever else is run, so that shards add up to the unsplit run."""
    operator = domain.operator
    random = Random(f"{seed} {operator.name} {dtype} {check.name}")
    if "upstream" in domain.axes and check.forward:  # these checks are not about which output has one
        domain = domain.with_axes(upstream=domain.axes["upstream"][-1:])
    if domain.simplest() is None:
        return iter(())
    if check is checks.SCALE:
        return large_recipes(domain, dtype, profile.tier, random)
    if check is checks.EXTREMES:
        domain = domain.with_axes(values=operator.extremes)
    budget = profile.budget(operator, check, dtype)
    return _varied(domain, dtype, budget, seed, random) if domain.simplest() else iter(())


def _varied(domain: Domain, dtype: str, budget: int, seed: int, random: Random) -> Iterator[Recipe]:
    """Hypothesis draws all lengths and seeds, and one recipe in eight whole. The design chooses for the rest."""
    operator = domain.operator
    shapes = patterns(operator.ragged, domain.allows_empty)
    covering = Covering(domain.with_axes(pattern=tuple(shapes)), random)
    whole = endless(recipes(domain, dtype), max(budget // 8, 4), random.getrandbits(32))
    # A check with few cases must not spend them all on edges, where most faults have nothing to act on.
    everything = {tensor.axis: True for tensor in operator.inputs if tensor.axis}
    middling = {
        axis: values[min(3, len(values) - 1)] for axis, values in domain.axes.items() if axis == "width"
    }
    if ordinary := domain.simplest(**everything, **middling):
        yield Recipe(
            operator.name, dtype, (2, 4, 3) if operator.ragged else (5,), ordinary, random.randrange(1000)
        )
    for number in count():
        usual = number % 2 == 0 and bool(operator.activations)
        if number % 8 == 7 or (row := covering.next(usual)) is None:
            yield next(whole)
            continue
        drawn, case_seed = random.choice(skeletons(seed * 1000 + number // 256))
        lengths = tuple(shapes[str(row.pop("pattern"))](drawn, random))
        yield Recipe(operator.name, dtype, lengths, row, case_seed + random.randrange(1000))
