"""Says where a result is wrong: tensor, sequence, step and unit, in words and as a map."""

import numpy as np

from lodcheck.conformance.cases.grouping import Grouping
from lodcheck.conformance.execution.verdict import WRONG_VALUES, Failure
from lodcheck.conformance.tolerance.deviation import Deviation
from lodcheck.conformance.tolerance.expectation import Allowances, Expectation
from lodcheck.conformance.tolerance.steady import SteadyError
from lodcheck.reference.lod_tensor import Array, rows_of
from lodcheck.reports.model.conditions import listed
from lodcheck.reports.model.run import ErrorMap, Mismatch, Phase

MAP_ROWS, MAP_UNITS = 48, 64
LARGEST_SHARE = 1e9
UNSTABLE = (
    "It is unstable: the error changes from one nearby call to the next, and costs over half of the digits."
)
_MOSTLY_A_FACTOR = 0.8  # of a steady error
_FEWEST_FOR_A_FACTOR, _LARGEST_GAIN = 8, 0.5  # a few values, or zeros, fit some factor whatever the fault is


def label(phase: Phase, name: str) -> str:
    return f"the gradient of {name}" if phase == "backward" else name


def element_failure(
    deviation: Deviation, shares: dict[str, Array], allowances: Allowances, is_unstable: bool
) -> Failure:
    """The failure for elements beyond their allowance."""
    expectation = deviation.expectation
    wrong = [name for name, share in shares.items() if (share > 1).any()]
    name = wrong[0]  # in declared order, which puts tensors with a sequence and a step first
    mismatch = _worst_element(deviation, name, shares[name], allowances[name])
    index, title = tuple(mismatch.index), label(expectation.phase, name)
    message = _in_words(title, mismatch, 17 if expectation.case.dtype == "float64" else 8)
    message += input_there(expectation, name, index)
    if is_unstable:
        message += f" {UNSTABLE}"
    elif gain := _common_gain(deviation, name):
        mismatch.steady = gain
        message += f" The whole tensor is {_too(gain)}."
    prefix = "gradients of " if expectation.backward else ""
    if wrong[1:]:
        message += f" Also wrong: {prefix}{listed(wrong[1:], 'and')}."
    if right := [other for other, values in shares.items() if other not in wrong and values.size]:
        message += f" Right: {prefix}{listed(right, 'and')}."
    error_map = _error_map(name, shares[name], expectation.groupings[name], index)
    return Failure(
        "fail", expectation.phase, WRONG_VALUES, message, mismatch, error_map, tensors=tuple(wrong)
    )


def steady_failure(deviation: Deviation, steady: SteadyError) -> Failure:
    """The failure for a steady error. It shows the slice's worst element, with an allowance scaled to the bound."""
    expectation, name = deviation.expectation, steady.tensor
    errors = np.where(steady.inside, deviation.errors[name], 0.0)
    allowance = np.asarray(errors.max() * steady.bound / steady.size)
    mismatch = _worst_element(deviation, name, errors / allowance, allowance)
    is_a_factor = abs(steady.gain) >= _MOSTLY_A_FACTOR * steady.size
    mismatch.steady = steady.gain if is_a_factor else steady.size
    how = f"{_too(steady.gain)}, on average" if is_a_factor else f"off by {_percent(steady.size)} of its size"
    message = (
        f"{label(expectation.phase, name)}{steady.where} is {how}, in this call and in {steady.calls} nearby ones; "
        f"rounding explains a steady error of up to {_percent(steady.bound)}. At {_place(mismatch)}: expected "
        f"{mismatch.expected:.6g}, actual {mismatch.actual:.6g}.{input_there(expectation, name, tuple(mismatch.index))}"
    )
    error_map = _error_map(name, errors / allowance, expectation.groupings[name], tuple(mismatch.index))
    return Failure(
        "fail", expectation.phase, WRONG_VALUES, message, mismatch, error_map, tensors=(name,), is_steady=True
    )


def _worst_element(deviation: Deviation, name: str, share: Array, allowance: Array) -> Mismatch:
    index = tuple(int(n) for n in np.unravel_index(share.argmax(), share.shape))
    sequence, step, unit = deviation.expectation.groupings[name].locate(index)
    wanted, got = float(deviation.expected[name][index]), float(deviation.actual[name][index])
    return Mismatch(
        name,
        list(index),
        sequence,
        step,
        list(unit),
        wanted,
        got,
        error=abs(got - wanted),
        allowance=float(np.broadcast_to(allowance, share.shape)[index]),
        wrong=int((share > 1).sum()),
        size=share.size,
    )


def _common_gain(deviation: Deviation, name: str) -> float | None:
    """The relative error that all of a tensor's values share, if that is nearly all that is wrong with it."""
    expected, errors = deviation.expected[name], deviation.signed[name]
    squares = float(np.vdot(expected, expected))
    if np.count_nonzero(expected) < _FEWEST_FOR_A_FACTOR or not 0 < squares < np.inf:
        return None
    gain = float(np.vdot(errors, expected)) / squares
    is_common = gain * gain * squares >= 0.95 * np.vdot(errors, errors)
    return gain if is_common and abs(gain) < _LARGEST_GAIN else None


def _too(gain: float) -> str:
    return f"{_percent(abs(gain))} too {'large' if gain > 0 else 'small'}"


def _percent(share: float) -> str:
    return f"{float(f'{100 * share:.2g}'):g}%" if share >= 1e-5 else f"a relative {share:.2g}"


def input_there(expectation: Expectation, name: str, index: tuple[int, ...]) -> str:
    """A sentence on the one input that an element-wise operator's value depends on; else empty."""
    if not (index and expectation.operator.is_elementwise()):
        return ""
    return f" The input there is {float(rows_of(expectation.case.first)[index]):.9g}."


def _place(mismatch: Mismatch) -> str:
    if mismatch.sequence is None:
        return f"index {mismatch.index}"
    step = "" if mismatch.step is None else f" step {mismatch.step},"
    return f"sequence {mismatch.sequence},{step} unit {', '.join(map(str, mismatch.unit)) or 0}"


def _in_words(title: str, mismatch: Mismatch, digits: int) -> str:
    if not np.isfinite(mismatch.error):
        error = ""
    elif mismatch.allowance == 0:
        error = f"; error {mismatch.error:.3g}, where the allowance is 0: the value must be exact"
    else:
        share = mismatch.error / mismatch.allowance
        error = f"; error {mismatch.error:.3g} is {share:.3g} times the allowance of {mismatch.allowance:.3g}"
    return (
        f"{title} at {_place(mismatch)}: expected {mismatch.expected:.{digits}g}, actual {mismatch.actual:.{digits}g}"
        f"{error}. {mismatch.wrong:,} of its {mismatch.size:,} values {'is' if mismatch.wrong == 1 else 'are'} wrong."
    )


def _error_map(name: str, share: Array, grouping: Grouping, worst: tuple[int, ...]) -> ErrorMap:
    table = share.reshape(len(share) if share.ndim else 1, -1)
    row, unit = divmod(int(np.ravel_multi_index(worst, share.shape)) if worst else 0, table.shape[1])
    top, left = _window_start(row, len(table), MAP_ROWS), _window_start(unit, table.shape[1], MAP_UNITS)
    window = np.minimum(table[top : top + MAP_ROWS, left : left + MAP_UNITS], LARGEST_SHARE)
    error_map = ErrorMap(name, [[float(f"{value:.2g}") for value in line] for line in window], top, left)
    if grouping.offsets is not None:
        first, last = grouping.locate((top,))[0] or 0, grouping.locate((top + len(window) - 1,))[0] or 0
        inside = np.clip(grouping.offsets[first : last + 2], top, top + len(window))
        error_map.lengths, error_map.first_sequence = np.diff(inside).tolist(), first
    return error_map


def _window_start(centre: int, size: int, window: int) -> int:
    return max(0, min(centre - window // 2, size - window))
