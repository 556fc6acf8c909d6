"""A batch of sequences stored as concatenated rows plus offsets."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Level = NDArray[np.int64]


class LoDTensor:
    """The rows of all sequences, concatenated without padding, and the offsets that divide them.

    `lod` ("level of detail") is a list of offset levels, outermost first. Each level starts at 0, never
    decreases, and ends at the number of items of the next level; the last ends at the number of rows.

    >>> x = LoDTensor([1.0, 2.0, 3.0], [[0, 2, 2, 3]])
    >>> x
    LoDTensor(shape=(3,), dtype=float64, lengths=[[2, 0, 1]])
    >>> x.sequences()
    [array([1., 2.]), array([], dtype=float64), array([3.])]

    `data` is not copied, and may be another library's array (CuPy, PyTorch). Offsets stay on the host.
    """

    __slots__ = ("_data", "_from_lists", "_lod")

    def __init__(self, data: Any, lod: Iterable[Any]) -> None:
        self._from_lists = not _is_array(data)
        self._data = _rows(data, "data")
        self._lod = _levels(lod, "lod")
        if problem := _offsets_problem(self._lod, len(self._data)):
            if not _lengths_problem(self._lod, len(self._data)):
                problem += ". These look like lengths: use LoDTensor.from_lengths"
            raise ValueError(problem)

    @classmethod
    def from_lengths(cls, data: Any, lengths: Iterable[Any]) -> LoDTensor:
        """Build from levels of lengths, outermost first: `from_lengths(rows, [[2, 4, 3]])`."""
        levels, rows = _levels(lengths, "lengths"), len(_rows(data, "data"))
        if problem := _lengths_problem(levels, rows):
            if not _offsets_problem(levels, rows):
                problem += ". These look like offsets: use LoDTensor(data, lod)"
            raise ValueError(problem)
        return cls(data, [offsets_of(level) for level in levels])

    @classmethod
    def from_sequences(cls, sequences: Iterable[Any]) -> LoDTensor:
        """Build from one array of rows per sequence. A bare `[]` is an empty sequence."""
        given = list(sequences)
        if not given:
            raise ValueError("sequences is empty; expected at least one array, to give the shape of a row")
        arrays = [np.asarray(_rows(item, f"sequences[{n}]")) for n, item in enumerate(given)]
        shaped = {n: array for n, array in enumerate(arrays) if array.shape != (0,)} or {0: arrays[0]}
        first = min(shaped)
        for n, array in shaped.items():
            if array.shape[1:] != arrays[first].shape[1:]:
                raise ValueError(
                    f"sequences[{n}] has rows of shape {array.shape[1:]}; "
                    f"expected {arrays[first].shape[1:]}, as in sequences[{first}]"
                )
        tensor = cls.from_lengths(np.concatenate(list(shaped.values())), [[len(array) for array in arrays]])
        tensor._from_lists = not any(_is_array(item) for item in given)
        return tensor

    @property
    def data(self) -> Any:
        """All rows, sequence after sequence."""
        return self._data

    @property
    def lod(self) -> tuple[Level, ...]:
        """Every level of offsets, outermost first."""
        return self._lod

    @property
    def offsets(self) -> Level:
        """The last level: sequence n is `data[offsets[n]:offsets[n + 1]]`."""
        return self._lod[-1]

    @property
    def lengths(self) -> Level:
        """The number of rows in each sequence of the last level."""
        return _read_only(self.offsets[1:] - self.offsets[:-1])

    def sequences(self) -> list[Any]:
        """One view of `data` per sequence of the last level."""
        return [self._data[start:end] for start, end in pairwise(self.offsets.tolist())]

    def with_data(self, data: Any) -> LoDTensor:
        """Other rows, as many as before, under the same LoD."""
        tensor = object.__new__(LoDTensor)
        tensor._data, tensor._lod, tensor._from_lists = _rows(data, "data"), self._lod, not _is_array(data)
        if len(tensor._data) != len(self._data):
            raise ValueError(f"data has {len(tensor._data)} rows; expected {len(self._data)}, as in the LoD")
        return tensor

    def __reduce__(self) -> tuple[Any, ...]:
        return _copied, (self._data, self._lod)

    def __repr__(self) -> str:
        levels = ", ".join(_abbreviated(np.diff(level)) for level in self._lod)
        return f"LoDTensor(shape={tuple(self._data.shape)}, dtype={self._data.dtype}, lengths=[{levels}])"


def _copied(data: Any, lod: tuple[Level, ...]) -> LoDTensor:
    """Its levels were checked in the original, and only have to become read-only again."""
    tensor = object.__new__(LoDTensor)
    tensor._data, tensor._lod, tensor._from_lists = data, tuple(map(_read_only, lod)), False
    return tensor


def offsets_of(lengths: Array) -> Level:
    """One level of offsets from its lengths."""
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(lengths, dtype=np.int64)])


def rows_of(value: Any) -> Any:
    """The rows of a LoDTensor; anything else as it is."""
    return value.data if isinstance(value, LoDTensor) else value


def like(template: Any, rows: Any) -> Any:
    """`rows` under the LoD of `template`, if that is a LoDTensor."""
    return template.with_data(rows) if isinstance(template, LoDTensor) else rows


def has_own_dtype(value: Any) -> bool:
    """False for Python numbers and lists, which take the dtype of the arrays they are used with."""
    return not value._from_lists if isinstance(value, LoDTensor) else _is_array(value)


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def _rows(data: Any, name: str) -> Any:
    if isinstance(data, LoDTensor):
        raise TypeError(f"{name} is a LoDTensor; expected an array of rows, such as its .data")
    if not _is_array(data):
        try:
            data = np.asarray(data)
        except ValueError:
            raise ValueError(
                f"{name} has rows of different sizes; for a list of sequences use LoDTensor.from_sequences"
            ) from None
    if len(data.shape) == 0:
        raise ValueError(f"{name} is a scalar; expected an array with one row per step")
    return data


def _levels(levels: Iterable[Any], name: str) -> tuple[Level, ...]:
    example = "[[0, 2, 5]]" if name == "lod" else "[[2, 3]]"
    expectation = f"expected a list of levels, each a list of integers, such as {example}"
    try:
        arrays = [np.array(level) for level in levels]
    except (TypeError, ValueError):
        raise TypeError(f"{name} is {levels!r}; {expectation}") from None
    if not arrays or any(array.ndim != 1 for array in arrays):
        raise ValueError(f"{name} is {levels!r}; {expectation}")
    for depth, array in enumerate(arrays):
        if array.size and array.dtype.kind not in "iu":
            raise TypeError(f"{name}[{depth}] has dtype {array.dtype}; expected integers")
    return tuple(_read_only(array.astype(np.int64, copy=False)) for array in arrays)


def _offsets_problem(levels: tuple[Level, ...], rows: int) -> str | None:
    for depth, level in enumerate(levels):
        end, counted = _items_below(levels, depth, rows, fence=1)
        if level.size == 0 or level[0] != 0:
            return f"lod[{depth}] is {_abbreviated(level)}; expected offsets that start at 0"
        if (level[1:] < level[:-1]).any():
            return f"lod[{depth}] is {_abbreviated(level)}; expected offsets that never decrease"
        if level[-1] != end:
            return f"lod[{depth}] ends at {level[-1]}; expected {end}, the number of {counted}"
    return None


def _lengths_problem(levels: tuple[Level, ...], rows: int) -> str | None:
    for depth, level in enumerate(levels):
        total, counted = _items_below(levels, depth, rows, fence=0)
        if (level < 0).any():
            return f"lengths[{depth}] is {_abbreviated(level)}; expected no negative length"
        if level.sum() != total:
            return f"lengths[{depth}] adds up to {level.sum()}; expected {total}, the number of {counted}"
    return None


def _items_below(levels: tuple[Level, ...], depth: int, rows: int, fence: int) -> tuple[int, str]:
    if depth + 1 == len(levels):
        return rows, "rows"
    return len(levels[depth + 1]) - fence, "sequences in the next level"


def _read_only(level: Level) -> Level:
    level.flags.writeable = False
    return level


def _abbreviated(level: Level) -> str:
    if len(level) <= 12:
        return str(level.tolist())
    return f"{str(level[:8].tolist())[:-1]}, ... {len(level) - 8} more]"
