"""A part of `purity`: a call that leaves an attribute out gives what the operator's default does."""

from dataclasses import replace

from lodcheck.backends.limits import as_choice
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.checks.sameness import Sameness, because
from lodcheck.conformance.execution import scenarios
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Failure, Stop
from lodcheck.conformance.operators.case import Case
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reference.lod_tensor import rows_of

OTHER_DEFAULT = "has another default"


def check_defaults(session: Session, operator: Operator, case: Case, route: str | None) -> None:
    """Checks a call that leaves attributes out.

    It costs no call where the function's signature shows the operator's own default, or none.
    """
    for name in session.ask(scenarios.own_defaults, case)[route] if operator.attributes else ():
        if (usual := _with_default(session, operator, case, name, route)) is None:
            continue
        sameness = Sameness(session, operator, usual, scenarios.phase_of(route))
        try:
            # An error is no wrong result: a function may take `**kwargs`, and need them all.
            left_out = session.call(scenarios.without_attribute, usual, route, name)
            plain = session.call(scenarios.once, usual, route)
            failure = sameness.difference(plain, left_out) and sameness.failure(left_out)
        except Stop as stop:
            if not (isinstance(stop.verdict, Failure) and stop.verdict.is_fatal):
                continue
            raise because(stop.verdict, stop.verdict.symptom, f"With {name} at its default") from None
        if failure:
            circumstance = f"When the call leaves {name} out, whose default is {operator.defaults[name]!r}"
            raise because(replace(failure, also=()), OTHER_DEFAULT, circumstance)


def _with_default(
    session: Session, operator: Operator, case: Case, name: str, route: str | None
) -> Case | None:
    """The case with an attribute at its default.

    None if the kernel does not support that, or if the rest of the case does not go with it.
    """
    support, default = session.support(case.op), operator.defaults[name]
    domain = Domain.of(operator, support.backward_limits if route else support.limits)
    others = {axis: value for axis, value in operator.choices_of(case).items() if axis != name}
    if (domain.simplest(**others, **{name: as_choice(default)}) or {}).get(name, ...) != as_choice(default):
        return None
    usual = case.with_attributes(**{name: default})
    if case.choices:
        usual = replace(usual, choices={**case.choices, name: as_choice(default)})
    try:
        blanks = operator.blank_outputs(usual)
    except (Stop, ValueError):
        return None
    if route is None:
        return replace(usual, grads={})
    return (
        usual if all(rows_of(blanks[key]).shape == rows.shape for key, rows in case.grads.items()) else None
    )
