"""Says where a result is wrong: tensor, sequence, step and unit, in words and as a map."""

import numpy as np

from lodcheck.conformance.cases.grouping import Grouping
from lodcheck.conformance.tolerance.expectation import Allowances, Expectation
from lodcheck.reference.lod_tensor import Array, rows_of
from lodcheck.reports.model.conditions import listed
from lodcheck.reports.model.run import ErrorMap, Mismatch, Phase

MAP_ROWS, MAP_UNITS = 48, 64
LARGEST_SHARE = 1e9


def label(phase: Phase, name: str) -> str:
    return f"the gradient of {name}" if phase == "backward" else name


def describe_mismatch(
    expectation: Expectation,
    expected: dict[str, Array],
    actual: dict[str, Array],
    shares: dict[str, Array],
    allowances: Allowances,
) -> tuple[str, Mismatch, ErrorMap]:
    wrong = [name for name, share in shares.items() if (share > 1).any()]
    name = wrong[0]  # in declared order, which puts tensors with a sequence and a step first
    share, grouping = shares[name], expectation.groupings[name]
    index = tuple(int(n) for n in np.unravel_index(share.argmax(), share.shape))
    sequence, step, unit = grouping.locate(index)
    wanted, got = float(expected[name][index]), float(actual[name][index])
    mismatch = Mismatch(
        name,
        list(index),
        sequence,
        step,
        list(unit),
        wanted,
        got,
        error=abs(got - wanted),
        allowance=float(np.broadcast_to(allowances[name], share.shape)[index]),
        wrong=int((share > 1).sum()),
        size=share.size,
    )
    message = _in_words(
        label(expectation.phase, name), mismatch, 17 if expectation.case.dtype == "float64" else 8
    )
    message += input_there(expectation, name, index)
    prefix = "gradients of " if expectation.backward else ""
    if wrong[1:]:
        message += f" Also wrong: {prefix}{listed(wrong[1:], 'and')}."
    if right := [other for other, values in shares.items() if other not in wrong and values.size]:
        message += f" Right: {prefix}{listed(right, 'and')}."
    return message, mismatch, _error_map(name, share, grouping, index)


def input_there(expectation: Expectation, name: str, index: tuple[int, ...]) -> str:
    """For an element-wise operator, the one input that matters."""
    if not (index and expectation.operator.is_elementwise()):
        return ""
    return f" The input there is {float(rows_of(expectation.case.first)[index]):.9g}."


def _in_words(title: str, mismatch: Mismatch, digits: int) -> str:
    place = f"index {mismatch.index}"
    if mismatch.sequence is not None:
        parts = [f"sequence {mismatch.sequence}"]
        parts += [f"step {mismatch.step}"] if mismatch.step is not None else []
        parts += [f"unit {', '.join(map(str, mismatch.unit)) or 0}"]
        place = ", ".join(parts)
    if not np.isfinite(mismatch.error):
        error = ""
    elif mismatch.allowance == 0:
        error = f"; error {mismatch.error:.3g}, where the allowance is 0: the value must be exact"
    else:
        share = mismatch.error / mismatch.allowance
        error = f"; error {mismatch.error:.3g} is {share:.3g} times the allowance of {mismatch.allowance:.3g}"
    return (
        f"{title} at {place}: expected {mismatch.expected:.{digits}g}, actual {mismatch.actual:.{digits}g}"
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
