"""A part of `purity`: sequences run in two parts, with the state carried over, give what they give whole.

No operator declares this. It holds for a case if it holds for the reference, with the last states as initial ones.
"""

from collections.abc import Callable
from dataclasses import replace
from random import Random

import numpy as np

from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.checks.sameness import Sameness, because
from lodcheck.conformance.execution import scenarios
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Failure, Stop
from lodcheck.conformance.operators.case import Case, Tensors, widened
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.tolerance.comparison import check_structure
from lodcheck.reference.lod_tensor import LoDTensor, rows_of
from lodcheck.reference.signature import Scope
from lodcheck.reports.model.run import EARLIER_CALLS, WRONG_IN_PARTS

Spans = dict[int, tuple[int, int]]  # from a sequence to the first and the last of its rows, plus one


def check_two_parts(session: Session, operator: Operator, case: Case) -> None:
    """Checks that two calls, with the state carried over, give what one call gives.

    Raises `Stop` with a failure. What the whole shows, or what ends a plain call, is for other checks.
    """
    states, limits = _states(operator), session.support(case.op).limits
    if not states or any(
        True not in limits.get(operator.tensors[name].axis or "", (True,)) for name in states
    ):
        return
    random, lengths = Random(str(case.lengths)), case.lengths
    cuts = {
        n: random.choice((1, length - 1, random.randrange(1, length)))
        for n, length in enumerate(lengths)
        if length > 1
    }
    if not cuts:
        return
    whole = _taking(operator, case, {n: (0, lengths[n]) for n in cuts})
    parts = [
        _taking(operator, case, {n: (0, cut) for n, cut in cuts.items()}),
        _taking(operator, case, {n: (cut, lengths[n]) for n, cut in cuts.items()}),
    ]
    if (step := _order(operator, whole, parts, states)) is None:
        return
    first, second = parts[::step]
    try:
        sameness = Sameness(session, operator, whole, "forward")
        if sameness.failure(session.forward(whole)):
            return
        early = _checked(operator, first, session.forward(first))
        carried = (operator.derive(first, early) if operator.derive else {}) | early
        if not carried.keys() >= set(states.values()):
            return
        second = _continuing(second, states, carried, lambda rows: rows.astype(DTYPES[case.dtype]))
        own = {name: output for name, output in states.items() if output in early}
        try:
            late = _checked(
                operator, second, session.call(scenarios.after_first_part, second, None, first, own)
            )
        except Stop as stop:
            if not isinstance(stop.verdict, Failure):
                raise
            _checked(
                operator, second, session.forward(second)
            )  # with a copy of the state, it must get through
            failure, is_plainly_wrong = stop.verdict, False
        else:
            if not (wrong := sameness.failure(_joined(early, late, step))):
                return
            failure, is_plainly_wrong = (
                wrong,
                any(
                    Sameness(session, operator, part, "forward").failure(session.forward(part))
                    for part in (first, second)
                ),
            )
    except (Stop, LookupError):
        return
    cut = f"lengths {first.lengths!s:.60}, then {second.lengths!s:.60}"
    carrying = " and ".join(f"{output} as {name}" for name, output in states.items())
    symptom = WRONG_IN_PARTS if is_plainly_wrong else EARLIER_CALLS
    raise because(
        replace(failure, mismatch=None, error_map=None), symptom, f"Run in two parts ({cut}), with {carrying}"
    )


def _states(operator: Operator) -> dict[str, str]:
    """From each input that may be an initial state to the output that would be its last."""
    inputs, outputs = (
        [tensor for tensor in tensors if tensor.scope is Scope.SEQUENCES and not tensor.integer]
        for tensors in (operator.inputs, operator.outputs)
    )
    states: dict[str, str] = {}
    for tensor in () if operator.other_lods else inputs:
        if alike := [
            each.name for each in outputs if each.dims == tensor.dims and each.name not in states.values()
        ]:
            states[tensor.name] = alike[0]
    return states


def _taking(operator: Operator, case: Case, spans: Spans) -> Case:
    inputs = {}
    for name, value in case.inputs.items():
        if isinstance(value, LoDTensor):
            rows = [
                value.data[value.offsets[n] + start : value.offsets[n] + end]
                for n, (start, end) in spans.items()
            ]
            value = LoDTensor.from_lengths(np.concatenate(rows), [[len(each) for each in rows]])
        inputs[name] = value[list(spans)] if operator.tensors[name].scope is Scope.SEQUENCES else value
    return replace(case, inputs=inputs, grads={})


def _continuing(part: Case, states: dict[str, str], carried: Tensors, convert: Callable[..., object]) -> Case:
    return part.with_inputs(**{name: convert(rows_of(carried[output])) for name, output in states.items()})


def _order(operator: Operator, whole: Case, parts: list[Case], states: dict[str, str]) -> int | None:
    """1 if the reference goes on from the first part to the second, and -1 if it runs backwards."""

    def run(case: Case) -> Tensors:
        return operator.run_forward(operator.as_understood(case).map_floats(widened))

    expected = run(whole)
    for step in (1, -1):
        first, second = parts[::step]
        early = run(first)
        late = run(_continuing(second, states, early, widened))
        joined = _joined(early, late, step)
        if all(np.allclose(rows_of(expected[name]), joined[name], rtol=1e-10, atol=0) for name in expected):
            return step
    return None


def _checked(operator: Operator, case: Case, outputs: Tensors) -> Tensors:
    """With their LoDs."""
    blanks = operator.blank_outputs(case)
    for name, value in outputs.items():
        check_structure(name, blanks[name], value, operator.dtype_of(name, DTYPES[case.dtype]), "forward")
    return {
        name: blank.with_data(rows_of(outputs[name]))
        if isinstance(blank := blanks[name], LoDTensor)
        else outputs[name]
        for name in outputs
    }


def _joined(first: Tensors, second: Tensors, step: int) -> Tensors:
    joined = {}
    for name, late in second.items():
        if isinstance(late, LoDTensor):
            pairs = zip(first[name].sequences(), late.sequences(), strict=True)
            late = np.concatenate([rows for pair in pairs for rows in pair[::step]])
        joined[name] = late
    return joined
