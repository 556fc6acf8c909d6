"""The numpy functions that have a rule on the tape. They all run on the host."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lodcheck.backends.tape import elementwise_rules, movement_rules, product_rules, reduction_rules
from lodcheck.backends.tape.arithmetic import Arithmetic, Rule

RULES: dict[Any, Rule] = {
    **elementwise_rules.RULES,
    **reduction_rules.RULES,
    **product_rules.RULES,
    **movement_rules.RULES,
}
# SciPy's ufuncs, by name, so that it need not be imported.
NAMESAKES = {"erf": elementwise_rules.erf, "expit": elementwise_rules.sigmoid}


def _plainly(function: Any, _: Arithmetic, *args: Any, **options: Any) -> Any:
    return function(*args, **options)


def _comparison(function: Any, arithmetic: Arithmetic, a: Any, b: Any) -> Any:
    return function(arithmetic.compared(a, b), b)


def _staircase(function: Any, offset: float, arithmetic: Arithmetic, a: Any) -> Any:
    return function(arithmetic.compared(a, np.rint(a - offset) + offset))


def _position(
    function: Any, arithmetic: Arithmetic, a: Any, axis: Any = None, *, keepdims: bool = False
) -> Any:
    best = (np.max if function is np.argmax else np.min)(a, axis, keepdims=True)
    return np.argmax(arithmetic.winners(a, best, axis) | (a != a), axis, keepdims=keepdims)


# Functions whose results do not change with a small change of their arguments, and so have no gradient.
CONSTANT: dict[Any, Callable[..., Any]] = {
    **{
        function: partial(_plainly, function)
        for function in (
            *(np.equal, np.not_equal, np.isfinite, np.isnan, np.isinf, np.isneginf, np.isposinf, np.signbit),
            *(np.logical_and, np.logical_or, np.logical_not, np.any, np.all, np.isclose, np.allclose),
            *(np.nonzero, np.flatnonzero, np.count_nonzero, np.searchsorted, np.digitize, np.array_equal),
            *(np.round, np.trunc, np.floor_divide, np.shape, np.ndim, np.size, np.result_type),
        )
    },
    **{f: partial(_comparison, f) for f in (np.less, np.less_equal, np.greater, np.greater_equal)},
    **{f: partial(_staircase, f, offset) for f, offset in ((np.floor, 0), (np.ceil, 0), (np.rint, 0.5))},
    **{f: partial(_position, f) for f in (np.argmax, np.argmin)},
    np.sign: lambda arithmetic, a: np.sign(arithmetic.compared(a, 0.0)),
    np.argsort: lambda arithmetic, a, *args, **options: np.argsort(arithmetic.ranked(a), *args, **options),
}
# Functions that read only the shape and dtype of their argument.
BLANKS = frozenset((np.zeros_like, np.ones_like, np.empty_like))


def name_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    return f"{owner.__name__}.{function.__name__}" if isinstance(owner, np.ufunc) else str(function.__name__)
