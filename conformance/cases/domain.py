"""The recipes that may be tried: an operator's axes, within a backend's limits."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from lodcheck.conformance.execution.description import EMPTY_SEQUENCES, Limits
from lodcheck.conformance.operators.case import Recipe
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reports.model.conditions import Value

Choices = Mapping[str, Value]
FEWEST_WIDTHS = 4


@dataclass(frozen=True)
class Domain:
    operator: Operator
    axes: dict[str, tuple[Value, ...]]  # each with its simplest value first
    limits: Limits

    @classmethod
    def of(cls, operator: Operator, limits: Limits) -> "Domain":
        domain = cls(operator, {}, limits).with_axes(**operator.axes)
        widths = domain.axes.get("width")
        if widths is not None and len(widths) < FEWEST_WIDTHS and "width" in limits:
            # A kernel for multiples of 256, say, has its own smallest widths tried.
            return domain.with_axes(width=tuple(dict.fromkeys(limits["width"][:FEWEST_WIDTHS] + widths)))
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
