"""A case before it has values: only its structure."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from lodcheck.reports.model.conditions import Value

Lengths = tuple[int, ...]
Record = dict[str, Value | list[int]]
_MOST_RECORDED_SEQUENCES = 200


@dataclass(frozen=True)
class Recipe:
    """Everything that decides a case's values. The search draws, shrinks and varies recipes."""

    op: str
    dtype: str
    lengths: Lengths  # an operator that is not ragged has one entry: its number of rows
    choices: Mapping[str, Value]  # axis -> value; see Operator.axes
    seed: int = 0
    gain: float = 1.0  # a factor on the first input

    def __getitem__(self, axis: str) -> Any:
        return self.choices[axis]

    @property
    def rows(self) -> int:
        return sum(self.lengths)

    @property
    def key(self) -> tuple[Any, ...]:
        return self.dtype, self.lengths, tuple(sorted(self.choices.items())), self.seed, self.gain

    def choosing(self, **choices: Value) -> "Recipe":
        return replace(self, choices={**self.choices, **choices})

    def record(self) -> Record | None:
        """The arguments of `make_case` that rebuild it, for a file to hold. None if it is too long for that."""
        if self.gain != 1 or len(self.lengths) > _MOST_RECORDED_SEQUENCES:
            return None
        return {"lengths": list(self.lengths), "seed": self.seed, **self.choices}
