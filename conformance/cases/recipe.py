"""A case before it has values: only its structure."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from lodcheck.reference.signature import EQUALS
from lodcheck.reports.model.conditions import Value

Lengths = tuple[int, ...]
Record = dict[str, Value | list[int]]
_MOST_RECORDED_SEQUENCES = 200


def ties_in(choices: Mapping[str, Value]) -> list[list[str]]:
    """Each size that takes another's value, with that other: the choice `V_equals_K` gives [V, K]."""
    pairs = (axis.split(EQUALS) for axis, value in choices.items() if value is True and EQUALS in axis)
    return [pair for pair in pairs if len(pair) == 2 and all(size in choices for size in pair)]


@dataclass(frozen=True)
class Recipe:
    """Everything that decides a case's values. The search draws, shrinks and varies recipes."""

    op: str
    dtype: str
    lengths: Lengths  # an operator that is not ragged has one entry: its number of rows
    choices: Mapping[str, Value]  # axis -> value; see Operator.axes
    seed: int = 0
    # Only explanations use the rest.
    gain: float = 1.0  # a factor on the inputs that belong to sequences
    span: tuple[float, float] | None = None  # the first float input is drawn between these, of one sign

    def __post_init__(self) -> None:
        if tied := {size: self.choices[other] for size, other in ties_in(self.choices)}:
            object.__setattr__(self, "choices", {**self.choices, **tied})

    def __getitem__(self, axis: str) -> Any:
        return self.choices[axis]

    @cached_property
    def rows(self) -> int:
        return sum(self.lengths)

    @property
    def key(self) -> tuple[Any, ...]:
        changes = self.gain, self.span
        return self.dtype, self.lengths, tuple(sorted(self.choices.items())), self.seed, *changes

    @property
    def plain(self) -> "Recipe":
        """The recipe with just the values that its choices and seed give."""
        return replace(self, gain=1.0, span=None)

    def choosing(self, **choices: Value) -> "Recipe":
        return replace(self, choices={**self.choices, **choices})

    def record(self) -> Record | None:
        """The arguments of `make_case` that rebuild it, for a file to hold. None if it is too long for that."""
        if self != self.plain or len(self.lengths) > _MOST_RECORDED_SEQUENCES:
            return None
        return {"lengths": list(self.lengths), "seed": self.seed, **self.choices}
