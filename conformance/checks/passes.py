"""A case's outputs and gradients from the backend, in one call where that runs the same code as two."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from lodcheck.conformance.checks.upstream import with_usable_upstream
from lodcheck.conformance.execution import scenarios
from lodcheck.conformance.execution.layouts import Layout
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Failure, Stop
from lodcheck.conformance.operators.case import Case, Tensors
from lodcheck.conformance.operators.declaration import Operator

T = TypeVar("T")


class Passes:
    """The kernel's two passes on one case.

    A way to the gradients begins with a forward pass, which is often the plain one.
    """

    def __init__(
        self, session: Session, operator: Operator, case: Case, layouts: Mapping[str, Layout] | None = None
    ) -> None:
        self._layouts = layouts
        self._session, self._case, self._apart = session, case, ("passes apart", case.op)
        support = session.support(case.op)
        routes = [route for route in support.routes if route != "vjp" or not support.two_forward_passes]
        usable = None
        # A wrong forward pass makes the backward pass needless. That must be unlikely, or cheap.
        is_apart = session.few_runs or session.compiling.get(case.op) or self._apart in session.memo
        if routes and case.grads and not is_apart:
            with suppress(Stop):
                usable = with_usable_upstream(session, operator, case, operator.returned)
        self._taken = (routes[0], *usable.grads) if usable else None  # the route and upstream gradients
        self._step = (
            self._both(operator, usable, routes[0])
            if usable
            else scenarios.Training(self._call(scenarios.once, case, None), {}, None)
        )
        self.outputs = self._step.outputs

    def gradients(self, usable: Case, route: str) -> Tensors:
        """The kernel's gradients. `usable` is the case with only those upstream gradients that the backend can take."""
        is_taken = self._taken == (route, *usable.grads)
        if is_taken and self._step.stop:
            raise self._step.stop
        return (is_taken and self._step.gradients) or self._call(scenarios.once, usable, route)

    def _call(self, scenario: Callable[..., T], case: Case, route: str | None, *more: Any) -> T:
        if self._layouts is None:
            return self._session.call(scenario, case, route, *more)
        result: T = self._session.call(scenarios.in_layouts, case, route, self._layouts, scenario, *more)
        return result

    def _both(self, operator: Operator, usable: Case, route: str) -> scenarios.Training:
        session, needed = self._session, [name for name in usable.grads if name in operator.returned]
        expense = session.expense
        try:
            return self._call(scenarios.training_step, usable, route, needed)
        except Stop as stop:
            if not (isinstance(stop.verdict, Failure) and stop.verdict.phase == "backward"):
                raise
            ending = stop
        # It died or hung, which may have been in either pass. Only one of the two calls is charged.
        session.memo[self._apart], spent, session.expense = True, session.expense - expense, expense
        outputs = self._call(scenarios.once, self._case, None)
        session.expense += spent
        return scenarios.Training(outputs, {}, ending)
