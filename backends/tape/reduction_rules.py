"""The rules of the functions that combine the elements along an axis."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from lodcheck.backends.tape.arithmetic import Arithmetic, Back, Rule
from lodcheck.reference.arguments import Shape
from lodcheck.reference.lod_tensor import Array


def total(arithmetic: Arithmetic, a: Array, axis: Any, dtype: Any = None) -> Any:
    """The sum, with the axis kept."""
    kept = np.add.reduce(a, axis, dtype, keepdims=True)
    if a.size <= kept.size:
        return kept
    return arithmetic.summed(kept, lambda: np.add.reduce(np.abs(a), axis, keepdims=True), a.size // kept.size)


def unbroadcast(arithmetic: Arithmetic, gradient: Array, shape: Shape) -> Array:
    if gradient.shape == shape:
        return gradient
    extra = gradient.ndim - len(shape)
    spread = (*range(extra), *(extra + axis for axis, size in enumerate(shape) if size == 1))
    summed: Array = total(arithmetic, gradient, spread).reshape(shape)
    return summed


def _reduced(kept: Any, axis: Any, keepdims: bool) -> Any:
    return kept if keepdims else kept.squeeze(axis)


def _sum(
    arithmetic: Arithmetic,
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> tuple[Any, Back]:
    kept = total(arithmetic, a if where is True else np.where(where, a, 0), axis, dtype)
    if initial is not None:
        kept = arithmetic.rounded(kept + initial)
    return _reduced(kept, axis, keepdims), lambda d, _: np.where(
        np.broadcast_to(where, a.shape), d.reshape(kept.shape), 0
    )


def _mean(
    arithmetic: Arithmetic, a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False
) -> tuple[Any, Back]:
    # numpy warns of an empty mean.
    kept = (
        np.mean(a, axis, dtype, keepdims=True) if a.size else np.sum(a, axis, dtype, keepdims=True) * np.nan
    )
    terms = a.size // max(kept.size, 1)
    if terms:
        kept = arithmetic.summed(kept, lambda: np.mean(np.abs(a), axis, keepdims=True), terms)

    def back(d: Array, _: int) -> Array:
        return np.full(a.shape, arithmetic.rounded(d.reshape(kept.shape) * (1 / max(terms, 1))))

    return _reduced(kept, axis, keepdims), back


def _extreme(
    function: Any,
    arithmetic: Arithmetic,
    a: Array,
    axis: Any = None,
    *,
    keepdims: bool = False,
    **options: Any,
) -> tuple[Any, Back]:
    kept = function(a, axis, keepdims=True, **options)

    def back(d: Array, _: int) -> Array:
        tied = arithmetic.winners(a, kept, axis) & options.get("where", True) & arithmetic.passes_extremes
        # Where `initial` wins, no element does.
        return np.where(tied, d.reshape(kept.shape) / np.maximum(tied.sum(axis, keepdims=True), 1), 0)

    return _reduced(kept, axis, keepdims), back


def _log_sum_exp(
    arithmetic: Arithmetic, a: Array, axis: Any = 0, *, keepdims: bool = False, **options: Any
) -> tuple[Any, Back]:
    kept = np.logaddexp.reduce(a, axis, keepdims=True, **options)
    kept = _as_logarithm(arithmetic, kept, a.size // max(kept.size, 1))
    return _reduced(kept, axis, keepdims), lambda d, _: arithmetic.rounded(
        np.where(options.get("where", True), d.reshape(kept.shape) * share(a, kept), 0)
    )


def _as_logarithm(arithmetic: Arithmetic, values: Any, terms: int) -> Any:
    """The relative error of a sum is an absolute one of its logarithm."""
    error = arithmetic.summed(np.ones_like(values), lambda: 1.0, terms) - 1
    return arithmetic.summed(values + error, lambda: 0.0, terms)


def share(a: Any, of: Any) -> Any:
    """exp(a - of). A term of -inf has no share, even of a total of -inf."""
    return np.where(a == -np.inf, 0.0, np.exp(a - np.where(of == -np.inf, 0.0, of)))


def _prod(
    arithmetic: Arithmetic,
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = 1,
) -> tuple[Any, Back]:
    axes = tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)
    terms = math.prod(a.shape[k] for k in axes)
    kept = arithmetic.summed(np.prod(a, axis, dtype, keepdims=True, initial=initial), lambda: 0.0, terms)

    def back(d: Array, _: int) -> Array:
        # The product of the others, without a division, so that a zero does no harm.
        front = np.moveaxis(a, axes, range(len(axes)))
        rows = front.reshape(terms, *front.shape[len(axes) :])
        others = _before(np.cumprod(rows, 0)) * _before(np.cumprod(rows[::-1], 0))[::-1]
        others = np.moveaxis(others.reshape(front.shape), range(len(axes)), axes)
        gradient: Array = arithmetic.summed(d.reshape(kept.shape) * others * initial, lambda: 0.0, terms)
        return gradient

    return _reduced(kept, axis, keepdims), back


def _before(products: Array) -> Array:
    return np.concatenate([np.ones_like(products[:1]), products[:-1]])


def _along(scan: Callable[..., tuple[Any, Back]], default_axis: int | None) -> Rule:
    """The rule of a scan along any axis, from that along the first."""

    def rule(
        arithmetic: Arithmetic, a: Array, axis: Any = default_axis, dtype: Any = None
    ) -> tuple[Any, Back]:
        rows = a.ravel() if axis is None else a.swapaxes(0, axis)
        out, back = scan(arithmetic, rows if dtype is None else rows.astype(dtype))
        axis = axis or 0
        return out.swapaxes(
            0, axis
        ), lambda d, k: back(d.swapaxes(0, axis), k).swapaxes(0, axis).reshape(a.shape)

    return rule


def _running_sum(arithmetic: Arithmetic, a: Array) -> Any:
    return arithmetic.summed(np.cumsum(a, 0), lambda: np.cumsum(np.abs(a), 0), len(a))


def _cumsum(arithmetic: Arithmetic, a: Array) -> tuple[Any, Back]:
    return _running_sum(arithmetic, a), lambda d, _: _running_sum(arithmetic, d[::-1])[::-1]


def _cumprod(arithmetic: Arithmetic, a: Array) -> tuple[Any, Back]:
    out = arithmetic.summed(np.cumprod(a, 0), lambda: 0.0, len(a))
    return out, lambda d, _: arithmetic.rounded(_before(out) * _carried_back(arithmetic, d, a[1:]))


def _log_cumsum_exp(arithmetic: Arithmetic, a: Array) -> tuple[Any, Back]:
    out = _as_logarithm(arithmetic, np.logaddexp.accumulate(a, 0), len(a))
    return out, lambda d, _: arithmetic.rounded(
        share(a, out) * _carried_back(arithmetic, d, share(out[:-1], out[1:]))
    )


def _carried_back(arithmetic: Arithmetic, d: Array, factors: Array) -> Any:
    """r[t] = d[t] + factors[t] * r[t + 1], in strides that double."""

    def solve(r: Array, links: Array) -> Array:
        stride = 1
        while stride < len(r):
            r[:-stride] += links * r[stride:]
            links, stride = links[:-stride] * links[stride:], 2 * stride
        return r

    return arithmetic.summed(solve(d.copy(), factors), lambda: solve(np.abs(d), np.abs(factors)), len(d))


def _running_extreme(function: Any, arithmetic: Arithmetic, a: Array) -> tuple[Any, Back]:
    def back(d: Array, _: int) -> Array:
        ranked = arithmetic.ranked(a)
        rows, *others = np.ix_(*map(np.arange, a.shape))
        holders = np.maximum.accumulate(np.where(ranked == function.accumulate(ranked, 0), rows, 0), 0)
        gradient = np.zeros(a.shape, d.dtype)
        arithmetic.scatter(gradient, (holders, *others), d)
        return gradient

    return function.accumulate(a, 0), back


RULES: dict[Any, Rule] = {
    np.sum: _sum,
    np.mean: _mean,
    np.prod: _prod,
    **{function: partial(_extreme, function) for function in (np.max, np.min, np.amax, np.amin)},
    np.cumsum: _along(_cumsum, None),
    np.cumprod: _along(_cumprod, None),
    np.logaddexp.reduce: _log_sum_exp,
    np.logaddexp.accumulate: _along(_log_cumsum_exp, 0),
    np.maximum.accumulate: _along(partial(_running_extreme, np.maximum), 0),
    np.minimum.accumulate: _along(partial(_running_extreme, np.minimum), 0),
}
