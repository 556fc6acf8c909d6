"""The arrays that a function sees on the tape."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from lodcheck.backends.tape.arithmetic import EXACT, Rule
from lodcheck.backends.tape.composed import COMPOSED
from lodcheck.backends.tape.errors import TapeError
from lodcheck.backends.tape.graph import Node, Origin, Step
from lodcheck.backends.tape.movement_rules import JOINS, join, select
from lodcheck.backends.tape.numpy_rules import BLANKS, CONSTANT, NAMESAKES, RULES, name_of
from lodcheck.backends.tape.storage import Storage
from lodcheck.reference.arguments import Shape, is_float
from lodcheck.reference.lod_tensor import Array


def _method(function: Any) -> Callable[..., Any]:
    return lambda self, *args, **options: self._call(function, (self, *args), options)


def _reduction(function: Any) -> Callable[..., Any]:
    def method(self: Variable, axis: Any = None, *more: Any, keepdims: bool = False, **options: Any) -> Any:
        return self._call(function, (self, axis, *more), options | ({"keepdims": True} if keepdims else {}))

    return method


def _operators(ufunc: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """An operator and its reflection. They skip numpy's dispatch, which costs as much as a small product."""
    rule = RULES[ufunc]
    return (
        lambda self, other: self._apply(rule, (self, other)),
        lambda self, other: self._apply(rule, (other, self)),
    )


class Variable(NDArrayOperatorsMixin):
    """An array that remembers how it was computed. A ragged one is a LoDTensor whose `.data` is a Variable.

    Arithmetic, `@`, indexing and the common numpy functions work as on a numpy array, and run on the host.
    Comparisons give plain arrays. A Variable never changes: `h += x` makes a new one. Whatever would lose a
    gradient without a word raises TypeError; `numpy()` loses it on purpose.
    """

    __slots__ = ("_origin", "_values")

    def __init__(self, storage: Storage, node: Node | None = None, output: int = 0) -> None:
        self._values: Any = storage  # or, from a rule, a bare array
        self._origin = None if node is None else Origin(node, output, storage.shape, storage.dtype)

    @property
    def shape(self) -> Shape:
        shape: Shape = self._values.shape
        return shape

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self._values.dtype
        return dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Any:
        return self.transpose()

    @property
    def mT(self) -> Any:
        return self.swapaxes(-1, -2)

    def numpy(self) -> Array:
        """A copy of the values on the host. No gradient flows through it."""
        return self._read().copy()

    def copy(self) -> Any:
        return self

    def astype(self, dtype: Any, *, copy: bool = True) -> Any:
        return self._apply(lambda _, a: (a.astype(dtype), lambda d, _: d), (self,))

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return self._call(np.reshape, (self, shape[0] if len(shape) == 1 else shape), options)

    def transpose(self, *axes: Any) -> Any:
        return self._call(np.transpose, (self, axes[0] if len(axes) == 1 else axes or None), {})

    def flatten(self, *order: str) -> Any:
        return self.ravel(*order).copy()

    def squeeze(self, axis: Any = None) -> Any:
        return self._call(np.squeeze, (self, axis), {})

    def dot(self, other: Any) -> Any:
        return self._call(np.dot, (self, other), {})

    def clip(self, min: Any = None, max: Any = None) -> Any:
        return self._call(np.clip, (self, min, max), {})

    sum, mean, max, min = map(_reduction, (np.sum, np.mean, np.max, np.min))
    argmax, argmin = map(_reduction, (np.argmax, np.argmin))
    ravel, swapaxes, repeat, argsort = map(_method, (np.ravel, np.swapaxes, np.repeat, np.argsort))
    take, diagonal, trace = map(_method, (np.take, np.diagonal, np.trace))
    prod, var, std = map(_method, (np.prod, np.var, np.std))
    cumsum, cumprod, any, all = map(_method, (np.cumsum, np.cumprod, np.any, np.all))
    round, nonzero = map(_method, (np.round, np.nonzero))

    __add__, __radd__ = _operators(np.add)
    __sub__, __rsub__ = _operators(np.subtract)
    __mul__, __rmul__ = _operators(np.multiply)
    __truediv__, __rtruediv__ = _operators(np.divide)
    __matmul__, __rmatmul__ = _operators(np.matmul)

    def __getitem__(self, index: Any) -> Any:
        return self._apply(select, (self, read_index(index)))

    def __setitem__(self, index: Any, value: Any) -> None:
        raise TapeError("a Variable cannot be changed", "build a new one with np.where or np.concatenate")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a scalar Variable")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        return bool(self._read())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        values = self._read()
        if self._origin is not None:
            raise TapeError(
                "converting a Variable to a numpy array would lose its gradient",
                "collect Variables in a list and join them with np.stack or np.concatenate, "
                "or call .numpy() to take the values alone",
            )
        return np.array(values, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if method == "__call__" and not options and ufunc in RULES:
            return self._apply(RULES[ufunc], operands)
        out = options.pop("out", None)
        if out is not None and not isinstance(out[0], Variable):
            return self._into_array(getattr(ufunc, method), operands, options | {"out": out})
        function = NAMESAKES.get(ufunc.__name__, ufunc) if method == "__call__" else getattr(ufunc, method)
        if isinstance(function, np.ufunc) and options and function not in COMPOSED:
            result = self._without_rule(function, operands, options)
        else:
            result = self._call(function, operands, options)
        return result if out is None else out[0]._replaced_by(result, out[0] is operands[0])

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
        return self._call(function, args, kwargs)

    def __repr__(self) -> str:
        return f"Variable(shape={self.shape}, dtype={self.dtype})"

    def _read(self) -> Array:
        """The values on the host, which the caller may keep and must not write to."""
        values: Array = self._values if type(self._values) is np.ndarray else self._values.host
        return values

    def _call(self, function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        if function in RULES:
            if not args:  # the array was given by keyword
                first = next(iter(inspect.signature(function).parameters))
                args, options = [options[first]], {name: options[name] for name in options.keys() - {first}}
            if any(map(origin_of, flat(options.values()))):
                raise TapeError(
                    f"the tape cannot differentiate an option of numpy.{name_of(function)}",
                    "write that part out, with np.concatenate, np.maximum or +",
                )
            rule = partial(RULES[function], **plain_options(options)) if options else RULES[function]
            return self._apply(rule, args)
        if function in COMPOSED:
            return COMPOSED[function](*args, **options)
        if function in JOINS:
            parts, *axis = args
            return self._apply(
                partial(join, function, dict(zip(["axis"], axis, strict=False), **options)), parts
            )
        if function in CONSTANT:
            return self._without_gradient(CONSTANT[function], args, options)
        if function in BLANKS:
            return self._blank(
                function(np.broadcast_to(np.zeros((), self.dtype), self.shape), *args[1:], **options)
            )
        return self._without_rule(function, args, options)

    def _apply(self, rule: Rule, operands: Sequence[Any]) -> Any:
        """Run a rule, and record it if an operand depends on a parameter."""
        out, back = rule(EXACT, *map(plain, operands))
        sources = [(k, origin) for k, operand in enumerate(operands) if (origin := origin_of(operand))]
        if not sources or not is_float(out.dtype):
            return out
        result = Variable.__new__(Variable)
        result._values = np.asarray(out)
        result._origin = Step(out, sources, back)
        return result

    def _without_gradient(self, function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        return function(EXACT, *map(plain, args), **plain_options(options))

    def _without_rule(self, function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        refuse_gradients(function, args, options)
        return function(*map(plain, args), **plain_options(options))

    def _blank(self, array: Array) -> Any:
        return array

    def _into_array(self, function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        raise TapeError("a numpy array cannot hold a Variable", "write a = a + b instead of a += b")

    def _replaced_by(self, result: Any, is_augmented: bool) -> Any:
        """What a call with this Variable as its `out` returns. `is_augmented`: it could be `a += b`."""
        if not is_augmented:
            raise TapeError("a Variable cannot be changed", "assign the result instead of passing out=")
        return result


def storage_of(value: Any) -> Storage:
    if not isinstance(value, Variable):
        return Storage(value)
    return value._values if isinstance(value._values, Storage) else Storage(value._read())


def origin_of(value: Any) -> Origin | None:
    """None for a value that depends on no parameter."""
    return value._origin if isinstance(value, Variable) else None


def apply(rule: Rule, *operands: Any) -> Any:
    """Run a rule on Variables, on plain arrays or on both."""
    for operand in operands:
        if isinstance(operand, Variable):
            return operand._apply(rule, operands)
    return rule(EXACT, *operands)[0]


def plain(value: Any) -> Any:
    """An operand as a rule keeps it. Arrays are copied: the function may write to its own afterwards."""
    if isinstance(value, Variable):
        return value._read()
    return np.array(value) if isinstance(value, list | np.ndarray) else value


def plain_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: plain(value) for name, value in options.items()}


def read_index(index: Any) -> Any:
    if isinstance(index, tuple):
        return tuple(map(read_index, index))
    return np.zeros(0, np.intp) if isinstance(index, list) and not index else plain(index)


def flat(values: Any) -> Iterator[Any]:
    for value in values:
        yield from flat(value) if isinstance(value, list | tuple) else [value]


def refuse_gradients(function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> None:
    """For a call that has no rule: it can still run on values that depend on no parameter."""
    if not any(map(origin_of, flat([*args, *options.values()]))):
        return
    name = name_of(function)
    if function in RULES or function in CONSTANT:
        raise TapeError(
            f"on the tape, numpy.{name} takes only a plain call with no options", "use np.where or .astype"
        )
    known = sorted(name_of(known) for known in (*RULES, *JOINS, *COMPOSED) if known not in NAMESAKES.values())
    raise TapeError(
        f"the tape cannot differentiate numpy.{name}",
        "write it with other functions, or give it a derivative with lodcheck.backends.tape.with_gradient",
        f"it knows {', '.join(known)}",
    )
