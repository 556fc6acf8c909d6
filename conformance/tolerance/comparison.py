"""A backend's tensors against the reference's: structure first, then values within the allowance."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lodcheck.conformance.execution.verdict import (
    WRONG_VALUES,
    Failure,
    Inconclusive,
    Passed,
    Stop,
    all_judged,
)
from lodcheck.conformance.operators.case import Tensors, widened
from lodcheck.conformance.tolerance.expectation import Allowances, Expectation, Provisional
from lodcheck.conformance.tolerance.mismatch import describe_mismatch, input_there, label
from lodcheck.conformance.tolerance.rounding import Rounding
from lodcheck.conformance.tolerance.ulps import worst_ulps
from lodcheck.reference.arguments import is_float
from lodcheck.reference.lod_tensor import Array, LoDTensor, rows_of
from lodcheck.reports.model.run import Phase, Ulps

# Noise runs can only widen an allowance, so a result this far inside the first estimate needs none.
CLEARLY_INSIDE = 0.25
# An allowance beyond this share of the values themselves would pass nearly anything.
TOO_WIDE = 0.5
# Further noise runs seldom widen an allowance this much.
GROSS = 100
ALL_FREE = Inconclusive("every sequence overflows or is not finite, where any result is right")


def compare(expectation: Expectation, actual: Tensors) -> Passed:
    """Raises `Stop` with a failure, or if the case cannot be judged."""
    names = [name for name in expectation.values if name in actual]
    readable = {
        name: rows
        for name in names
        if (rows := _readable(expectation.tensors[name], actual[name], expectation.rounding)) is not None
    }
    parts: list[Callable[[], Passed | None]] = [
        partial(
            check_structure,
            name,
            expectation.tensors[name],
            actual[name],
            expectation.operator.dtype_of(name, expectation.rounding.dtype),
            expectation.phase,
        )
        for name in names
    ]
    parts.append(
        lambda: _check_bounds(expectation, {name: widened(rows_of(readable[name])) for name in readable})
    )
    # With nothing to read there is a wrong structure, or nothing was returned.
    if readable or not names:
        parts.append(lambda: _compare_values(expectation, readable))
    return all_judged(parts)


def _readable(expected: Any, actual: Any, rounding: Rounding) -> Any:
    """A tensor whose values can be judged, even if its structure is not quite right; None if they cannot."""
    rows, wanted = rows_of(actual), rows_of(expected)
    if is_float(wanted.dtype):
        fits = is_float(rows.dtype) and np.can_cast(rounding.dtype, rows.dtype)
    else:
        fits = rows.dtype.kind in "iu"
    if not fits or rows.squeeze().shape != wanted.squeeze().shape:
        return None
    return actual if rows.shape == wanted.shape else rows.reshape(wanted.shape)


def _compare_values(expectation: Expectation, actual: Tensors) -> Passed:
    names = list(actual)
    values = {name: widened(rows_of(actual[name])) for name in names}
    expected = expectation.values
    if expectation.backward and expectation.operator.nearest_gradients:
        expected = expected | expectation.operator.nearest_gradients(expectation.case, expected, values)
    errors = {name: _errors(expectation, name, expected[name], values[name]) for name in names}
    _require_something_judged(values, {name: expectation.free(name) for name in names})

    ulps = tuple(
        each
        for name in (names if expectation.operator.is_elementwise() else ())
        for each in worst_ulps(expectation, name, values[name], errors[name])
    )

    first: Allowances | None = None
    expectation.shares = None
    for allowances in expectation.estimates():
        first = first or allowances
        unknown = {name: _undecidable(expectation, name, errors[name], first, allowances) for name in names}
        shares = expectation.shares = {
            name: _zeroed(_shares(errors[name], allowances[name]), unknown[name]) for name in names
        }
        worst = max((float(share.max(initial=0)) for share in shares.values()), default=0.0)
        if isinstance(allowances, Provisional):
            if worst <= CLEARLY_INSIDE and not any(mask.any() for mask in unknown.values()):
                break
            continue
        if worst <= (CLEARLY_INSIDE if allowances is first else 1):
            break
        if expectation.rounding.hasty and allowances is not first and _is_gross(shares):
            break
    if worst > 1:
        message, mismatch, error_map = describe_mismatch(expectation, expected, values, shares, allowances)
        wrong = tuple(name for name in names if (shares[name] > 1).any())
        raise Stop(
            Failure(
                "fail",
                expectation.phase,
                WRONG_VALUES,
                message,
                mismatch,
                error_map,
                actual=actual,
                tensors=wrong,
                ulps=ulps,
            )
        )
    if any(mask.any() for mask in unknown.values()):
        overflows = {name: expectation.marked(name, expectation.overflowing) for name in names}
        if any((unknown[name] & ~overflows[name]).any() for name in names):
            raise Stop(Inconclusive("rounding alone can change the result entirely"))
        _require_something_judged(values, {name: expectation.free(name) | overflows[name] for name in names})

    for name in names if expectation.allowance.keeps_sign else ():
        _check_sign(expectation, name, values[name], ulps)

    outputs = expectation.operator.returned
    required = expectation.values if expectation.backward else outputs
    missing = frozenset(label(expectation.phase, name) for name in required if name not in actual)
    return Passed(worst, missing, expectation.backward, ulps=ulps)


def _is_gross(shares: dict[str, Array]) -> bool:
    """Whether every tensor is either right or far off."""
    return all(not 1 < share.max(initial=0) < GROSS for share in shares.values())


def _require_something_judged(values: dict[str, Array], free: dict[str, Array]) -> None:
    filled = [name for name, array in values.items() if array.size]
    if filled and all(free[name].all() for name in filled):
        raise Stop(ALL_FREE)


def check_structure(name: str, expected: Any, actual: Any, dtype: np.dtype[Any], phase: Phase) -> None:
    title, rows, expected_rows = label(phase, name), rows_of(actual), rows_of(expected)
    symptom = message = ""
    if rows.shape != expected_rows.shape:
        symptom, message = "wrong shape", f"{title} has shape {rows.shape}; expected {expected_rows.shape}"
    elif is_float(expected_rows.dtype) and rows.dtype != dtype:
        symptom, message = "wrong dtype", f"{title} has dtype {rows.dtype}; expected {dtype}"
    elif not is_float(expected_rows.dtype) and rows.dtype.kind not in "iu":
        symptom, message = "wrong dtype", f"{title} has dtype {rows.dtype}; expected integers"
    elif isinstance(actual, LoDTensor) and _lod(actual) != _lod(expected):
        wanted = f"{_lod(expected)!s:.200}" if _lod(expected) else "a plain array"
        symptom, message = "wrong LoD", f"{title} has LoD {_lod(actual)!s:.200}; expected {wanted}"
    if symptom:
        raise Stop(Failure("fail", phase, symptom, message, tensors=(name,)))


def _lod(value: Any) -> list[list[int]]:
    return [level.tolist() for level in value.lod] if isinstance(value, LoDTensor) else []


def _errors(expectation: Expectation, name: str, expected: Array, actual: Array) -> Array:
    errors: Array = np.abs(actual - expected)
    is_finite, nearest_is_right = np.isfinite(errors.max(initial=0)), expectation.allowance.rounds_to_nearest
    if is_float(rows_of(expectation.tensors[name]).dtype) and (nearest_is_right or not is_finite):
        # The nearest number of the dtype is right under any rule, even if that is an infinity.
        same = actual == widened(expected.astype(expectation.rounding.dtype))
        errors = np.where(same if nearest_is_right else same & ~np.isfinite(errors), 0.0, errors)
    if not is_finite:
        errors = np.where(
            np.isnan(errors), np.where(np.isnan(actual) & np.isnan(expected), 0.0, np.inf), errors
        )
    errors, limit = _zeroed(errors, expectation.free(name)), expectation.rounding.largest / 2
    # A parameter's gradient can overflow though no sequence does.
    if expectation.backward and not expectation.peak(name) <= limit:
        errors = _zeroed(errors, ~(np.abs(expected) <= limit))
    return errors


def _zeroed(values: Array, places: Array) -> Array:
    return np.where(places, 0.0, values) if places.any() else np.asarray(values)


def _shares(errors: Array, allowance: Array) -> Array:
    shares: Array = errors / allowance
    if np.isnan(shares.max(initial=0)):
        return np.where(errors == 0, 0.0, np.where(np.isinf(errors), np.inf, shares))
    return shares


def _undecidable(
    expectation: Expectation, name: str, errors: Array, first: Allowances, allowances: Allowances
) -> Array:
    """Elements that only an allowance as large as the values would let pass."""
    if allowances is first:
        return np.zeros((), bool)
    scale = expectation.allowance.scale(expectation, name, first[name])  # it may overflow
    # Where nothing is expected and neither noise nor an overflow moves anything, the result is certain.
    certain = (
        (scale == 0) & (allowances[name] <= first[name]) & ~expectation.marked(name, expectation.overflowing)
    )
    too_wide = ((allowances[name] > TOO_WIDE * scale) & ~certain) | np.isinf(allowances[name])
    must_be_nan = np.isnan(expectation.values[name])
    undecidable: Array = too_wide & (errors > first[name]) & ~must_be_nan
    return undecidable


def _check_bounds(expectation: Expectation, values: dict[str, Array]) -> None:
    if expectation.backward:
        return
    for tensor in expectation.operator.outputs:
        if tensor.within and tensor.name in values:
            low, high = tensor.within
            actual, expected = values[tensor.name], expectation.values[tensor.name]
            # Only where it is nearly right: a value that is far off is reported as a wrong value.
            near = np.abs(actual - expected) <= expectation.rounding.units * expectation.rounding.epsilon
            if (outside := ((actual < low) | (actual > high)) & near).any():
                index = tuple(np.argwhere(outside)[0].tolist())
                message = (
                    f"{tensor.name}{list(index)} is {actual[index]:.17g}, outside [{low:g}, {high:g}]; "
                    f"expected {expected[index]:.17g}.{input_there(expectation, tensor.name, index)}"
                )
                raise Stop(Failure("fail", "forward", "out of range", message, tensors=(tensor.name,)))


def _check_sign(expectation: Expectation, name: str, actual: Array, ulps: tuple[Ulps, ...]) -> None:
    """A value that is out of range is reported as that."""
    expected = expectation.values[name]
    flipped = (np.sign(actual) * np.sign(expected) < 0) & ~expectation.free(name)
    if not expectation.backward and (within := expectation.operator.tensors[name].within):
        flipped &= (within[0] <= actual) & (actual <= within[1])
    if flipped.any():
        index = tuple(np.argwhere(flipped)[0].tolist())
        message = (
            f"{label(expectation.phase, name)} at index {list(index)} is {actual[index]:.9g}; "
            f"expected {expected[index]:.9g}, of the other sign.{input_there(expectation, name, index)}"
        )
        raise Stop(Failure("fail", expectation.phase, "wrong sign", message, tensors=(name,), ulps=ulps))
