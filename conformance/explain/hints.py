"""Names the known mistake, if any, that reproduces a backend's wrong result."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from lodcheck.backends.batches import Arrangement, BatchForm, Padding
from lodcheck.backends.limits import as_argument
from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.checks import GRADIENT, OUTPUT
from lodcheck.conformance.errors import UsageError
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import WRONG_VALUES, Failure, Stop
from lodcheck.conformance.explain.storage_hints import scale_mistakes
from lodcheck.conformance.explain.trials import Trial
from lodcheck.conformance.operators.case import Case, Tensors, float_arrays, widened
from lodcheck.conformance.operators.declaration import Mistake, Operator
from lodcheck.conformance.tolerance.comparison import compare
from lodcheck.conformance.tolerance.expectation import Expectation
from lodcheck.conformance.tolerance.mismatch import label
from lodcheck.conformance.tolerance.rounding import rounding_on
from lodcheck.reference.lod_tensor import LoDTensor, like, rows_of
from lodcheck.reference.signature import Scope

_MOST_ROWS, _WIDEST, _WITNESSES = 40, 65, 5


def hints(session: Session, operator: Operator, failing: Sequence[Trial]) -> tuple[list[str], str | None]:
    """Hints, and the known mistake. `failing` begins with the smallest case."""
    smallest = failing[0]
    if smallest.failure.symptom == "wrong dtype":
        return _wider_dtype(session, smallest), None
    if smallest.failure.symptom != WRONG_VALUES:
        return [], None
    if said := _convention(session, operator, failing):
        return [said], None
    found = []
    if operator.diagnose and (said := operator.diagnose(smallest.case, lambda case: _message(session, case))):
        found.append(said)
    if not can_be_matched(smallest):
        return found, None

    # A tiny case fits many mistakes by chance, so larger ones with the same attributes must fit too.
    alike = [trial for trial in failing if _is_alike(trial, smallest)]
    witnesses = [smallest, max(alike, key=lambda trial: trial.recipe.rows)]
    witnesses += [trial for trial in alike if 3 <= operator.largest_size(trial.case) <= _WIDEST][:1]
    matching = None
    for witness in witnesses:
        matching = [
            mistake.description
            for mistake in (*_padding_as_data(session, witness), *_mistakes(operator, witness.case))
            if (matching is None or mistake.description in matching)
            and _fits(session, operator, mistake, witness)
        ]
    if matching:
        return found, matching[0]
    mismatch = smallest.failure.mismatch
    if mismatch and all(
        not rows_of(each.failure.actual.get(mismatch.tensor, np.ones(1))).any() for each in witnesses
    ):
        found.append(f"It returned only zeros for {label(smallest.failure.phase, mismatch.tensor)}.")
    return found, None


def can_be_matched(trial: Trial) -> bool:
    """Whether it is small enough to try every known mistake on."""
    return trial.recipe.rows <= _MOST_ROWS and trial.operator.largest_size(trial.case) <= _WIDEST


def _wider_dtype(session: Session, trial: Trial) -> list[str]:
    """The declaration under which the case is right, if outputs come back wider than the inputs."""
    operator, case = trial.operator, trial.case
    try:
        outputs = session.forward(case)
        kept = {name: rows.dtype for name, rows in float_arrays(outputs).items() if name in operator.tensors}
        wider = {name: own.name for name, own in kept.items() if own.itemsize > DTYPES[case.dtype].itemsize}
        declared = replace(operator, tensor_dtypes={**operator.tensor_dtypes, **wider})
        with np.errstate(all="ignore"):
            compare(Expectation(declared, case, rounding_on(session, case.dtype), "forward"), outputs)
    except Stop:
        return []
    if trial.failure.phase == "backward" or not wider:
        return []
    declaration = {operator.name: dict(declared.tensor_dtypes)}
    return [f"The values are right. If the dtype is intended, declare it: tensor_dtypes = {declaration}."]


def _convention(session: Session, operator: Operator, failing: Sequence[Trial]) -> str | None:
    """A convention by which the smallest failure is right, and most others. The rest may show a second fault."""
    if not (failing := [trial for trial in failing if not trial.failure.is_steady]):
        return None  # such a result is inside the allowance under any convention
    witnesses = [trial for trial in failing if trial.recipe.rows <= _MOST_ROWS][:_WITNESSES] or failing[:1]
    if witnesses[0].is_large:  # only a sample of it may have been judged
        return None
    own = {each.name: each.value for each in operator.followed}
    for convention in operator.conventions:
        other = replace(operator, followed=()).following(own | {convention.name: convention.value})
        right = (_is_right(session, other, trial) for trial in witnesses)
        if next(right) and 2 * (1 + sum(right)) > len(witnesses):
            return (
                f"Right kernels differ here, and by this one's convention {convention.meaning}. "
                f"If that is intended, declare it: {session.declaring(convention.name, convention.value)}"
            )
    return None


def _is_right(session: Session, operator: Operator, trial: Trial) -> bool:
    rounding = rounding_on(session, trial.case.dtype)
    try:
        with np.errstate(all="ignore"):
            compare(Expectation(operator, trial.case, rounding, trial.failure.phase), trial.failure.actual)
    except Stop:
        return False
    return True


def _padding_as_data(session: Session, trial: Trial) -> Iterator[Mistake]:
    """The mistake of taking every sequence to be as long as the padded batch.

    A kernel that pads for itself uses zeros.
    """
    operator, case, mismatch = trial.operator, trial.case, trial.failure.mismatch
    form = session.support(case.op).form
    if mismatch is None or trial.failure.phase == "backward" or operator.other_lods:
        return
    padding, name = case.padding if form.is_padded else Padding(), mismatch.tensor
    padded = Arrangement(
        operator, BatchForm(form.name if form.is_padded else "padded"), case.arguments, padding
    )
    whole = {}
    for key, rows in padded.arguments().items():
        if isinstance(case.inputs.get(key), LoDTensor) and rows.ndim > case.inputs[key].data.ndim:
            rows = rows.swapaxes(0, 1) if form.name == "padded_time_major" else rows
            whole[key] = LoDTensor.from_lengths(np.concatenate(rows), [[rows.shape[1]] * len(rows)])
    if not whole:
        return
    longer, by_row = replace(case.with_inputs(**whole), grads={}), operator.tensors[name].scope is Scope.ROWS

    def translate(tensors: Tensors) -> Tensors:
        if not by_row:
            return {name: rows_of(tensors[name])}
        rows, (sequences, steps) = (
            rows_of(operator.run_forward(longer)[name]),
            BatchForm("padded").places(case.first.lengths),
        )
        rows[sequences * longer.lengths[0] + steps] = rows_of(tensors[name])
        return {name: rows}

    reverse = "the padding taken for data, as by a reverse pass that starts in it and not at the sequence's last row"
    yield Mistake(reverse if by_row else "the lengths ignored: the padding taken for data", longer, translate)


def _is_alike(trial: Trial, smallest: Trial) -> bool:
    same_choices = all(
        value == smallest.recipe.choices.get(axis)
        for axis, value in trial.recipe.choices.items()
        if axis not in trial.operator.sizes
    )
    return same_choices and trial.recipe.dtype == smallest.recipe.dtype and trial.recipe.rows <= _MOST_ROWS


def _mistakes(operator: Operator, case: Case) -> Iterator[Mistake]:
    for name, gradient in case.grads.items():
        ignored = replace(case, grads=case.grads | {name: np.zeros_like(gradient)})
        if len(operator.outputs) > 1:
            yield Mistake(f"the upstream gradient of {name} ignored", ignored)
    yield from scale_mistakes(operator, case)
    yield from operator.mistakes(case)
    yield from _as_one_sequence(operator, case)
    for tensor in operator.inputs:
        if tensor.axis and tensor.name in float_arrays(case.inputs):
            zeros = {tensor.name: like(given := case.inputs[tensor.name], np.zeros_like(rows_of(given)))}
            yield Mistake(
                f"{tensor.name} ignored",
                case.with_inputs(**zeros),
                lambda tensors, name=tensor.name: {
                    key: value for key, value in tensors.items() if key != name
                },  # type: ignore[misc]
            )
    for name, values in operator.attribute_values.items():
        for value in map(as_argument, values):
            if value != case.attributes.get(name):
                ignored_or_taken = (
                    "ignored" if value == operator.defaults.get(name) else f"taken as {value!r}"
                )
                yield Mistake(f"{name} {ignored_or_taken}", case.with_attributes(**{name: value}))


def _as_one_sequence(operator: Operator, case: Case) -> Iterator[Mistake]:
    """The mistake of never resetting the state. Only the rows that the kernel returns can be compared."""
    ragged = {name: value for name, value in case.inputs.items() if isinstance(value, LoDTensor)}
    by_sequence = {name for name, tensor in operator.tensors.items() if tensor.scope is Scope.SEQUENCES}
    if ragged and len(case.lengths) > 1 and by_sequence.isdisjoint([*case.inputs, *case.grads]):
        joined = {name: LoDTensor(value.data, [[0, len(value.data)]]) for name, value in ragged.items()}
        yield Mistake(
            "the LoD ignored: the whole batch taken for one sequence",
            case.with_inputs(**joined),
            lambda tensors: {
                name: rows_of(value) for name, value in tensors.items() if name not in by_sequence
            },
        )


def _fits(session: Session, operator: Operator, mistake: Mistake, trial: Trial) -> bool:
    failure = trial.failure
    try:
        with np.errstate(all="ignore"):
            translated = mistake.translate(failure.actual)
            if failure.mismatch is None or (name := failure.mismatch.tensor) not in translated:
                return False
            expectation = Expectation(
                mistake.alter(operator), mistake.case, rounding_on(session, trial.case.dtype), failure.phase
            )
            # The mistake must account for the error, and not merely have a wider allowance.
            gap = np.abs(widened(rows_of(translated[name])) - expectation.values[name]).max(initial=0)
            if not gap < failure.mismatch.error / 2:
                return False
            compare(expectation, translated)
    except (
        Stop,
        UsageError,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
    ):  # not every change leaves a valid call
        return False
    return True


def _message(session: Session, case: Case) -> str | None:
    for check in (OUTPUT, GRADIENT) if case.grads else (OUTPUT,):
        if isinstance(verdict := check.judge(session, case), Failure):
            return verdict.message
    return None
