"""Which upstream gradients a backend can be held to."""

from collections.abc import Collection
from dataclasses import replace

from lodcheck.conformance.cases.building import build
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Declined, Failure, Stop
from lodcheck.conformance.operators.case import Case
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reference.lod_tensor import rows_of


def with_usable_upstream(session: Session, operator: Operator, case: Case, returned: Collection[str]) -> Case:
    """The case with upstream gradients only on outputs that the backend has. Declines it if none is left."""
    if not session.support(case.op).routes:
        raise Stop(Declined("it has no backward pass", foreseen=True))
    implied = [tensor.name for tensor in operator.outputs if tensor.derived and not tensor.opt_in]
    grads = {
        name: gradient
        for name, gradient in case.grads.items()
        if name in returned or (name in implied and _responds_to(session, operator, case, name))
    }
    if not grads:
        raise Stop(Declined(f"no upstream gradient on {', '.join(case.grads) or 'any output'}"))
    return replace(case, grads=grads)


def _responds_to(session: Session, operator: Operator, case: Case, derived: str) -> bool:
    """Whether a gradient on an output that it does not return has any effect. If so, it must be the right one."""
    support = session.support(case.op)
    domain = Domain.of(operator, support.backward_limits)
    own = {axis: value for axis, value in operator.choices_of(case).items() if axis in operator.attributes}
    for choices in (domain.simplest(), domain.simplest(**own)):
        if choices is None:
            continue
        recipe = Recipe(case.op, case.dtype, (2,), {**choices, "upstream": derived})
        key = ("responds", case.op, recipe.key)
        if key not in session.memo:
            try:
                gradients = session.backward(build(operator, recipe), support.routes[0])
                session.memo[key] = any(rows_of(gradient).any() for gradient in gradients.values())
            except Stop as stop:
                # It may refuse such a gradient by raising. To die of it, or hang, is a fault for cases to show.
                session.memo[key] = not stop.verdict.raised if isinstance(stop.verdict, Failure) else None
        if session.memo[key] is not None:
            return bool(session.memo[key])
    return False
