"""The one notation for a set of values, behind a backend's `supports`, `--limit` and a known failure's `when`.

8    [8, 16]    "8,16"    "8..256:8"    {"min": 8, "multiple_of": 8}    range(8, 257, 8)    lambda d: d % 8 == 0
"""

import math
import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any

from lodcheck.backends.errors import did_you_mean

_RANGE = re.compile(r"(\d{1,9})\.\.(\d{1,9})(?::([1-9]\d{0,8}))?")
_CONSTANTS = {"true": True, "false": False, "none": None}
_MOST_LISTED = 2**16
_TUPLE = re.compile(r"(none|-?\d+)(:(none|-?\d+))+")


@dataclass(frozen=True)
class Limit:
    """Every part that is set must hold."""

    one_of: Collection[Any] | None = None
    min: float | None = None
    max: float | None = None
    multiple_of: int | None = None
    not_multiple_of: int | None = None
    test: Callable[[Any], Any] | None = None

    def __contains__(self, value: Any) -> bool:
        if self.test:
            return bool(self.test(as_argument(value)))
        if self.one_of is not None and _folded(value) not in self.one_of:
            return False
        value = as_argument(value)
        if value is None or isinstance(value, str | tuple):
            return not self.is_bounded
        return not (
            (self.min is not None and value < self.min)
            or (self.max is not None and value > self.max)
            or (self.multiple_of and value % self.multiple_of != 0)
            or (self.not_multiple_of and value % self.not_multiple_of == 0)
        )

    def __str__(self) -> str:
        parts = {part: getattr(self, part) for part in PARTS if getattr(self, part) is not None}
        return f"{list(self.one_of or ()) if list(parts) == ['one_of'] else parts!s:.60}"

    @property
    def is_bounded(self) -> bool:
        return any(getattr(self, part) is not None for part in PARTS[1:])

    def among(self, samples: Sequence[Any]) -> "Limit":
        """Checked against some values of its feature, and spelt as they are. Raises `ValueError`."""
        bounded = self.is_bounded
        given = () if isinstance(self.one_of, range) else self.one_of or ()
        if any(isinstance(sample, str) or sample is None for sample in samples):
            spelt = {_folded(sample): sample for sample in samples}
            words = [word(sample) for sample in samples]
            for value in (*given, *["a range"] * (bounded and not any(map(_is_number, samples)))):
                if value not in spelt and not any(is_alike(*map(as_argument, (value, s))) for s in samples):
                    raise ValueError(did_you_mean(str(value), words, cutoff=0.6))
            return replace(self, one_of=tuple(spelt.get(value, value) for value in given)) if given else self
        if isinstance(samples[0], bool):
            if bounded or any(value not in (False, True) for value in given):
                raise ValueError("expected true or false")
        elif not all(map(_is_number, given)):
            raise ValueError(_NUMBERS)
        return self


PARTS = tuple(part.name for part in fields(Limit))[:-1]
_NUMBERS = (
    "expected a number, a list of numbers, FIRST..LAST, FIRST..LAST:STEP, or a table such as { min = 8 }"
)


def read_limit(given: Any, of_words: bool = False) -> Limit:
    """Raises `ValueError` with what was expected. Where the values are words, a dict stands for its keys."""
    if callable(given):
        return Limit(test=given)
    if isinstance(given, range):
        return Limit(given)
    if isinstance(given, str):
        return _from_text([each.strip() for each in given.split(",")])
    is_table = isinstance(given, Mapping) and any(isinstance(key, str) for key in given)
    if is_table and (not of_words or all(key in PARTS and _is_number(given[key]) for key in given)):
        return _from_table(
            {key: value if key == "one_of" else _folded(value) for key, value in given.items()}
        )
    return Limit(tuple(map(_folded, given if isinstance(given, Collection) else [given])))


def word(value: Any) -> str:
    """A value as text spells it: sum, 1.5, true, none, and 3:none for a tuple."""
    if isinstance(value, tuple | list):
        return ":".join(map(word, value))
    return value if isinstance(value, str) else str(value).lower()


def as_choice(argument: Any) -> Any:
    """Choices, conditions and files hold a tuple or an infinity as its word."""
    if isinstance(argument, float) and math.isinf(argument):
        return "infinity" if argument > 0 else "-infinity"
    return word(argument) if isinstance(argument, tuple | list) else argument


def as_argument(choice: Any) -> Any:
    if isinstance(choice, str) and choice in ("infinity", "-infinity"):
        return float(choice)
    is_tuple = isinstance(choice, str) and _TUPLE.fullmatch(choice)
    return tuple(map(_folded, choice.split(":"))) if is_tuple else choice


def is_alike(value: Any, sample: Any) -> bool:
    """Whether both are numbers, or tuples of one length."""
    if isinstance(value, tuple) and isinstance(sample, tuple):
        return len(value) == len(sample)
    return all(_is_number(each) or each in (math.inf, -math.inf) for each in (value, sample))


def _from_table(table: dict[str, Any]) -> Limit:
    for key, value in table.items():
        if key not in PARTS:
            raise ValueError(f"unknown key {key!r}; {did_you_mean(str(key), PARTS)}")
        if key != "one_of" and not _is_number(value):
            raise ValueError(_NUMBERS)
        if key.endswith("multiple_of") and (not isinstance(value, int) or value < 1):
            raise ValueError("a multiple must be of a positive integer")
    if table.get("min", -math.inf) > table.get("max", math.inf):
        raise ValueError("its min is above its max")
    return replace(read_limit(table.pop("one_of")) if "one_of" in table else Limit(), **table)


def _from_text(words: list[str]) -> Limit:
    values: list[Any] = []
    for text in words:
        if not (match := _RANGE.fullmatch(text)):
            values.append(_folded(text))
            continue
        first, last, step = int(match[1]), int(match[2]), int(match[3] or 1)
        if first > last:
            raise ValueError("in FIRST..LAST, FIRST is above LAST")
        if len(words) == 1 and first % step == 0:
            return Limit(min=first, max=last, multiple_of=step if step > 1 else None)
        values += range(first, last + 1, step)[:_MOST_LISTED]
    return Limit(tuple(values))


def _folded(value: Any) -> Any:
    """Text means the same in any letter case, and whether or not a number or a boolean is in quotes."""
    if not isinstance(value, str):
        return as_choice(value)
    for number in (int, float):
        with suppress(ValueError):
            return as_choice(number(value))
    text = value.strip().lower()
    return _CONSTANTS.get(text, text)


def _is_number(value: Any) -> bool:
    return hasattr(value, "__float__") and not isinstance(value, bool) and abs(value) <= sys.float_info.max
