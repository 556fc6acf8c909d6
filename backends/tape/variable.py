"""The arrays that a function sees on the tape."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from lodcheck.backends.tape import numpy_rules
from lodcheck.backends.tape.graph import Gradient, Node, Origin, Patch
from lodcheck.backends.tape.storage import Storage
from lodcheck.reference.arguments import Shape, is_float
from lodcheck.reference.lod_tensor import Array


class Variable(NDArrayOperatorsMixin):
    """An array that remembers how it was computed. A ragged one is a LoDTensor whose `.data` is a Variable.

    Arithmetic, `@`, indexing and the common numpy functions work as on a numpy array, and run on the host.
    Comparisons give plain arrays. A Variable never changes: `h += x` makes a new one. Whatever would lose a
    gradient without a word raises TypeError; `numpy()` loses it on purpose.
    """

    def __init__(self, storage: Storage, node: Node | None = None, output: int = 0) -> None:
        self._storage = storage
        self._origin = None if node is None else Origin(node, output, storage.shape, storage.dtype)

    @property
    def shape(self) -> Shape:
        return self._storage.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._storage.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def T(self) -> Any:
        return self.transpose()

    def numpy(self) -> Array:
        """A copy of the values on the host. No gradient flows through it."""
        return self._storage.host.copy()

    def copy(self) -> Variable:
        return self

    def astype(self, dtype: Any) -> Any:
        return _apply(lambda a: (a.astype(dtype), lambda d, _: d), self)

    def reshape(self, *shape: Any) -> Any:
        return _call(np.reshape, self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Any:
        return _call(np.transpose, self, axes[0] if len(axes) == 1 else axes or None)

    def ravel(self) -> Any:
        return _call(np.ravel, self)

    def squeeze(self, axis: Any = None) -> Any:
        return _call(np.squeeze, self, axis)

    def dot(self, other: Any) -> Any:
        return _call(np.dot, self, other)

    def clip(self, min: Any = None, max: Any = None) -> Any:
        return _clip(self, min, max)

    def sum(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        return _call(np.sum, self, axis, keepdims=keepdims)

    def mean(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        return _call(np.mean, self, axis, keepdims=keepdims)

    def max(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        return _call(np.max, self, axis, keepdims=keepdims)

    def min(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        return _call(np.min, self, axis, keepdims=keepdims)

    def argmax(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        return _call(np.argmax, self, axis, keepdims=keepdims)

    def __getitem__(self, index: Any) -> Any:
        index = tuple(map(_plain, index)) if isinstance(index, tuple) else _plain(index)
        return _apply(lambda a: (a[index], lambda d, _: Patch(index, d)), self)

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise TypeError("a Variable cannot be changed; build a new one with np.where or np.concatenate")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a scalar Variable")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self._storage.host)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self._origin is not None:
            raise TypeError(
                "converting a Variable to a numpy array would lose its gradient; join Variables with "
                "np.stack or np.concatenate, or call .numpy() to take the values alone"
            )
        return np.array(self._storage.host, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        out = options.pop("out", None)
        if out is not None and not (out[0] is operands[0] and isinstance(out[0], Variable)):
            raise TypeError("a numpy array cannot hold a Variable; write a = a + b instead of a += b")
        if method != "__call__" or options:
            raise TypeError(f"on the tape, numpy.{ufunc.__name__} takes only a plain call with no options")
        return _call(ufunc, *operands)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
        return _call(function, *args, **kwargs)

    def __repr__(self) -> str:
        return f"Variable(shape={self.shape}, dtype={self.dtype})"


def storage_of(value: Any) -> Storage:
    return value._storage if isinstance(value, Variable) else Storage(value)


def origin_of(value: Any) -> Origin | None:
    """None for a value that depends on no parameter."""
    return value._origin if isinstance(value, Variable) else None


def _call(function: Any, *args: Any, **options: Any) -> Any:
    if function in numpy_rules.CONSTANT:
        return function(*map(_plain, args), **{name: _plain(value) for name, value in options.items()})
    if function in _COMPOSED:
        return _COMPOSED[function](*args, **options)
    if function in numpy_rules.JOINS:
        parts, *axis = args
        return _apply(
            partial(numpy_rules.join, function, options | dict(zip(["axis"], axis, strict=False))), *parts
        )
    if function in numpy_rules.RULES:
        return _apply(partial(numpy_rules.RULES[function], **options), *args)
    if not any(map(origin_of, _flat([*args, *options.values()]))):
        return function(*map(_plain, args), **{name: _plain(value) for name, value in options.items()})
    known = sorted(known.__name__ for known in (*numpy_rules.RULES, *numpy_rules.JOINS, *_COMPOSED))
    raise TypeError(f"the tape cannot differentiate numpy.{function.__name__}; it knows {', '.join(known)}")


def _apply(rule: numpy_rules.Rule, *operands: Any) -> Any:
    """Run a rule, and record it if an operand depends on a parameter."""
    out, back = rule(*map(_plain, operands))
    storage = Storage(out)
    tracked = {k: origin for k, operand in enumerate(operands) if (origin := origin_of(operand))}
    if not tracked or not is_float(storage.dtype):
        return out

    def pullback(upstream: Mapping[int, Storage]) -> list[Gradient]:
        gradients = (back(upstream[0].host, k) for k in tracked)
        return [gradient if isinstance(gradient, Patch) else Storage(gradient) for gradient in gradients]

    return Variable(storage, Node(list(tracked.values()), pullback))


def _plain(value: Any) -> Any:
    """An operand as a rule keeps it. Arrays are copied: the function may write to its own afterwards."""
    if isinstance(value, Variable):
        return value._storage.host
    return np.array(value) if isinstance(value, list | np.ndarray) else value


def _flat(values: Any) -> Iterator[Any]:
    for value in values:
        yield from _flat(value) if isinstance(value, list | tuple) else [value]


def _split(function: Any, ary: Variable, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    before = (slice(None),) * (axis % ary.ndim)
    return [ary[(*before, part)] for part in function(np.arange(ary.shape[axis]), indices_or_sections)]


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for limit, bound in ((np.maximum, a_min), (np.maximum, min), (np.minimum, a_max), (np.minimum, max)):
        a = a if bound is None else limit(a, bound)
    return a


def _var(a: Variable, axis: Any = None, *, keepdims: bool = False) -> Any:
    return ((a - a.mean(axis, keepdims=True)) ** 2).mean(axis, keepdims=keepdims)


# Functions that are made of others, and so need no derivative of their own.
_COMPOSED: dict[Any, Callable[..., Any]] = {
    np.split: partial(_split, np.split),
    np.array_split: partial(_split, np.array_split),
    np.clip: _clip,
    np.var: _var,
    np.std: lambda *args, **options: np.sqrt(_var(*args, **options)),
}
