"""Whether two calls that should agree did. A kernel may round differently from call to call."""

from dataclasses import replace

from lodcheck.conformance.checks.nearby import nearby_calls
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Failure, Inconclusive, Stop
from lodcheck.conformance.operators.case import Case, Tensors, differs
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.tolerance.comparison import compare
from lodcheck.conformance.tolerance.expectation import Expectation
from lodcheck.conformance.tolerance.rounding import rounding_on
from lodcheck.reports.model.run import Phase


class Sameness:
    def __init__(self, session: Session, operator: Operator, case: Case, phase: Phase) -> None:
        self._session, self._operator, self._case, self._phase = session, operator, case, phase

    def difference(self, plain: Tensors, other: Tensors) -> Failure | None:
        """The failure of one result, if the other is right. If both are wrong, that is another check's finding."""
        if identical(plain, other):
            return None
        with self._session.in_haste():
            wrong = [result for result in (other, plain) if self.failure(result)]
        if len(wrong) == 2:
            raise Stop(Inconclusive("the result is wrong in a plain call too"))
        return self.failure(wrong[0]) if wrong else None

    def failure(self, result: Tensors) -> Failure | None:
        """Nearby calls are plain ones, so they can excuse this result's error but cannot confirm it."""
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


def because(failure: Failure, symptom: str, circumstance: str) -> Stop:
    return Stop(replace(failure, symptom=symptom, message=f"{circumstance}: {failure.message}", actual={}))


def identical(first: Tensors, second: Tensors) -> bool:
    return first.keys() == second.keys() and not any(differs(first[name], second[name]) for name in first)
