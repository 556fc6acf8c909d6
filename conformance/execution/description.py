"""What a backend offers, read from its members and signatures."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lodcheck.backends.errors import BackendError, did_you_mean
from lodcheck.conformance.operators.builtin import OPERATORS
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.tolerance.rounding import DTYPES, PRECISIONS
from lodcheck.reports.model.conditions import Value

Limits = dict[str, tuple[Value, ...]]  # axis -> the values allowed on it
EMPTY_SEQUENCES = "empty_sequences"
_ASKED_WIDTHS = range(1, 4097)


@dataclass(frozen=True)
class Support:
    """How far a backend implements one operator."""

    dtypes: tuple[str, ...]
    routes: tuple[str, ...]  # to its gradients: "grad", "vjp", both or neither
    limits: Limits = field(default_factory=dict)
    backward_limits: Limits = field(default_factory=dict)


@dataclass(frozen=True)
class Description:
    info: dict[str, str]
    dtypes: tuple[str, ...]
    precision: dict[str, str]
    operators: dict[str, Support]


def implementation(backend: Any, operator: Operator) -> Any:
    """The object that holds the operator's functions, or None."""
    if not _has(backend, operator.name) and not _has(backend, f"{operator.name}_vjp"):
        try:
            return operator.compose(backend) if operator.compose else None
        except NotImplementedError:
            return None
    return backend


def describe(backend: Any) -> Description:
    """Raises `BackendError` where the backend does not follow the interface."""
    dtypes = _dtype_names(getattr(backend, "dtypes", ("float32", "float64")), "dtypes")
    declared = _checked_keys(getattr(backend, "supports", {}), "supports", OPERATORS)
    precision = _checked_keys(getattr(backend, "precision", {}), "precision", DTYPES)
    for name in precision.values():
        if name not in PRECISIONS:
            raise BackendError(f"precision names {name!r}; {did_you_mean(str(name), PRECISIONS)}")
    operators = {
        name: _support(holder, operator, dtypes, declared.get(name, {}))
        for name, operator in OPERATORS.items()
        if (holder := implementation(backend, operator)) is not None
    }
    info = backend.info() if _has(backend, "info") else {}
    info = {
        str(key): str(value) for key, value in (info if isinstance(info, Mapping) else {"info": info}).items()
    }
    return Description(info, dtypes, precision, operators)


def accepted_parameters(function: Callable[..., Any], operator: Operator, leading: int) -> list[str]:
    """The operator's keyword arguments that `function` takes, after its `leading` positional ones."""
    known = [tensor.name for tensor in operator.inputs[1:]] + list(operator.attributes)
    title = getattr(function, "__name__", operator.name)
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # a compiled function need not have a signature
        return known
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)][:leading]
    if len(positional) < leading and not any(p.kind is p.VAR_POSITIONAL for p in parameters):
        first = ", ".join(["grads", operator.inputs[0].name][-leading:])
        raise BackendError(f"{title} must take {first} by position")
    named = [
        p.name for p in parameters if p not in positional and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    for name in named:
        if name not in known:
            hint = did_you_mean(name, known) if known else f"it has only {operator.inputs[0].name}"
            raise BackendError(
                f"{title} has the parameter {name!r}, which {operator.name} does not have; {hint}"
            )
    if any(p.kind is p.VAR_KEYWORD for p in parameters):
        return known
    for name in known:
        if name not in named and name not in operator.defaults:
            raise BackendError(f"{title} lacks the parameter {name!r}, which has no default")
    return named


def _support(holder: Any, operator: Operator, dtypes: tuple[str, ...], declared: Any) -> Support:
    name = operator.name
    keys = {tensor.name: tensor.axis for tensor in operator.inputs if tensor.axis}
    keys |= {
        axis: axis for axis in (*operator.attributes, "width", "rank", "lod_depth", "dtype", EMPTY_SEQUENCES)
    }
    declared = _checked_keys(declared, f"supports[{name!r}]", keys)
    candidates = {**operator.axes, "width": _ASKED_WIDTHS, "dtype": dtypes, EMPTY_SEQUENCES: (False, True)}
    limits = {
        keys[key]: _allowed(allowed, candidates[keys[key]])
        for key, allowed in declared.items()
        if keys[key] in candidates
    }
    dtypes = tuple(dtype for dtype in dtypes if dtype in limits.get("dtype", dtypes))
    limits.pop("dtype", None)

    routes = tuple(route for route in ("grad", "vjp") if _has(holder, f"{name}_{route}"))
    forward = getattr(holder, name if _has(holder, name) else f"{name}_vjp")
    backward_limits = limits = _within_signature(limits, forward, operator, leading=1)
    for route in routes:
        function = getattr(holder, f"{name}_{route}")
        backward_limits = _within_signature(backward_limits, function, operator, 2 if route == "grad" else 1)
    return Support(dtypes, routes, limits, backward_limits)


def _within_signature(
    limits: Limits, function: Callable[..., Any], operator: Operator, leading: int
) -> Limits:
    accepted, limits = accepted_parameters(function, operator, leading), dict(limits)
    fixed = {tensor.axis: False for tensor in operator.inputs if tensor.axis and tensor.name not in accepted}
    fixed |= {name: operator.defaults[name] for name in operator.attributes if name not in accepted}
    for axis, value in fixed.items():
        limits[axis] = (value,) if value in limits.get(axis, (value,)) else ()
    return limits


def _allowed(declared: Any, candidates: Collection[Value]) -> tuple[Value, ...]:
    if callable(declared):
        return tuple(value for value in candidates if declared(value))
    if isinstance(declared, str) or not isinstance(declared, Collection):
        declared = [declared]
    if not isinstance(declared, range):
        declared = [value.lower() if isinstance(value, str) else value for value in declared]
        words = [value for value in candidates if isinstance(value, str)]
        for value in declared:
            if words and isinstance(value, str) and value not in (*words, *DTYPES):
                raise BackendError(f"supports names the value {value!r}; {did_you_mean(value, words)}")
    return tuple(value for value in candidates if value in declared)


def _dtype_names(declared: Any, where: str) -> tuple[str, ...]:
    given = [declared] if isinstance(declared, str) else declared
    names = [item if isinstance(item, str) else np.dtype(item).name for item in given]
    for name in names:
        if name not in DTYPES:
            raise BackendError(f"{where} names {name!r}; {did_you_mean(name, DTYPES)}")
    return tuple(name for name in DTYPES if name in names)


def _checked_keys(declared: Any, where: str, known: Collection[str]) -> dict[str, Any]:
    if not isinstance(declared, Mapping):
        raise BackendError(f"{where} is of type {type(declared).__name__}; expected a dict")
    for key in declared:
        if key not in known:
            raise BackendError(f"{where} has the key {key!r}; {did_you_mean(str(key), known)}")
    return dict(declared)


def _has(holder: Any, name: str) -> bool:
    return callable(getattr(holder, name, None))
