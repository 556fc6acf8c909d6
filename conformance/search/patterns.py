"""The kinds of batch that go wrong in different ways."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

Lengths = tuple[int, ...]
# From a few drawn lengths, all positive, to a batch of that kind.
Pattern = Callable[[list[int], Random], list[int]]

_MANY = (8, 9, 16, 17, 31, 32, 33, 64, 65)
_LONG = (16, 17, 31, 32, 33, 64, 65, 100, 129)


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
    "many": lambda drawn, random: [random.choice((1, 1, 2, 3)) for _ in range(random.choice(_MANY))],
    "long": lambda drawn, random: _shuffled([random.choice(_LONG), *drawn[:2]], random),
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
    "many": lambda drawn, random: [random.choice(_MANY)],
    "long": lambda drawn, random: [random.choice(_LONG) + drawn[0]],
}
DENSE_EMPTY: dict[str, Pattern] = {"no_rows": lambda drawn, random: [0]}


def patterns(ragged: bool, allows_empty: bool) -> dict[str, Pattern]:
    filled, empty = (RAGGED, WITH_EMPTY) if ragged else (DENSE, DENSE_EMPTY)
    return filled | empty if allows_empty else filled


@dataclass(frozen=True)
class Large:
    """A fixed case of the `scale` check, across a limit of blocks, grids or 16-bit indices."""

    size: int  # 0: in every profile; 1: from standard; 2: in deep
    width: int
    sequences: int
    longest: int
    costly: bool = False

    def lengths(self, random: Random, allows_empty: bool) -> Lengths:
        if self.sequences <= 3:
            return (max(self.longest // 100, 1), self.longest, 2)[self.sequences == 1 :][: self.sequences]
        return (
            *random.choices(range(not allows_empty, self.longest + 1), k=self.sequences - 1),
            self.longest,
        )


LARGE_CASES = (
    Large(0, width=130, sequences=3, longest=3),
    Large(0, width=2, sequences=1025, longest=2),
    Large(1, width=256, sequences=3, longest=3),
    Large(1, width=257, sequences=2, longest=3),
    Large(1, width=3, sequences=2, longest=300),
    Large(1, width=1025, sequences=2, longest=2, costly=True),
    Large(1, width=2, sequences=1, longest=65_537, costly=True),
    Large(1, width=2, sequences=4500, longest=31, costly=True),
    Large(2, width=2, sequences=66_000, longest=3),
    Large(2, width=1024, sequences=3, longest=4),
    Large(2, width=512, sequences=33, longest=9),
    Large(2, width=32, sequences=256, longest=600),
)
