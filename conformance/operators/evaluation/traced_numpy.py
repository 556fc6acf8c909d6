"""A copy of a definition that sees a stand-in for numpy.

`np.zeros((n, d))` and `np.arange(n)` involve no Variable, so the tape would never hear of them. Yet a scan writes
its rows into the first, and a kernel rounds the angles that it makes of the second. The stand-in makes both
traced. The author's module is left as it is.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from lodcheck.backends.tape.traced import Trace, joined
from lodcheck.backends.tape.variable import Variable
from lodcheck.conformance.operators.evaluation.errors import is_users

_MAKERS = (np.zeros, np.ones, np.empty, np.zeros_like, np.ones_like, np.empty_like, np.arange, np.linspace)
_MAKERS_OF_MASKS = (np.eye, np.identity, np.tri)
_FILLERS = (np.full, np.full_like)
_CONVERTERS = (np.array, np.asarray, np.ascontiguousarray, np.asanyarray)
_REDUCTIONS = (np.sum, np.mean, np.prod, np.max, np.min)  # numpy finds no Variable in a list given to these
_MAGNIFYING = (np.sin, np.cos, np.exp)


def _make(function: Any, trace: Trace, *args: Any, **options: Any) -> Any:
    made = function(*args, **options)
    return trace.wrap(made) if type(made) is np.ndarray and made.dtype.kind in "fiu" else made


def _fill(function: Any, trace: Trace, like: Any, fill_value: Any, *args: Any, **options: Any) -> Any:
    if not isinstance(fill_value, Variable):
        return _make(function, trace, like, fill_value, *args, **options)
    filled = _make(function, trace, like, fill_value.numpy(), *args, **options)
    filled[...] = fill_value
    return filled


def _convert(function: Any, trace: Trace, object: Any, dtype: Any = None, **options: Any) -> Any:
    value = joined(object)
    if not isinstance(value, Variable):
        if isinstance(value, np.ndarray) and function is not np.array:
            return function(value, dtype, **options)  # it may be the array itself
        return _make(function, trace, value, dtype, **options)
    copy = function is np.array or bool(options.get("copy"))
    value = value.astype(value.dtype if dtype is None else dtype, copy=copy)
    missing = options.get("ndmin", 0) - value.ndim
    return value[(None,) * missing] if missing > 0 else value


def _reduce(function: Any, trace: Trace, a: Any, *args: Any, **options: Any) -> Any:
    return function(joined(a), *args, **options)


def _magnify(function: Any, trace: Trace, x: Any, *args: Any, **options: Any) -> Any:
    is_constant = isinstance(x, np.ndarray | float) and np.result_type(x).kind == "f"
    return function(trace.wrap(np.array(x)) if is_constant else x, *args, **options)


_STAND_INS: dict[int, Callable[..., Any]] = {
    id(function): partial(stand_in, function)
    for stand_in, functions in (
        (_make, _MAKERS + _MAKERS_OF_MASKS),
        (_fill, _FILLERS),
        (_convert, _CONVERTERS),
        (_reduce, _REDUCTIONS),
        (_magnify, _MAGNIFYING),
    )
    for function in functions
}


class Rebinder:
    """Gives values with the stand-in for numpy: in place of it, and in the user's functions that they reach."""

    def __init__(self, trace: Trace, home: Any) -> None:
        """`home` is a function whose module counts as the user's, wherever it is."""
        self._trace, self._home = trace, getattr(home, "__globals__", None)
        self._functions: dict[FunctionType, FunctionType] = {}
        self._namespaces: dict[int, _Globals] = {}
        self._numpy = _Numpy(self)

    def __call__(self, value: Any) -> Any:
        if value is np:
            return self._numpy
        if id(value) in _STAND_INS:
            return partial(_STAND_INS[id(value)], self._trace)
        if type(value) is FunctionType and (value.__globals__ is self._home or is_users(value.__globals__)):
            return self._functions.get(value) or self._copy(value)
        if type(value) is partial:
            return partial(self(value.func), *value.args, **value.keywords)
        if type(value) is MethodType:
            return MethodType(self(value.__func__), value.__self__)
        return value

    def _copy(self, function: FunctionType) -> FunctionType:
        namespace = self._namespaces.setdefault(
            id(function.__globals__), _Globals(function.__globals__, self)
        )
        cells = tuple(CellType() for _ in function.__closure__ or ())
        copy = FunctionType(function.__code__, namespace, function.__name__, function.__defaults__, cells)
        copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, function.__dict__
        self._functions[function] = copy  # before the cells, which may hold the function itself
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # an empty cell
                cell.cell_contents = self(original.cell_contents)
        return copy


class _Globals(dict[str, Any]):
    def __init__(self, original: dict[str, Any], rebind: Rebinder) -> None:
        # Python reads these without asking `__missing__`.
        names = ("__builtins__", "__name__", "__package__", "__spec__")
        super().__init__({name: original[name] for name in names if name in original})
        self._original, self._rebind = original, rebind

    def __missing__(self, name: str) -> Any:
        value = self[name] = self._rebind(self._original[name])
        return value


class _Numpy:
    def __init__(self, rebind: Rebinder) -> None:
        self._rebind = rebind

    def __getattr__(self, name: str) -> Any:
        value = self.__dict__[name] = self._rebind(getattr(np, name))
        return value
