"""Variables that behave as numpy's arrays do in full: they can be written to, and their views follow.

A function that is run once on plain arrays and once on these means the same both times.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lodcheck.backends.tape.arithmetic import Arithmetic, Rule
from lodcheck.backends.tape.errors import TapeError
from lodcheck.backends.tape.graph import Origin, Overwrite, Owned, Patch, Step, is_basic
from lodcheck.backends.tape.reduction_rules import unbroadcast
from lodcheck.backends.tape.variable import (
    Variable,
    flat,
    origin_of,
    plain,
    read_index,
    refuse_gradients,
)
from lodcheck.reference.lod_tensor import Array

_MAY_RETURN_VIEWS = frozenset(
    (
        *(np.reshape, np.ravel, np.squeeze, np.expand_dims, np.atleast_1d, np.atleast_2d, np.transpose),
        *(np.matrix_transpose, np.swapaxes, np.moveaxis, np.flip, np.flipud, np.fliplr),
        *(np.broadcast_to, np.diagonal, np.diag, np.lib.stride_tricks.sliding_window_view),
    )
)


class Trace:
    """One run: its arithmetic, and a count of its steps and of the elements that they computed."""

    def __init__(self, arithmetic: Arithmetic, for_constants: Arithmetic) -> None:
        self.arithmetic, self.for_constants = arithmetic, for_constants
        self.steps = self.elements = 0

    def wrap(self, values: Any, varies: bool = False, origin: Origin | None = None) -> Traced:
        """`varies`: the values depend on a float input, with or without a gradient. They are never written to."""
        traced = Traced.__new__(Traced)
        traced._values, traced._origin, traced._varies, traced._trace = (
            np.asarray(values),
            origin,
            varies,
            self,
        )
        traced._view, traced._version, traced._is_private = None, 0, False
        return traced


class _View(NamedTuple):
    root: Traced
    base: Traced
    take: Callable[[Any], Any]  # makes the view again, of a Traced or of a plain array
    where: Any = None  # the index, if that is all that `take` applies


class Traced(Variable):
    """A write makes a new step on the tape. It copies the array only if an earlier step may still need it.

    A view holds values of its own. They are taken again when its root has changed, and a write goes on to its base.
    """

    __slots__ = ("_is_private", "_trace", "_varies", "_version", "_view")
    _is_private: bool  # nothing else refers to the values
    _trace: Trace
    _varies: bool
    _version: int  # of a root, its number of writes; of a view, the root's when it was last taken
    _view: _View | None

    def copy(self, order: str = "C") -> Any:
        return self._trace.wrap(np.asarray(self._read(), order="C"), self._varies, self._origin)

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    def astype(self, dtype: Any, *, copy: bool = True) -> Any:
        return self if not copy and dtype == self.dtype else super().astype(dtype)

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, *args: Any, **options: Any) -> None:
        self[...] = np.sort(self, *args, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        if callable(attribute := getattr(np.ndarray, name)):
            return lambda *args, **options: self._without_rule(attribute, (self, *args), options)
        return self if name == "real" else getattr(np.asarray(self), name)

    def __float__(self) -> float:
        return float(self.item())

    def item(self, *index: Any) -> Any:
        return self._as_numbers().item(*index)

    def tolist(self) -> Any:
        return self._as_numbers().tolist()

    def __int__(self) -> int:
        return int(self._read().item())

    def __index__(self) -> int:
        return self._read().__index__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return super().__array__(dtype, True)

    def __getitem__(self, index: Any) -> Any:
        if type(index) is not int:
            index = read_index(index)
        self._refresh()
        out = self._values[index]
        is_view = type(out) is np.ndarray and (type(index) is int or is_basic(index))
        self._trace.steps += 1
        if out.dtype.kind != "f" and (out.dtype.kind == "b" or not out.ndim):
            return out.copy()
        step = self._origin and Step(out, ((0, self._origin),), lambda d, _: Patch(index, d))
        result = self._trace.wrap(out.copy() if is_view and self._is_private else out, self._varies, step)
        if is_view:
            self._link(result, lambda base: base[index], index)
        return result

    def __setitem__(self, index: Any, value: Any) -> None:
        index, value = read_index(index), joined(value)
        new = np.asarray(plain(value))
        self._refresh()
        if not self._is_private:
            self._values, self._is_private = self._values.copy(order="K"), True
        self._values[index] = new
        self._trace.steps += 1
        self._trace.elements += new.size
        if self.dtype.kind == "f":
            self._varies |= isinstance(value, Traced) and value._varies
            # The value comes first: its gradient is read before that part is cleared.
            sources = [(k, origin) for k, origin in enumerate(map(origin_of, (value, self))) if origin]
            if sources:
                self._origin = Overwrite(
                    self._values, sources, _undo(self._trace.arithmetic, index, new.shape)
                )
        self._written()

    def _read(self) -> Array:
        if self._view is not None and self._version != self._view.root._version:
            self._refresh()
        self._is_private = False
        values: Array = self._values
        return values

    def _as_numbers(self) -> Array:
        values = self._read()
        if self._origin is not None:
            raise TapeError(
                "converting a Variable to a Python number would lose its gradient",
                "use numpy's functions, not math's, and join values with np.stack",
            )
        return values

    def _refresh(self) -> None:
        if (view := self._view) is not None and self._version != view.root._version:
            self._become(view.take(view.base))
            self._version = view.root._version

    def _become(self, other: Traced) -> None:
        self._values, self._origin, self._varies = other._read(), other._origin, other._varies
        self._is_private = False

    def _link(self, result: Traced, take: Callable[[Any], Any], where: Any = None) -> None:
        root = self if self._view is None else self._view.root
        result._view, result._version = _View(root, self, take, where), root._version

    def _written(self) -> None:
        if (view := self._view) is None:
            self._version += 1
        elif view.where is not None:
            view.base[view.where] = self.copy()
        else:
            numbers = view.take(np.arange(view.base.size).reshape(view.base.shape))
            view.base[np.unravel_index(numbers, view.base.shape)] = self.copy()

    def _call(self, function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        if (out := options.get("out")) is not None:
            out[...] = self._call(function, args, {name: options[name] for name in options.keys() - {"out"}})
            return out
        if function == np.add.at and isinstance(args[0], Traced):
            args[0][...] = self._apply(_add_at, (args[0], read_index(args[1]), args[2]))
            return None
        if function is np.copyto and not options:
            args[0][...] = args[1]
            return None
        for argument in flat(options.values()):
            if isinstance(argument, Traced):
                argument._refresh()
        result = super()._call(function, args, options)
        if function in _MAY_RETURN_VIEWS and args and isinstance(result, Traced):
            base, *rest = args
            if isinstance(base, Traced) and np.may_share_memory(result._values, base._values):
                base._link(result, lambda again: function(again, *rest, **options))
        return result

    def _apply(self, rule: Rule, operands: Sequence[Any]) -> Any:
        trace, arrays, sources, varies = self._trace, [], [], False
        for k, operand in enumerate(operands):
            if type(operand) is list:
                operand = joined(operand)
            if type(operand) is Traced:
                arrays.append(operand._read())
                varies |= operand._varies
                if operand._origin is not None:
                    sources.append((k, operand._origin))
            else:
                arrays.append(plain(operand))
        out, back = rule(trace.arithmetic if varies else trace.for_constants, *arrays)
        trace.steps += 1
        trace.elements += out.size
        if out.dtype.kind != "f":
            return self._adopt(out, False)
        if varies and out.dtype.itemsize < 8:
            raise TapeError(
                f"a value is narrowed to {out.dtype}", "leave every value in float64, as it arrives"
            )
        return trace.wrap(out, varies, Step(out, sources, back) if sources else None)

    def _without_gradient(self, function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        arrays, keywords, varies = [*map(plain, args)], _unwrapped(options), _any_varies(args, options)
        arithmetic = self._trace.arithmetic if varies else self._trace.for_constants
        self._trace.steps += 1
        return self._adopt(function(arithmetic, *arrays, **keywords), varies)

    def _without_rule(self, function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        arrays, keywords, varies = _unwrapped(args), _unwrapped(options), _any_varies(args, options)
        refuse_gradients(function, args, options)
        result = function(*arrays, **keywords)
        self._trace.steps += 1
        if result is None and isinstance(args[0], Traced):  # it has written to its first argument
            args[0][...] = self._trace.wrap(arrays[0], varies)
        if isinstance(result, np.ndarray | np.floating) and result.dtype.kind == "f":
            result = (self._trace.arithmetic if varies else self._trace.for_constants).rounded(result.copy())
        return self._adopt(result, varies)

    def _adopt(self, result: Any, varies: bool) -> Any:
        """Masks and single integers stay plain. Arrays of integers may yet be made into floats."""
        if isinstance(result, np.floating) or (isinstance(result, np.ndarray) and result.dtype.kind == "f"):
            return self._trace.wrap(result, varies)
        if isinstance(result, np.ndarray):
            return self._trace.wrap(result) if result.dtype.kind in "iu" and result.ndim else result.copy()
        return result

    def _blank(self, array: Array) -> Any:
        return self._adopt(array, False)

    def _into_array(self, function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        rest = {name: options[name] for name in options.keys() - {"out"}}
        options["out"][0][...] = function(*args, **rest)
        return options["out"][0]

    def _replaced_by(self, result: Any, is_augmented: bool) -> Any:
        if is_augmented and not self.ndim:  # numpy's scalars never change
            return result
        if not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise TypeError(f"an array of {self.dtype} cannot take a result of {result.dtype} in place")
        if isinstance(result, Traced) and (result.shape, result.dtype) == (self.shape, self.dtype):
            self._become(result)
            self._written()
        else:
            self[...] = result
        return self


def joined(value: Any) -> Any:
    """Nested lists with Variables in them, as one Variable. Anything else as it is."""
    if isinstance(value, list | tuple) and any(isinstance(item, Variable) for item in flat(value)):
        return np.stack([joined(item) for item in value])
    return value


def _unwrapped(value: Any) -> Any:
    """With a copy of its values in place of each Variable."""
    if isinstance(value, Mapping):
        return {name: _unwrapped(item) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_unwrapped, value))
    return value.numpy() if isinstance(value, Variable) else value


def _any_varies(args: Sequence[Any], options: Mapping[str, Any]) -> bool:
    return any(isinstance(value, Traced) and value._varies for value in flat([*args, *options.values()]))


def _add_at(arithmetic: Arithmetic, a: Array, index: Any, values: Any) -> tuple[Any, Any]:
    out = a.copy()
    arithmetic.scatter(out, index, values)
    return out, lambda d, k: d if k == 0 else unbroadcast(arithmetic, d[index], values.shape)


def _undo(arithmetic: Arithmetic, index: Any, shape: tuple[int, ...]) -> Callable[[Array, int], Any]:
    """The `back` of writing values of this shape. It touches only the part that was written."""

    def back(d: Array, k: int) -> Any:
        if k == 1:
            d[index] = 0
            return Owned(d)
        part = np.array(d[index])
        if not is_basic(index):  # of the writes to one element, only the last counts
            d[index] = numbers = np.arange(part.size).reshape(part.shape)
            part = np.where(d[index] == numbers, part, 0)
        return unbroadcast(arithmetic, part.reshape((1,) * (len(shape) - part.ndim) + part.shape), shape)

    return back
