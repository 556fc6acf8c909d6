"""Reads the arguments of `operator`. Whatever is wrong with them raises `Refusal`."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import product
from numbers import Integral, Real
from typing import Any

import numpy as np

from lodcheck.backends.errors import did_you_mean
from lodcheck.backends.interface import ROUTES
from lodcheck.backends.limits import as_argument, as_choice, read_limit
from lodcheck.conformance.cases.domain import ASKED_SIZES, LARGEST_SIZE, sizes_within
from lodcheck.conformance.cases.features import (
    HAS_STATE,
    NON_FINITE,
    ZERO_ROW,
    length_features,
    range_features,
)
from lodcheck.conformance.operators.declaration import Axes
from lodcheck.reference.signature import (
    EMPTY_SEQUENCES,
    Scope,
    Signature,
    Tensor,
    python_signature,
    read_signature,
)
from lodcheck.reference.sizes import names_in, solved, value_of
from lodcheck.reports.model.conditions import Value

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,59}")
_KEYWORDS = ("define", "grads", "checks", "timeout")  # of `assert_conforms`, beside an operator's arguments
# What else a case is described by, in `make_case`, in conditions and in `supports`.
_FEATURES = (
    *("op", "dtype", "check", "lengths", "seed", "allow_empty", "values", "upstream", "upstream_values"),
    *(
        "lod_depth",
        EMPTY_SEQUENCES,
        *NON_FINITE,
        ZERO_ROW,
        HAS_STATE,
        *length_features([]),
        *range_features("", []),
    ),
)
_MEMBERS = ("dtypes", "supports", "precision", "info", "to_device", "to_host", "synchronize")  # of a backend


class Refusal(Exception):
    """A declaration is wrong. The arguments are the problem and its remedy."""


def signature_of(function: Callable[..., Any], inputs: Any, outputs: Any) -> Signature:
    name = getattr(function, "__name__", "")
    if not _NAME.fullmatch(name) or name in _MEMBERS or name.endswith(tuple(filter(None, ROUTES.values()))):
        raise Refusal(
            f"An operator cannot be called {name!r}.",
            "Name it as its kernel is named, with letters, digits and _, and without _grad or _vjp at the end.",
        )
    inputs, outputs = _tensors("inputs", inputs), _tensors("outputs", outputs)
    parameters = python_signature(function).parameters
    for parameter in parameters.values():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise Refusal(
                f"The parameter {parameter} cannot be given by name.", "List each input and attribute."
            )
        if (
            parameter.name in inputs
            and parameter.default is not None
            and parameter.default is not parameter.empty
        ):
            raise Refusal(
                f"The input {parameter.name} has a default.", "Give it None, which makes it optional."
            )
    for key in inputs.keys() - parameters.keys():
        raise Refusal(
            f"inputs names {key!r}, which is no parameter of {name};", did_you_mean(key, parameters)
        )
    for key in inputs.keys() & outputs.keys():
        raise Refusal(
            f"{key!r} is both an input and an output.", f"Give the output its own name, such as new_{key}."
        )
    inputs = {key: inputs[key] for key in parameters if key in inputs}
    signature = read_signature(function, *_with_first_lod_unnamed(inputs, outputs))
    _check_roles(signature)
    return signature


def attribute_values(signature: Signature, given: Any) -> dict[str, tuple[Value, ...]]:
    """Each attribute's values, with the default first. A parameter that is not listed stays at its default."""
    given = _table("attributes", given, signature.attributes, "parameter other than an input")
    axes = {}
    for name in signature.attributes:
        if name not in given and signature.defaults.get(name, ()) == ():
            raise Refusal(
                f"The parameter {name} is not declared, and has no default.",
                f"Add it to inputs, or give its values: attributes={{{name!r}: [...]}}.",
            )
        values = _values(name, given.get(name, [signature.defaults.get(name)]))
        default = as_choice(signature.defaults.get(name, ...))
        axes[name] = tuple(sorted(values, key=lambda value: value != default))
    return axes


def real_values(signature: Signature, given: Any) -> dict[str, tuple[Value, ...]]:
    known = [*signature.size_names, *signature.attributes]
    axes = {
        name: _values(name, own)
        for name, own in _table("real_values", given, known, "size or attribute").items()
    }
    for size in axes.keys() & set(signature.size_names):
        if not all(type(value) is int and 1 <= value <= LARGEST_SIZE for value in axes[size]):
            raise Refusal(
                f"real_values[{size!r}] is {axes[size]!r:.60}.", f"Sizes run from 1 to {LARGEST_SIZE:,}."
            )
    return axes


def _values(name: str, listed: Any) -> tuple[Value, ...]:
    listed = list(listed) if isinstance(listed, Iterable) and not isinstance(listed, str) else [listed]
    values = [value.item() if isinstance(value, np.generic) else value for value in listed]
    if not values or not all(map(_is_plain, values)):
        raise Refusal(
            f"The attribute {name} has the values {values!r:.80}.",
            "Give one or more of: booleans, None, numbers other than NaN, words without spaces, tuples of integers.",
        )
    return tuple(dict.fromkeys(map(as_choice, values)))


def size_limits(signature: Signature, given: Any) -> dict[str, tuple[Value, ...]]:
    limits: dict[str, tuple[Value, ...]] = {}
    for name, values in _table(
        "sizes", given, signature.size_names, "size in the inputs' dimensions"
    ).items():
        try:
            limits[name] = sizes_within(read_limit(values).among(ASKED_SIZES))
        except ValueError as error:
            raise Refusal(f"sizes[{name!r}] is {values!r:.60};", str(error)) from None
        if not limits[name]:
            raise Refusal(f"sizes[{name!r}] allows nothing.", f"Sizes run from 1 to {LARGEST_SIZE:,}.")
    return limits


def size_pairs(signature: Signature, given: Any) -> tuple[tuple[str, str], ...]:
    pairs = _table("equal_sizes", given, signature.size_names, "size in the inputs' dimensions")
    for size, other in pairs.items():
        if other not in signature.size_names or other in pairs:
            raise Refusal(
                f"equal_sizes[{size!r}] is {other!r:.60}.", "Give another size, which is no key here."
            )
    return tuple(pairs.items())


def functions(what: str, given: Any) -> Mapping[str, Callable[..., Any]]:
    if not isinstance(given, Mapping | None) or not all(map(callable, (given or {}).values())):
        raise Refusal(f"{what} is {given!r:.60}.", "Give a dict from descriptions to functions.")
    return given or {}


def check_names(signature: Signature, axes: Iterable[str]) -> None:
    """Refuses names that clash in any letter case, since files and flags ignore that."""
    choices = [*axes, *(tensor.name for tensor in signature.inputs if tensor.optional)]
    counts = Counter(name.lower() for name in (*choices, *_FEATURES))
    for name in (*signature.tensors, *signature.attributes, *signature.size_names, *signature.other_lods):
        if not _NAME.fullmatch(name):
            raise Refusal(
                f"{name!r} cannot be a name here.", "Begin with a letter, and use letters, digits and _."
            )
    for name in (*signature.tensors, *choices):
        if name in _KEYWORDS or (name in choices and counts[name.lower()] > 1) or name in ("all", "returned"):
            raise Refusal(f"The name {name!r} already means something in a case.", "Rename it.")


def check_dimensions(signature: Signature, attributes: Axes, sizes: Axes) -> None:
    """At the lowest and highest values, every dimension is a count, and a call's shapes show every size."""
    dims = [
        (tensor, dim)
        for tensor in signature.tensors.values()
        for dim in (*tensor.dims, *_named_bounds(tensor))
    ]
    for tensor, name in ((tensor, name) for tensor, dim in dims for name in names_in(dim)):
        if name not in sizes and not all(type(value) is int for value in attributes.get(name, [None])):
            raise Refusal(
                f"{tensor.name} names {name!r}, which is neither an input's size nor an attribute of whole numbers.",
                f"A kernel could not know it. Make it one: attributes={{{name!r}: [...]}}.",
            )
    used = {
        name: values
        for name, values in {**attributes, **sizes}.items()
        if any(name in names_in(d) for _, d in dims)
    }
    for corner in product(*({values[0], *values[1:2], values[-1]} for values in used.values())):
        _check_corner(signature, dict(zip(used, corner, strict=True)))


def _check_corner(signature: Signature, values: dict[str, Any]) -> None:
    where = ", ".join(f"{name} = {value}" for name, value in values.items())
    for tensor in signature.tensors.values():
        low, high = [value_of(bound, values) for bound in _named_bounds(tensor)] or (0, 0)
        if low > high or any(value_of(dim, values) < 0 for dim in tensor.dims):
            problem = f"{tensor.name} has a negative dimension or an empty range at {where}."
            raise Refusal(problem, "Narrow the size, as in sizes={'W': range(2, 9)}.")
    required = [
        dim
        for tensor in signature.inputs
        if not tensor.optional
        for dim in tensor.dims[: -1 if tensor.last_optional else None]
        if names_in(dim)
    ]
    known = {name: value for name, value in values.items() if name in signature.attributes}
    shown = solved([(dim, value_of(dim, values)) for dim in required], known)
    for name in signature.size_names:
        needed = any(name in names_in(dim) for tensor in signature.outputs for dim in tensor.dims)
        if shown.get(name) != values[name] and (needed or any(name in names_in(dim) for dim in required)):
            raise Refusal(
                f"The size {name} does not follow from the shapes of the required inputs, at {where}.",
                f"Give it an axis of its own, or make it an attribute: attributes={{{name!r}: [...]}}.",
            )


def _named_bounds(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.within if tensor.integer and tensor.within and not any(map(_is_open, tensor.within)) else ()


def _is_open(bound: Any) -> bool:
    return bound in (math.inf, -math.inf)


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | str) and as_argument(as_choice(value)) != value:
        return False
    if isinstance(value, tuple):
        return True
    if isinstance(value, str):
        return len(value.split()) == 1 and value == value.strip() and value.isprintable()
    return value is None or (isinstance(value, int | float) and not math.isnan(value))


def _table(what: str, given: Any, known: Iterable[str], kind: str) -> Mapping[str, Any]:
    if not isinstance(given, Mapping | None):
        raise Refusal(f"{what} is {given!r:.60}.", "Give a dict from names to their values.")
    for name in (given or {}).keys() - set(known):
        raise Refusal(
            f"{what} names {name!r}, which is no {kind};", did_you_mean(str(name), known) if known else ""
        )
    return given or {}


def _tensors(what: str, given: Any) -> dict[str, Tensor]:
    if not (
        given and isinstance(given, Mapping) and all(isinstance(each, Tensor) for each in given.values())
    ):
        raise Refusal(
            f"{what} is {given!r:.60}.",
            "Give a dict from names to Rows(...), PerSequence(...) or Shared(...).",
        )
    return {str(name): _tensor(name, tensor, what == "inputs") for name, tensor in given.items()}


def _tensor(name: str, tensor: Tensor, is_input: bool) -> Tensor:
    try:
        for dim in tensor.dims:
            if not (isinstance(dim, str) or (isinstance(dim, Integral) and not isinstance(dim, bool))):
                raise ValueError(f"{dim!r} is no number or name")
            names_in(dim if isinstance(dim, str) else 0)
    except ValueError as error:
        raise Refusal(
            f"In the dimensions of {name}, {error}.", 'Write them as in Rows("H", "2*D", 3).'
        ) from None
    if tensor.last_optional and not (is_input and str(tensor.dims[-1]).isidentifier()):
        raise Refusal(
            f"The last axis of {name} is optional.", 'Only an input\'s can be, by name: Rows("H", ["K"]).'
        )
    if not isinstance(tensor.lod, str):
        raise Refusal(f"The lod of {name} is {tensor.lod!r}.", 'Give a name, such as lod="keys".')
    dims = tuple(dim.strip() if isinstance(dim, str) else int(dim) for dim in tensor.dims)
    return tensor.but(dims=dims, within=_bounds(name, tensor, is_input))


def _bounds(name: str, tensor: Tensor, is_input: bool) -> tuple[Any, Any] | None:
    pair = tuple(tensor.within) if isinstance(tensor.within, tuple | list) else ()
    if tensor.integer and is_input:
        try:
            if len(pair) == 2 and all(isinstance(bound, Integral) or names_in(bound) for bound in pair):
                return pair[0], pair[1]
        except ValueError:
            pass
        raise Refusal(
            f"The integers of {name} need a range.", 'Give the lowest and the highest: within=(0, "V-1").'
        )
    if tensor.within is None or tensor.integer:
        return None
    if len(pair) == 2 and all(isinstance(bound, Real | None) for bound in pair):
        low, high = (
            float(end if bound is None else bound)
            for bound, end in zip(pair, (-math.inf, math.inf), strict=True)
        )
        if low < high:
            return None if _is_open(low) and _is_open(high) else (low, high)
    raise Refusal(
        f"{name} has within={tensor.within!r:.60}.", "Give (lowest, highest), with None for an open side."
    )


def _with_first_lod_unnamed(*groups: dict[str, Tensor]) -> tuple[Any, Any]:
    """A case's lengths are those of its first ragged input."""
    ragged = {name: tensor for name, tensor in groups[0].items() if tensor.scope is Scope.ROWS}
    if not ragged:
        return groups[0], groups[1]
    first = next(iter(ragged.values())).lod
    names = {"": next((name for name, tensor in ragged.items() if not tensor.lod), ""), first: ""}
    inputs, outputs = (
        {key: t.but(lod=names.get(t.lod, t.lod)) if t.scope is Scope.ROWS else t for key, t in group.items()}
        for group in groups
    )
    return inputs, outputs


def _check_roles(signature: Signature) -> None:
    for tensor in (signature.inputs[0], *map(signature.leader, ("", *signature.other_lods))):
        if tensor.optional:
            raise Refusal(
                f"{tensor.name} cannot be optional.",
                "The first input, and the first of each LoD, are needed.",
            )
    scopes = {tensor.scope for tensor in signature.inputs}
    if scopes == {Scope.SEQUENCES, Scope.SHARED} and signature.inputs[0].scope is Scope.SHARED:
        raise Refusal(
            f"The first input, {signature.inputs[0].name}, is Shared.", "Put a PerSequence one first."
        )
    has_floats = any(not tensor.integer and not tensor.optional for tensor in signature.inputs)
    for tensor in signature.outputs:
        if tensor.scope not in scopes | {Scope.SHARED} and Scope.ROWS not in scopes:
            raise Refusal(
                f"The output {tensor.name} has {tensor.scope.value}, and no input is ragged.",
                "Declare an input as Rows(...), or the output as the inputs are.",
            )
        if tensor.scope is Scope.SHARED and scopes != {Scope.SHARED}:
            problem = f"The output {tensor.name} is Shared, and a definition sees only one sequence."
            raise Refusal(problem, "Return each sequence's part as PerSequence(...).")
        if tensor.lod not in ("", *signature.other_lods):
            raise Refusal(
                f"No input has the lod {tensor.lod!r} of {tensor.name}.",
                "An output has the rows of an input.",
            )
        if not tensor.integer and not has_floats:
            problem = f"The output {tensor.name} holds floats, and no required input does."
            raise Refusal(problem, "A kernel could not know the dtype. Add a float input, such as a table.")
