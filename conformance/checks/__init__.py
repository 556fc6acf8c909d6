"""The checks. Each judges one case on one backend."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.checks.gradient import check_both_passes, check_gradient
from lodcheck.conformance.checks.huge import check_huge
from lodcheck.conformance.checks.layout import check_layout
from lodcheck.conformance.checks.numeric_gradient import check_numeric_gradient
from lodcheck.conformance.checks.output import check_output
from lodcheck.conformance.checks.padding import check_extremes
from lodcheck.conformance.checks.purity import check_purity
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Passed, Stop, Verdict
from lodcheck.conformance.operators.case import Case
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reports.model.run import OPT_IN


@dataclass(frozen=True)
class Check:
    name: str
    function: Callable[[Session, Operator, Case], Passed]  # raises Stop with any other verdict
    effort: float  # its share of a profile's cases
    forward: bool = True  # whether it judges the forward pass by itself
    backward: bool = True
    dtypes: tuple[str, ...] = tuple(DTYPES)

    def applies_to(self, operator: Operator) -> bool:
        if not (self.forward or operator.differentiable):
            return False
        if self.name in ("scale", "huge"):
            return operator.compose is None  # each of its parts has these
        return self.name != "extremes" or bool(operator.extremes)

    def judge(self, session: Session, case: Case) -> Verdict:
        try:
            with np.errstate(all="ignore"):
                return self.function(session, session.operators[case.op], case)
        except Stop as stop:
            return session.reviewed(stop.verdict, case, self.judge)


OUTPUT = Check("output", check_output, 1.0, backward=False)
GRADIENT = Check("gradient", check_gradient, 1.0, forward=False)
NUMERIC_GRADIENT = Check(
    "numeric_gradient", check_numeric_gradient, 0.12, forward=False, dtypes=("float32", "float64")
)
PURITY = Check("purity", check_purity, 0.1)
LAYOUT = Check("layout", check_layout, 0.1)
# These two differ from `output` and `gradient` in their cases.
EXTREMES = Check("extremes", check_extremes, 0.35)
SCALE = Check("scale", check_both_passes, 1.0)
HUGE = Check("huge", check_huge, 0.0)

CHECKS = {
    check.name: check for check in (OUTPUT, GRADIENT, NUMERIC_GRADIENT, PURITY, LAYOUT, EXTREMES, SCALE, HUGE)
}
DEFAULT_CHECKS = [name for name in CHECKS if name not in OPT_IN]
