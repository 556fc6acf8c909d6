"""`purity`: a result depends on the call's arguments alone, and a call changes nothing else."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lodcheck.conformance.cases.bounds import within_bounds
from lodcheck.conformance.cases.building import build
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.checks.carrying import check_two_parts
from lodcheck.conformance.checks.defaults import check_defaults
from lodcheck.conformance.checks.gradient import and_backward
from lodcheck.conformance.checks.invariance import check_invariance
from lodcheck.conformance.checks.sameness import Sameness, because, identical
from lodcheck.conformance.checks.threads import KEEPS_STATE, check_threads
from lodcheck.conformance.checks.upstream import with_usable_upstream
from lodcheck.conformance.execution import scenarios
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Failure, Passed, Stop
from lodcheck.conformance.operators.case import Case, Tensors, differs, float_arrays
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.tolerance.mismatch import label
from lodcheck.reference.lod_tensor import Array, like, rows_of
from lodcheck.reports.model.conditions import Value
from lodcheck.reports.model.run import EARLIER_CALLS, Phase


class _Company(NamedTuple):
    """The cases among which one is run; see `among_other_calls`."""

    changed: Case
    regrouped: list[Case]
    others: list[Case]


class _LaterCall(NamedTuple):
    sameness: Sameness
    case: Case
    result: Tensors
    circumstance: str


def check_purity(session: Session, operator: Operator, case: Case) -> Passed:
    case = operator.as_given(case)
    changed = within_bounds(operator, case.map_floats(_other_values))
    changed = replace(changed, padding=replace(case.padding, seed=case.padding.seed + 1))
    company = _Company(changed, _regrouped(session, operator, changed), _other_sizes(session, operator, case))
    outputs = _check_among_calls(session, operator, case, None, company)
    if operator.storage.batch_invariant:
        check_invariance(session, operator, case, outputs)
    if not session.memo.get(once := ("two parts", case.op, case.dtype)):
        check_two_parts(session, operator, case)
        # It takes three new shapes, so a kernel that compiles gets it once.
        session.memo[once] = session.compiling.get(case.op) and max(case.lengths) > 1
    check_defaults(session, operator, case, None)
    forward = check_threads(session, operator, case, None, outputs)

    def backward() -> Passed:
        usable, passed = with_usable_upstream(session, operator, case, outputs), Passed(backward=True)
        for route in session.support(case.op).routes:
            gradients = _check_among_calls(session, operator, usable, route, company)
            check_defaults(session, operator, usable, route)
            passed |= check_threads(session, operator, usable, route, gradients)
        return passed

    return and_backward(forward, backward)


def _check_among_calls(
    session: Session, operator: Operator, case: Case, route: str | None, company: _Company
) -> Tensors:
    """Returns the case's own result."""
    phase = scenarios.phase_of(route)
    (changed,), regrouped, others = (
        [replace(each, grads={name: each.grads[name] for name in case.grads}) for each in cases]
        for cases in ([company.changed], company.regrouped, company.others)
    )
    history = session.call(scenarios.among_other_calls, case, route, changed, regrouped, others)

    _require_none(phase, history.overwritten_inputs, "changes an input", "the call changed {}")
    _require_none(
        phase, history.overwritten_grads, "changes an input", "the call changed the upstream gradient of {}"
    )
    overwritten = f"a later call overwrote {label(phase, '{}')}, as returned by an earlier one"
    lost = tuple(
        name for name, value in history.first_read_later.items() if differs(history.first[name], value)
    )
    _require_none(phase, lost, "overwrites an earlier result", overwritten)

    def blame(failure: Failure, circumstance: str) -> Stop:
        session.memo[KEEPS_STATE, case.op] = True
        return because(failure, EARLIER_CALLS, circumstance)

    same, same_changed = (Sameness(session, operator, each, phase) for each in (case, changed))
    repeats = [
        (same, history.first, history.repeated, "After calls with other sizes"),
        (same, history.first, history.interleaved, "In the order forward A, forward B, backward A"),
        (same, history.first, history.pulled_again, "When the same pullback is called again"),
        (
            same_changed,
            history.changed,
            history.changed_in_place,
            "With new values in an earlier call's buffers",
        ),
    ]
    later = [
        _LaterCall(
            same_changed, changed, history.changed, "After a call with the same shapes and other values"
        )
    ]
    if history.regrouped is not None:
        lengths = f"lengths {case.lengths!s:.60}, then {regrouped[0].lengths!s:.60}"
        circumstance = f"After a call with the same shapes and other offsets ({lengths})"
        if history.regrouped_stop and isinstance(history.regrouped_stop.verdict, Failure):
            raise blame(history.regrouped_stop.verdict, circumstance)
        same_regrouped = Sameness(session, operator, regrouped[0], phase)
        # First, since a kernel that keeps offsets also spoils some of the other repeats.
        repeats.insert(0, (same_regrouped, history.regrouped, history.regrouped_in_place, circumstance))
        later.append(_LaterCall(same_regrouped, regrouped[0], history.regrouped, circumstance))
        is_stale = sum(map(bool, case.lengths)) > 1 and identical(history.changed, history.regrouped)
        if is_stale and (failure := _only_second_fails(same_changed, same_regrouped, history.changed)):
            raise blame(failure, f"{circumstance}, it returns that call's result")
    for sameness, plain, other, circumstance in repeats:
        if other is not None and (failure := sameness.difference(plain, other)):
            raise blame(failure, circumstance)

    if route is None and session.isolated and (found := _differing_in_a_new_process(session, later)):
        raise blame(*found)
    return history.first


def _differing_in_a_new_process(session: Session, later: list[_LaterCall]) -> tuple[Failure, str] | None:
    """What a first call leaves behind spoils all later ones alike, so that only a new process shows it.

    The last of the calls differs most from the first. The others are judged only if that one is wrong.
    """
    for call in later if later[-1].sameness.failure(later[-1].result) else ():
        if failure := call.sameness.failure(call.result):
            session.restart()
            if call.sameness.failure(session.forward(call.case)) is None:
                session.restart()  # or that call would be the first one when the case is repeated
                return failure, call.circumstance
    return None


def _only_second_fails(first: Sameness, second: Sameness, result: Tensors) -> Failure | None:
    with suppress(Stop):
        if (failure := second.failure(_plain_rows(result))) and not first.failure(result):
            return failure
    return None


def _plain_rows(result: Tensors) -> Tensors:
    return {name: rows_of(value) for name, value in result.items()}


def _require_none(phase: Phase, names: tuple[str, ...], symptom: str, message: str) -> None:
    if names:
        raise Stop(Failure("fail", phase, symptom, message.format(" and ".join(names)), tensors=names))


def _other_values(array: Array) -> Array:
    """Values that differ everywhere, and are still valid wherever the old ones were (positive, say)."""
    return np.asarray(np.roll(array, 1).astype(np.float64) * 0.75, array.dtype)


def _regrouped(session: Session, operator: Operator, case: Case) -> list[Case]:
    """The case with its rows divided otherwise among its sequences, if its shapes allow that.

    It is built anew, since integer inputs and a second LoD must fit the lengths, and then takes the case's floats.
    """
    support, lengths = session.support(case.op), case.lengths[1:] + case.lengths[:1]
    donors = [n for n, length in enumerate(lengths) if length > 1 and n != np.argmax(lengths)]
    if donors and not support.form.is_padded:  # the longest grows, which a kept maximum misses
        lengths[np.argmax(lengths)] += 1
        lengths[donors[0]] -= 1
    if lengths == case.lengths:
        return []
    domain = Domain.of(operator, support.backward_limits)
    own = {axis: value for axis, value in operator.choices_of(case).items() if axis in domain.axes}
    if (choices := domain.simplest(**own | {"values": operator.regimes[0]})) is None:
        return []
    built = build(
        operator, Recipe(case.op, case.dtype, tuple(lengths), {**choices, "upstream": "all"}, seed=1)
    )
    inputs, grads = _with_floats_of(case.inputs, built.inputs), _with_floats_of(case.grads, built.grads)
    return [replace(built, inputs=inputs, grads=grads, padding=case.padding)]


def _with_floats_of(source: Tensors, tensors: Tensors) -> Tensors:
    floats = float_arrays(source)
    return {
        name: like(value, floats[name])
        if name in floats and floats[name].shape == rows_of(value).shape
        else value
        for name, value in tensors.items()
    }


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
