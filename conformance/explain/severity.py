"""How grave a fault is, from the inputs of its failing cases and the size of their errors."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lodcheck.conformance.cases.dtypes import finfo
from lodcheck.conformance.execution.verdict import Failure
from lodcheck.conformance.explain.reproducer import case_in_words
from lodcheck.conformance.explain.trials import Trial
from lodcheck.conformance.operators.case import Case, float_arrays, widened
from lodcheck.reference.lod_tensor import Array, rows_of
from lodcheck.reports.model.conditions import Features, all_hold
from lodcheck.reports.model.identity import may_show_as
from lodcheck.reports.model.run import (
    FINITE_DIFFERENCES,
    NAN_IN_THE_PADDING,
    PAST_A_BOUND,
    WITHOUT_RESULT,
    Finding,
    Severity,
    Worst,
)

VAST, TINY = 1e4, 1e-30  # an ordinary magnitude lies between these
A_PERCENT = 0.0095  # a little less, so that rounding does not decide about a result that is 1% off
# A result this far below the inputs has all but vanished, as a saturated gate does, and its own digits say little.
VANISHING = 1e-3
ILL_CONDITIONED = 1e3  # epsilons of allowance. Beyond it, a case magnifies any error, as it does rounding.
ROUNDINGS = 4  # epsilons of the dtype, which a few roundings too many can cost
_FEW_VALUES, _FIRST_DIGIT = 8, 0.1
_FEWEST_SIGNS, _MIXED_SIGNS = 5, 0.1
# No error beyond the allowance was seen in a value: it is on the wrong side of a bound, or the slope is off.
_IN_LAST_DIGITS = (*PAST_A_BOUND, FINITE_DIFFERENCES)


@dataclass(frozen=True)
class Reading:
    """What one failing case says of its fault's severity."""

    features: Features
    is_ordinary: bool
    size: float  # the error over the result's scale; infinite if the failure is not a matter of degree
    is_near_rounding: bool = False
    worst: Worst | None = None

    @property
    def severity(self) -> Severity:
        return "edge" if not self.is_ordinary else "major" if self.size >= A_PERCENT else "precision"


def is_ordinary(case: Case) -> bool:
    """Whether it has rows, and no value that is NaN, infinite, vast or denormal."""
    arrays = [*float_arrays(case.inputs).values(), *float_arrays(case.grads).values()]
    numbers = [value for value in case.attributes.values() if isinstance(value, float)]
    return sum(case.lengths) > 0 and all(map(math.isfinite, numbers)) and all(map(_holds_ordinary, arrays))


def _holds_ordinary(array: Array) -> bool:
    limits, magnitudes = finfo(array.dtype.name), np.abs(widened(array[array != 0]))
    # In float16, values are vast as soon as their squares overflow, and a few normal draws are denormal.
    largest, denormal = min(VAST, math.sqrt(limits.max)), magnitudes < float(limits.smallest_normal)
    return bool(((magnitudes >= TINY) & (magnitudes <= largest)).all() and denormal.sum() <= array.size / 100)


def reading_of(trial: Trial) -> Reading:
    failure = trial.failure
    case = trial.case if failure.phase == "backward" else replace(trial.case, grads={})
    ordinary = failure.symptom in WITHOUT_RESULT or (
        failure.symptom != NAN_IN_THE_PADDING and is_ordinary(case)
    )
    # A case can fail in several ways at once, and the gravest counts.
    measured = [(_size(case, each), each) for each in (failure, *failure.also)]
    (size, is_near), failure = max(measured, key=lambda pair: pair[0][0])
    if (mismatch := failure.mismatch) is None:
        return Reading(trial.features, ordinary, size)
    worst = Worst(
        mismatch.tensor,
        mismatch.expected,
        mismatch.actual,
        case_in_words(trial.operator, case),
        mismatch.steady,
    )
    return Reading(trial.features, ordinary, size, is_near, worst)


def _size(case: Case, failure: Failure) -> tuple[float, bool]:
    """A failure's error over the result's scale, and whether that is no more than a few roundings."""
    if (mismatch := failure.mismatch) is None:
        return 0.0 if failure.symptom in _IN_LAST_DIGITS else math.inf, False
    if mismatch.is_non_finite:
        return math.inf, False
    inputs = _amplitude(float_arrays(case.inputs).values())
    if failure.phase == "backward":
        inputs = _amplitude(float_arrays(case.grads).values()) * max(inputs, 1.0)
    has_vanished = max(abs(mismatch.expected), abs(mismatch.actual)) < A_PERCENT * VANISHING * inputs
    if mismatch.steady and not has_vanished:
        return abs(mismatch.steady), False
    # Beside its neighbours, a value that cancels to nearly 0 has no first digits to lose.
    neighbours = [rows_of(failure.actual[mismatch.tensor])] if mismatch.tensor in failure.actual else []
    epsilon = float(finfo(case.dtype).eps)
    magnified = mismatch.allowance / (ILL_CONDITIONED * epsilon)
    scale = max(abs(mismatch.expected), _amplitude(neighbours), VANISHING * inputs, magnified)
    # With few neighbours, all of them may have cancelled, and only the inputs show what was rounded.
    rounded = max(scale, inputs * math.sqrt(sum(case.lengths)) / 2) if mismatch.size < _FEW_VALUES else scale
    error = abs(mismatch.actual - mismatch.expected)
    return error / scale if scale else math.inf, error < ROUNDINGS * epsilon * rounded


def _amplitude(arrays: Iterable[Array]) -> float:
    """The largest root mean square of the arrays' finite values."""
    finite = (values[np.isfinite(values)] for values in map(widened, arrays))
    with np.errstate(over="ignore"):
        return max((math.sqrt(np.square(values).mean()) for values in finite if values.size), default=0.0)


def rated(readings: Sequence[Reading]) -> tuple[Severity, Worst | None]:
    """A fault's severity, and the error that decided it. A fault is `edge` only if no ordinary case showed it."""
    ordinary = [each for each in readings if each.is_ordinary]
    if not ordinary:
        return "edge", _deciding(readings, readings[0])
    # In 16 bits, one rounding too many is already a percent. Unlike a wrong factor, it errs both ways.
    may_be_rounding = _err_both_ways(ordinary)
    gross = [e for e in ordinary if e.severity == "major" and not (may_be_rounding and e.is_near_rounding)]
    return "major" if gross else "precision", _deciding(gross or ordinary, readings[0])


def _deciding(readings: Sequence[Reading], smallest: Reading) -> Worst | None:
    """The smallest case's error, which a finding shows anyway, if that makes the point; else the largest."""
    is_plain = smallest.size >= _FIRST_DIGIT and any(each is smallest for each in readings)
    return (smallest if is_plain else max(readings, key=lambda each: each.size)).worst


def _err_both_ways(readings: Sequence[Reading]) -> bool:
    too_large = [abs(each.worst.actual) > abs(each.worst.expected) for each in readings if each.worst]
    return (
        len(too_large) >= _FEWEST_SIGNS and _MIXED_SIGNS < sum(too_large) / len(too_large) < 1 - _MIXED_SIGNS
    )


def rate_apart(found: Sequence[tuple[Finding, Sequence[Reading]]], earlier: Sequence[Finding]) -> None:
    """Rates each finding of a search without the cases whose failure another fault accounts for.

    Else a slight fault would be called major wherever its conditions overlap those of a gross one. Each finding's
    readings begin with its smallest case, and `earlier` are the findings of other searches, which are rated.
    """
    findings = [*(finding for finding, _ in found), *earlier]

    def rivals(finding: Finding, reading: Reading) -> list[Finding]:
        return [
            other
            for other in findings
            if other.fault != finding.fault
            and other.conditions
            and may_show_as(other, finding.signature)
            and all_hold(other.conditions, reading.features)
        ]

    shared = [[(each, rivals(finding, each)) for each in readings[1:]] for finding, readings in found]
    for (finding, readings), cases in zip(found, shared, strict=True):
        finding.severity, _ = rated([readings[0], *(each for each, others in cases if not others)])
    for (finding, readings), cases in zip(found, shared, strict=True):
        own = (
            each for each, others in cases if all(o.severity not in ("major", each.severity) for o in others)
        )
        finding.severity, finding.worst = rated([readings[0], *own])
    for finding, _ in found:
        # It does not need extreme values if it showed without them in another check.
        ordinary = (each for each in earlier if each.fault == finding.fault and each.severity != "edge")
        if finding.severity == "edge" and (model := next(ordinary, None)):
            finding.severity, finding.worst = model.severity, model.worst
