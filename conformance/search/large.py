"""The planner of `scale`: from aims to recipes, with what the reference can afford beside each aim."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain, cycle
from random import Random
from typing import cast

from lodcheck.conformance.cases.affording import (
    LENGTHS,
    affordable,
    budget_within_limits,
    elements_in,
    work_of,
)
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.filling import NEAR_BOUNDS
from lodcheck.conformance.cases.lods import ALIKE, relation_axis, up_to
from lodcheck.conformance.cases.recipe import Recipe, ties_in
from lodcheck.conformance.cases.values import FAR_REACHING
from lodcheck.conformance.operators.declaration import EDGES
from lodcheck.conformance.search.aims import Aim, long_sum_aims, quick_aims, real_aims, rising_aims
from lodcheck.conformance.search.covering import Covering
from lodcheck.conformance.search.profiles import QUICK, Profile
from lodcheck.reference.signature import EQUALS
from lodcheck.reports.model.conditions import Value

_SUBSTITUTES, _SMALL, _DRAWS, _MOST_TURNS = 6, 3, 24, 3
_TILE_SIZE, _TILE_LENGTHS = 128, (127, 128, 126)
_MANY_TERMS, _MOST_ROOM = 1000, 4
# Shares of a profile's work for one large case. Only the leading dtype gives an aim the whole, unless it is extra.
# The other dtypes take turns at the extra aims, and have only the cheap ones between their turns.
_LIGHT, _OUT_OF_TURN = 0.2, 0.01
_REAL_SHARES = (0.15, 0.4)  # at least and at most. Between them it is the operator's effort.
_FORWARD_ALONE = 15  # times the work, for a case without gradients
# The elements of such a case: times its share of the work, times the whole, and what memory allows.
_ELEMENTS_A_SHARE, _ELEMENTS_OF_THE_WHOLE, _MOST_ELEMENTS = 3, 0.6, 2.4e7


def large_recipes(
    domain: Domain, dtype: str, profile: Profile, random: Random, few_shapes: bool
) -> list[Recipe]:
    """The cases of `scale`. The smallest come first, so that a fault is met in nearly its smallest case."""
    operator, leads = domain.operator, dtype in profile.leading
    if profile.tier == QUICK:
        aims = [*quick_aims(domain)]
    else:
        aims = [*real_aims(domain), *rising_aims(domain, random, with_ends=leads and not few_shapes)]
    planner, recipes = _Planner(domain, dtype, profile.large_work, random), list[Recipe]()
    turns, place = min(len(profile.dtypes), _MOST_TURNS), [*profile.dtypes, dtype].index(dtype)
    for number, aim in enumerate(aims):
        # Costly cases are about indices and launches, which a kernel's dtypes share.
        waits = (number - place) % turns > 0 and (few_shapes or not leads)
        if aim.is_real:
            recipes += [] if waits and aim.is_extra else planner.real_recipes(aim)
        elif not (waits and (few_shapes or aim.is_vast)):
            share = _OUT_OF_TURN if waits and aim.is_extra else _LIGHT if aim.is_extra or not leads else 1
            for recipe in planner.recipes(aim, share):
                recipes += [recipe] if few_shapes else _for_each_kernel(domain, recipe)
    if profile.tier != QUICK and dtype.endswith("16") and dtype == profile.dtypes[-1]:  # the coarsest
        recipes += [each for aim in long_sum_aims(domain) for each in planner.recipes(aim, 1)]
    return sorted(recipes, key=partial(work_of, operator))


class _Planner:
    def __init__(self, domain: Domain, dtype: str, work: float, random: Random) -> None:
        self._domain, self._operator, self._dtype = domain, domain.operator, dtype
        self._work, self._random = work, random
        # One design for all, so that a flag which one large case leaves off is on in the next.
        self._covering = Covering(plain_domain(domain), random)
        regimes = self._operator.regimes
        far = [*(each for each in FAR_REACHING if each in regimes), regimes[0]]
        self._regimes = chain(far[:2], cycle(far))  # `quick` has three, and the furthest-reaching twice
        self._has_all = cycle((True, True, False))
        self._met: Counter[tuple[str, Value]] = Counter()  # the real sizes that cases have had

    def recipes(self, aim: Aim, share: float) -> list[Recipe]:
        """Its other sizes are small. It has gradients if those are affordable."""
        operator, budget = self._operator, share * self._work
        apart: dict[str, Value] = {f"{size}{EQUALS}{other}": False for size, other in operator.equal_sizes}
        short_others = dict.fromkeys(map(relation_axis, operator.other_lods), "other")
        for wishes in (self._row() | apart, apart, apart | short_others):  # some flags cost much
            if recipe := self._recipe(aim, wishes):
                if cut := self._cut(recipe, budget, keep=aim.choices):
                    return [cut]
                one_head = {
                    size: self._domain.nearest(size, 1)
                    for size in operator.head_counts & operator.sizes.keys()
                }
                narrow = recipe.choosing(**one_head | dict(aim.choices))
                if forward := self._forward_alone([recipe, *filter(self._domain.contains, [narrow])], budget):
                    return [forward]
        return []

    def real_recipes(self, aim: Aim) -> list[Recipe]:
        """The affordable combination of real sizes that has most new ones.

        If there is none, a smaller case has the gradients, and a real one the forward pass alone.
        """
        operator, row = self._operator, self._row() | {"values": next(self._regimes)}
        budget = self._work * min(max(operator.effort, _REAL_SHARES[0]), _REAL_SHARES[1])
        # Optional inputs carry a state across tiles, so these cases have all of them, or most.
        if not aim.is_extra:
            has_all = next(self._has_all)
            row |= {axis: has_all or self._random.random() < 0.75 for axis in operator.optional_axes}
        if row["values"] in NEAR_BOUNDS:
            row |= {each.axis: True for each in operator.inputs if each.axis and each.within}
        if (base := self._recipe(aim, row)) is None:
            return []
        real = {size: self._domain.real_sizes(size) for size in operator.sizes}
        draws = [{size: self._random.choice(own) for size, own in real.items()} for _ in range(_DRAWS)]
        least = base.choosing(**{size: min(own) for size, own in real.items()})
        drawn = [
            each
            for each in (*(base.choosing(**sizes) for sizes in draws), least)
            if self._domain.contains(each)
        ]
        drawn.sort(key=lambda each: (sum(self._met[s, each[s]] for s in real), -work_of(operator, each)))
        if whole := next((each for each in drawn if work_of(operator, each) <= budget), None):
            found = [whole]
        else:
            small = least if least in drawn else base
            cut = self._cut(small, budget, keep=())
            if not (cut or aim.is_extra):  # every profile and dtype has gradients across tiles
                cut = self._cut(small, self._work, keep=())
            found = [each for each in (cut, self._forward_alone(drawn, budget / 2)) if each]
        self._met.update((size, each[size]) for each in found for size in real)
        return found

    def _row(self) -> dict[str, Value]:
        # Most leave attributes with many values alone, since a narrow window makes a long case short.
        row = self._covering.next(usual=self._random.random() < 0.75) or {}
        return {axis: value for axis, value in row.items() if axis not in self._operator.sizes}

    def _recipe(self, aim: Aim, row: Mapping[str, Value]) -> Recipe | None:
        operator, domain = self._operator, self._domain
        lengths = aim.batch.lengths(self._random, domain.allows_empty)
        # The aim and the sizes come first: a rank that allows one column alone must give way.
        wishes = {**aim.choices}
        wishes |= {
            size: domain.nearest(size, _SMALL - (size in operator.head_counts))
            for size in operator.sizes
            if size not in wishes
        }
        terms = max([sum(lengths), *(cast(int, wishes[size]) for size in operator.sizes)])
        if terms > _MANY_TERMS and "integers" in operator.regimes and not aim.is_real:
            wishes["values"] = "integers"  # they add exactly, so one lost term shows
        if aim.batch.second_longest:
            wishes |= dict.fromkeys(map(relation_axis, operator.other_lods), up_to(aim.batch.second_longest))
        choices = domain.simplest(**wishes, **{axis: row[axis] for axis in row if axis not in wishes})
        if choices is None or any(choices[axis] != value for axis, value in aim.choices.items()):
            return None
        # A size that follows another would lose its large value. It leads instead.
        choices |= {other: choices[size] for size, other in ties_in(choices) if size in aim.choices}
        shape = lengths if operator.ragged else (sum(lengths),)
        recipe = Recipe(operator.name, self._dtype, shape, choices, self._random.randrange(1000))
        return recipe if domain.contains(recipe) else None

    def _cut(self, recipe: Recipe, budget: float, keep: Collection[str]) -> Recipe | None:
        """A cheaper recipe with the same lengths. Heads go first, since a kernel is chosen by their width."""
        budget = budget_within_limits(self._domain, recipe, budget)
        for kept in (self._operator.sizes.keys() - self._operator.head_counts, ()):
            recipe = affordable(self._domain, recipe, budget, keep=(*LENGTHS, *keep, *kept))
            if work_of(self._operator, recipe) <= budget:
                return recipe
        return None

    def _forward_alone(self, recipes: list[Recipe], budget: float) -> Recipe | None:
        for recipe in recipes:
            # A kernel for wide heads alone has to meet many rows too.
            room = min(budget_within_limits(self._domain, recipe, budget / 4) * 4 / budget, _MOST_ROOM)
            usual = min(_ELEMENTS_A_SHARE * budget, _ELEMENTS_OF_THE_WHOLE * self._work)
            most_elements = min(room * usual, _MOST_ELEMENTS)
            if (
                elements_in(self._operator, recipe) <= most_elements
                and work_of(self._operator, recipe) <= _FORWARD_ALONE * budget
            ):
                return recipe.choosing(upstream=None) if "upstream" in recipe.choices else recipe
        return None


def _for_each_kernel(domain: Domain, recipe: Recipe) -> list[Recipe]:
    """Where an attribute names the kernel, each kernel has its own dispatch."""
    axis, sizes = domain.operator.kernel_attribute, map(recipe.__getitem__, domain.operator.sizes)
    if axis is None or max(len(recipe.lengths), *recipe.lengths, *sizes) <= EDGES[-1]:
        return [recipe]
    return [each for value in domain.axes[axis] if domain.contains(each := recipe.choosing(**{axis: value}))]


def tile_recipes(domain: Domain, dtype: str, random: Random) -> Iterator[Recipe]:
    """The small batch that `huge` repeats. It is wide, since a kernel pays for each row and sequence."""
    operator = domain.operator
    wide = _TILE_SIZE if len(operator.sizes) == 1 else _TILE_SIZE // 8
    sizes = {
        size: domain.nearest(size, wide if size in operator.free_sizes else 8) for size in operator.sizes
    }
    lengths = _TILE_LENGTHS if operator.ragged else (sum(_TILE_LENGTHS),)
    if choices := domain.simplest(**sizes):
        yield Recipe(operator.name, dtype, lengths, choices, random.randrange(1000))


def substitutes(domain: Domain, declined: Recipe) -> Iterator[Recipe]:
    """The same large case with other attributes and optional inputs. Without one, its size would go untried."""
    operator = domain.operator
    covering = Covering(plain_domain(domain), Random(declined.seed))
    flags = [*operator.attributes, *operator.optional_axes]
    seen, most_work = {declined.key}, 4 * work_of(operator, declined)
    for _ in range(0 if operator.kernel_attribute else _SUBSTITUTES):  # each kernel gets the case anyway
        row = covering.next(usual=False) or declined.choices
        recipe = replace(declined, choices={**declined.choices, **{axis: row[axis] for axis in flags}})
        if recipe.key not in seen and domain.contains(recipe) and work_of(operator, recipe) <= most_work:
            seen.add(recipe.key)
            yield recipe


def plain_domain(domain: Domain) -> Domain:
    """The domain with only those choices left open that a large case has to vary."""
    operator = domain.operator
    fixed = (*operator.activations, *operator.sizes, "values", "rank", "lod_depth")
    axes = {axis: domain.axes[axis][:1] for axis in fixed if axis in domain.axes}
    axes |= {"upstream_values": ("normal", "positive")} if "upstream_values" in domain.axes else {}
    # A case is not large if its second LoD is short or empty.
    for axis in map(relation_axis, operator.other_lods):
        axes[axis] = tuple(each for each in domain.axes[axis] if each in ALIKE) or domain.axes[axis]
    return domain.with_axes(**axes)
