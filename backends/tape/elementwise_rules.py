"""The rules of the functions that treat each element alone."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lodcheck.backends.tape.arithmetic import Arithmetic, Back, Rule
from lodcheck.backends.tape.reduction_rules import share, unbroadcast
from lodcheck.reference.activations import ACTIVATIONS
from lodcheck.reference.arguments import is_float
from lodcheck.reference.lod_tensor import Array

_LN2, _LN10 = math.log(2), math.log(10)


def erf(a: Any) -> Any:
    a = np.asarray(a)
    values = np.fromiter(map(math.erf, a.astype(np.float64).ravel().tolist()), np.float64, a.size)
    return values.reshape(a.shape).astype(a.dtype if is_float(a.dtype) else np.float64)[()]


def sigmoid(a: Any) -> Any:
    return ACTIVATIONS["sigmoid"].function(a)


# For each operand, the slope as a function of the result and the operands, or as a sign.
_SLOPES: dict[Any, Sequence[Callable[..., Any] | int]] = {
    np.add: (1, 1),
    np.subtract: (1, -1),
    np.multiply: (lambda out, a, b: b, lambda out, a, b: a),
    np.divide: (lambda out, a, b: 1 / b, lambda out, a, b: -out / b),
    np.power: (lambda out, a, b: b * a ** (b - (b != 0)), lambda out, a, b: out * np.log(a + (a == 0))),
    np.remainder: (1, lambda out, a, b: -(a // b)),
    np.logaddexp: (lambda out, a, b: share(a, out), lambda out, a, b: share(b, out)),
    np.hypot: (lambda out, a, b: a / out, lambda out, a, b: b / out),
    np.arctan2: (lambda out, a, b: b / (a * a + b * b), lambda out, a, b: -a / (a * a + b * b)),
    np.square: (lambda out, a: 2 * a,),
    np.sqrt: (lambda out, a: 0.5 / out,),
    np.reciprocal: (lambda out, a: -out * out,),
    np.exp: (lambda out, a: out,),
    np.exp2: (lambda out, a: _LN2 * out,),
    np.expm1: (lambda out, a: np.exp(a),),
    np.log: (lambda out, a: 1 / a,),
    np.log2: (lambda out, a: 1 / (_LN2 * a),),
    np.log10: (lambda out, a: 1 / (_LN10 * a),),
    np.log1p: (lambda out, a: 1 / (1 + a),),
    np.sin: (lambda out, a: np.cos(a),),
    np.cos: (lambda out, a: -np.sin(a),),
    np.tan: (lambda out, a: 1 + out * out,),
    np.arctan: (lambda out, a: 1 / (1 + a * a),),
    np.sinh: (lambda out, a: np.cosh(a),),
    np.cosh: (lambda out, a: np.sinh(a),),
    np.tanh: (lambda out, a: 1 - out * out,),
    np.arcsinh: (lambda out, a: 1 / np.hypot(1, a),),
    erf: (lambda out, a: 2 / math.sqrt(math.pi) * np.exp(-a * a),),
    sigmoid: (lambda out, a: out * (1 - out),),
}


def _smooth(function: Any) -> Rule:
    slopes = _SLOPES[function]

    def rule(arithmetic: Arithmetic, *operands: Any) -> tuple[Any, Back]:
        out = arithmetic.elementwise(function, operands)

        def back(d: Array, k: int) -> Array:
            slope = slopes[k]
            if not isinstance(slope, int):
                d = arithmetic.rounded(d * slope(out, *operands))
            elif slope < 0:
                d = -d
            shape = operands[k].shape
            return d if d.shape == shape else unbroadcast(arithmetic, d, shape)

        return out, back

    return rule


def _extreme(function: Any, beats: Any, arithmetic: Arithmetic, a: Any, b: Any) -> tuple[Any, Back]:
    def back(d: Array, k: int) -> Array:
        # A tie goes to the second operand, so that maximum(x, 0) has the slope of relu.
        first = beats(arithmetic.compared(a, b), b)
        return unbroadcast(arithmetic, np.where(first == (k == 0), d, 0), (a, b)[k].shape)

    return function(a, b), back


def _absolute(arithmetic: Arithmetic, a: Array) -> tuple[Any, Back]:
    return np.abs(a), lambda d, _: d * np.sign(arithmetic.compared(a, 0.0))


def _where(arithmetic: Arithmetic, condition: Any, a: Any, b: Any) -> tuple[Any, Back]:
    def back(d: Array, k: int) -> Any:
        if k == 0:
            return np.zeros_like(condition)
        chosen = np.where(condition, d, 0) if k == 1 else np.where(condition, 0, d)
        return unbroadcast(arithmetic, chosen, np.shape(a if k == 1 else b))

    return np.where(condition, a, b), back


def _nan_to_num(_: Arithmetic, a: Array, copy: bool = True, *args: Any, **options: Any) -> tuple[Any, Back]:
    return np.nan_to_num(a, True, *args, **options), lambda d, _: np.where(np.isfinite(a), d, 0)


RULES: dict[Any, Rule] = {
    **{function: _smooth(function) for function in _SLOPES},
    np.maximum: partial(_extreme, np.maximum, np.greater),
    np.minimum: partial(_extreme, np.minimum, np.less),
    np.negative: lambda _, a: (-a, lambda d, _: -d),
    np.positive: lambda _, a: (+a, lambda d, _: d),
    np.absolute: _absolute,
    np.fabs: _absolute,
    np.where: _where,
    np.nan_to_num: _nan_to_num,
}
