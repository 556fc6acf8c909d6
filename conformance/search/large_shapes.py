"""The shapes of the fixed cases of `scale`."""

from dataclasses import dataclass
from random import Random

from lodcheck.conformance.cases.lods import LONG_SECOND_LENGTHS
from lodcheck.conformance.cases.recipe import Lengths

QUICK, STANDARD, DEEP = range(3)


@dataclass(frozen=True)
class LargeShape:
    tier: int  # the first profile that has it
    size: int  # of each free size in turn, while the others are small
    sequences: int
    longest: int
    costly: bool = False
    rare: bool = False  # before `deep`: once, in the leading dtype, for the operators that get the most cases
    together: bool = False  # all sizes have that size at once, but for those that count heads
    others: range | None = None  # the lengths beside the longest. By default any up to it.
    second_longest: int = 0  # in every further LoD. An operator without one does not get the case.

    def lengths(self, random: Random, allows_empty: bool) -> Lengths:
        if self.sequences <= 3:
            return (self.longest,) if self.sequences == 1 else (1, self.longest, 2)[: self.sequences]
        others = [length for length in self.others or range(self.longest + 1) if length or allows_empty]
        return (*random.choices(others, k=self.sequences - 1), self.longest)


LARGE_SHAPES = (
    LargeShape(QUICK, size=130, sequences=3, longest=3),
    LargeShape(QUICK, size=2, sequences=1100, longest=2),
    # Across the limits of blocks, grids and 16-bit indices.
    LargeShape(STANDARD, size=256, sequences=3, longest=3),
    LargeShape(STANDARD, size=257, sequences=2, longest=3),
    LargeShape(STANDARD, size=3, sequences=2, longest=300),
    LargeShape(STANDARD, size=512, sequences=2, longest=2, costly=True),
    LargeShape(STANDARD, size=1025, sequences=2, longest=2, costly=True),
    LargeShape(STANDARD, size=3, sequences=2, longest=1100, costly=True),
    LargeShape(STANDARD, size=66, sequences=2, longest=1100, costly=True),
    LargeShape(STANDARD, size=66, sequences=270, longest=2, costly=True),
    LargeShape(STANDARD, size=2, sequences=1, longest=65_537, costly=True),
    LargeShape(STANDARD, size=2, sequences=4500, longest=31, costly=True),
    LargeShape(STANDARD, size=1024, sequences=2, longest=2, costly=True, rare=True),
    LargeShape(STANDARD, size=2, sequences=66_000, longest=2, costly=True, rare=True),
    LargeShape(STANDARD, size=66_001, sequences=1, longest=2, costly=True),
    # Beyond the intervals' reach: in sequences, and in the gradients of a slow reference.
    LargeShape(STANDARD, size=2, sequences=2100, longest=2, costly=True),
    LargeShape(STANDARD, size=2, sequences=1, longest=600, costly=True),
    LargeShape(STANDARD, size=2, sequences=1, longest=4200, costly=True, rare=True),
    # A product or a reduction takes its tiled path only if it is large in several ways.
    LargeShape(STANDARD, size=264, sequences=40, longest=3, together=True),
    LargeShape(STANDARD, size=1024, sequences=2, longest=40, costly=True, together=True),
    LargeShape(STANDARD, size=4104, sequences=2, longest=33, costly=True),
    LargeShape(STANDARD, size=128, sequences=1100, longest=6, costly=True, rare=True),
    LargeShape(STANDARD, size=2, sequences=270, longest=300, costly=True, rare=True),
    # Kernels are specialised for the sizes and the batches of real models: regular, decoding, and skewed.
    *(LargeShape(STANDARD, size, 2, longest=260, costly=True, together=True) for size in (64, 128, 256)),
    LargeShape(STANDARD, size=32, sequences=16, longest=32, costly=True, others=range(32, 33)),
    LargeShape(STANDARD, size=16, sequences=128, longest=1, costly=True, others=range(1, 2)),
    LargeShape(STANDARD, size=3, sequences=100, longest=130, costly=True, others=range(2)),
    *(LargeShape(STANDARD, 64, 2, longest=1, together=True, second_longest=n) for n in LONG_SECOND_LENGTHS),
    LargeShape(DEEP, size=512, sequences=33, longest=9),
    LargeShape(DEEP, size=32, sequences=256, longest=600),
)
