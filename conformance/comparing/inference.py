"""Which sizes and lengths may differ from the example's. Small calls of both sides decide."""

import math
import textwrap
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, combinations, islice
from typing import Any

import numpy as np

from lodcheck.backends.convert.tensors import as_array
from lodcheck.backends.errors import OutOfBounds, message_of
from lodcheck.conformance.cases.domain import ASKED_SIZES
from lodcheck.conformance.cases.recipe import Lengths, Recipe
from lodcheck.conformance.cases.values import Values
from lodcheck.conformance.comparing.drawing import Drawing, floats_of
from lodcheck.conformance.comparing.floats import LIKE_THE_EXAMPLE
from lodcheck.conformance.comparing.integers import Dim
from lodcheck.conformance.comparing.pair import Called, Pair
from lodcheck.conformance.comparing.structure import Batch, Structure, longest, product_of, readings
from lodcheck.conformance.errors import UsageError
from lodcheck.conformance.operators.evaluation.errors import blame

SMALL_EXAMPLE = 2_000_000  # elements; a larger one is not run before a small call has been
PROBED_LENGTHS: tuple[Lengths, ...] = ((3, 1, 5), (2, 4, 1, 4))
_SMALL_SIZE, _MOST_BASES, _MOST_STEPS = 16, 64, 8
_AN_AXIS = 4  # a plain integer up to this is more often an axis or a stride than a size


@dataclass
class Inferred:
    structure: Structure
    base: dict[str, int]  # small sizes that both sides take
    limits: dict[str, tuple[int, ...]] = field(
        default_factory=dict
    )  # for the sizes that may not take any value
    allows_empty: bool = False
    remarks: list[str] = field(default_factory=list)


def raised(error: BaseException) -> str:
    line = next(iter(message_of(error).strip().splitlines()), "")
    return textwrap.shorten(f"{type(error).__name__}: {line}", 100, placeholder=" [...]").rstrip(":.")


def batch_like(structure: Structure, lengths: Lengths) -> Batch:
    """Further sequences are longer or shorter than the first ones, as in the example."""
    first = sum(next(iter(structure.batch.values()), ()))
    return {
        rows: tuple(n and max(n + int(np.sign(sum(own) - first)), 1) for n in lengths)
        for rows, own in structure.batch.items()
    }


def ordinary_values(seed: int = 1) -> Values:
    return Values(Recipe("", "float32", (), {"values": LIKE_THE_EXAMPLE}, seed))


class Inference:
    """Finds out by trial calls which sizes may vary.

    The kernel is asked for `seconds` at most, after its first call.
    """

    def __init__(self, pair: Pair, seconds: float) -> None:
        self._pair, self._kernel_seconds = pair, seconds
        self.warm_up = 0.0  # the seconds of the kernel's first call, in which it may compile
        self._is_small = sum(math.prod(each.shape) for each in pair.arguments.values()) <= SMALL_EXAMPLE
        self._has_nan = False
        if self._is_small:
            self._has_nan = _has_nan(called := self._reference_on_the_example())
            self._refill_buffers(called)
        self.floats = floats_of(pair)

    def _refill_buffers(self, called: Called) -> None:
        """What `torch.empty` left in a result's buffer is no example. Zeros stay, since a kernel may add to them."""
        for argument in (self._pair.arguments[name] for name in called.changed):
            if argument.is_float and argument.values.any():
                ordinary = np.random.default_rng(0).standard_normal(argument.shape)
                with suppress(Exception):
                    if agree(called, self._pair.run(self._example() | {argument.name: ordinary}, False), 0.0):
                        vars(argument).update(values=ordinary, sample=ordinary)

    def _example(self) -> dict[str, Any]:
        return {name: each.values for name, each in self._pair.arguments.items()}

    def _reference_on_the_example(self) -> Called:
        try:
            called = self._pair.run(self._example(), is_kernel=False)
        except Exception as error:
            place = blame(self._pair.reference, error, False)
            raise UsageError(
                f"the reference raises on the example: {raised(error)} ({place.file}, line {place.line})"
            ) from error
        results = (*called.results.values(), *called.changed.values())
        self._pair.returned_dimensions = {size for result in results for size in getattr(result, "shape", ())}
        return called

    def kernel_on(self, values: Mapping[str, Any]) -> Called:
        started = time.monotonic()
        try:
            return self._pair.run(values, is_kernel=True)
        finally:
            seconds = time.monotonic() - started
            self._kernel_seconds -= seconds if self.warm_up else 0
            self.warm_up = self.warm_up or seconds

    def infer(self, shapes: Mapping[str, str] | None, vary: bool) -> Inferred:
        """Works out the example's structure and sizes. Raises `UsageError`."""
        *ragged, dense = readings(self._pair.arguments, shapes)
        for structure in map(self._with_followers, (*ragged, dense)) if vary else ():
            for each in (structure, replace(structure, followers={}))[: 1 + bool(structure.followers)]:
                if (base := self._base(each)) is not None:
                    return self._explored(each, base)
        self._has_nan = _has_nan(self._reference_on_the_example())
        return Inferred(dense.substituting(dense.sizes), {})

    def _refusal(
        self, structure: Structure, sizes: Mapping[str, int], lengths: Lengths = (), asks_kernel: bool = True
    ) -> str:
        """Why these sizes cannot be tried; empty if they can."""
        drawing = Drawing(self._pair, structure, self.floats)
        values = drawing.draw(sizes, batch_like(structure, lengths or PROBED_LENGTHS[0]), ordinary_values())
        try:
            if _has_nan(self._pair.run(values, is_kernel=False)) and not self._has_nan:
                return "the reference returns NaN"
        except Exception as error:
            return f"the reference raises {raised(error)}"
        try:
            if asks_kernel and self._kernel_seconds > 0 and not drawing.unlike_the_example(values):
                self.kernel_on(values)
        except OutOfBounds:
            pass  # the search will meet it
        except Exception as error:
            return f"the kernel raises {raised(error)}"
        return ""

    def _base(self, structure: Structure) -> dict[str, int] | None:
        """As many sizes as possible are cut down. None if the reference refuses other lengths."""
        example = structure.sizes
        small = _SMALL_SIZE // (2 if max(map(len, structure.dims.values())) > 4 else 1)
        large = [name for name, size in example.items() if size > small]
        subsets = islice(chain(*(combinations(large, n) for n in range(len(large)))), _MOST_BASES)
        bases = [
            {name: size if name in kept else min(size, small) for name, size in example.items()}
            for kept in (*subsets, large)
        ]
        accepted = None
        for base in sorted(bases, key=lambda base: _elements(structure, base)):
            if accepted is not None and _elements(structure, base) > 10 * SMALL_EXAMPLE:
                break
            if any(
                self._refusal(structure, base, each, False)
                for each in PROBED_LENGTHS[: 2 * bool(structure.batch)]
            ):
                continue
            if not (refusal := self._refusal(structure, base)):
                return base
            accepted = base if accepted is None and refusal.startswith("the kernel") else accepted
        if accepted is not None:  # the kernel takes nothing, and the search will say why
            self._kernel_seconds = 0
        return accepted

    def _with_followers(self, structure: Structure) -> Structure:
        """A plain integer that repeats a size or the longest length goes on doing so."""
        known = structure.extents(structure.sizes, structure.batch)
        first = product_of(next(iter(structure.dims.values())))
        elements = math.prod(next(iter(self._pair.arguments.values())).shape)
        names = [*map(longest, structure.batch), *known]
        followers, floors = {}, {}
        for name, number in self._pair.example.integers.items():
            equal = next(
                (each for each in names if known[each] == number), first if number == elements else ""
            )
            bounded = next((each for each in names[: len(structure.batch)] if known[each] < number), "")
            if number <= 1 or not (equal or bounded):
                continue
            by_reference, by_kernel = self._readers(name, known[bounded] // 2 if not equal else number // 2)
            if equal and (by_kernel if not by_reference else number > _AN_AXIS):
                followers[name] = equal
            elif not equal and by_kernel and not by_reference:
                followers[name], floors[name] = bounded, number
        return replace(structure, followers=followers, floors=floors)

    def _readers(self, name: str, other: int) -> tuple[bool, bool]:
        """Whether the reference's result, and else the kernel's, depends on it. Neither does on a block size."""
        if not self._is_small:
            return True, True

        def reads(is_kernel: bool) -> bool:
            try:
                one, another = (
                    self._pair.run(self._example() | own, is_kernel) for own in ({}, {name: max(other, 1)})
                )
                return not agree(one, another, 0.05 if is_kernel else 0.0)
            except Exception:
                return True

        return (True, True) if reads(False) else (False, reads(True))

    def _explored(self, structure: Structure, base: dict[str, int]) -> Inferred:
        found = {name: self._values_of(structure, base, name) for name in structure.sizes}
        for name in sorted(structure.sizes, key=structure.sizes.__getitem__):
            stuck = [other for other in structure.sizes if found[other][0] == ()]
            for tied in self._tied_to(structure, name, stuck) if name in stuck else ():
                own = {size: base[size] for size in tied.sizes}
                if (values := self._values_of(tied, own, name))[0] != ():
                    structure, base, found[name] = tied, own, values
                    break
        inferred = Inferred(structure, base)
        for name, size in structure.sizes.items():
            allowed, words = found[name]
            if allowed == ():
                inferred.structure = inferred.structure.substituting({name: size})
                inferred.remarks.append(f"An axis of {size} stays fixed: {words}.")
            elif allowed is not None:
                inferred.limits[name] = tuple(sorted({*allowed, size}))
                inferred.remarks.append(f"{name} is {words}.")
        inferred.base = {name: base[name] for name in inferred.structure.sizes}
        if structure.batch:
            refusal = self._refusal(inferred.structure, inferred.base, (2, 0, 3))
            inferred.allows_empty = not refusal or any(0 in each for each in structure.batch.values())
            inferred.remarks += [f"No sequence is empty: {refusal}."] * (not inferred.allows_empty)
        return inferred

    def _tied_to(self, structure: Structure, name: str, stuck: list[str]) -> Iterator[Structure]:
        """Sizes that cannot move alone may move together, as D and 4*D do. So may a small plain integer."""
        size = structure.sizes[name]
        ties: dict[str, Dim] = {}
        for other in stuck:
            own = structure.sizes[other]
            if own > size and (own % size == 0 or own == size + 1):
                ties[other] = f"{name}+1" if own % size else f"{own // size}*{name}"
        equal = {key: name for key, number in self._pair.example.integers.items() if number == size}
        unfollowed = {key: dim for key, dim in structure.followers.items() if key not in equal}
        for followers in (unfollowed, structure.followers | equal):
            if followers != structure.followers:
                yield replace(structure, followers=followers)
        for chosen in [ties, *({other: dim} for other, dim in ties.items() if len(ties) > 1)] if ties else ():
            yield structure.substituting(chosen)

    def _values_of(
        self, structure: Structure, base: dict[str, int], name: str
    ) -> tuple[tuple[int, ...] | None, str]:
        """The values that a size may take, or None for any; and that in words."""
        own, refusals = base[name], []

        def takes(size: int) -> bool:
            if refusal := self._refusal(structure, base | {name: size}):
                refusals.append(f"at {size}, {refusal}")
            return not refusal

        for step in [step for step in range(1, own) if own % step == 0][:_MOST_STEPS]:
            if takes(own + step):
                multiples = tuple(ASKED_SIZES[step - 1 :: step])
                return (multiples, f"a multiple of {step}: {refusals[0]}") if refusals else (None, "")
        if takes(2 * own):
            if takes(3 * own):
                return tuple(
                    ASKED_SIZES[own - 1 :: own]
                ), f"a multiple of {own}: {refusals[0] if refusals else ''}"
            return _doublings(own, ASKED_SIZES[-1]), f"{own}, doubled or halved: {refusals[0]}"
        if own > 2 and takes(own - 1):
            return tuple(range(1, own + 1)), f"at most {own}: {refusals[0]}"
        return (), refusals[0]


def _doublings(size: int, most: int) -> tuple[int, ...]:
    odd = size // (size & -size)
    return tuple(odd << shift for shift in range((most // odd).bit_length()))


def _elements(structure: Structure, sizes: Mapping[str, int]) -> int:
    return structure.elements(sizes, batch_like(structure, PROBED_LENGTHS[0]))


def _arrays(called: Called) -> dict[str, Any]:
    every = called.results | {name: called.given[name] for name in called.changed}
    return {name: as_array(value).astype(np.float64) for name, value in every.items()}


def _has_nan(called: Called) -> bool:
    try:
        return any(np.isnan(rows).any() for rows in _arrays(called).values())
    except (TypeError, ValueError):  # it is no array, which the declaration will say
        return False


def agree(one: Called, another: Called, share: float) -> bool:
    """Whether two calls' results agree, within that share of each result's largest value."""
    first, second = _arrays(one), _arrays(another)
    return first.keys() == second.keys() and all(
        rows.shape == second[name].shape
        and np.allclose(rows, second[name], 0, share * np.abs(rows[np.isfinite(rows)]).max(initial=0), True)
        for name, rows in first.items()
    )
