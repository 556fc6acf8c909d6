"""How many cases a run has, and how costly they may be."""

import math
from dataclasses import dataclass, replace

from lodcheck.conformance import checks
from lodcheck.conformance.cases.affording import ORDINARY_WORK
from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.checks import Check
from lodcheck.conformance.operators.declaration import Operator

QUICK, STANDARD, DEEP = range(3)


@dataclass(frozen=True)
class Profile:
    name: str
    cases: int  # for a check and an operator of effort 1, in float32 or float64
    tier: int  # how far the fixed cases go
    fewest: int = 2  # cases, for any check
    climbs: bool = False  # after the planned cases, as many again that seek the largest error
    dtypes: tuple[str, ...] = tuple(DTYPES)  # the kernel's
    pool: int = 16  # examples of Hypothesis, each of many batches, from which the cases take their lengths
    work: float = ORDINARY_WORK  # that the reference may do on a planned case
    large_work: float = 5 * ORDINARY_WORK  # and on one of `scale`, with its gradients

    def for_kernel(self, dtypes: tuple[str, ...]) -> "Profile":
        return replace(self, dtypes=tuple(dtype for dtype in DTYPES if dtype in dtypes))

    @property
    def leading(self) -> tuple[str, ...]:
        """The dtypes in which the kernel shows the logic that all of them share."""
        return tuple(dtype for dtype in ("float32", "float64") if dtype in self.dtypes)[:1] or self.dtypes

    def budget(self, operator: Operator, check: Check, dtype: str) -> int:
        # 16-bit kernels mostly share their logic with float32, and each case needs noise runs.
        # An activation's sweep already takes every number of such a type.
        share = 0.25 if dtype.endswith("16") and not (dtype in self.leading and operator.ragged) else 1
        fewest = self.fewest if share == 1 else math.ceil(self.fewest / 2)
        if check is checks.EXTREMES:  # it has each kind of values to get through
            fewest = max(3 * fewest, len(operator.drawn_extremes) + 1 if share == 1 else 0)
        return max(fewest, math.ceil(self.cases * operator.effort * check.effort * share))


PROFILES = {
    profile.name: profile
    for profile in (
        Profile("quick", 40, QUICK, pool=6, work=ORDINARY_WORK / 3, large_work=2.5 * ORDINARY_WORK),
        Profile("standard", 240, STANDARD, 8),
        Profile("deep", 3000, DEEP, 100, climbs=True, large_work=25 * ORDINARY_WORK),
    )
}
