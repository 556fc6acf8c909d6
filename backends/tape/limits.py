"""A call against what a backend declares in `dtypes` and `supports`. Outside that, a kernel may do anything."""

from collections.abc import Collection, Mapping
from typing import Any

from lodcheck.backends.tape.operators import OPERATORS
from lodcheck.reference.lod_tensor import LoDTensor, rows_of


def unsupported(backend: Any, op: str, arguments: Mapping[str, Any], dtype: str) -> str | None:
    """What the backend would need to have for this call, if it has ruled the call out."""
    if dtype not in getattr(backend, "dtypes", ("float32", "float64")):
        return f"{dtype} {op}"
    if declared := getattr(backend, "supports", {}).get(op):
        for key, value in _facts(op, arguments, dtype).items():
            if key in declared and not _allows(declared[key], value):
                return f"{op} with {key}={value!r}"
    return None


def _facts(op: str, arguments: Mapping[str, Any], dtype: str) -> dict[str, Any]:
    operator, first = OPERATORS[op], next(iter(arguments.values()))
    given = {name: arguments[name] is not None for name in (*operator.floats, *operator.others)}
    lengths = [value.lengths for value in arguments.values() if isinstance(value, LoDTensor)]
    facts = {
        "dtype": dtype,
        "width": operator.width(arguments),
        "rank": len(rows_of(first).shape),
        "lod_depth": len(getattr(first, "lod", ())),
    }
    if any(0 in level for level in lengths):
        facts["empty_sequences"] = True
    return dict(arguments) | given | facts


def _allows(allowed: Any, value: Any) -> bool:
    if callable(allowed):
        return bool(allowed(_folded(value)))
    choices = allowed if isinstance(allowed, Collection) and not isinstance(allowed, str) else [allowed]
    return _folded(value) in map(_folded, choices)


def _folded(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value
