"""What the large cases are to reach. `large.py` turns each aim into recipes that the reference can afford."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from random import Random
from typing import Literal

from lodcheck.backends.limits import as_argument
from lodcheck.conformance.cases.domain import ASKED_SIZES, Domain
from lodcheck.conformance.cases.lods import LONG_SECOND_LENGTHS
from lodcheck.conformance.cases.recipe import Lengths
from lodcheck.conformance.operators.declaration import EDGES
from lodcheck.reference.signature import Scope
from lodcheck.reports.model.conditions import Value

PAST_16_BITS = 2**16 + 1  # where a grid ends, and an index of 16 bits
_POWERS = [2**power for power in range(19)]
_ENDS_FROM = 256  # below it, ordinary cases lie on and beside the powers of two
_SPECIALISED_WIDTHS = (64, 128, 256)  # each has a kernel of its own, which has to cross tiles in both passes
_FEW_LENGTHS = 5  # in a batch of many sequences, so that it can repeat them


@dataclass(frozen=True)
class Batch:
    sequences: int
    longest: int
    # The other lengths: any, the same, nearly the same, or mostly the shortest that is allowed.
    others: Literal["any", "equal", "full", "sparse"] = "any"
    second_longest: int = (
        0  # in each further LoD, such as a cache of keys. By default those are like the first.
    )

    def lengths(self, random: Random, allows_empty: bool) -> Lengths:
        longest, least = self.longest, int(not allows_empty)
        options: Sequence[int] = {
            "any": [random.randint(least, longest) for _ in range(_FEW_LENGTHS)] + [min(longest, 2)],
            "equal": [longest],
            "full": [longest, max(longest - 1, 1)],
            "sparse": [least] * 30 + [1, min(longest, 2)],
        }[self.others]
        if (
            self.others == "any" and self.sequences <= 2
        ):  # a short one first, so that the long one starts off a tile
            options = [min(longest, random.randint(1, 2))]
        return (*random.choices(options, k=self.sequences - 1), longest)


@dataclass(frozen=True)
class Aim:
    batch: Batch = Batch(2, 2)
    choices: Mapping[str, Value] = field(default_factory=dict)  # that the case must have
    is_real: bool = False  # its other sizes are those of real models, and not small
    is_extra: bool = False  # another aim is much like it, so it goes first where time is short

    @property
    def is_vast(self) -> bool:
        return self.batch.sequences * self.batch.longest >= PAST_16_BITS


# Kernels are specialised for these, and take their tiled paths only if a case is large in several ways.
CROSSING_TILES = (Batch(2, 200), Batch(3, 130), Batch(2, 66))
REAL_BATCHES = (
    *(
        Batch(2, 260),
        Batch(1, 300),
        Batch(2, 1100),
        Batch(2, 40),
        Batch(16, 32, "equal"),
    ),  # prefill and training
    *(Batch(128, 1, "equal"), Batch(1, 1), Batch(40, 3), Batch(100, 130, "sparse")),  # decoding, and skewed
    *(Batch(1100, 6), Batch(270, 300)),
)
BESIDE_A_CACHE = (
    *(Batch(2, 1, second_longest=keys) for keys in (300, 1100, 2100, 4200)),
    *(Batch(1, 1, second_longest=1024), Batch(8, 4, second_longest=1100), Batch(2, 70, second_longest=600)),
)


def quick_aims(domain: Domain) -> Iterator[Aim]:
    operator = domain.operator
    yield from (Aim(batch, is_real=True) for batch in CROSSING_TILES[: None if operator.ragged else 1])
    for size in operator.free_sizes:
        yield Aim(Batch(3, 3), {size: domain.nearest(size, EDGES[-1] + 1)}, is_extra=True)
    yield Aim(Batch(1100, 2, "full"), is_extra=True)
    if operator.other_lods:
        yield Aim(BESIDE_A_CACHE[1], is_real=True, is_extra=True)


def real_aims(domain: Domain) -> Iterator[Aim]:
    operator = domain.operator
    batches = (*CROSSING_TILES, *REAL_BATCHES, *(BESIDE_A_CACHE if operator.other_lods else ()))
    for place, batch in enumerate(batches if operator.ragged else REAL_BATCHES[2::2]):
        yield Aim(batch, is_real=True, is_extra=place >= len(CROSSING_TILES) * operator.ragged)
    widths = [size for size in operator.free_sizes if size not in operator.head_counts]
    for width in _SPECIALISED_WIDTHS if len(widths) > 1 else ():
        yield Aim(REAL_BATCHES[0], {size: domain.nearest(size, width) for size in widths})
    for attribute in operator.attribute_values:
        # Those that `supports` names may be as large, and ordinary cases are too short for them.
        named = [each for each in domain.axes[attribute] if each not in operator.axes[attribute]]
        for value in dict.fromkeys([*domain.real_attributes(attribute), *named]):
            yield Aim(_batch_beyond(value, bool(operator.other_lods)), {attribute: value})


def rising_aims(domain: Domain, random: Random, with_ends: bool) -> Iterator[Aim]:
    """Libraries choose a kernel by size, so each extent gets values between every two powers of two."""
    operator = domain.operator
    for low, high in pairwise(_POWERS):
        between = range(low + 1, high + 1)
        ends = [low + 1, high] * (with_ends and _ENDS_FROM <= low < ASKED_SIZES[-1])
        for size in operator.sizes:
            real = [value for value in domain.real_sizes(size) if value in between]
            allowed = domain.sizes_between(size, between) if low < _reach(domain, size) else []
            values = [*_one_of_each_kind(allowed, random), *(end for end in ends if end in allowed), *real]
            for place, value in enumerate(dict.fromkeys(values)):
                yield Aim(choices={size: value}, is_extra=place > 0)
            if high in allowed:  # one row of whole vectors, as in decoding, often has a kernel of its own
                yield Aim(Batch(1, 1), {size: high}, is_extra=True)
        if low < ASKED_SIZES[-1]:
            kinds = _one_of_each_kind(between, random)
            for place, length in enumerate((*kinds, *ends)):
                yield Aim(Batch(2 if operator.ragged else 1, length), is_extra=place > 0)
            if operator.ragged:
                yield Aim(Batch(kinds[0], 3, "any" if high <= 2048 else "sparse"))
    for keys in LONG_SECOND_LENGTHS if operator.other_lods else ():
        yield Aim(Batch(2, 3, second_longest=keys), is_extra=keys < PAST_16_BITS)
    for size in operator.free_sizes:
        yield Aim(Batch(1, 2), {size: domain.nearest(size, PAST_16_BITS)}, is_extra=True)
    yield Aim(Batch(1, 4200))  # about as far as gradients go through a recurrence
    yield Aim(Batch(1, PAST_16_BITS))
    if operator.ragged:
        yield Aim(Batch(2300, 31, "full"))  # as many rows
        yield Aim(Batch(PAST_16_BITS + 500, 2, "sparse"))


def long_sum_aims(domain: Domain) -> Iterator[Aim]:
    """A parameter's gradient has a term from every row. Added in 16 bits, terms of one sign soon stop counting."""
    operator = domain.operator
    given = {axis: True for axis in operator.optional_axes if True in domain.axes[axis]}
    plain = domain.simplest(upstream_values="positive", **given) or {}
    has_parameter = any(tensor.scope is Scope.SHARED for tensor in operator.inputs)
    if has_parameter and plain.get("upstream_values") == "positive":
        left_open = (*operator.sizes, "values", "upstream")
        yield Aim(Batch(1, 1100), {axis: value for axis, value in plain.items() if axis not in left_open})


def _reach(domain: Domain, size: str) -> int:
    """A size with few usual values, such as a number of heads, goes only as far as those and real models do."""
    if size in domain.operator.free_sizes:
        return ASKED_SIZES[-1]
    known = [value for value in (*domain.axes[size], *domain.real_sizes(size)) if isinstance(value, int)]
    return min(max(known), ASKED_SIZES[-1])


def _batch_beyond(value: Value, has_second_lod: bool) -> Batch:
    """Whole numbers in an attribute may count rows, as a window's do, and then act only in a longer sequence."""
    argument = as_argument(value)
    rows = max(
        [n for n in (argument if isinstance(argument, tuple) else [argument]) if type(n) is int] or [0]
    )
    if has_second_lod:
        longer = [keys for keys in LONG_SECOND_LENGTHS if keys > rows + 2] or LONG_SECOND_LENGTHS[-1:]
        return Batch(1, min(max(rows + 20, 20), 300), second_longest=longer[0])
    return Batch(2, min(rows, ASKED_SIZES[-1]) + 70)


def _one_of_each_kind(numbers: Sequence[int], random: Random) -> list[int]:
    """An odd size, an even one that fills no vector, and one of the roundest, in any order."""
    if not numbers:
        return []
    vector = min(max(n & -n for n in numbers), max(numbers[-1] // 8, 4), 256)
    kinds = [n for n in numbers if n % 2], [n for n in numbers if n % 4 == 2]
    rounded = [n for n in numbers if n % (1 << vector.bit_length() - 1) == 0]
    chosen = list(dict.fromkeys(random.choice(kind) for kind in (*kinds, rounded) if kind))
    return random.sample(chosen, len(chosen))
