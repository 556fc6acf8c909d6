"""The record of what was computed from what, and the walk back through it."""

import heapq
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from lodcheck.backends.tape.arithmetic import EXACT, Arithmetic, Back
from lodcheck.backends.tape.storage import Storage
from lodcheck.reference.arguments import Shape
from lodcheck.reference.lod_tensor import Array

_serials = itertools.count(0, -1)  # downwards, so that a heap gives the latest first
_BASIC = (int, slice, np.integer, NoneType, EllipsisType)


class Patch:
    """A gradient that is zero outside `index`. It keeps a step of a long loop from touching every row."""

    __slots__ = ("index", "values")

    def __init__(self, index: Any, values: Array) -> None:
        self.index, self.values = index, values


class Owned:
    """A gradient that nothing else refers to, so that it can be added to in place."""

    __slots__ = ("array",)

    def __init__(self, array: Array) -> None:
        self.array = array


# From the gradients of some of a node's outputs, by number, to the gradient of each of its sources.
Pullback = Callable[[Mapping[int, Storage]], Sequence[Storage]]


class Node:
    """One call of a backend's operator, or a parameter, which has no pullback."""

    def __init__(self, sources: Sequence["Origin"] = (), pullback: Pullback | None = None) -> None:
        self.sources, self.pullback = sources, pullback
        self.serial = next(_serials)


class Origin:
    """Where a value came from: an output of a node."""

    __slots__ = ("dtype", "node", "output", "serial", "shape")

    def __init__(self, node: Node, output: int, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.node, self.output, self.shape, self.dtype, self.serial = node, output, shape, dtype, node.serial


class Step(Origin):
    """One call of a rule, on the host. It has a single output and no node, since loops make very many."""

    __slots__ = ("back", "sources")

    def __init__(self, out: Array, sources: Sequence[tuple[int, Origin]], back: Back) -> None:
        """`sources` are the operands that have an origin, each with its number."""
        self.shape, self.dtype, self.serial = out.shape, out.dtype, next(_serials)
        self.sources, self.back = sources, back


class Overwrite(Step):
    """A step whose `back` may write to the gradient that it gets."""

    __slots__ = ()


def is_basic(index: Any) -> bool:
    """Whether numpy answers this index with a view, in which no element is repeated."""
    if type(index) is tuple:
        return all(map(is_basic, index))
    return isinstance(index, _BASIC) and type(index) is not bool


def propagate(seeds: Iterable[tuple[Origin, Storage]], arithmetic: Arithmetic = EXACT) -> dict[Node, Storage]:
    """From upstream gradients, the gradient of every parameter that they reach."""
    totals: dict[Origin, Any] = {}  # a single term stays as and where it is; several are added on the host
    latest_first: list[int] = []
    waiting: dict[int, list[Origin]] = {}

    def send(origin: Origin, term: Any) -> None:
        total = totals.get(origin)
        if total is None:
            if origin.serial in waiting:
                waiting[origin.serial].append(origin)
            else:
                waiting[origin.serial] = [origin]
                heapq.heappush(latest_first, origin.serial)
            if type(term) is not Patch:
                totals[origin] = term
                return
        totals[origin] = _add(arithmetic, origin, total, term)

    for origin, seed in seeds:
        send(origin, seed)
    gradients = {}
    while latest_first:
        origins = waiting.pop(heapq.heappop(latest_first))
        first = origins[0]
        if isinstance(first, Step):
            d = totals.pop(first)
            if type(first) is Overwrite and type(d) is not Owned:
                d = np.array(_on_host(d))
            if type(d) is not np.ndarray or d.dtype is not first.dtype:
                d = _on_host(d).astype(first.dtype, copy=False)
            for k, source in first.sources:
                send(source, first.back(d, k))
            continue
        upstream = {origin.output: _stored(totals.pop(origin), origin.dtype) for origin in origins}
        if first.node.pullback is None:
            gradients[first.node] = upstream[0]
            continue
        for source, gradient in zip(first.node.sources, first.node.pullback(upstream), strict=True):
            send(source, gradient)
    return gradients


def _add(arithmetic: Arithmetic, origin: Origin, total: Any, term: Any) -> Owned:
    if type(total) is not Owned:
        wide = np.promote_types(origin.dtype, np.float32)
        total = Owned(np.zeros(origin.shape, wide) if total is None else _on_host(total).astype(wide))
    array = total.array
    if type(term) is not Patch:
        total.array = np.asarray(arithmetic.elementwise(np.add, (array, _on_host(term))))
    elif is_basic(term.index):
        array[term.index] = arithmetic.elementwise(np.add, (array[term.index], term.values))
    else:
        arithmetic.scatter(array, term.index, term.values)
    owned: Owned = total
    return owned


def _on_host(gradient: Any) -> Array:
    if type(gradient) is Owned:
        return gradient.array
    return gradient.host if isinstance(gradient, Storage) else np.asarray(gradient)


def _stored(gradient: Any, dtype: np.dtype[Any]) -> Storage:
    if isinstance(gradient, Storage) and gradient.dtype == dtype:
        return gradient
    return Storage(_on_host(gradient).astype(dtype, copy=False))
