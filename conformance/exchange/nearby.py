"""Which exported cases get nearby ones. `verify` cannot call the program, so those have to be in the folder."""

import re

from lodcheck.conformance.cases.nearby import nearby_case
from lodcheck.conformance.checks import GRADIENT, OUTPUT
from lodcheck.conformance.operators.case import Case, elements_of
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.tolerance import scatter, steady
from lodcheck.conformance.tolerance.allowance import Exact
from lodcheck.conformance.tolerance.rounding import rounding_of

_MID_SIZED, _FEWEST_ROWS = range(200, 100_000), 4  # input values
_FEWEST_CASES, _MOST_CASES = 2, 6  # of a cell
_NEARBY = re.compile(r".*-near\d+")


def nearby_name(name: str, number: int) -> str:
    return f"{name}-near{number + 1}"


def is_nearby(name: str) -> bool:
    return bool(_NEARBY.fullmatch(name))


class NearbyPlan:
    """For one cell: a few ordinary cases, which between them have every input and upstream gradient."""

    def __init__(self, operator: Operator, check: str, for_scatter: bool) -> None:
        self._operator, self._check, self._for_scatter = operator, check, for_scatter
        self._taken, self._covered = 0, set[str]()

    def cases_near(self, case: Case) -> list[Case]:
        calls = steady.CALLS * self._takes(case)
        if self._for_scatter and self._operator.allowance(case).follows_one_algorithm:
            calls = scatter.MOST_CALLS
        return [nearby_case(self._operator, case, n, rounding_of(case.dtype).epsilon) for n in range(calls)]

    def _takes(self, case: Case) -> bool:
        tensors = {*case.inputs, *case.grads}
        if (
            self._check not in (OUTPUT.name, GRADIENT.name)
            or case.choices["values"] != self._operator.regimes[0]
            or elements_of(case) not in _MID_SIZED
            or sum(case.lengths) < _FEWEST_ROWS
            or isinstance(self._operator.allowance(case), Exact)
            or self._taken >= (_FEWEST_CASES if tensors <= self._covered else _MOST_CASES)
        ):
            return False
        self._taken, self._covered = self._taken + 1, self._covered | tensors
        return True
