"""Dataclasses to and from strict JSON values. msgspec checks them against their annotations."""

import json
import re
from typing import Any

import msgspec

# Strict JSON has no non-finite numbers.
_NON_FINITE = {"NaN": "nan", "Infinity": "inf", "-Infinity": "-inf"}
_EXPECTED = {
    "bool": "true or false",
    "int": "an integer",
    "float": "a number",
    "str": "text",
    "array": "a list",
    "object": "an object",
}
_ANY_KEY = "..."  # msgspec's paths leave out the keys of a dict


class RecordError(ValueError):
    """A value does not have the shape of its record."""


def to_json(value: Any) -> Any:
    plain = msgspec.to_builtins(value, enc_hook=lambda numpy_scalar: numpy_scalar.item())
    return json.loads(json.dumps(plain), parse_constant=_NON_FINITE.__getitem__)


def from_json(kind: Any, value: Any) -> Any:
    """`value` as a `kind`. Unknown keys are ignored, and a field with a default may be missing."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        cause, path = re.split(r" - at `\$([^ ]*)`$|$", str(error), maxsplit=1)[:2]
    except UnicodeEncodeError as error:
        raise RecordError(f"{error.object!r:.60} is not valid Unicode") from None
    steps = re.findall(r"\w+|\.\.\.", path or "")
    # Only msgspec knows where "nan" is a number and where it is text. Each such field takes one more try.
    if cause.startswith("Expected `float") and (mended := _with_numbers(value, steps)) != value:
        return from_json(kind, mended)
    raise RecordError(_in_words(cause, value, steps).lstrip("."))


def _with_numbers(value: Any, steps: list[str]) -> Any:
    """With the non-finite numbers at this path read, in every item of the lists on the way."""
    if not steps:
        return float(value) if value in _NON_FINITE.values() else value
    if isinstance(value, list):
        return [_with_numbers(item, steps[1:]) for item in value]
    if isinstance(value, dict):
        keys = value.keys() if steps[0] == _ANY_KEY else value.keys() & steps[:1]
        return value | {key: _with_numbers(value[key], steps[1:]) for key in keys}
    return value


def _in_words(cause: str, value: Any, steps: list[str]) -> str:
    """msgspec's cause with the wrong value, which it leaves out."""
    where = ""
    for step in steps:
        if step == _ANY_KEY:
            return f"{where} holds a wrong value: {cause}"
        where += f"[{step}]" if step.isdigit() else f".{step}"
        value = value[int(step) if step.isdigit() else step]
    if missing := re.fullmatch("Object missing required field `(.*)`", cause):
        return f"{where}.{missing[1]} is missing"
    if wrong := re.match(r"Expected `(.*?)(?: \| null)?`", cause):
        return f"{where} is {value!r:.60}; expected {_EXPECTED.get(wrong[1], 'a single value')}"
    return f"{where} is {value!r:.60}: {cause:.60}"
