"""The kinds of batch that go wrong in different ways."""

from collections.abc import Callable
from random import Random

Lengths = tuple[int, ...]
# From a few drawn lengths, all positive, to a batch of that kind.
Pattern = Callable[[list[int], Random], list[int]]


def _many(random: Random) -> int:
    return random.choice((8, 9, 16, 17, 31, 32, 33, 64, 65, random.randint(6, 15), random.randint(18, 63)))


def _long(random: Random) -> int:
    return random.choice(
        (16, 17, 31, 32, 33, 64, 65, 128, 129, random.randint(18, 63), random.randint(66, 127))
    )


def _distinct(drawn: list[int], random: Random) -> list[int]:
    return random.sample(range(1, 8), max(3, len(drawn)))


def _shuffled(lengths: list[int], random: Random) -> list[int]:
    return random.sample(lengths, len(lengths))


RAGGED: dict[str, Pattern] = {
    "drawn": lambda drawn, random: drawn,
    "single": lambda drawn, random: drawn[:1],
    "ones": lambda drawn, random: [1] * len(drawn),
    "equal": lambda drawn, random: [drawn[0] + 1] * max(2, len(drawn)),
    "falling": lambda drawn, random: sorted(_distinct(drawn, random), reverse=True),
    "rising": lambda drawn, random: sorted(_distinct(drawn, random)),
    "shuffled": _distinct,
    "tied": lambda drawn, random: _shuffled([*drawn, drawn[0], drawn[0] + 1], random),
    "medium": lambda drawn, random: [random.randint(6, 15) for _ in drawn[:3]],
    "many": lambda drawn, random: [random.choice((1, 1, 2, 3)) for _ in range(_many(random))],
    "long": lambda drawn, random: _shuffled([_long(random), *drawn[:2]], random),
}
WITH_EMPTY: dict[str, Pattern] = {
    "first_empty": lambda drawn, random: [0, *drawn],
    "middle_empty": lambda drawn, random: [drawn[0], 0, *drawn[1:], random.randint(1, 4)],
    "last_empty": lambda drawn, random: [*drawn, *[0] * random.randint(1, 2)],
    "often_empty": lambda drawn, random: [
        random.choice((0, 0, 1, 3)) for _ in range(random.choice((5, 9, 33)))
    ],
    "sparse": lambda drawn, random: _shuffled([0, 0, 0, min(drawn[0], 2)], random),
    "all_empty": lambda drawn, random: [0] * len(drawn[:3]),
}
# For an operator that has only a number of rows.
DENSE: dict[str, Pattern] = {
    "drawn": lambda drawn, random: drawn[:1],
    "many": lambda drawn, random: [_many(random)],
    "long": lambda drawn, random: [_long(random) + drawn[0]],
}
DENSE_EMPTY: dict[str, Pattern] = {"no_rows": lambda drawn, random: [0]}


def patterns(ragged: bool, allows_empty: bool) -> dict[str, Pattern]:
    filled, empty = (RAGGED, WITH_EMPTY) if ragged else (DENSE, DENSE_EMPTY)
    return filled | empty if allows_empty else filled
