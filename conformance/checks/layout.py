"""`layout`: views and read-only arrays give the results that plain arrays do."""

from collections.abc import Collection

from lodcheck.conformance.checks.gradient import and_backward
from lodcheck.conformance.checks.sameness import Sameness, because
from lodcheck.conformance.checks.upstream import with_usable_upstream
from lodcheck.conformance.execution import scenarios
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Failure, Passed, Stop
from lodcheck.conformance.operators.case import Case, Tensors
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reports.model.conditions import listed

LAYOUTS = (scenarios.STRIDED, scenarios.SLICED, scenarios.FORTRAN, scenarios.READ_ONLY)


def check_layout(session: Session, operator: Operator, case: Case) -> Passed:
    outputs = session.forward(case)
    _check_pass(session, operator, case, None, outputs)

    def backward() -> Passed:
        usable = with_usable_upstream(session, operator, case, outputs)
        route = session.support(case.op).routes[-1]
        _check_pass(session, operator, usable, route, session.backward(usable, route))
        return Passed(backward=True)

    return and_backward(Passed(), backward)


def _check_pass(session: Session, operator: Operator, case: Case, route: str | None, plain: Tensors) -> None:
    sameness = Sameness(session, operator, case, scenarios.phase_of(route))

    def failure(layout: str, names: Collection[str]) -> Failure | None:
        try:
            result = session.call(scenarios.in_layout, case, route, layout, names)
        except Stop as stop:
            if isinstance(stop.verdict, Failure):
                return stop.verdict
            raise
        return sameness.difference(plain, result)

    titles = {name: name for name in case.inputs}
    titles |= {name: f"the upstream gradient of {name}" for name in (case.grads if route else ())}
    for layout in LAYOUTS:
        if found := failure(layout, list(titles)):
            culprits = [
                titles[name] for name in titles if found.kind != "timeout" and failure(layout, [name])
            ]
            symptom = (
                "writes to a read-only input" if layout == scenarios.READ_ONLY else "needs contiguous arrays"
            )
            raise because(found, symptom, f"When {listed(culprits, 'or') or 'every array'} is {layout}")
