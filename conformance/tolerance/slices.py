"""The parts of a tensor over which errors are averaged, so that a fault in one part is not diluted by the rest."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lodcheck.conformance.tolerance.expectation import Expectation
from lodcheck.reference.lod_tensor import Array, rows_of
from lodcheck.reference.signature import Scope

_BAND = 16  # an axis of more places than this is taken in bands of so many


@dataclass(frozen=True)
class _Division:
    """One way to divide a tensor."""

    axis: int | None  # along which `labels` run; None if they have the tensor's shape
    labels: Array  # the slice of each place, from 0
    words: Callable[[int], str]

    @property
    def count(self) -> int:
        return int(self.labels.max()) + 1


class Slices:
    """The whole tensor; each sequence; bands of steps; each head, or band of columns; and bands of inputs."""

    def __init__(self, expectation: Expectation, name: str) -> None:
        grouping = expectation.groupings[name]
        self._shape = shape = grouping.shape
        self._divisions = [_Division(0, np.zeros(shape[0], int), lambda _: "")]
        if grouping.offsets is not None:
            lengths = np.diff(grouping.offsets)
            steps = np.arange(shape[0]) - grouping.offsets[:-1].repeat(lengths)
            self._divisions += [
                _Division(0, np.arange(len(lengths)).repeat(lengths), " in sequence {}".format),
                _Division(0, np.frexp(steps)[1], lambda n: f" at {_span('step', 2**n // 2, 2**n)}"),
            ]
        elif grouping.scope is Scope.SEQUENCES:
            self._divisions.append(_Division(0, np.arange(shape[0]), " in sequence {}".format))
        else:
            self._divisions.append(_along(0, shape[0]))
        # One column alone is one unit of a recurrence, whose state may be rounded the same way at every step.
        inner = [
            axis
            for axis, size in enumerate(shape)
            if axis and size > (_BAND if axis == len(shape) - 1 else 1)
        ]
        self._divisions += [_along(axis, shape[axis]) for axis in inner]
        if expectation.operator.is_elementwise():
            self._divisions.append(_by_input(rows_of(expectation.case.first)))

    def sums(self, values: Array) -> Array:
        """The sum of the values in each slice."""
        values, axes = np.broadcast_to(values, self._shape), range(len(self._shape))
        along: dict[int | None, Array] = {None: values}
        for axis in {division.axis for division in self._divisions} - {None}:
            along[axis] = values.sum(tuple(other for other in axes if other != axis))
        return np.concatenate([np.bincount(d.labels.ravel(), along[d.axis].ravel()) for d in self._divisions])

    def described(self, number: int) -> tuple[str, Array]:
        """A slice's place in words, and its elements."""
        for division in self._divisions:
            if number < division.count:
                break
            number -= division.count
        inside = division.labels == number
        if division.axis is not None:
            inside = inside.reshape(-1, *[1] * (len(self._shape) - 1 - division.axis))
        return division.words(number), np.broadcast_to(inside, self._shape)


def _along(axis: int, size: int) -> _Division:
    band = _BAND if size > _BAND else 1
    return _Division(
        axis,
        np.arange(size) // band,
        lambda n: f" at {_span('place', n * band, min((n + 1) * band, size))} of axis {axis}",
    )


def _by_input(inputs: Array) -> _Division:
    """The division of an element-wise result by its input's sign and power of two."""
    edges, labels = np.unique(np.sign(inputs) * np.ldexp(0.5, np.frexp(inputs)[1]), return_inverse=True)
    return _Division(
        None, labels.reshape(inputs.shape), lambda n: f" for inputs from {edges[n]:g} to {2 * edges[n]:g}"
    )


def _span(noun: str, start: int, stop: int) -> str:
    return f"{noun} {start}" if stop - start == 1 else f"{noun}s {start} to {stop - 1}"
