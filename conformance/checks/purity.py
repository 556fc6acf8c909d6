"""`purity`: a result depends on the call's arguments alone, and a call changes nothing else."""

from dataclasses import replace

import numpy as np

from lodcheck.conformance.cases.bounds import within_bounds
from lodcheck.conformance.cases.building import build
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.checks.carrying import check_two_parts
from lodcheck.conformance.checks.gradient import and_backward
from lodcheck.conformance.checks.invariance import check_invariance
from lodcheck.conformance.checks.sameness import Sameness, because
from lodcheck.conformance.checks.upstream import with_usable_upstream
from lodcheck.conformance.execution import scenarios
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Failure, Passed, Stop
from lodcheck.conformance.operators.case import Case, Tensors, differs
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.tolerance.mismatch import label
from lodcheck.reference.lod_tensor import Array
from lodcheck.reports.model.conditions import Value
from lodcheck.reports.model.run import EARLIER_CALLS, Phase


def check_purity(session: Session, operator: Operator, case: Case) -> Passed:
    case = operator.as_given(case)
    others = _other_sizes(session, operator, case)
    outputs = _check_pass(session, operator, case, None, others)
    if operator.storage.batch_invariant:
        check_invariance(session, operator, case, outputs)
    if not session.memo.get(once := ("two parts", case.op, case.dtype)):
        check_two_parts(session, operator, case)
        session.memo[once] = (
            session.compiling.get(case.op) and max(case.lengths) > 1
        )  # it takes three new shapes

    def backward() -> Passed:
        usable = with_usable_upstream(session, operator, case, outputs)
        for route in session.support(case.op).routes:
            _check_pass(session, operator, usable, route, others)
        return Passed(backward=True)

    return and_backward(Passed(), backward)


def _check_pass(
    session: Session, operator: Operator, case: Case, route: str | None, others: list[Case]
) -> Tensors:
    phase, changed = scenarios.phase_of(route), within_bounds(operator, case.map_floats(_other_values))
    changed = replace(changed, padding=replace(case.padding, seed=case.padding.seed + 1))
    others = [replace(other, grads={name: other.grads[name] for name in case.grads}) for other in others]
    history = session.call(scenarios.among_other_calls, case, route, changed, others)

    _require_none(phase, history.overwritten_inputs, "changes an input", "the call changed {}")
    _require_none(
        phase, history.overwritten_grads, "changes an input", "the call changed the upstream gradient of {}"
    )
    overwritten = f"a later call overwrote {label(phase, '{}')}, as returned by an earlier one"
    lost = tuple(
        name for name, value in history.first_read_later.items() if differs(history.first[name], value)
    )
    _require_none(phase, lost, "overwrites an earlier result", overwritten)

    same, same_changed = (Sameness(session, operator, each, phase) for each in (case, changed))
    for sameness, plain, other, circumstance in (
        (same, history.first, history.repeated, "After calls with other sizes"),
        (same, history.first, history.interleaved, "In the order forward A, forward B, backward A"),
        (same, history.first, history.pulled_again, "When the same pullback is called again"),
        (
            same_changed,
            history.changed,
            history.changed_in_place,
            "With new values in an earlier call's buffers",
        ),
    ):
        if other is not None and (failure := sameness.difference(plain, other)):
            raise because(failure, EARLIER_CALLS, circumstance)

    # What a first call leaves behind spoils all later ones alike. Only a new process shows the difference.
    if route is None and session.isolated and (failure := same_changed.failure(history.changed)):
        session.restart()
        if same_changed.failure(session.forward(changed)) is None:
            session.restart()  # or that call would be the first one when the case is repeated
            raise because(failure, EARLIER_CALLS, "After a call with the same shapes and other values")
    return history.first


def _require_none(phase: Phase, names: tuple[str, ...], symptom: str, message: str) -> None:
    if names:
        raise Stop(Failure("fail", phase, symptom, message.format(" and ".join(names)), tensors=names))


def _other_values(array: Array) -> Array:
    """Different everywhere, and still valid wherever the old values were (positive, say)."""
    return np.asarray(np.roll(array, 1).astype(np.float64) * 0.75, array.dtype)


def _other_sizes(session: Session, operator: Operator, case: Case) -> list[Case]:
    """A call of other sizes, then a larger one with every optional input, which leaves scratch memory dirty."""
    domain = Domain.of(operator, session.support(case.op).backward_limits)
    own = {axis: value for axis, value in operator.choices_of(case).items() if axis in domain.axes}
    own["values"] = operator.regimes[0]
    everything: dict[str, Value] = dict.fromkeys(operator.optional_axes, True)
    resized = {
        size: value
        for size in operator.sizes
        for value in [v for v in domain.axes[size] if v != own[size]][:3]
    }
    longer = (*(length + 1 for length in case.lengths[:8]), 3) if operator.ragged else (case.lengths[0] + 3,)
    if session.compiling.get(case.op):  # one shape for all cases: the first of the search
        longer, resized = (2, 4, 3) if operator.ragged else (5,), {}
        everything |= {size: domain.axes[size][:4][-1] for size in operator.sizes}
        own = {}
    others = []
    for wishes in (resized, everything) if resized else (everything,):
        if choices := domain.simplest(**wishes, **{axis: own[axis] for axis in own if axis not in wishes}):
            recipe = Recipe(case.op, case.dtype, longer, {**choices, "upstream": "all"}, seed=1)
            others.append(build(operator, recipe))
    return others
