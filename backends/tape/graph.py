"""The record of what was computed from what, and the walk back through it."""

import heapq
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lodcheck.backends.tape.storage import Storage
from lodcheck.reference.arguments import Shape
from lodcheck.reference.lod_tensor import Array

_serials = itertools.count()


class Patch(NamedTuple):
    """A gradient that is zero outside `index`. It keeps a step of a long loop from touching every row."""

    index: Any
    values: Array


Gradient = Storage | Patch
# From the gradients of some of a node's outputs, by number, to the gradient of each of its sources.
Pullback = Callable[[Mapping[int, Storage]], Sequence[Gradient]]


class Node:
    """One differentiable call, or a parameter, which has no pullback."""

    def __init__(self, sources: Sequence["Origin"] = (), pullback: Pullback | None = None) -> None:
        self.sources, self.pullback = sources, pullback
        self.serial = next(_serials)


class Origin(NamedTuple):
    """Where a value came from."""

    node: Node
    output: int
    shape: Shape
    dtype: np.dtype[Any]


class _Sum:
    """The gradient of one value. A single term stays where it is; several are added on the host."""

    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self._single: Storage | None = None
        self._total: Array | None = None

    def add(self, term: Gradient) -> None:
        is_first = self._single is None and self._total is None
        if is_first and isinstance(term, Storage) and term.dtype == self._origin.dtype:
            self._single = term
            return
        if self._total is None:
            self._total = np.zeros(self._origin.shape, np.promote_types(self._origin.dtype, np.float32))
            if self._single is not None:
                self._total += self._single.host
        if isinstance(term, Patch):
            np.add.at(self._total, term.index, term.values)
        else:
            self._total += term.host

    def result(self) -> Storage:
        if self._total is None:
            assert self._single is not None
            return self._single
        return Storage(self._total.astype(self._origin.dtype, copy=False))


def propagate(seeds: Iterable[tuple[Origin, Storage]]) -> dict[Node, Storage]:
    """From upstream gradients, the gradient of every parameter that they reach."""
    sums: dict[Node, dict[int, _Sum]] = {}
    latest_first: list[tuple[int, Node]] = []

    def send(origin: Origin, gradient: Gradient) -> None:
        if origin.node not in sums:
            heapq.heappush(latest_first, (-origin.node.serial, origin.node))
        sums.setdefault(origin.node, {}).setdefault(origin.output, _Sum(origin)).add(gradient)

    for origin, seed in seeds:
        send(origin, seed)
    gradients = {}
    while latest_first:
        _, node = heapq.heappop(latest_first)
        upstream = {output: total.result() for output, total in sums.pop(node).items()}
        if node.pullback is None:
            gradients[node] = upstream[0]
            continue
        for source, gradient in zip(node.sources, node.pullback(upstream), strict=True):
            send(source, gradient)
    return gradients
