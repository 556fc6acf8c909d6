"""Hints in the words of pages, pools and scales."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lodcheck.backends.storage import Storage, scale_parameter
from lodcheck.backends.storing import SHARED_PAGES, SHUFFLED, SKIPPED_SEQUENCES, junk_regions, scales_of
from lodcheck.conformance.cases.bounds import within_bounds
from lodcheck.conformance.checks import OUTPUT
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Passed, Stop
from lodcheck.conformance.explain.trials import Trial
from lodcheck.conformance.operators.case import Case, Tensors, differs, float_arrays, widened
from lodcheck.conformance.operators.declaration import Mistake, Operator
from lodcheck.reference.lod_tensor import like, rows_of


def storage_hint(session: Session, trial: Trial) -> str | None:
    """A hint from calling the kernel on the same case, stored in less hostile ways."""
    storage, case, mismatch = trial.operator.storage, trial.case, trial.failure.mismatch
    if not storage.is_indexed or mismatch is None or trial.is_large:
        return None

    def result(changed: Case) -> Tensors | None:
        try:
            return session.forward(changed)
        except Stop:
            return None

    def moves(changed: Case) -> bool:
        other = result(changed)
        return other is not None and differs(other[mismatch.tensor], trial.failure.actual[mismatch.tensor])

    def is_right_without(hazard: str) -> bool:
        return isinstance(OUTPUT.judge(session, _tamed(case, hazard)), Passed)

    if mismatch.tensor not in trial.failure.actual or moves(case):  # it does so by itself
        return None
    if storage.pages and is_right_without(SHARED_PAGES):
        return "It is right when no two sequences share a page in block_table."
    if storage.padding_slot is not None and is_right_without(SKIPPED_SEQUENCES):
        return "It is right when no sequence's slot is padding_slot."
    if is_right_without(SHUFFLED):
        index, entries = ("block_table", "pages") if storage.pages else ("slots", "states")
        return f"It does not follow {index}: it is right when the {entries} lie in the order of the batch."
    for region in junk_regions(storage):
        if moves(_tamed(case, region)):
            return f"It reads {region}: the result moves when the junk there is replaced by zeros."
    for state, output in storage.pools.items():
        if output == mismatch.tensor and _is_left_as_it_was(trial, state, output):
            return f"It leaves a sequence's slot of {state} as it was; expected {output} there, written in place."
    if storage.pages:
        changed = _with_other_last_rows(trial.operator, case)
        before, after = (trial.operator.run_forward(each.map_floats(widened)) for each in (case, changed))
        if differs(before[mismatch.tensor], after[mismatch.tensor]) and not moves(changed):
            return "It never reads the last row of a sequence's last page: other values there change nothing."
    return None


def scale_mistakes(operator: Operator, case: Case) -> Iterator[Mistake]:
    scales = scales_of(operator.storage, case.inputs)
    scales = {name: scales[name] for name in operator.storage.scaled if name in scales}
    exact = operator.as_understood(case).map_floats(widened)

    def mistake(description: str, factors: dict[str, float]) -> Mistake:
        inputs = {
            name: like(exact.inputs[name], rows_of(exact.inputs[name]) * factors[name]) for name in factors
        }
        return Mistake(
            description, exact.with_inputs(**inputs), alter=lambda op: replace(op, storage=Storage())
        )

    for names in [*([name] for name in scales), *[list(scales)] * (len(scales) > 1)]:
        title = " and ".join(map(scale_parameter, names))
        yield mistake(f"{title} applied twice", {name: scales[name] for name in names})
        yield mistake(f"{title} left out", {name: 1 / scales[name] for name in names})
        yield mistake(f"a division by {title}", {name: scales[name] ** -2 for name in names})
    for name, other in ((name, other) for name in scales for other in scales if other != name):
        description = f"{scale_parameter(other)} used in place of {scale_parameter(name)}"
        yield mistake(description, {name: scales[other] / scales[name]})


def _tamed(case: Case, hazard: str) -> Case:
    return replace(case, padding=replace(case.padding, tamed=hazard))


def _is_left_as_it_was(trial: Trial, state: str, output: str) -> bool:
    assert trial.failure.mismatch
    sequence, actual = trial.failure.mismatch.index[0], trial.failure.actual[output]
    return not differs(actual[sequence], trial.case.inputs.get(state, np.zeros_like(actual))[sequence])


def _with_other_last_rows(operator: Operator, case: Case) -> Case:
    changed = {}
    for name in float_arrays(case.inputs).keys() & set(operator.storage.pages):
        value = case.inputs[name]
        changed[name] = value.with_data(value.data.copy())
        changed[name].data[value.offsets[1:][value.lengths > 0] - 1] += value.data.dtype.type(1)
    return within_bounds(operator, case.with_inputs(**changed))
