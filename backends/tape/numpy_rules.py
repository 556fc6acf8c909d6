"""The derivatives of the numpy functions that work on the tape. They all run on the host.

A rule takes the function's arguments as plain arrays. It returns the result, and a function from the
result's gradient and the number of an operand to that operand's gradient.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lodcheck.reference.arguments import Shape
from lodcheck.reference.lod_tensor import Array

Back = Callable[[Array, int], Any]
Rule = Callable[..., tuple[Any, Back]]

# For each operand, the slope as a function of the result and the operands.
_SLOPES: dict[Any, Sequence[Callable[..., Any]]] = {
    np.add: (lambda out, a, b: 1, lambda out, a, b: 1),
    np.subtract: (lambda out, a, b: 1, lambda out, a, b: -1),
    np.multiply: (lambda out, a, b: b, lambda out, a, b: a),
    np.divide: (lambda out, a, b: 1 / b, lambda out, a, b: -out / b),
    np.power: (lambda out, a, b: b * a ** (b - (b != 0)), lambda out, a, b: out * np.log(a + (a == 0))),
    # A tie goes to the second operand, so that maximum(x, 0) has the slope of relu.
    np.maximum: (lambda out, a, b: a > b, lambda out, a, b: a <= b),
    np.minimum: (lambda out, a, b: a < b, lambda out, a, b: a >= b),
    np.logaddexp: (lambda out, a, b: np.exp(a - out), lambda out, a, b: np.exp(b - out)),
    np.negative: (lambda out, a: -1,),
    np.positive: (lambda out, a: 1,),
    np.absolute: (lambda out, a: np.sign(a),),
    np.square: (lambda out, a: 2 * a,),
    np.sqrt: (lambda out, a: 0.5 / out,),
    np.reciprocal: (lambda out, a: -out * out,),
    np.exp: (lambda out, a: out,),
    np.expm1: (lambda out, a: np.exp(a),),
    np.log: (lambda out, a: 1 / a,),
    np.log1p: (lambda out, a: 1 / (1 + a),),
    np.tanh: (lambda out, a: 1 - out * out,),
    np.sin: (lambda out, a: np.cos(a),),
    np.cos: (lambda out, a: -np.sin(a),),
}

# Functions that only move the values of one array about, and those that do so with a list of arrays.
_REARRANGEMENTS = (
    *(np.reshape, np.ravel, np.transpose, np.swapaxes, np.moveaxis, np.squeeze, np.expand_dims),
    *(np.flip, np.roll, np.repeat, np.tile, np.broadcast_to, np.take, np.take_along_axis, np.copy),
)
JOINS = (np.concatenate, np.stack, np.hstack, np.vstack, np.column_stack)

# Functions whose results do not change with a small change of their arguments, and so are plain arrays.
CONSTANT = frozenset(
    (
        *(np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
        *(np.isfinite, np.isnan, np.isinf, np.sign, np.floor, np.ceil, np.rint, np.argmax, np.argmin),
        *(np.argsort, np.zeros_like, np.ones_like, np.empty_like, np.shape, np.ndim, np.size),
    )
)


def _unbroadcast(gradient: Array, shape: Shape) -> Array:
    extra = gradient.ndim - len(shape)
    spread = [*range(extra), *(extra + axis for axis, size in enumerate(shape) if size == 1)]
    return np.reshape(np.sum(gradient, axis=tuple(spread)), shape)


def _elementwise(function: Any, *operands: Any) -> tuple[Any, Back]:
    out, slopes = function(*operands), _SLOPES[function]
    return out, lambda d, k: _unbroadcast(d * slopes[k](out, *operands), np.shape(operands[k]))


def _where(condition: Any, a: Any, b: Any) -> tuple[Any, Back]:
    def back(d: Array, k: int) -> Any:
        if k == 0:
            return np.zeros_like(condition)
        chosen = np.where(condition, d, 0) if k == 1 else np.where(condition, 0, d)
        return _unbroadcast(chosen, np.shape(a if k == 1 else b))

    return np.where(condition, a, b), back


def _matmul(a: Array, b: Array) -> tuple[Any, Back]:
    out = a @ b
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b

    def back(d: Array, k: int) -> Array:
        d = d[..., None] if b.ndim == 1 else d
        d = d[..., None, :] if a.ndim == 1 else d
        if k == 0:
            return _unbroadcast(d @ right.mT, left.shape).reshape(a.shape)
        return _unbroadcast(left.mT @ d, right.shape).reshape(b.shape)

    return out, back


def _dot(a: Any, b: Any) -> tuple[Any, Back]:
    if np.ndim(a) not in (1, 2) or np.ndim(b) not in (1, 2):
        raise TypeError("on the tape, numpy.dot takes only vectors and matrices; use @ or *")
    return _matmul(a, b)


def _reduction(function: Any, a: Array, axis: Any = None, *, keepdims: bool = False) -> tuple[Any, Back]:
    kept = function(a, axis, keepdims=True)

    def back(d: Array, _: int) -> Array:
        if function in (np.sum, np.mean):
            share = np.full_like(a, kept.size / max(a.size, 1) if function is np.mean else 1)
        else:
            tied = a == kept
            share = tied / tied.sum(axis, keepdims=True)
        gradient: Array = d.reshape(kept.shape) * share
        return gradient

    return kept if keepdims else np.squeeze(kept, axis), back


def _rearrangement(function: Any, a: Array, *args: Any, **options: Any) -> tuple[Any, Back]:
    """Applied to the positions of the values, the function tells where each value of the result came from."""
    positions = function(np.arange(a.size).reshape(a.shape), *args, **options)

    def back(d: Array, _: int) -> Array:
        return np.bincount(positions.ravel(), d.ravel().astype(np.float64), a.size).reshape(a.shape)

    return a.ravel()[positions], back


def join(function: Any, options: dict[str, Any], *parts: Any) -> tuple[Any, Back]:
    """The rule of the `JOINS`, whose operands come in a list."""
    starts = np.cumsum([0, *map(np.size, parts)])
    numbered = [np.arange(*starts[k : k + 2]).reshape(np.shape(part)) for k, part in enumerate(parts)]
    places = np.empty(starts[-1], np.intp)
    places[function(numbered, **options).ravel()] = np.arange(starts[-1])
    return function(parts, **options), lambda d, k: d.take(places[numbered[k]])


RULES: dict[Any, Rule] = {
    **{function: partial(_elementwise, function) for function in _SLOPES},
    **{function: partial(_reduction, function) for function in (np.sum, np.mean, np.max, np.min)},
    **{function: partial(_rearrangement, function) for function in _REARRANGEMENTS},
    np.where: _where,
    np.matmul: _matmul,
    np.dot: _dot,
}
