"""The recipes that may be tried: an operator's axes, within a backend's limits."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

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
ASKED_SIZES = range(1, 8193)


def limit_keys(operator: Outline) -> list[str]:
    axes = [axis for axis in operator.axes if axis != "values"]
    return [*axes, *(tensor.name for tensor in operator.inputs if tensor.axis), EMPTY_SEQUENCES, "has_empty"]


def allowed_values(operator: Outline, key: str, limit: Limit) -> Limits:
    """One key of `supports` or `--limit`, as the values that it leaves on its axis. Raises `ValueError`."""
    axes = {
        **operator.axes,
        **dict.fromkeys(operator.sizes, ASKED_SIZES),
        EMPTY_SEQUENCES: (False, True),
    }
    if key not in limit_keys(operator):
        raise ValueError(f"there is no key {key!r}; {did_you_mean(str(key), limit_keys(operator))}")
    axis = operator.axis_of(key)
    try:
        limit.among(axes[axis])
    except ValueError as error:
        raise ValueError(f"{key} is {limit}; {error}") from None
    unnamed = [value for value in operator.on_request.get(axis, ()) if value not in (limit.one_of or ())]
    return {axis: tuple(value for value in axes[axis] if value in limit and value not in unnamed)}


@dataclass(frozen=True)
class Domain:
    operator: Operator
    axes: dict[str, tuple[Value, ...]]  # each with its simplest value first
    limits: Limits

    @classmethod
    def of(cls, operator: Operator, limits: Limits) -> "Domain":
        limits = {axis: operator.unasked(axis) for axis in operator.on_request} | limits
        for size, own in operator.size_limits.items():
            supported = set(limits.get(size, own))
            limits[size] = tuple(value for value in own if value in supported)
        if True not in limits.get(EMPTY_SEQUENCES, (True,)):
            for axis in map(relation_axis, operator.other_lods):
                limits[axis] = tuple(
                    each for each in limits.get(axis, EVERY_RELATION) if each not in WITH_EMPTIES
                )
        domain = cls(operator, {}, limits).with_axes(**operator.axes)
        for size in operator.open_sizes:
            if size in operator.size_limits and len(limits[size]) <= len(EDGES):
                domain = domain.with_axes(**{size: limits[size]})
            elif len(domain.axes[size]) < FEWEST_SIZES:
                # A kernel for multiples of 256, say, has its own smallest sizes tried.
                own = limits[size][:FEWEST_SIZES] + domain.axes[size]
                domain = domain.with_axes(**{size: tuple(dict.fromkeys(own))})
        return domain

    def with_axes(self, **axes: tuple[Value, ...]) -> "Domain":
        """With these axes added or replaced, less the values that the backend or a requirement rules out."""
        merged = self.axes | {
            axis: tuple(value for value in values if value in self.limits.get(axis, values))
            for axis, values in axes.items()
        }
        return replace(self, axes=merged)

    @property
    def allows_empty(self) -> bool:
        return True in self.limits.get(EMPTY_SEQUENCES, (True,))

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
        """Each wish that can be met, in order, and the simplest values otherwise. None if nothing fits."""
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
