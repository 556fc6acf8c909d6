"""`layout`: views, read-only arrays, far pages and tight batches give the results that plain arrays do."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from lodcheck.conformance.checks.gradient import and_backward, on_every_route
from lodcheck.conformance.checks.passes import Passes
from lodcheck.conformance.checks.sameness import Sameness, because
from lodcheck.conformance.checks.upstream import with_usable_upstream
from lodcheck.conformance.execution import scenarios
from lodcheck.conformance.execution.far_pages import at_far_pages
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Declined, Failure, Passed, Stop, all_judged
from lodcheck.conformance.operators.case import Case, Tensors
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reports.model.conditions import listed
from lodcheck.reports.model.run import NEEDS_CONTIGUOUS

LAYOUTS = (scenarios.STRIDED, scenarios.SLICED, scenarios.FORTRAN, scenarios.READ_ONLY)
_REPEATS = 2


class _Unsteady(Exception):
    """A failure that does not follow its layout. What the other layouts show of this case then proves nothing."""


def check_layout(session: Session, operator: Operator, case: Case) -> Passed:
    passes = Passes(session, operator, case)
    forward = _check_pass(session, operator, case, None, passes.outputs)

    def backward() -> Passed:
        usable = with_usable_upstream(session, operator, case, passes.outputs)
        return on_every_route(
            session,
            case.op,
            lambda route: _check_pass(session, operator, usable, route, passes.gradients(usable, route)),
        )

    return and_backward(forward, backward)


def _check_pass(
    session: Session, operator: Operator, case: Case, route: str | None, plain: Tensors
) -> Passed:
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

    def is_to_blame(layout: str) -> bool:
        """A read of stale memory is wrong now and then in any layout."""
        return all(
            not sameness.failure(session.call(scenarios.once, case, route)) and failure(layout, list(titles))
            for _ in range(_REPEATS)
        )

    def check(layout: str) -> None:
        if found := failure(layout, list(titles)):
            if found.kind == "fail" and not is_to_blame(layout):
                raise _Unsteady(found)
            culprits = tuple(name for name in titles if found.kind != "timeout" and failure(layout, [name]))
            symptom = "writes to a read-only input" if layout == scenarios.READ_ONLY else NEEDS_CONTIGUOUS
            circumstance = (
                f"When {listed(map(titles.__getitem__, culprits), 'or') or 'every array'} is {layout}"
            )
            raise because(replace(found, tensors=culprits, also=()), symptom, circumstance)

    def check_without_spare_rows() -> None:
        tight = replace(case, padding=replace(case.padding, spare=0))
        try:
            result = session.call(scenarios.once, tight, route)
            # Where only the plain call is wrong, the spare padding is to blame, and `output` says so.
            found = sameness.difference(plain, result) and sameness.failure(result)
        except Stop as stop:
            if not isinstance(stop.verdict, Failure):
                raise
            found = stop.verdict
        if found:
            circumstance = "With no more padding than the lengths call for"
            if operator.storage.is_indexed:
                circumstance = "With every page and slot in use, page 0 and slot 0 too"
            raise because(found, "needs spare padding", circumstance)

    def check_far_pages() -> Passed:
        entries = "pages" if operator.storage.pages else "slots"
        try:
            found = sameness.difference(plain, session.call(at_far_pages, case, None))
        except Stop as stop:
            if isinstance(stop.verdict, Declined):
                return Passed(untried=f"far {entries}: {stop.verdict.reason}")
            if not isinstance(stop.verdict, Failure):
                raise
            found = stop.verdict
        if found:
            circumstance = f"With its {entries} past element 2^31 of their array, where a 32-bit offset wraps"
            raise because(found, f"fails at far {entries}", circumstance)
        return Passed()

    form = session.support(case.op).form
    spare: list[Callable[[], Passed | None]] = [check_without_spare_rows] if form.has_junk else []
    spare += [check_far_pages] if form.storage.is_indexed else []
    try:
        return all_judged([*(partial(check, layout) for layout in LAYOUTS), *spare])
    except _Unsteady as unsteady:
        raise Stop(unsteady.args[0]) from None
