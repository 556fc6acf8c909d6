"""The rules of the functions that only move values about."""

from functools import partial
from typing import Any

import numpy as np

from lodcheck.backends.tape.arithmetic import Arithmetic, Back, Rule
from lodcheck.backends.tape.errors import TapeError
from lodcheck.backends.tape.graph import Patch
from lodcheck.backends.tape.reduction_rules import unbroadcast
from lodcheck.reference.lod_tensor import Array

JOINS = (np.concatenate, np.stack, np.hstack, np.vstack, np.column_stack)
_REARRANGEMENTS = (
    *(np.transpose, np.matrix_transpose, np.swapaxes, np.moveaxis, np.flip, np.flipud, np.fliplr, np.roll),
    *(np.repeat, np.tile, np.take, np.take_along_axis, np.delete, np.tril, np.triu, np.diag, np.diagonal),
    np.lib.stride_tricks.sliding_window_view,
)


def select(_: Arithmetic, a: Array, index: Any) -> tuple[Any, Back]:
    return a[index], lambda d, _: Patch(index, d)


def _reshape(function: Any, arithmetic: Arithmetic, a: Array, *args: Any, **options: Any) -> tuple[Any, Back]:
    if "order" in options or any(isinstance(arg, str) for arg in args):
        return _rearrangement(function, arithmetic, a, *args, **options)
    return function(a, *args, **options), lambda d, _: d.reshape(a.shape)


def _broadcast_to(arithmetic: Arithmetic, a: Array, shape: Any) -> tuple[Any, Back]:
    return np.broadcast_to(a, shape), lambda d, _: unbroadcast(arithmetic, d, a.shape)


def _rearrangement(
    function: Any, arithmetic: Arithmetic, a: Array, *args: Any, **options: Any
) -> tuple[Any, Back]:
    return function(a, *args, **options), _gatherer(arithmetic, a, lambda n: function(n, *args, **options))


def _gatherer(arithmetic: Arithmetic, a: Array, move: Any) -> Back:
    """Applied to the numbers of the values, `move` tells where each value of the result came from; 0 is nowhere."""

    def back(d: Array, _: int) -> Array:
        numbers = np.empty_like(a, np.intp)  # in the same layout, which some orders depend on
        numbers[...] = np.arange(1, a.size + 1).reshape(a.shape)
        sources = np.ravel(move(numbers))

        def gathered(values: Array) -> Array:
            return np.bincount(sources, values.ravel().astype(np.float64), a.size + 1)[1:].reshape(a.shape)

        copies = int(np.bincount(sources)[1:].max(initial=0))
        return (
            arithmetic.summed(gathered(d), lambda: gathered(np.abs(d)), copies) if copies > 1 else gathered(d)
        )

    return back


def _pad(
    arithmetic: Arithmetic, a: Array, pad_width: Any, mode: Any = "constant", **options: Any
) -> tuple[Any, Back]:
    if (
        mode not in ("constant", "edge", "reflect", "symmetric", "wrap")
        or options.get("reflect_type") == "odd"
    ):
        raise TapeError(
            "on the tape, numpy.pad takes only the modes that copy values",
            "join the padding with np.concatenate",
        )
    return np.pad(a, pad_width, mode, **options), _gatherer(
        arithmetic, a, lambda n: np.pad(n, pad_width, mode)
    )


def _sort(
    arithmetic: Arithmetic, a: Array, axis: Any = -1, kind: Any = None, **options: Any
) -> tuple[Any, Back]:
    def move(numbers: Array) -> Array:
        return np.take_along_axis(numbers, np.argsort(arithmetic.ranked(a), axis, stable=True), axis)

    return np.sort(a, axis, kind, **options), _gatherer(arithmetic, a, move)


def join(function: Any, options: dict[str, Any], _: Arithmetic, *parts: Any) -> tuple[Any, Back]:
    """The rule of the `JOINS`, whose operands come in a list."""
    out, axis = function(parts, **options), options.get("axis", 0)
    if function in (np.stack, np.concatenate) and axis is not None:
        before = (slice(None),) * (axis % out.ndim)
        if function is np.stack:
            return out, lambda d, k: d[(*before, k)]
        ends = np.cumsum([0, *(np.shape(part)[axis] for part in parts)])
        return out, lambda d, k: d[(*before, slice(ends[k], ends[k + 1]))]
    starts = np.cumsum([0, *map(np.size, parts)])
    numbered = [np.arange(*starts[k : k + 2]).reshape(np.shape(part)) for k, part in enumerate(parts)]
    places = np.empty(starts[-1], np.intp)
    places[function(numbered, **{name: options[name] for name in options.keys() & {"axis"}}).ravel()] = (
        np.arange(starts[-1])
    )
    return out, lambda d, k: d.take(places[numbered[k]])


RULES: dict[Any, Rule] = {
    **{function: partial(_rearrangement, function) for function in _REARRANGEMENTS},
    **{
        function: partial(_reshape, function)
        for function in (
            np.reshape,
            np.ravel,
            np.squeeze,
            np.expand_dims,
            np.atleast_1d,
            np.atleast_2d,
            np.copy,
        )
    },
    np.broadcast_to: _broadcast_to,
    np.pad: _pad,
    np.sort: _sort,
}
