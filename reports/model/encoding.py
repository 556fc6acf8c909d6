"""Dataclasses to and from strict JSON values, checked against their annotations."""

import dataclasses
import math
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

# Strict JSON has no non-finite numbers.
_NON_FINITE = ("nan", "inf", "-inf")
_NAMES = {bool: "true or false", int: "an integer", float: "a number", str: "text", NoneType: "null"}
_SCALARS = frozenset(_NAMES)


class RecordError(ValueError):
    """A value does not have the shape of its record."""


def to_json(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: to_json(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value


def from_json(kind: Any, value: Any, where: str = "") -> Any:
    """`value` as a `kind`. Unknown keys are ignored, and a field with a default may be missing."""
    if type(value) is kind:
        return value
    if kind is float and (type(value) is int or value in _NON_FINITE):
        return float(str(value))
    origin, parts, as_they_are = _shape(kind)
    if origin in (list, tuple) and isinstance(value, list):
        if as_they_are.issuperset(map(type, value)):
            return origin(value)
        return origin(from_json(parts[0], item, f"{where}[{n}]") for n, item in enumerate(value))
    if origin is dict and isinstance(value, dict):
        if as_they_are.issuperset(map(type, value.values())):
            return value
        return {key: from_json(parts[1], item, f"{where}.{key}") for key, item in value.items()}
    if origin is UnionType:
        if type(value) in as_they_are:
            return value
        if len(parts) == 1:
            return from_json(parts[0], value, where)
    elif origin is Literal and value in parts:
        return value
    elif dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _record(kind, value, where)
    raise RecordError(f"{where.lstrip('.')} is {value!r:.60}; expected {_expectation(kind)}")


@cache
def _shape(kind: Any) -> tuple[Any, tuple[Any, ...], frozenset[Any]]:
    """An annotation's origin and parts, and the types that it, or a container's item, takes unchanged."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return UnionType, tuple(part for part in parts if part is not NoneType), frozenset(parts) & _SCALARS
    if origin in (list, tuple, dict):
        item = parts[origin is dict]
        item_origin, _, scalars = _shape(item)
        return origin, parts, scalars if item_origin is UnionType else _SCALARS & {item}
    return origin, parts, frozenset()


def _record(kind: Any, value: dict[str, Any], where: str) -> Any:
    members = {}
    for name, annotation, required in _fields(kind):
        if name in value:
            item = value[name]
            members[name] = (
                item if type(item) is annotation else from_json(annotation, item, f"{where}.{name}")
            )
        elif required:
            raise RecordError(f"{where}.{name} is missing".lstrip("."))
    return kind(**members)


@cache
def _fields(kind: Any) -> list[tuple[str, Any, bool]]:
    hints = get_type_hints(kind)
    return [
        (field.name, hints[field.name], field.default is field.default_factory is dataclasses.MISSING)
        for field in dataclasses.fields(kind)
    ]


def _expectation(kind: Any) -> str:
    origin = get_origin(kind)
    if origin is Literal:
        return f"one of {', '.join(get_args(kind))}"
    if origin in (Union, UnionType):
        return "a single value"
    return "a list" if origin in (list, tuple) else _NAMES.get(kind, "an object")
