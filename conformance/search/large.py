"""The fixed cases of the `scale` check, as far as an operator's reference can afford them."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random
from typing import Any

from lodcheck.conformance.cases.affording import affordable, work_of
from lodcheck.conformance.cases.building import FEW_SEQUENCES
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.lods import ALIKE, relation_axis, up_to
from lodcheck.conformance.cases.recipe import Recipe, ties_in
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.search.covering import Covering
from lodcheck.conformance.search.large_shapes import DEEP, LARGE_SHAPES, QUICK, STANDARD, LargeShape
from lodcheck.reference.signature import Scope
from lodcheck.reference.sizes import names_in
from lodcheck.reports.model.conditions import Value

_SUBSTITUTES, _SMALL, _NARROW, _LONG = 6, 3, 64, 500
_TILE_SIZE, _TILE_LENGTHS = 128, (127, 128, 126)
_WORK = {QUICK: 5e6, STANDARD: 1e7, DEEP: 5e8}  # that the reference may do on a case, with its gradients
_WIDEST = 1025  # for a slow reference
FORWARD_ALONE = 60  # times as much: it needs no tape


def large_recipes(domain: Domain, dtype: str, tier: int, random: Random, leads: bool) -> Iterator[Recipe]:
    operator = domain.operator
    slow = operator.is_slow
    # The costliest cases are about indices and launches, which a backend's dtypes share.
    costly = tier == DEEP or leads or (not slow and operator.effort >= 1)
    # One design for all, so that a flag which one large case leaves off is on in the next.
    covering = Covering(plain_domain(domain), random)
    for large in LARGE_SHAPES:
        rare = large.rare and tier < DEEP
        if (
            large.tier > tier
            or (large.costly and not costly)
            or (rare and (operator.effort < 1 or not leads))
            or (slow and large.size > _WIDEST)
            or (large.second_longest and not operator.other_lods)
        ):
            continue
        lengths = large.lengths(random, domain.allows_empty)
        many_rows = sum(lengths) > 1000
        regime = "integers" if many_rows and "integers" in operator.regimes else operator.regimes[0]
        once = rare or (slow and (large.costly or tier == QUICK))
        rounds = min(operator.scale_rounds, 1) if once else operator.scale_rounds
        for sizes, choices in (
            (s, c) for s in _sizes(domain, large) for c in _rounds(domain, covering, rounds)
        ):
            choices = with_ties_kept(choices | {"values": regime, **sizes})
            if large.second_longest:
                choices |= dict.fromkeys(map(relation_axis, operator.other_lods), up_to(large.second_longest))
            if slow and many_rows and "upstream" in choices:
                choices["upstream_values"] = FEW_SEQUENCES
                if large.longest > 10_000 and tier < DEEP and not operator.work:
                    choices["upstream"] = None
            shape = lengths if operator.ragged else (sum(lengths),)
            recipe = Recipe(operator.name, dtype, shape, choices, random.randrange(1000))
            if domain.contains(recipe):
                yield from _afforded(domain, recipe, _WORK[tier])


def tile_recipes(domain: Domain, dtype: str, random: Random) -> Iterator[Recipe]:
    """The small batch that `huge` repeats. It is wide, since a kernel pays for each row and sequence."""
    operator = domain.operator
    wide = _TILE_SIZE if len(operator.free_sizes) == 1 else _TILE_SIZE // 8
    sizes = {size: nearest_size(domain, size, wide) for size in operator.sizes}
    lengths = _TILE_LENGTHS if operator.ragged else (sum(_TILE_LENGTHS),)
    if choices := domain.simplest(**sizes):
        yield Recipe(operator.name, dtype, lengths, choices, random.randrange(1000))


def _afforded(domain: Domain, recipe: Recipe, budget: float) -> Iterator[Recipe]:
    """As much of it as the budget allows. The forward pass alone may go much further."""
    work = work_of(domain.operator, recipe)
    mostly_forward = not recipe.choices.get("upstream") or len(recipe.lengths) > 1000  # see FEW_SEQUENCES
    if mostly_forward and work <= budget * FORWARD_ALONE:
        yield recipe
        return
    yield affordable(domain, recipe, budget)
    if budget < work <= budget * FORWARD_ALONE:
        yield recipe.choosing(upstream=None)


def substitutes(domain: Domain, declined: Recipe) -> Iterator[Recipe]:
    """The same large case with other attributes and optional inputs. Without one, its size would go untried."""
    operator = domain.operator
    covering = Covering(plain_domain(domain), Random(declined.seed))
    flags = [*operator.attributes, *operator.optional_axes]
    seen = {declined.key}
    # An operator with many rounds goes through its attribute's values anyway.
    for _ in range(0 if operator.selecting_attribute else _SUBSTITUTES):
        row = covering.next(usual=False) or declined.choices
        recipe = replace(declined, choices={**declined.choices, **{axis: row[axis] for axis in flags}})
        if recipe.key not in seen and domain.contains(recipe):
            seen.add(recipe.key)
            yield recipe


def _rounds(domain: Domain, covering: Covering, rounds: int) -> Iterator[dict[str, Value]]:
    """One round has every optional input. Two have each flag both ways. More go through an attribute's values."""
    operator, plain = domain.operator, plain_domain(domain)
    if (row := covering.next(usual=False)) is None:
        return
    flags = [axis for axis, values in plain.axes.items() if values == (False, True)]
    changes: list[dict[str, Value]] = [{}, {axis: not row[axis] for axis in flags}]
    if not flags:
        changes[1] = covering.next(usual=False) or {}
    if rounds == 1:
        changes = [dict.fromkeys(operator.optional_axes, True)]
    elif axis := operator.selecting_attribute:
        changes = [{axis: value} for value in plain.axes[axis]]
    for change in changes[:rounds]:
        if choices := plain.simplest(**{axis: change.get(axis, row[axis]) for axis in plain.axes}):
            yield choices


def plain_domain(domain: Domain) -> Domain:
    fixed = (
        *domain.operator.activations,
        *domain.operator.free_sizes,
        "values",
        "rank",
        "lod_depth",
        "upstream_values",
    )
    axes = {axis: domain.axes[axis][:1] for axis in fixed if axis in domain.axes}
    # A case is not large if its second LoD is short or empty.
    for axis in map(relation_axis, domain.operator.other_lods):
        axes[axis] = tuple(each for each in domain.axes[axis] if each in ALIKE) or domain.axes[axis]
    return domain.with_axes(**axes)


def _sizes(domain: Domain, large: LargeShape) -> list[dict[str, int]]:
    # Beside a vast size, even a size with few values has to be small. It gets its own turn too.
    names = domain.operator.sizes if large.size > _WIDEST else domain.operator.free_sizes
    small = {size: nearest_size(domain, size, min(large.size, _SMALL)) for size in names}
    one_head = {size: nearest_size(domain, size, 1) for size in head_counts(domain.operator)}
    if large.together:
        return [{size: nearest_size(domain, size, large.size) for size in domain.operator.sizes} | one_head]
    if large.longest > _LONG:
        small |= one_head
    if large.size <= _SMALL or not small:
        return [small]
    grown = [small | {size: nearest_size(domain, size, large.size)} for size in small]
    return [sizes for sizes in grown if max(sizes.values()) > _NARROW] or grown[:1]


def with_ties_kept(choices: dict[str, Any]) -> dict[str, Value]:
    """A size that follows another would lose its large value. It leads instead."""
    return choices | {other: max(choices[size], choices[other]) for size, other in ties_in(choices)}


def head_counts(operator: Operator) -> set[str]:
    """The sizes that stand between a tensor's rows and its last axis."""
    inner = (tensor.dims[:-1] for tensor in operator.inputs if tensor.scope is Scope.ROWS)
    return {name for dims in inner for dim in dims for name in names_in(dim)}


def nearest_size(domain: Domain, size: str, wanted: int) -> int:
    """The next that the backend supports, or else its largest."""
    allowed = [value for value in domain.limits.get(size, ()) if isinstance(value, int)]
    return min(allowed, key=lambda value: (value < wanted, abs(value - wanted)), default=wanted)
