"""The recipes that may be tried: an operator's axes, within a backend's limits."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from lodcheck.backends.errors import did_you_mean
from lodcheck.backends.limits import Limit
from lodcheck.conformance.cases.lods import EVERY_RELATION, WITH_EMPTIES, relation_axis
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.operators.declaration import EDGES, Operator, Outline
from lodcheck.reference.signature import EMPTY_SEQUENCES, EQUALS
from lodcheck.reports.model.conditions import Value

Choices = Mapping[str, Value]
Limits = dict[str, tuple[Value, ...]]  # axis -> the values allowed on it
FEWEST_SIZES = 4
ASKED_SIZES = range(1, 8193)  # a limit is asked about each of these, and about those that it names
_USUAL_HEADS, _USUAL_WIDTHS = (4, 8, 12, 16, 32), (64, 128, 256, 768, 1024, 4096)  # of real models
LARGEST_SIZE = 2**18
_WIDE_SIZES = (*range(8448, 2**17 + 1, 256), 2**16 + 1)


def limit_keys(operator: Outline) -> list[str]:
    axes = [axis for axis in operator.axes if axis != "values"]
    return [*axes, *(tensor.name for tensor in operator.inputs if tensor.axis), EMPTY_SEQUENCES, "has_empty"]


def allowed_values(operator: Outline, key: str, limit: Limit) -> Limits:
    """One key of `supports` or `--limit`, as the values that it leaves on its axis. Raises `ValueError`."""
    if key not in limit_keys(operator):
        raise ValueError(f"there is no key {key!r}; {did_you_mean(str(key), limit_keys(operator))}")
    axis = operator.axis_of(key)
    usual = ASKED_SIZES if axis in operator.sizes else operator.axes.get(axis, (False, True))
    real = operator.real_values.get(axis, ())
    try:
        limit.among(usual)
        named = _named_values(operator, axis, limit) if axis in operator.attribute_values else []
        if axis in operator.sizes:
            return {axis: sizes_within(limit, real)}
    except ValueError as error:
        raise ValueError(f"{key} is {limit}; {error}") from None
    return {axis: tuple(value for value in dict.fromkeys((*usual, *real, *named)) if value in limit)}


def sizes_within(limit: Limit, real: Iterable[Any] = ()) -> tuple[int, ...]:
    """The sizes that a limit allows, in rising order. Raises `ValueError` if it lists one that is too large."""
    listed = () if isinstance(limit.one_of, range) else limit.one_of or ()
    if beyond := [size for size in listed if size > LARGEST_SIZE]:
        raise ValueError(f"{beyond[0]} is above the largest size, {LARGEST_SIZE:,}")
    candidates = {*(listed or (*ASKED_SIZES, *_WIDE_SIZES, *real))}
    return tuple(
        sorted(int(size) for size in candidates if size >= 1 and size == int(size) and size in limit)
    )


def _named_values(operator: Outline, attribute: str, limit: Limit) -> list[Any]:
    """The values that a limit lists, and its bounds. Raises `ValueError` if it lists one that is not valid."""
    listed = () if isinstance(limit.one_of, range) else limit.among(operator.axes[attribute]).one_of or ()
    for value in listed:
        if not operator.admits(attribute, value):
            raise ValueError(f"{value} is no valid value of {attribute}")
    bounds = (bound for bound in (limit.min, limit.max) if bound is not None)
    return [*listed, *(bound for bound in bounds if operator.admits(attribute, bound))]


@dataclass(frozen=True)
class Domain:
    operator: Operator
    axes: dict[str, tuple[Value, ...]]  # each with its simplest value first
    limits: Limits

    @classmethod
    def of(cls, operator: Operator, limits: Limits) -> "Domain":
        limits = {t.axis: (False,) for t in operator.inputs if t.axis and t.opt_in} | limits
        for size, own in operator.size_limits.items():
            supported = set(limits.get(size, own))
            limits[size] = tuple(sorted(value for value in cast(tuple[int, ...], own) if value in supported))
        if True not in limits.get(EMPTY_SEQUENCES, (True,)):
            for axis in map(relation_axis, operator.other_lods):
                limits[axis] = tuple(
                    each for each in limits.get(axis, EVERY_RELATION) if each not in WITH_EMPTIES
                )
        domain = cls(operator, {}, limits).with_axes(**operator.axes)
        for axis in limits.keys() & operator.attribute_values.keys():
            domain = domain.with_axes(**{axis: limits[axis]})
        for size in [size for size in operator.sizes if size in limits]:
            if len(limits[size]) <= len(EDGES):
                domain = domain.with_axes(**{size: limits[size]})
            elif len(domain.axes[size]) < FEWEST_SIZES:
                # A kernel for multiples of 256, say, has its own smallest sizes tried.
                own = limits[size][:FEWEST_SIZES] + domain.axes[size]
                domain = domain.with_axes(**{size: tuple(dict.fromkeys(own))})
        return domain

    def with_axes(self, **axes: tuple[Value, ...]) -> "Domain":
        """The domain with these axes added or replaced, less the values that the backend or a requirement rules out."""
        merged = self.axes | {
            axis: tuple(value for value in values if value in self.limits.get(axis, values))
            for axis, values in axes.items()
        }
        return replace(self, axes=merged)

    @property
    def allows_empty(self) -> bool:
        return True in self.limits.get(EMPTY_SEQUENCES, (True,))

    def nearest(self, size: str, wanted: int) -> int:
        """The next size that the backend supports, or else its largest."""
        allowed = cast(tuple[int, ...], self.limits.get(size, ()))  # in rising order
        return allowed[min(bisect_left(allowed, wanted), len(allowed) - 1)] if allowed else wanted

    def sizes_between(self, size: str, interval: range) -> Sequence[int]:
        allowed = cast(Sequence[int], self.limits.get(size, interval))
        return allowed[bisect_left(allowed, interval.start) : bisect_left(allowed, interval.stop)]

    def real_sizes(self, size: str) -> list[int]:
        """The supported sizes that are nearest to real models'. A backend that lists only a few gets all of those."""
        operator, allowed = self.operator, self.limits.get(size, ())
        usual = _USUAL_HEADS if size in operator.head_counts else _USUAL_WIDTHS
        real = operator.real_values.get(size) or (
            usual if size in operator.free_sizes else operator.sizes[size]
        )
        wanted = allowed if 0 < len(allowed) <= len(EDGES) else real
        return list(dict.fromkeys(self.nearest(size, cast(int, value)) for value in wanted))

    def real_attributes(self, attribute: str) -> list[Value]:
        real = self.operator.real_values.get(attribute, ())
        return [value for value in real if value in self.limits.get(attribute, real)]

    def fits(self, choices: Choices, axis: str, value: Value) -> bool:
        """Whether `value` can be chosen beside `choices`, and still leaves a value for what it needs."""
        for size, other in self.operator.equal_sizes:
            if axis in (tie := f"{size}{EQUALS}{other}", other):
                known = {**choices, axis: value}
                tied = known.get(tie, False not in self.axes.get(tie, (False,)))
                if tied and other in known and known[other] not in self.limits.get(size, (known[other],)):
                    return False
        for rule in self.operator.requirements:
            if rule.axis == axis and value in rule.values:
                possible = (choices[rule.needs],) if rule.needs in choices else self.axes[rule.needs]
                if not any(candidate in rule.allowed for candidate in possible):
                    return False
            if rule.needs == axis and value not in rule.allowed:
                possible = (choices[rule.axis],) if rule.axis in choices else self.axes[rule.axis]
                if all(candidate in rule.values for candidate in possible):
                    return False
        return True

    def options(self, choices: Choices, axis: str) -> list[Value]:
        if axis not in self.operator.constrained_axes:
            return list(self.axes[axis])
        return [value for value in self.axes[axis] if self.fits(choices, axis, value)]

    def simplest(self, **wishes: Value) -> dict[str, Value] | None:
        """A value for each axis: the one asked for if it fits those before it, and else the simplest.

        None if nothing fits.
        """
        choices: dict[str, Value] = {}
        for axis, value in wishes.items():
            if value in self.limits.get(axis, (value,)) and self.fits(choices, axis, value):
                choices[axis] = value
        for axis in self.axes:
            if axis not in choices:
                if not (options := self.options(choices, axis)):
                    return None
                choices[axis] = options[0]
        return choices

    def contains(self, recipe: Recipe) -> bool:
        return (
            bool(recipe.lengths)
            and (self.operator.ragged or len(recipe.lengths) == 1)
            and (self.allows_empty or 0 not in recipe.lengths)
            and all(
                value in self.limits.get(axis, (value,)) and self.fits(recipe.choices, axis, value)
                for axis, value in recipe.choices.items()
            )
        )
