"""What an example's axes may mean: which move together, and which hold a ragged batch."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, count, product
from typing import NamedTuple

import numpy as np

from lodcheck.backends.errors import did_you_mean
from lodcheck.conformance.cases.recipe import Lengths
from lodcheck.conformance.comparing.example import Argument
from lodcheck.conformance.comparing.integers import Dim
from lodcheck.conformance.errors import UsageError
from lodcheck.reference.lod_tensor import Array
from lodcheck.reference.sizes import names_in, solved, value_of

FIXED = "fixed"  # in `shapes`: the tensor keeps the example's values
OFFSETS, LENGTHS, POSITIONS, NUMBERS = "offsets", "lengths", "positions", "sequence numbers"
Batch = Mapping[str, Lengths]  # by the name of an axis of rows; the first is the case's own
Dims = dict[str, tuple[Dim, ...]]


class Part(NamedTuple):
    """An integer tensor that follows from the lengths."""

    kind: str
    rows: str


def part_of(kind: str, lengths: Lengths) -> Array:
    offsets = np.cumsum([0, *lengths])
    parts: dict[str, Array] = {
        OFFSETS: offsets,
        LENGTHS: np.diff(offsets),
        POSITIONS: np.arange(offsets[-1]) - offsets[:-1].repeat(lengths),
        NUMBERS: np.arange(len(lengths)).repeat(lengths),
    }
    return parts[kind]


def product_of(dims: Iterable[Dim]) -> str:
    return "*".join(str(dim) if str(dim).isalnum() else f"({dim})" for dim in dims)


def longest(rows: str) -> str:
    return f"longest_of_{rows}"


@dataclass(frozen=True)
class Structure:
    dims: Dims
    sizes: dict[str, int]  # in the example; without the rows and the number of sequences
    kept: frozenset[str] = frozenset()  # tensors that keep the example's values
    batch: Batch = field(default_factory=dict)  # the example's
    count: str = ""  # the name of the number of sequences
    parts: dict[str, Part] = field(default_factory=dict)
    followers: dict[str, str] = field(default_factory=dict)  # plain integers, each with what it equals
    floors: dict[str, int] = field(default_factory=dict)  # for a follower that is only an upper bound

    def extents(self, sizes: Mapping[str, int], batch: Batch) -> dict[str, int]:
        """The value of every name."""
        known = dict(sizes)
        for rows, lengths in batch.items():
            known |= {rows: sum(lengths), longest(rows): max(lengths), self.count: len(lengths)}
        return known

    def shapes(self, sizes: Mapping[str, int], batch: Batch) -> dict[str, tuple[int, ...]]:
        known = self.extents(sizes, batch)
        return {name: tuple(value_of(dim, known) for dim in dims) for name, dims in self.dims.items()}

    def elements(self, sizes: Mapping[str, int], batch: Batch) -> int:
        return sum(map(math.prod, self.shapes(sizes, batch).values()))

    @property
    def varies(self) -> bool:
        return bool(self.sizes or self.batch)

    def substituting(self, replacements: Mapping[str, Dim]) -> "Structure":
        """The structure with numbers, or arithmetic on other sizes, in place of some sizes."""

        def new(dim: Dim) -> Dim:
            if not replacements.keys() & set(names_in(dim)):
                return dim
            if dim in replacements:
                return replacements[str(dim)]
            text = "".join(f"({replacements[t]})" if t in replacements else t for t in _tokens(str(dim)))
            return text if names_in(text) else int(value_of(text, {}))

        followers = {name: new(dim) for name, dim in self.followers.items()}
        return replace(
            self,
            dims={name: tuple(map(new, dims)) for name, dims in self.dims.items()},
            sizes={name: size for name, size in self.sizes.items() if name not in replacements},
            followers={name: dim for name, dim in followers.items() if isinstance(dim, str)},
        )


def _tokens(dim: str) -> list[str]:
    return re.split(r"(\w+)", dim)


def readings(arguments: Mapping[str, Argument], shapes: Mapping[str, str] | None) -> Iterator[Structure]:
    """The ways to read the example as a batch, the likeliest first. The last has no ragged batch."""
    told, sizes, kept = _told(arguments, shapes)
    vectors = _ragged_vectors({name: each for name, each in arguments.items() if name not in kept}, arguments)
    for reach in ("leading", "none", "all") if vectors else ():
        yield _Naming(arguments, told, sizes, kept).ragged(vectors, reach)
    dense = _Naming(arguments, told, sizes, kept | set(vectors)).dense()
    divided = {number for _, lengths in vectors.values() for number in (sum(lengths), len(lengths))}
    yield dense.substituting({name: size for name, size in dense.sizes.items() if size in divided})


def _ragged_vectors(
    candidates: Mapping[str, Argument], arguments: Mapping[str, Argument]
) -> dict[str, tuple[str, Lengths]]:
    """The integer vectors that divide another tensor's rows into the same number of sequences."""
    found: dict[str, tuple[str, Lengths]] = {}
    for name, each in candidates.items():
        if each.is_float or each.dtype == "bool" or len(each.shape) != 1 or not each.shape[0]:
            continue
        others = [other.shape for other in arguments.values() if other is not each and not other.is_parameter]
        numbers, steps = each.values, np.diff(each.values)
        if numbers[0] == 0 and numbers[-1] > 1 and (steps >= 0).all() and numbers[-1] in chain(*others):
            # A padded batch's lengths may rise too. It has an entry for each of them.
            if not any(shape[:2] == (len(numbers), numbers[-1]) for shape in others):
                found[name] = OFFSETS, tuple(steps.tolist())
        elif numbers.min() >= 0 and numbers.sum() > 1:
            # Labels may sum to a dimension by chance. Their tensor then has a row for each of them.
            with_rows = [shape for shape in others if numbers.sum() in shape]
            if any(shape[0] == numbers.sum() or shape[0] != len(numbers) for shape in with_rows):
                found[name] = LENGTHS, tuple(numbers.tolist())
    first = min(found.values(), key=lambda pair: pair[0] != OFFSETS, default=("", ()))[1]
    return {name: pair for name, pair in found.items() if len(pair[1]) == len(first)}


class _Naming:
    """Names the example's axes. Equal axes get one name."""

    def __init__(
        self, arguments: Mapping[str, Argument], told: Dims, sizes: dict[str, int], kept: set[str]
    ) -> None:
        self._arguments, self._told, self._sizes, self._kept = arguments, told, dict(sizes), frozenset(kept)
        self._reserved: dict[str, int] = {}  # the rows and the number of sequences

    def dense(self) -> Structure:
        return Structure(
            {name: self._dims(each, {}) for name, each in self._arguments.items()}, self._sizes, self._kept
        )

    def ragged(self, vectors: Mapping[str, tuple[str, Lengths]], reach: str) -> Structure:
        """`reach`: which of the axes that are as long as the number of sequences count those."""
        batch: dict[str, Lengths] = {}
        for lengths in dict.fromkeys(lengths for _, lengths in vectors.values()):
            batch[self._reserve(sum(lengths), "TSRU")] = lengths
        number = len(next(iter(batch.values())))
        counted = self._reserve(number, "N", [self._told[name] for name in vectors if name in self._told])
        parts: dict[str, Part] = {}
        dims: Dims = {}
        for name, each in self._arguments.items():
            places = {} if each.is_parameter else self._ragged_places(each.shape, batch, counted, reach)
            if name in vectors:
                kind, lengths = vectors[name]
                parts[name] = Part(kind, next(rows for rows in batch if batch[rows] == lengths))
                dims[name] = (f"{counted}+1",) if kind == OFFSETS else (counted,)
                continue
            dims[name] = self._dims(each, places)
            for kind, rows in product((POSITIONS, NUMBERS), batch) if not each.is_float else ():
                if name not in self._kept and np.array_equal(each.values.ravel(), part_of(kind, batch[rows])):
                    parts.setdefault(name, Part(kind, rows))
        return Structure(dims, self._sizes, self._kept, batch, counted, parts)

    def _ragged_places(
        self, shape: tuple[int, ...], batch: Batch, counted: str, reach: str
    ) -> dict[int, str]:
        places: dict[int, str] = {}
        for axis, size in enumerate(shape):
            rows = next((rows for rows, lengths in batch.items() if sum(lengths) == size), None)
            if rows and (reach == "all" or not places):
                places[axis] = rows
        for axis, size in enumerate(shape):
            is_reached = (reach == "all" and size > 1) or (reach != "none" and not axis and not places)
            if size == self._reserved[counted] and is_reached:
                places.setdefault(axis, counted)
        return places

    def _reserve(self, size: int, letters: str, among: list[tuple[Dim, ...]] | None = None) -> str:
        """The name that the user gave an axis of that size, or a new one."""
        told = (name for dims in among or self._told.values() for dim in dims for name in names_in(dim))
        name = next((name for name in told if self._sizes.get(name) == size), None) or self._new_name(letters)
        self._sizes.pop(name, None)
        self._reserved[name] = size
        return name

    def _new_name(self, letters: str) -> str:
        names = chain(letters, (f"{letters[0]}{number}" for number in count(2)))
        return next(name for name in names if name not in self._sizes and name not in self._reserved)

    def _dims(self, argument: Argument, places: Mapping[int, str]) -> tuple[Dim, ...]:
        if argument.is_parameter or argument.name in self._kept:
            return argument.shape
        if argument.name in self._told:
            return self._told[argument.name]
        return tuple(places.get(axis) or self._size(size) for axis, size in enumerate(argument.shape))

    def _size(self, size: int) -> Dim:
        if size <= 1:
            return size
        name = next((name for name, own in self._sizes.items() if own == size), None) or self._new_name(
            "ABCDEFGH"
        )
        self._sizes[name] = size
        return name


def _told(
    arguments: Mapping[str, Argument], shapes: Mapping[str, str] | None
) -> tuple[Dims, dict[str, int], set[str]]:
    """The dimensions that `shapes` gives, its sizes in the example, and the tensors that it fixes."""
    if not isinstance(shapes, Mapping | None):
        raise UsageError(f"shapes is {shapes!r:.60}; expected a dict such as {{'x': 'T D'}}")
    told: Dims = {}
    for name, text in (shapes or {}).items():
        if name not in arguments:
            raise UsageError(
                f"shapes names {name!r}, which is no tensor; {did_you_mean(str(name), arguments)}"
            )
        if text == FIXED:
            continue
        told[name] = tuple(int(word) if word.isdecimal() else word for word in str(text).split())
        if not isinstance(text, str) or len(told[name]) != len(arguments[name].shape):
            raise UsageError(
                f"shapes[{name!r}] is {text!r:.60}; expected a word for each axis of {arguments[name].shape}"
            )
    seen = [
        (name, *pair) for name, dims in told.items() for pair in zip(dims, arguments[name].shape, strict=True)
    ]
    try:
        sizes = solved([(dim, size) for _, dim, size in seen if isinstance(dim, str)], {})
    except ValueError as error:
        raise UsageError(f"in shapes, {error}") from None
    for name, dim, size in seen:
        if not sizes.keys() >= set(names_in(dim)):
            raise UsageError(f"in shapes[{name!r}], the sizes in {dim} do not follow from the example")
        if value_of(dim, sizes) != size:
            raise UsageError(
                f"in shapes[{name!r}], {dim} is {value_of(dim, sizes)}, and that axis has {size}"
            )
    return told, sizes, set(shapes or {}) - set(told)
