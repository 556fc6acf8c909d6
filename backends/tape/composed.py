"""The numpy functions that are made of others, and so need no derivative of their own."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from lodcheck.backends.tape.errors import TapeError


def _array(value: Any) -> Any:
    return value if hasattr(value, "shape") else np.asarray(value)


def _split(function: Any, ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    before = (slice(None),) * (axis % ary.ndim)
    parts = function(np.arange(ary.shape[axis]), np.asarray(indices_or_sections)[()])
    return [ary[(*before, slice(part[0], part[-1] + 1) if len(part) else slice(0))] for part in parts]


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for limit, bound in ((np.maximum, a_min), (np.maximum, min), (np.minimum, a_max), (np.minimum, max)):
        a = a if bound is None else limit(a, bound)
    return a


def _var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: Any = None,
) -> Any:
    spread = np.square(a - a.mean(axis, dtype, keepdims=True)).mean(axis, keepdims=keepdims)
    if ddof := ddof if correction is None else correction:
        count = a.size / max(spread.size, 1)
        return spread * (count / (count - ddof) if count > ddof else math.inf)
    return spread


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    axes = x.ndim if axis is None else np.size(axis)
    if ord not in (None, "fro") and axes != 1:
        raise TapeError(
            "on the tape, the only norm of a matrix is Frobenius's", "give one axis, or write the norm out"
        )
    return _vector_norm(x, axis=axis, keepdims=keepdims, ord=2 if ord in (None, "fro") else ord)


def _vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    if ord == np.inf:
        return abs(x).max(axis, keepdims=keepdims, initial=0)
    if ord == -np.inf:
        return abs(x).min(axis, keepdims=keepdims)
    if ord == 0:
        return (x != 0).sum(axis, x.dtype, keepdims=keepdims)
    if ord == 1:
        return abs(x).sum(axis, keepdims=keepdims)
    total = (np.square(x) if ord == 2 else abs(x) ** ord).sum(axis, keepdims=keepdims)
    zero = total == 0  # where the root's slope is infinite, and the norm's is taken to be 0
    safe = np.where(zero, 1, total)
    return np.where(zero, 0, np.sqrt(safe) if ord == 2 else safe ** (1 / ord))


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = _array(a), _array(b)
    of_a, of_b = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    of_a, of_b = normalize_axis_tuple(of_a, a.ndim), normalize_axis_tuple(of_b, b.ndim)
    if [a.shape[k] for k in of_a] != [b.shape[k] for k in of_b]:
        raise ValueError(f"tensordot cannot sum axes {of_a} of shape {a.shape} with axes {of_b} of {b.shape}")
    a = np.moveaxis(a, of_a, range(-len(of_a), 0))
    b = np.moveaxis(b, of_b, range(len(of_b)))
    rows, terms, columns = a.shape[: a.ndim - len(of_a)], b.shape[: len(of_b)], b.shape[len(of_b) :]
    product = a.reshape(math.prod(rows), math.prod(terms)) @ b.reshape(math.prod(terms), math.prod(columns))
    return product.reshape((*rows, *columns))


def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a = _array(a)
    before, edge = (slice(None),) * (axis % a.ndim), list(a.shape)
    edge[axis] = 1
    parts = [part for part in (prepend, a, append) if part is not None]
    if n and len(parts) > 1:
        a = np.concatenate([part if np.ndim(part) else np.broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        a = a[(*before, slice(1, None))] - a[(*before, slice(-1))]
    return a


def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    return np.concatenate([arr, values], axis)


def _full_like(a: Any, fill_value: Any, *args: Any, **options: Any) -> Any:
    blank = np.zeros_like(a, *args, **options)
    return np.where(np.ones(blank.shape, bool), fill_value, blank).astype(blank.dtype)


def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return np.mean(a, axis, keepdims=keepdims)
    a, weights = _array(a), _array(weights)
    if weights.shape != a.shape:
        weights = np.moveaxis(weights.reshape(-1, *[1] * (a.ndim - 1)), 0, axis)
    return (a * weights).sum(axis, keepdims=keepdims) / weights.sum(axis, keepdims=keepdims)


def _trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return np.diagonal(a, offset, axis1, axis2).sum(-1)


def _outer(function: Any, a: Any, b: Any) -> Any:
    return function(_array(a)[(..., *[None] * np.ndim(b))], b)


def _from_first_axis(function: Any, a: Any, axis: Any = 0, *args: Any, **options: Any) -> Any:
    return function(a, axis, *args, **options)


COMPOSED: dict[Any, Callable[..., Any]] = {
    np.split: partial(_split, np.split),
    np.array_split: partial(_split, np.array_split),
    np.append: _append,
    np.clip: _clip,
    np.var: _var,
    np.std: lambda *args, **options: np.sqrt(_var(*args, **options)),
    np.average: _average,
    np.linalg.norm: _norm,
    np.linalg.vector_norm: _vector_norm,
    np.outer: lambda a, b: np.ravel(a)[:, None] * np.ravel(b),
    np.inner: lambda a, b: _tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else a * b,
    np.vecdot: lambda a, b, axis=-1: (np.moveaxis(a, axis, -1) * np.moveaxis(b, axis, -1)).sum(-1),
    np.tensordot: _tensordot,
    np.trace: _trace,
    np.diff: _diff,
    np.full_like: _full_like,
    np.astype: lambda x, dtype, copy=True: x.astype(dtype),
    **{function.outer: partial(_outer, function) for function in (np.add, np.subtract, np.multiply)},
    np.add.reduce: partial(_from_first_axis, np.sum),
    np.multiply.reduce: partial(_from_first_axis, np.prod),
    np.maximum.reduce: partial(_from_first_axis, np.max),
    np.minimum.reduce: partial(_from_first_axis, np.min),
    np.add.accumulate: partial(_from_first_axis, np.cumsum),
    np.multiply.accumulate: partial(_from_first_axis, np.cumprod),
}
