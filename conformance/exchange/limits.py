"""A kernel's domain, from the command line: what `supports` is to a Python backend."""

import re
from collections.abc import Sequence

from lodcheck.backends.errors import did_you_mean
from lodcheck.conformance.errors import UsageError
from lodcheck.conformance.execution.description import EMPTY_SEQUENCES, Limits
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reports.model.conditions import Value

WIDEST = 4096
_WIDTHS = re.compile(r"(\d{1,9})(?:\.\.(\d{1,9})(?::([1-9]\d{0,8}))?)?")


def word(value: Value) -> str:
    """A value as the manifest and the command line spell it: sum, 1.5, true, none."""
    return str(value).lower()


def parse_limits(given: Sequence[str], operators: Sequence[Operator]) -> dict[str, Limits]:
    """Operator -> its limits. Each `KEY=VALUE,...` applies to the operators that have that key."""
    keys = {operator.name: _keys(operator) for operator in operators}
    limits: dict[str, Limits] = {name: {} for name in keys}
    for limit in given:
        key, _, listed = (part.strip() for part in limit.lower().partition("="))
        if not listed:
            raise UsageError(f"--limit is {limit!r}; expected KEY=VALUE,..., such as pool_type=sum,max")
        holders = {name: own[key] for name, own in keys.items() if key in own}
        if not holders:
            known = dict.fromkeys(each for own in keys.values() for each in own)
            raise UsageError(f"--limit: no chosen operator has {key!r}; {did_you_mean(key, known)}")
        candidates = list(dict.fromkeys(value for _, values in holders.values() for value in values))
        words = [each.strip() for each in listed.split(",")]
        allowed = _widths(words) if key == "width" else [_value(key, each, candidates) for each in words]
        for name, (axis, _) in holders.items():
            limits[name][axis] = (*limits[name].get(axis, ()), *allowed)
    for own in limits.values():
        if "width" in own:
            own["width"] = tuple(filter(set(own["width"]).__contains__, range(1, WIDEST + 1)))
    return limits


def _keys(operator: Operator) -> dict[str, tuple[str, tuple[Value, ...]]]:
    """Key -> its axis, and the values that the search draws on it."""
    keys = {axis: (axis, values) for axis, values in operator.axes.items() if axis != "values"}
    keys |= {tensor.name: keys[tensor.axis] for tensor in operator.inputs if tensor.axis}
    return keys | {EMPTY_SEQUENCES: (EMPTY_SEQUENCES, (False, True))}


def _value(key: str, text: str, candidates: list[Value]) -> Value:
    for value in candidates:
        if text == word(value) or (isinstance(value, float) and text == f"{value:g}"):
            return value
    raise UsageError(f"--limit: {key} is never {text!r}; expected one of {', '.join(map(word, candidates))}")


def _widths(words: list[str]) -> list[Value]:
    widths: list[Value] = []
    for text in words:
        match = _WIDTHS.fullmatch(text)
        if not match or not 1 <= int(match[1]) <= min(int(match[2] or match[1]), WIDEST):
            raise UsageError(
                f"--limit: width is {text!r}; expected N, FIRST..LAST or FIRST..LAST:STEP, from 1 to {WIDEST}"
            )
        widths += range(int(match[1]), min(int(match[2] or match[1]), WIDEST) + 1, int(match[3] or 1))
    return widths
