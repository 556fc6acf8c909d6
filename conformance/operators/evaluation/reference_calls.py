"""The operators of `lodcheck.reference` inside a traced definition, as steps that each get their noise."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lodcheck.backends.tape import elementwise_rules
from lodcheck.backends.tape.connection import Connection
from lodcheck.backends.tape.recording import record_last_state
from lodcheck.backends.tape.traced import Trace, joined
from lodcheck.backends.tape.variable import Variable, apply, origin_of
from lodcheck.reference import SIGNATURES, dense_shapes
from lodcheck.reference.lod_tensor import LoDTensor, like, rows_of


def _softmax(x: Any) -> Any:
    dense_shapes.check_softmax_shapes(x)
    weights = np.exp(x - x.numpy().max(-1, keepdims=True, initial=-np.inf))
    return weights / weights.sum(-1, keepdims=True)


def _fc(x: Any, weight: Any, bias: Any = None) -> Any:
    dense_shapes.check_fc_shapes(x, weight, bias)
    return x @ weight if bias is None else x @ weight + bias


_IN_STEPS: dict[str, Callable[..., Any]] = {
    "identity": lambda x: x.copy(),
    "sigmoid": lambda x: apply(elementwise_rules.RULES[elementwise_rules.sigmoid], x),
    "silu": lambda x: x * _IN_STEPS["sigmoid"](x),
    "tanh": lambda x: np.tanh(x),
    "relu": lambda x: np.maximum(x, 0),
    "softmax": _softmax,
    "fc": _fc,
}


def call_reference(trace: Trace, op: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    def read(value: Any) -> Any:
        rows = joined(rows_of(value))
        if rows is None or isinstance(rows, Variable):
            return rows
        return trace.wrap(np.array(rows, np.float64))

    def adopt(value: Any) -> Any:
        rows = rows_of(value)
        traced = trace.wrap(rows.numpy(), rows.dtype.kind == "f", origin_of(rows))
        return like(value, apply(_rounded, traced))

    if op == "last_state":
        return record_last_state(*args, **kwargs)
    if op in _IN_STEPS:
        first = args[0] if args else kwargs.get("x")
        return like(first, _IN_STEPS[op](*map(read, args), **{key: read(v) for key, v in kwargs.items()}))
    returned = Connection("reference").call(
        SIGNATURES[op], tuple(map(_fixed, args)), {k: _fixed(v) for k, v in kwargs.items()}
    )
    return tuple(map(adopt, returned)) if isinstance(returned, tuple) else adopt(returned)


def _fixed(value: Any) -> Any:
    """An operand as it is now, whatever is written to it later."""
    if isinstance(value, LoDTensor):
        return value.with_data(_fixed(value.data))
    return value.copy() if isinstance(value, Variable) else value


def _rounded(arithmetic: Any, a: Any) -> tuple[Any, Any]:
    return arithmetic.rounded(a.copy()), lambda d, _: arithmetic.rounded(d.copy())
