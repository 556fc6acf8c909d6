"""A backend's tensors against the reference's: structure first, then the judge's three questions about the values."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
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
from lodcheck.conformance.tolerance.deviation import Deviation, NearbyCall, NearbyErrors
from lodcheck.conformance.tolerance.elements import Elements, against, judge_elements
from lodcheck.conformance.tolerance.expectation import Expectation
from lodcheck.conformance.tolerance.mismatch import element_failure, input_there, label, steady_failure
from lodcheck.conformance.tolerance.rounding import Rounding
from lodcheck.conformance.tolerance.scatter import may_be_scatter, scatter_of
from lodcheck.conformance.tolerance.steady import steady_error
from lodcheck.conformance.tolerance.ties import mean_over_ties
from lodcheck.conformance.tolerance.ulps import worst_ulps
from lodcheck.reference.arguments import is_float
from lodcheck.reference.lod_tensor import Array, LoDTensor, rows_of
from lodcheck.reports.model.run import Phase, Ulps

ALL_FREE = Inconclusive("every sequence overflows or is not finite, where any result is right")
ALL_ROUNDING = Inconclusive("rounding alone can change the result entirely")
ALL_ZEROS = Inconclusive("the right result is so small that rounding may leave only zeros")


def compare(
    expectation: Expectation, actual: Tensors, nearby: NearbyCall | None = None, seeks_steady: bool = True
) -> Passed:
    """Judges one pass of a case. Raises `Stop` with a failure, or if the case cannot be judged.

    Without `nearby`, only single elements are judged, and nothing is put down to scatter.
    """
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
        parts.append(lambda: _compare_values(expectation, readable, nearby, seeks_steady))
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


def _compare_values(
    expectation: Expectation, actual: Tensors, call: NearbyCall | None, seeks_steady: bool
) -> Passed:
    """The judge's three questions: about each element, about scatter, and about steady error."""
    deviation = Deviation(expectation, actual)
    _require_something_judged(deviation.actual, {name: expectation.undefined(name) for name in actual})
    ulps = _ulps_of(deviation)
    elements = judge_elements(deviation)
    if tied := _at_ties(deviation, elements):
        deviation, elements, call = tied, judge_elements(tied), None
    nearby = NearbyErrors(call or (lambda number: None), deviation)
    scatter = elements.worst if elements.worst > 1 else 0.0
    with _noting_in_failure(actual, ulps):
        if scatter:
            elements = _allowing_scatter(deviation, elements, nearby)
        undefined = _left_out_values(expectation, deviation, elements)
        if elements.is_decided and seeks_steady and call:
            _check_steady_error(deviation, elements, nearby)
    if _is_all_zeros(deviation):
        raise Stop(ALL_ZEROS)
    for name in actual if expectation.allowance.keeps_sign else ():
        _check_sign(deviation.expectation, name, deviation.actual[name], ulps)

    required = expectation.values if expectation.backward else expectation.operator.returned
    return Passed(
        elements.worst,
        frozenset(label(expectation.phase, name) for name in required if name not in actual),
        expectation.backward,
        ulps=ulps,
        values=sum(values.size for values in deviation.actual.values()),
        undefined=sum(_count(undefined[name], values) for name, values in deviation.actual.items()),
        scatter=scatter,
    )


def _ulps_of(deviation: Deviation) -> tuple[Ulps, ...]:
    expectation = deviation.expectation
    return tuple(
        each
        for name in (deviation.actual if expectation.operator.is_elementwise() else ())
        for each in worst_ulps(expectation, name, deviation.actual[name], deviation.errors[name])
    )


@contextmanager
def _noting_in_failure(actual: Tensors, ulps: tuple[Ulps, ...]) -> Iterator[None]:
    """A failure for wrong values takes the kernel's result along, for the explanation and the reports."""
    try:
        yield
    except Stop as stop:
        if isinstance(stop.verdict, Failure) and stop.verdict.symptom == WRONG_VALUES:
            raise Stop(replace(stop.verdict, actual=actual, ulps=ulps)) from None
        raise


def _left_out_values(expectation: Expectation, deviation: Deviation, elements: Elements) -> dict[str, Array]:
    """The undefined values, and the sequences that may overflow. Raises `Stop` if others are undecidable."""
    undefined = {name: expectation.undefined(name) for name in deviation.actual}
    if elements.is_decided:
        return undefined
    for name in undefined:
        overflows = deviation.expectation.marked(name, deviation.expectation.overflowing)
        if (elements.undecidable[name] & ~overflows).any():
            raise Stop(ALL_ROUNDING)
        undefined[name] = undefined[name] | overflows
    _require_something_judged(deviation.actual, undefined)
    return undefined


def _check_steady_error(deviation: Deviation, elements: Elements, nearby: NearbyErrors) -> None:
    if steady := steady_error(deviation, elements.first, nearby):
        raise Stop(steady_failure(deviation, steady))


def _at_ties(deviation: Deviation, elements: Elements) -> Deviation | None:
    """The deviation of the undecidable gradients alone, averaged over tied inputs. None unless ties explain them."""
    if not deviation.expectation.backward or elements.worst > 1 or elements.is_decided:
        return None
    if (mean := mean_over_ties(deviation.expectation, elements.undecidable)) is None:
        return None
    averaged = {}
    for name, actual in deviation.actual.items():
        is_open = mean(name, np.broadcast_to(elements.undecidable[name], actual.shape)) > 0
        averaged[name] = mean(name, np.where(is_open, actual, deviation.expected[name]))
    return Deviation(deviation.expectation.through(mean), averaged)


def _allowing_scatter(deviation: Deviation, elements: Elements, nearby: NearbyErrors) -> Elements:
    """The elements, under allowances that cover the kernel's scatter. Raises `Stop` if more is wrong."""
    is_open = may_be_scatter(deviation, elements.allowances, elements.wrong)
    scatter = scatter_of(deviation, elements.allowances, elements.wrong, nearby) if is_open else None
    if scatter and not scatter.is_unstable:
        # Whether a result is decided goes by its errors, since the widened allowances are several times as large.
        needed = {
            name: np.maximum(elements.allowances[name], errors) for name, errors in deviation.errors.items()
        }
        shares = against(deviation, scatter.allowances, scatter.allowances).shares
        return against(deviation, elements.first, needed)._replace(
            shares={n: np.minimum(s, 1) for n, s in shares.items()}
        )
    failure = element_failure(
        deviation, elements.shares, elements.allowances, is_unstable=scatter is not None
    )
    raise Stop(replace(failure, may_be_scatter=is_open and next(iter(nearby), None) is None))


def _is_all_zeros(deviation: Deviation) -> bool:
    """Whether the kernel returned nothing but zeros, where something more than a denormal is right."""
    expectation = deviation.expectation
    return not any(values.any() for values in deviation.actual.values()) and any(
        errors.max(initial=0) >= expectation.rounding.smallest for errors in deviation.errors.values()
    )


def _count(places: Array, values: Array) -> int:
    return int(np.broadcast_to(places, values.shape).sum()) if places.any() else 0


def _require_something_judged(values: dict[str, Array], undefined: dict[str, Array]) -> None:
    filled = [name for name, array in values.items() if array.size]
    if filled and all(undefined[name].all() for name in filled):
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


def _check_bounds(expectation: Expectation, values: dict[str, Array]) -> None:
    if expectation.backward:
        return
    for tensor in expectation.operator.outputs:
        if tensor.within and tensor.name in values:
            low, high = tensor.within
            actual, expected = values[tensor.name], expectation.values[tensor.name]
            # The range is checked only where a value is nearly right: one that is far off is a wrong value.
            near = np.abs(actual - expected) <= expectation.rounding.units * expectation.rounding.epsilon
            # A comparison may read a denormal as 0, and so let it through.
            reach = expectation.rounding.smallest
            if (outside := ((actual <= low - reach) & (actual < low) | (actual > high)) & near).any():
                index = tuple(np.argwhere(outside)[0].tolist())
                message = (
                    f"{tensor.name}{list(index)} is {actual[index]:.17g}, outside [{low:g}, {high:g}]; "
                    f"expected {expected[index]:.17g}.{input_there(expectation, tensor.name, index)}"
                )
                raise Stop(Failure("fail", "forward", "out of range", message, tensors=(tensor.name,)))


def _check_sign(expectation: Expectation, name: str, actual: Array, ulps: tuple[Ulps, ...]) -> None:
    """Fails a value of the other sign, unless it is also out of range, which is reported as that."""
    expected = expectation.values[name]
    flipped = (np.sign(actual) * np.sign(expected) < 0) & ~expectation.undefined(name)
    if not expectation.backward and (within := expectation.operator.tensors[name].within):
        flipped &= (within[0] <= actual) & (actual <= within[1])
    if flipped.any():
        index = tuple(np.argwhere(flipped)[0].tolist())
        message = (
            f"{label(expectation.phase, name)} at index {list(index)} is {actual[index]:.9g}; "
            f"expected {expected[index]:.9g}, of the other sign.{input_there(expectation, name, index)}"
        )
        raise Stop(Failure("fail", expectation.phase, "wrong sign", message, tensors=(name,), ulps=ulps))
