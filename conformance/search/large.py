"""The fixed cases of the `scale` check, across the limits of blocks, grids and 16-bit indices."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from random import Random

from lodcheck.conformance.cases.affording import affordable, work_of
from lodcheck.conformance.cases.building import FEW_SEQUENCES
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.recipe import Lengths, Recipe
from lodcheck.conformance.search.covering import Covering
from lodcheck.reports.model.conditions import Value

QUICK, STANDARD, DEEP = range(3)
_SUBSTITUTES, _SMALL, _NARROW = 6, 3, 64
_TILE_SIZE, _TILE_LENGTHS = 128, (127, 128, 126)
_WORK = {QUICK: 5e6, STANDARD: 1e7, DEEP: 5e8}  # that the reference may do on a case, with its gradients
_WIDEST = 1025  # for a slow reference that does not state its work
FORWARD_ALONE = 60  # times as much: it needs no tape


@dataclass(frozen=True)
class _Large:
    tier: int  # the first profile that has it
    size: int  # of each free size in turn, while the others are small
    sequences: int
    longest: int
    costly: bool = False
    rare: bool = False  # before `deep`: once, in the leading dtype, for the operators that get the most cases
    together: bool = False  # all sizes have that size at once

    def lengths(self, random: Random, allows_empty: bool) -> Lengths:
        if self.sequences <= 3:
            return (self.longest,) if self.sequences == 1 else (1, self.longest, 2)[: self.sequences]
        return (
            *random.choices(range(not allows_empty, self.longest + 1), k=self.sequences - 1),
            self.longest,
        )


_CASES = (
    _Large(QUICK, size=130, sequences=3, longest=3),
    _Large(QUICK, size=2, sequences=1100, longest=2),
    _Large(STANDARD, size=256, sequences=3, longest=3),
    _Large(STANDARD, size=257, sequences=2, longest=3),
    _Large(STANDARD, size=3, sequences=2, longest=300),
    _Large(STANDARD, size=512, sequences=2, longest=2, costly=True),
    _Large(STANDARD, size=1025, sequences=2, longest=2, costly=True),
    _Large(STANDARD, size=3, sequences=2, longest=1100, costly=True),
    # Large in two ways at once: a kernel may be chosen by the elements of a sequence, or of a step.
    _Large(STANDARD, size=66, sequences=2, longest=1100, costly=True),
    _Large(STANDARD, size=66, sequences=270, longest=2, costly=True),
    _Large(STANDARD, size=2, sequences=1, longest=65_537, costly=True),
    _Large(STANDARD, size=2, sequences=4500, longest=31, costly=True),
    _Large(STANDARD, size=1024, sequences=2, longest=2, costly=True, rare=True),
    _Large(STANDARD, size=2, sequences=66_000, longest=2, costly=True, rare=True),
    # A product or a reduction takes its tiled path only if it is large in every way.
    _Large(STANDARD, size=264, sequences=4, longest=70, together=True),
    _Large(STANDARD, size=1032, sequences=8, longest=40, costly=True, together=True),
    _Large(STANDARD, size=4104, sequences=2, longest=33, costly=True),
    # Beyond the intervals' reach: in sequences, and in the gradients of a slow reference.
    _Large(STANDARD, size=2, sequences=2100, longest=2, costly=True),
    _Large(STANDARD, size=2, sequences=1, longest=600, costly=True),
    _Large(STANDARD, size=2, sequences=1, longest=4200, costly=True, rare=True),
    _Large(DEEP, size=512, sequences=33, longest=9),
    _Large(DEEP, size=32, sequences=256, longest=600),
)


def large_recipes(domain: Domain, dtype: str, tier: int, random: Random, leads: bool) -> Iterator[Recipe]:
    operator = domain.operator
    slow = operator.is_slow
    # The costliest cases are about indices and launches, which a backend's dtypes share.
    costly = tier == DEEP or leads or (not slow and operator.effort >= 1)
    # One design for all, so that a flag which one large case leaves off is on in the next.
    covering = Covering(plain_domain(domain), random)
    for large in _CASES:
        rare = large.rare and tier < DEEP
        if (
            large.tier > tier
            or (large.costly and not costly)
            or (rare and (operator.effort < 1 or not leads))
            or (slow and not operator.work and large.size > _WIDEST)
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
            choices |= {"values": regime, **sizes}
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
    return domain.with_axes(**{axis: domain.axes[axis][:1] for axis in fixed if axis in domain.axes})


def _sizes(domain: Domain, large: _Large) -> list[dict[str, int]]:
    small = {size: nearest_size(domain, size, min(large.size, _SMALL)) for size in domain.operator.free_sizes}
    if large.size <= _SMALL or not small:
        return [small]
    if large.together:
        return [{size: nearest_size(domain, size, large.size) for size in domain.operator.sizes}]
    grown = [small | {size: nearest_size(domain, size, large.size)} for size in small]
    return [sizes for sizes in grown if max(sizes.values()) > _NARROW] or grown[:1]


def nearest_size(domain: Domain, size: str, wanted: int) -> int:
    """The next that the backend supports, or else its largest."""
    allowed = [value for value in domain.limits.get(size, ()) if isinstance(value, int)]
    return min(allowed, key=lambda value: (value < wanted, abs(value - wanted)), default=wanted)
