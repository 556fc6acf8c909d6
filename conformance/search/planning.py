"""Which recipes a check tries, and how many."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, cycle
from random import Random

from lodcheck.conformance import checks
from lodcheck.conformance.cases.affording import ORDINARY_WORK, affordable
from lodcheck.conformance.cases.building import NON_FINITE_UPSTREAM, UPSTREAM_VALUES
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.cases.shapes import VALUE_AXES, of_the_same_shape
from lodcheck.conformance.checks import Check
from lodcheck.conformance.errors import chosen
from lodcheck.conformance.execution.description import Support
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.search.large import large_recipes, tile_recipes
from lodcheck.conformance.search.profiles import PROFILES as PROFILES
from lodcheck.conformance.search.profiles import Profile as Profile
from lodcheck.conformance.search.sweeps import (
    edge_recipes,
    limit_recipes,
    mask_recipes,
    overflow_recipes,
    steep_recipes,
    sweep_recipes,
)

_CASES_A_SHAPE, _FEWEST_SHAPES = 8, 2


@dataclass(frozen=True)
class Cell:
    """One check of one operator in one dtype: a cell of the report's table."""

    op: str
    dtype: str
    check: str


# Finite differences need a smooth function, and values of about the size of a step's unit.
_SMOOTH_REGIMES = ("normal", "memory", "negative", "sweep")


def profile_named(name: str) -> Profile:
    return PROFILES[chosen("profile", name, PROFILES)[0]]


def search_space(operator: Operator, support: Support, check: Check) -> Domain:
    """The domain within which a failure may be shrunk and varied."""
    domain = Domain.of(operator, support.limits if check.forward else support.backward_limits)
    if check is checks.NUMERIC_GRADIENT:
        smooth = tuple(regime for regime in operator.regimes if regime in _SMOOTH_REGIMES)
        domain = domain.with_axes(values=smooth or operator.regimes[:1])
    elif check is checks.EXTREMES:
        domain = domain.with_axes(values=operator.regimes + operator.drawn_extremes)
    if (
        not check.backward
        or not operator.differentiable
        or not (support.routes or check is checks.NUMERIC_GRADIENT)
    ):
        return domain
    names = [tensor.name for tensor in operator.outputs if not tensor.integer]
    if check is checks.NUMERIC_GRADIENT:
        names = [name for name in names if name in operator.returned]
    # A kernel without an output that is opt-in would have to decline a gradient on that alone.
    upstream = (*(name for name in names if not operator.tensors[name].opt_in), *["all"] * (len(names) > 1))
    return domain.with_axes(
        upstream=upstream, upstream_values=UPSTREAM_VALUES + NON_FINITE_UPSTREAM * (check is checks.EXTREMES)
    )


def planned(domain: Domain, check: Check, dtype: str, profile: Profile, seed: int) -> Iterator[Recipe]:
    """A cell's recipes, without end.

    They are the same for a seed whatever else is run, so that shards add up to the unsplit run.
    """
    operator, domain = domain.operator, _with_all_upstream(domain, check)
    random = Random(f"{seed} {operator.name} {dtype} {check.name}")
    if domain.simplest() is None or check in (checks.SCALE, checks.HUGE):
        return iter(())
    if check is checks.EXTREMES:
        domain = domain.with_axes(values=operator.drawn_extremes)
    budget = profile.budget(operator, check, dtype)
    varied = _varied(domain, dtype, budget, profile.pool, seed, random) if domain.simplest() else iter(())
    if check is checks.EXTREMES and operator.confines_extremes:
        varied = map(_with_two_sequences, varied)
    work = ORDINARY_WORK if operator.tiled else profile.work  # its faults need several tiles of rows
    return (affordable(domain, recipe, work) for recipe in varied)


def planned_on_few_shapes(
    domain: Domain, check: Check, dtype: str, profile: Profile, seed: int, is_padded: bool
) -> Iterator[Recipe]:
    """As `planned`, for a kernel that compiles. All checks of an operator and dtype draw on the same shapes."""
    operator, domain = domain.operator, _with_all_upstream(domain, check)
    if check is checks.EXTREMES:
        domain = domain.with_axes(values=operator.drawn_extremes)
    if domain.simplest() is None or check in (checks.SCALE, checks.HUGE):
        return
    plain = replace(
        domain, axes={axis: domain.axes[axis] for axis in operator.axes} | {"values": operator.regimes[:1]}
    )
    wanted = max(math.ceil(profile.budget(operator, checks.OUTPUT, dtype) / _CASES_A_SHAPE), _FEWEST_SHAPES)
    drawn = _varied(plain, dtype, wanted, profile.pool, seed, Random(f"{seed} {operator.name} {dtype}"))
    shapes, random = list[Recipe](), Random(f"{seed} {operator.name} {dtype} {check.name}")
    turns = {
        axis: cycle(random.sample(own, len(own))) for axis in VALUE_AXES if (own := domain.axes.get(axis))
    }
    for number in count():
        # A check with few cases takes the shapes in turn, unless it makes further shapes of each.
        place = number if check in (checks.EXTREMES, checks.NUMERIC_GRADIENT) else number // _CASES_A_SHAPE
        if check not in (
            checks.OUTPUT,
            checks.GRADIENT,
        ):  # these two go on to new shapes if cases are declined
            place %= wanted
        if place == len(shapes):
            shapes.append(
                affordable(
                    plain, _with_two_sequences(next(drawn)) if operator.confines_extremes else next(drawn)
                )
            )
        recipe = of_the_same_shape(domain, shapes[place], is_padded, random) if number else shapes[place]
        wishes = {axis: value for axis, value in recipe.choices.items() if axis not in VALUE_AXES}
        for axis, values in turns.items():  # the ordinary kind in between keeps them out of step
            is_ordinary = check is not checks.EXTREMES and (not number or random.random() < 0.25)
            wishes[axis] = domain.axes[axis][-(axis == "upstream")] if is_ordinary else next(values)
        if choices := domain.simplest(**wishes):
            yield replace(recipe, choices=choices)


def fixed(
    domain: Domain,
    check: Check,
    dtype: str,
    profile: Profile,
    seed: int,
    exhaustive: bool = True,
    few_shapes: bool = False,
) -> Iterator[Recipe]:
    """The recipes that all run, after a budget's worth of the planned ones."""
    operator, domain = domain.operator, _with_all_upstream(domain, check)
    random = Random(f"{seed} {operator.name} {dtype} {check.name}")
    if domain.simplest() is None:
        return
    if check is checks.SCALE:
        yield from large_recipes(domain, dtype, profile, random, few_shapes)
    elif check is checks.EXTREMES:
        yield from sweep_recipes(domain, dtype, profile.tier, exhaustive)
        yield from steep_recipes(domain, dtype, profile.tier, random)
        for more in () if few_shapes else (limit_recipes, edge_recipes):
            yield from more(domain, dtype, profile.tier, random)
        yield from mask_recipes(domain, dtype, profile.tier, random)
        yield from overflow_recipes(domain, dtype, random)
    elif check is checks.HUGE:
        yield from tile_recipes(domain, dtype, random)


def _with_all_upstream(domain: Domain, check: Check) -> Domain:
    """A check that judges the forward pass too is not about which output has a gradient."""
    if "upstream" in domain.axes and check.forward:
        return domain.with_axes(upstream=domain.axes["upstream"][-1:], upstream_values=UPSTREAM_VALUES)
    return domain


def _with_two_sequences(recipe: Recipe) -> Recipe:
    """The recipe with a sequence for the extreme values, and one that they must not reach."""
    return replace(recipe, lengths=recipe.lengths + (2, 3)[sum(map(bool, recipe.lengths)) :])


def _varied(
    domain: Domain, dtype: str, budget: int, pool: int, seed: int, random: Random
) -> Iterator[Recipe]:
    # Hypothesis is slow to import, and the process that only hands out searches never needs it.
    from lodcheck.conformance.search.varying import varied

    return varied(domain, dtype, budget, pool, seed, random)
