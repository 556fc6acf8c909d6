"""Conditions on a case's features: what a failure needs, and what a known-failures entry matches."""

import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

Value = bool | int | float | str | None
Features = Mapping[str, Value]

WIDTH = "width"  # the only size of a result that does not list its own
SOME_INPUT, SOME_MAGNITUDE = BANDS = ("some_input", "some_input_abs")
REPEATS_IN, SHORTER_THAN = "repeats_in_", "shorter_than_"  # before an input's name, and before a size
_LARGEST = sys.float_info.max

_SUBJECTS = {
    SOME_INPUT: "some input",
    SOME_MAGNITUDE: "the magnitude of some input",
    WIDTH: "D",
    "lod_depth": "the number of LoD levels",
    "spare_rows": "the number of spare rows",
    "values": "the kind of values",
    "upstream_values": "the kind of upstream values",
    "input_max": "the largest input",
    "input_min": "the smallest input",
    "input_abs_max": "the largest magnitude of an input",
    "input_gap_max": "the largest gap between two sequences' maxima",
    "input_peak_min": "the lowest of the sequences' maxima",
}
# <function>_<feature>: the range of what a function inside the operator receives.
_FUNCTION_SUBJECTS = {
    "input_max": "the largest input of {}",
    "input_min": "the smallest input of {}",
    "input_abs_max": "the largest magnitude of {}'s input",
}
# The first LoD's features go by these names, and those of a further one by <lod>_<feature>.
_LENGTH_SUBJECTS = {
    "sequences": "the number of sequences",
    "rows": "the number of rows",
    "max_length": "the longest sequence's length",
}
# Feature -> what to say when it is true, and when it is false.
_LENGTH_STATEMENTS = {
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
    "filled_ragged": ("the sequences with rows differ in length", "the sequences with rows are equally long"),
    "sort_cycles": ("the order by length differs from its inverse", "the order by length is its own inverse"),
}
_STATEMENTS = _LENGTH_STATEMENTS | {
    "several_pages": ("a sequence has several pages", "no sequence has several pages"),
    "full_last_page": ("a sequence's last page is full", "no last page is full"),
    "partial_last_page": ("a sequence's last page is partly filled", "every last page is full"),
    "shared_prefix": ("sequences begin with the same rows", "no sequences begin with the same rows"),
    "zero_states": ("some given states are zeros, with has_state false", "no given state is zeros"),
    "has_nan": ("an input is NaN", "no input is NaN"),
    "has_inf": ("an input is infinite", "no input is infinite"),
    "has_non_finite": ("an input is NaN or infinite", "every input is finite"),
    "has_zero_row": ("a row of the input is all zeros", "no row of the input is all zeros"),
    "steps_from_a_state": (
        "a step starts from an earlier step's or a given state",
        "no step starts from an earlier step's or a given state",
    ),
    "tied_maximum": ("a maximum or minimum is tied", "no maximum or minimum is tied"),
    "positive_minimum": ("a minimum is positive", "no minimum is positive"),
    "infinite_maximum": ("a column holds only -inf", "no column holds only -inf"),
    "nan_after_start": (
        "a column starts with a number and holds a NaN",
        "no column starts with a number and holds a NaN",
    ),
    "nan_before_end": (
        "a column ends in a number and holds a NaN",
        "no column ends in a number and holds a NaN",
    ),
    "negative_maximum": ("a maximum is negative", "no maximum is negative"),
}


class Several(float):
    """A feature with a value for each element of an array. It meets a condition if any element does."""

    array: Any

    def __new__(cls, array: Any) -> Self:
        several = super().__new__(cls)
        several.array = array
        return several

    def within(self, low: float | None, high: float | None) -> Any:
        low, high = -math.inf if low is None else low, math.inf if high is None else high
        return self.array[(self.array >= low) & (self.array <= high)]


@dataclass(frozen=True)
class Condition:
    """A test of one feature. Every part that is set must hold; a case without the feature fails it."""

    feature: str
    one_of: tuple[Value, ...] | None = None
    min: float | None = None
    max: float | None = None
    multiple_of: int | None = None
    not_multiple_of: int | None = None
    power_of_two: bool | None = None
    # An attribute is named as it is, even if its name is spelt like one of the features that have words.
    is_attribute: bool = field(default=False, compare=False)

    @property
    def parts(self) -> tuple[Any, ...]:
        return self.one_of, self.min, self.max, self.multiple_of, self.not_multiple_of, self.power_of_two

    def holds(self, features: Features) -> bool:
        if self.feature not in features:
            return False
        value = features[self.feature]
        if isinstance(value, Several):
            inside = value.within(self.min, self.max)
            return bool(len(inside)) and any(each in inside for each in self.one_of or inside[:1])
        if self.one_of is not None and value not in self.one_of:
            return False
        if all(part is None for part in self.parts[1:]):
            return True
        return isinstance(value, int | float) and not (
            (self.min is not None and value < self.min)
            or (self.max is not None and value > self.max)
            or (self.multiple_of and value % self.multiple_of != 0)
            or (self.not_multiple_of and value % self.not_multiple_of == 0)
            or self.power_of_two not in (None, is_power_of_two(value))
        )

    def loosened(self) -> "Condition":
        """With its bounds moved out by a factor of two."""
        low, high = self.min, self.max
        low, high = (
            low and min(low / 2, max(low * 2, -_LARGEST)),
            high and max(high / 2, min(high * 2, _LARGEST)),
        )
        return replace(self, min=low, max=high)

    def __str__(self) -> str:
        if (
            self.one_of
            and len(self.one_of) == 1
            and isinstance(self.one_of[0], bool)
            and not self.is_attribute
        ):
            return statement(self.feature, self.one_of[0])
        if self.min == _LARGEST or self.max == -_LARGEST:  # as features hold an infinity
            return f"{subject(self.feature)} is {'inf' if self.min == _LARGEST else '-inf'}"
        parts = []
        if self.one_of is not None:
            parts.append(listed(map(str, self.one_of), "or"))
        if self.min is not None:
            parts.append(f"{self.min:g}" if self.min == self.max else f"at least {self.min:g}")
        if self.max is not None and self.max != self.min:
            parts.append(f"at most {self.max:g}")
        if self.multiple_of:
            parts.append(f"a multiple of {self.multiple_of}")
        if self.not_multiple_of:
            parts.append(f"not a multiple of {self.not_multiple_of}")
        if self.power_of_two is not None:
            parts.append("a power of two" if self.power_of_two else "not a power of two")
        return f"{subject(self.feature)} is {' and '.join(parts)}"


def is_power_of_two(number: float) -> bool:
    return number >= 1 and math.frexp(number)[0] == 0.5


def all_hold(conditions: Iterable[Condition], features: Features) -> bool:
    return all(condition.holds(features) for condition in conditions)


def rounded(value: float, up: bool) -> float:
    """To three digits. A count stays as it is."""
    if isinstance(value, int) or not 1e-300 < abs(value) < 1e300:
        return value
    unit = 10.0 ** (math.floor(math.log10(abs(value))) - 2)
    near = float(f"{(math.ceil if up else math.floor)(value / unit) * unit:.3g}")
    return max(near, value) if up else min(near, value)


def storable(features: Features, conditions: Iterable[Condition]) -> dict[str, Value]:
    """With one element in place of several: one that meets its condition, or else the largest that is finite."""
    bands = {condition.feature: condition for condition in conditions}
    stored = {name: features[name] for name in (*features, *bands) if name in features}
    for name, value in features.items():
        if isinstance(value, Several):
            band = bands.get(name, Condition(name))
            elements = value.within(band.min, band.max)
            finite = elements[abs(elements) < math.inf]
            stored[name] = float(finite[abs(finite).argmax()]) if len(finite) else 0.0
    return stored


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
    if words := _SUBJECTS.get(feature) or _LENGTH_SUBJECTS.get(feature):
        return words
    function, ending = split_feature(feature, _FUNCTION_SUBJECTS)
    if function:
        return _FUNCTION_SUBJECTS[ending].format(_with_article(function))
    lod, ending = split_feature(feature, _LENGTH_SUBJECTS)
    return f"{_LENGTH_SUBJECTS[ending]} in {lod}" if lod else feature


def statement(feature: str, truth: bool) -> str:
    return own_statement(feature, truth) or f"{feature} is {truth}"


def own_statement(feature: str, truth: bool) -> str | None:
    """None for a feature that has no words but its name, such as an attribute."""
    if feature in _STATEMENTS:
        return _STATEMENTS[feature][not truth]
    if feature.startswith(REPEATS_IN):
        return f"{'a' if truth else 'no'} value repeats in {feature.removeprefix(REPEATS_IN)}"
    if feature.startswith(SHORTER_THAN):
        return f"{'a' if truth else 'no'} sequence is shorter than {feature.removeprefix(SHORTER_THAN)}"
    if len(pair := feature.split("_equals_")) == 2:
        return (" equals " if truth else " differs from ").join(pair)
    if feature.startswith("upstream_"):
        return f"{feature.removeprefix('upstream_')} has {'an' if truth else 'no'} upstream gradient"
    if feature.startswith("uses_"):
        return f"{'an' if truth else 'no'} activation is {feature.removeprefix('uses_')}"
    if feature.startswith("has_"):
        return f"{feature.removeprefix('has_')} is {'given' if truth else 'omitted'}"
    owner, ending = split_feature(feature, [*_LENGTH_STATEMENTS, "longer", "shorter", "gets_nan"])
    if not owner:
        return None
    if ending == "gets_nan":
        return f"{'a' if truth else 'no'} NaN reaches {_with_article(owner)}"
    if ending in _LENGTH_STATEMENTS:
        return f"{_LENGTH_STATEMENTS[ending][not truth]} in {owner}"
    return f"{'a' if truth else 'no'} sequence is {ending} in {owner} than in the first LoD"


def split_feature(feature: str, endings: Iterable[str]) -> tuple[str, str]:
    """Reads "keys_rows" as ("keys", "rows") if "rows" is among the endings, and else as ("", "keys_rows")."""
    for ending in endings:
        owner = feature.removesuffix(f"_{ending}")
        if owner not in ("", feature):
            return owner, ending
    return "", feature


def _with_article(noun: str) -> str:
    return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"


def listed(items: Iterable[str], conjunction: str) -> str:
    *most, last = list(items) or [""]
    return f"{', '.join(most)} {conjunction} {last}" if most else last
