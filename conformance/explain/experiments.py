"""Hints that take further calls of the backend: padding or foreign memory that is read, a leak, a lower precision."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lodcheck.conformance.cases.bounds import within_bounds
from lodcheck.conformance.cases.dtypes import PRECISIONS
from lodcheck.conformance.checks.upstream import with_usable_upstream
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import WRONG_VALUES, Stop
from lodcheck.conformance.explain.storage_hints import storage_hint
from lodcheck.conformance.explain.trials import Trial
from lodcheck.conformance.operators.case import Case, Tensors, float_arrays, widened
from lodcheck.conformance.tolerance.comparison import compare
from lodcheck.conformance.tolerance.expectation import Expectation
from lodcheck.conformance.tolerance.rounding import Rounding, rounding_of, rounding_on
from lodcheck.reference.lod_tensor import Array, LoDTensor, like, rows_of
from lodcheck.reference.signature import Scope

_NARROW_SUMS = "sums that are kept in 16 bits, and not in float32"
_WITNESSES, _SEVERAL = 6, 8
_REORDERED = 0.05  # of a wrong value: no other order of its sum moves it further
# Of a kernel's errors in a precision to those of rounding just its inputs. It may round less than that, or more.
_LEAST_RATIO, _MOST_RATIO = 1 / 16, 4


def experiments(session: Session, failing: Sequence[Trial]) -> tuple[list[str], str | None]:
    """Hints, and the known mistake. `failing` begins with the smallest case."""
    if failing[0].failure.symptom != WRONG_VALUES or failing[0].failure.mismatch is None:
        return [], None
    with np.errstate(all="ignore"):
        hint = (
            storage_hint(session, failing[0])
            or _read_padding(session, failing[0])
            or _leak(session, failing[0])
            or _lower_precision(session, failing)
        )
    return ([], hint) if hint == _NARROW_SUMS else ([hint] if hint else [], None)


def varies(session: Session, failing: Sequence[Trial]) -> bool:
    """Whether a case's wrong value is another one after other calls, as a value from foreign memory is."""
    wrong = [t for t in failing if t.failure.symptom == WRONG_VALUES and not t.is_large][:_WITNESSES]
    witnesses = [(trial, mismatch) for trial in wrong if (mismatch := trial.failure.mismatch)]
    with np.errstate(all="ignore"):
        first = {trial: _result(session, trial, trial.case) for trial, _ in reversed(witnesses)}
        for trial, mismatch in (*witnesses[1:], *witnesses[:1]):  # each follows another call than before
            before, after, index = first[trial], _result(session, trial, trial.case), tuple(mismatch.index)
            if before is None or after is None:
                continue
            if not np.isclose(before[index], after[index], _REORDERED, mismatch.allowance, True):
                return True
    return False


def _result(session: Session, trial: Trial, case: Case) -> Array | None:
    """The tensor that is wrong in the trial, as the backend gives it for another case."""
    assert trial.failure.mismatch
    try:
        tensors = session.forward(case)
        if trial.failure.phase == "backward":
            usable = with_usable_upstream(session, trial.operator, case, tensors)
            tensors = session.backward(usable, session.support(case.op).routes[-1])
    except Stop:
        return None
    name = trial.failure.mismatch.tensor
    if name not in tensors or rows_of(tensors[name]).shape != rows_of(trial.failure.actual[name]).shape:
        return None
    return widened(rows_of(tensors[name]))


def _expected(session: Session, trial: Trial, case: Case) -> Array:
    assert trial.failure.mismatch
    expectation = Expectation(trial.operator, case, rounding_on(session, case.dtype), trial.failure.phase)
    return expectation.values[trial.failure.mismatch.tensor]


def _read_padding(session: Session, trial: Trial) -> str | None:
    mismatch = trial.failure.mismatch
    if mismatch is None or not session.support(trial.case.op).form.has_padding or trial.is_large:
        return None
    zeros = replace(trial.case, padding=replace(trial.case.padding, fill="zeros"))
    again, other = (_result(session, trial, case) for case in (trial.case, zeros))
    index = tuple(mismatch.index)
    if again is None or other is None or not np.array_equal(again[index], mismatch.actual, equal_nan=True):
        return None
    if np.isclose(other[index], mismatch.actual, 0, mismatch.allowance, True):
        return None
    return "It reads the padding: the wrong value moves when the junk there is replaced by zeros."


def _leak(session: Session, trial: Trial) -> str | None:
    """Whether the wrong value moves when only other sequences' values do."""
    mismatch, count = trial.failure.mismatch, len(trial.case.lengths)
    if mismatch is None or mismatch.sequence is None or count < 2 or trial.is_large:
        return None
    index, numbers = tuple(mismatch.index), np.arange(count)

    def moves(values: Array | None, before: float) -> bool:
        return values is not None and not np.isclose(values[index], before, 0, mismatch.allowance, True)

    if moves(_result(session, trial, trial.case), mismatch.actual):  # it does so by itself
        return None
    for others, hint in (
        (numbers < mismatch.sequence, "An earlier sequence changes a later one"),
        (numbers > mismatch.sequence, "A later sequence changes an earlier one"),
    ):
        changed = _with_other_values(trial, others)
        if not moves(_result(session, trial, changed), mismatch.actual):
            continue
        before, after = (_expected(session, trial, case)[index] for case in (trial.case, changed))
        if np.array_equal(before, after, equal_nan=True):  # the operator itself keeps them apart
            return f"{hint}: a result moves when only another sequence's values do."
    return None


def _with_other_values(trial: Trial, sequences: Array) -> Case:
    operator, case = trial.operator, trial.case

    def changed(tensors: Tensors, forms: Tensors) -> Tensors:
        tensors = dict(tensors)
        for name, rows in float_arrays(tensors).items():
            form, rows = forms[name], rows.copy()
            if isinstance(form, LoDTensor) and operator.tensors[name].scope is Scope.ROWS:
                if len(form.lengths) == len(sequences):
                    rows[np.repeat(sequences, form.lengths)] = 0
            elif operator.tensors[name].scope is Scope.SEQUENCES and len(rows) == len(sequences):
                rows[sequences] = 0
            tensors[name] = like(tensors[name], rows)
        return tensors

    inputs, grads = changed(case.inputs, case.inputs), changed(case.grads, operator.blank_outputs(case))
    return within_bounds(operator, replace(case, inputs=inputs, grads=grads))


def _lower_precision(session: Session, failing: Sequence[Trial]) -> str | None:
    """The finest precision that makes errors of this size, and under which the worst failures would pass."""
    if _share_a_factor(failing):
        return None
    plain = [t for t in failing if t.recipe == t.recipe.plain and t.failure.mismatch and not t.is_large]
    regimes, dtype = failing[0].operator.regimes, failing[0].case.dtype
    if not any(trial.recipe["values"] == regimes[0] for trial in plain):
        return None
    plain = [trial for trial in plain if trial.case.dtype == dtype and trial.recipe["values"] in regimes]
    plain = [trial for trial in plain if not trial.failure.is_steady]  # those pass under any precision
    witnesses = sorted(plain, key=lambda trial: -trial.share)[:_WITNESSES]
    if not witnesses:
        return None
    own = rounding_on(session, dtype)
    if dtype.endswith("16"):
        fits = _pass_under(replace(own, accumulator_epsilon=own.epsilon), witnesses)
        return _NARROW_SUMS if fits else None
    for epsilon in sorted({each for each in PRECISIONS.values() if each > own.epsilon}):
        names = [name for name in PRECISIONS if PRECISIONS[name] == epsilon]
        ratio = np.median([_over_rounded_inputs(session, trial, epsilon) for trial in witnesses])
        if not (
            _LEAST_RATIO <= ratio <= _MOST_RATIO and _pass_under(rounding_of(dtype, names[0]), witnesses)
        ):
            continue
        # Where float64 is off by just a float32 rounding, even a constant error comes from one.
        if names == ["float32"] or any(_is_erratic(session, trial, epsilon) for trial in witnesses[:2]):
            return (
                f"The results fit {' or '.join(names)} arithmetic. "
                f"If that is intended, declare it: precision = {{{dtype!r}: {names[0]!r}}}."
            )
    return None


def _share_a_factor(failing: Sequence[Trial]) -> bool:
    """Whether most cases with several values are off by about one factor, as rounding never leaves them."""
    mismatches = [trial.failure.mismatch for trial in failing]
    gains = np.array([each.steady or 0.0 for each in mismatches if each and each.size >= _SEVERAL])
    return bool(
        gains.size and (usual := np.median(gains)) and np.isclose(gains, usual, 0.25, 0).mean() > 0.75
    )


def _over_rounded_inputs(session: Session, trial: Trial, epsilon: float) -> float:
    """A trial's error, over the one that rounding its inputs to that precision would make."""
    assert trial.failure.mismatch

    def coarse(rows: Array) -> Array:
        mantissa, exponent = np.frexp(rows)
        return np.asarray(np.ldexp(np.rint(mantissa * 2 / epsilon) * epsilon / 2, exponent))

    exact = _expected(session, trial, trial.case)
    actual = widened(rows_of(trial.failure.actual[trial.failure.mismatch.tensor]))
    moved = _expected(session, trial, within_bounds(trial.operator, trial.case.map_floats(coarse)))
    return float(np.abs(actual - exact).max() / np.abs(moved - exact).max())


def _pass_under(rounding: Rounding, witnesses: Sequence[Trial]) -> bool:
    try:
        for trial in witnesses:
            compare(
                Expectation(trial.operator, trial.case, rounding, trial.failure.phase), trial.failure.actual
            )
    except Stop:
        return False
    return True


def _is_erratic(session: Session, trial: Trial, epsilon: float) -> bool:
    """Rounding errors change altogether with a small change of the inputs. A wrong formula's error does not."""

    def nudged(rows: Array) -> Any:
        return np.asarray(widened(rows) * (1 - 3.3 * epsilon), rows.dtype)

    errors = []
    for case in (trial.case, within_bounds(trial.operator, trial.case.map_floats(nudged))):
        if (result := _result(session, trial, case)) is None:
            return False
        errors.append(result - _expected(session, trial, case))
    return bool(np.abs(errors[1] - errors[0]).max() > np.abs(errors[0]).max() / 3)
