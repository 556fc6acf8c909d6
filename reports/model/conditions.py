"""Conditions on a case's features: what a failure needs, and what a known-failures entry matches."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

Value = bool | int | float | str | None
Features = Mapping[str, Value]

_SUBJECTS = {
    "width": "D",
    "sequences": "the number of sequences",
    "rows": "the number of rows",
    "max_length": "the longest sequence's length",
    "lod_depth": "the number of LoD levels",
    "values": "the kind of values",
    "upstream_values": "the kind of upstream values",
    "input_max": "the largest input",
    "input_min": "the smallest input",
    "input_abs_max": "the largest magnitude of an input",
    "sigmoid_input_max": "the largest input of a sigmoid",
    "sigmoid_input_min": "the smallest input of a sigmoid",
    "sigmoid_input_abs_max": "the largest magnitude of a sigmoid's input",
    "tanh_input_abs_max": "the largest magnitude of a tanh's input",
    "tanh_input_max": "the largest input of a tanh",
    "tanh_input_min": "the smallest input of a tanh",
}
# Feature -> what to say when it is true, and when it is false.
_STATEMENTS = {
    "has_empty": ("a sequence is empty", "no sequence is empty"),
    "all_empty": ("every sequence is empty", "there is at least one row"),
    "first_empty": ("the first sequence is empty", "the first sequence is not empty"),
    "last_empty": ("the last sequence is empty", "the last sequence is not empty"),
    "adjacent_empty": ("two neighbouring sequences are empty", "no two neighbouring sequences are empty"),
    "fewer_rows_than_sequences": ("there are fewer rows than sequences", "there is a row per sequence"),
    "has_length_one": ("a sequence has one row", "no sequence has exactly one row"),
    "ragged": ("the lengths differ", "all lengths are equal"),
    "unsorted": ("the lengths are not in falling order", "the lengths are in falling order"),
    "tied_lengths": ("two sequences have the same length", "no two sequences have the same length"),
    "has_nan": ("an input is NaN", "no input is NaN"),
    "relu_gets_nan": ("a NaN reaches a relu", "no NaN reaches a relu"),
    "tied_maximum": ("a maximum is tied", "no maximum is tied"),
    "negative_maximum": ("a maximum is negative", "no maximum is negative"),
    "has_inf": ("an input is infinite", "no input is infinite"),
}


@dataclass(frozen=True)
class Condition:
    """A test of one feature. Every part that is set must hold; a case without the feature fails it."""

    feature: str
    one_of: tuple[Value, ...] | None = None
    min: float | None = None
    max: float | None = None
    multiple_of: int | None = None
    not_multiple_of: int | None = None

    def holds(self, features: Features) -> bool:
        if self.feature not in features:
            return False
        value = features[self.feature]
        if self.one_of is not None and value not in self.one_of:
            return False
        if (self.min, self.max, self.multiple_of, self.not_multiple_of) == (None,) * 4:
            return True
        return isinstance(value, int | float) and not (
            (self.min is not None and value < self.min)
            or (self.max is not None and value > self.max)
            or (self.multiple_of and value % self.multiple_of != 0)
            or (self.not_multiple_of and value % self.not_multiple_of == 0)
        )

    @property
    def only_gives_room(self) -> bool:
        """Whether many faults need this merely to show, and can do with something else in its place.

        A wrong recurrent weight shows from the second step, or in the first with `h0`; a relu may mask it.
        """
        if self.feature in ("width", "sequences", "max_length", "rows"):
            return self == Condition(self.feature, min=self.min) and (self.min or 0) <= 3
        if self.feature.endswith("activation"):
            return len(self.one_of or ()) > 1
        given = self.feature.startswith("has_") and self.feature not in _STATEMENTS and self.one_of == (True,)
        return given or self.feature in ("values", "upstream_values")

    def __str__(self) -> str:
        if self.one_of is not None and len(self.one_of) == 1 and isinstance(self.one_of[0], bool):
            return statement(self.feature, self.one_of[0])
        parts = []
        if self.one_of is not None:
            parts.append(listed(map(str, self.one_of), "or"))
        if self.min is not None:
            parts.append(f"at least {self.min:g}")
        if self.max is not None:
            parts.append(f"at most {self.max:g}")
        if self.multiple_of:
            parts.append(f"a multiple of {self.multiple_of}")
        if self.not_multiple_of:
            parts.append(f"not a multiple of {self.not_multiple_of}")
        return f"{subject(self.feature)} is {' and '.join(parts)}"


def all_hold(conditions: Iterable[Condition], features: Features) -> bool:
    return all(condition.holds(features) for condition in conditions)


def essentially_hold(conditions: Iterable[Condition], features: Features) -> bool:
    return all(condition.only_gives_room or condition.holds(features) for condition in conditions)


def describe(conditions: Iterable[Condition]) -> str:
    """For example "in float32 when D is a multiple of 8"."""
    dtypes, others = "", []
    for condition in conditions:
        if condition.feature == "dtype" and condition.one_of:
            dtypes = f"in {listed(map(str, condition.one_of), 'and')}"
        else:
            others.append(str(condition))
    when = f"when {listed(others, 'and')}" if others else ""
    return f"{dtypes} {when}".strip()


def subject(feature: str) -> str:
    return _SUBJECTS.get(feature, feature)


def statement(feature: str, truth: bool) -> str:
    if feature in _STATEMENTS:
        return _STATEMENTS[feature][not truth]
    if feature.startswith("upstream_"):
        return f"{feature.removeprefix('upstream_')} has {'an' if truth else 'no'} upstream gradient"
    if feature.startswith("uses_"):
        return f"{'an' if truth else 'no'} activation is {feature.removeprefix('uses_')}"
    if feature.startswith("has_"):
        return f"{feature.removeprefix('has_')} is {'given' if truth else 'omitted'}"
    return f"{feature} is {truth}"


def listed(items: Iterable[str], conjunction: str) -> str:
    *most, last = list(items) or [""]
    return f"{', '.join(most)} {conjunction} {last}" if most else last
