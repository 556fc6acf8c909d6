"""Whether two calls that should agree did. A kernel may round differently from call to call."""

from dataclasses import replace
from typing import Any

import numpy as np

from lodcheck.conformance.cases.dtypes import DTYPES, finfo
from lodcheck.conformance.checks.nearby import nearby_calls
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Failure, Inconclusive, Stop
from lodcheck.conformance.operators.case import Case, Tensors, differs, finite, widened
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.tolerance.comparison import compare
from lodcheck.conformance.tolerance.expectation import Expectation
from lodcheck.conformance.tolerance.rounding import rounding_on
from lodcheck.reference.lod_tensor import rows_of
from lodcheck.reports.model.run import Phase

_SUMMATION_ERROR = 32  # epsilons of the accumulator, times a tensor's median magnitude


class Sameness:
    def __init__(self, session: Session, operator: Operator, case: Case, phase: Phase) -> None:
        self._session, self._operator, self._case, self._phase = session, operator, case, phase
        self._plain: tuple[Tensors, bool] | None = None  # the latest, and whether it is wrong

    def difference(self, plain: Tensors, other: Tensors) -> Failure | None:
        """The failure of one result, if the other is right. If both are wrong, that is another check's finding."""
        if plain.keys() == other.keys() and all(_agree(plain[name], other[name]) for name in plain):
            return None
        with self._session.with_few_runs():
            if self._plain is None or self._plain[0] is not plain:
                self._plain = plain, self.failure(plain) is not None
            wrong = [other] * (self.failure(other) is not None) + [plain] * self._plain[1]
        if len(wrong) == 2:
            raise Stop(Inconclusive("the result is wrong in a plain call too"))
        return self.failure(wrong[0]) if wrong else None

    def failure(self, result: Tensors) -> Failure | None:
        """The result's failure against the reference, if any.

        Nearby calls are plain ones, so they can excuse its error but cannot confirm it.
        """
        session, operator, case = self._session, self._operator, self._case
        route = session.support(case.op).routes[0] if self._phase == "backward" else None
        expectation = Expectation(operator, case, rounding_on(session, case.dtype), self._phase)
        try:
            compare(expectation, result, nearby_calls(session, operator, case, route), seeks_steady=False)
        except Stop as stop:
            if isinstance(stop.verdict, Failure):
                return stop.verdict
            raise
        return None


def _agree(first: Any, second: Any) -> bool:
    """Whether they differ by no more than another order of summation would cause. That needs no reference."""
    if not differs(first, second):
        return True
    a, b = rows_of(first), rows_of(second)
    if a.shape != b.shape or a.dtype != b.dtype or a.dtype.name not in DTYPES:
        return False
    epsilon, a, b = float(finfo(a.dtype.name).eps), widened(a), widened(b)
    summed = _SUMMATION_ERROR * min(epsilon, float(finfo("float32").eps)) * np.median(np.abs(finite(a)))
    return bool(np.allclose(b, a, rtol=epsilon, atol=summed, equal_nan=True))


def because(failure: Failure, symptom: str, circumstance: str) -> Stop:
    return Stop(replace(failure, symptom=symptom, message=f"{circumstance}: {failure.message}", actual={}))


def identical(first: Tensors, second: Tensors) -> bool:
    return first.keys() == second.keys() and not any(differs(first[name], second[name]) for name in first)
