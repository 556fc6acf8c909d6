"""Judges a batch that repeats its sequences by a sample: one of each kind, and the copy whose result differs most."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lodcheck.conformance.cases.grouping import Grouping
from lodcheck.conformance.cases.repeating import (
    MOST_DISTINCT,
    has_parameters,
    lengths_in,
    picked,
    rows_of_sequences,
    sequences_of,
)
from lodcheck.conformance.checks.nearby import nearby_calls
from lodcheck.conformance.execution.scenarios import phase_of
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Failure, Passed, Stop
from lodcheck.conformance.operators.case import Case, Tensors, elements_of, widened
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.tolerance.comparison import check_structure, compare
from lodcheck.conformance.tolerance.expectation import Expectation
from lodcheck.conformance.tolerance.rounding import rounding_on
from lodcheck.reference.lod_tensor import Array, like, rows_of
from lodcheck.reference.signature import Scope

_MANY_ELEMENTS = 50_000
Expect = Callable[[Case, Tensors], Expectation]  # from a case and the backend's result for it


def compare_result(
    session: Session, operator: Operator, case: Case, route: str | None, result: Tensors, expect: Expect
) -> Passed:
    """Judges the outputs, or the gradients by that route.

    Every sequence of a large batch counts, though few are computed.
    """
    # The search for a steady error takes many runs of the reference. Wider dtypes have allowances far below a percent.
    seeks_steady = case.dtype.endswith("16") or elements_of(case) <= _MANY_ELEMENTS
    count = operator.count_in(case.arguments) if operator.by_sequence else 0
    if count > MOST_DISTINCT:
        forms, dtype = _forms_of_results(operator, case, route), rounding_on(session, case.dtype).dtype
        names = [name for name in forms if name in result]
        for name in names:
            check_structure(name, forms[name], result[name], operator.dtype_of(name, dtype), phase_of(route))
        chosen = _sample(operator, case, bool(route), {n: like(forms[n], rows_of(result[n])) for n in names})
    if count <= MOST_DISTINCT or len(chosen) == count:
        nearby = nearby_calls(session, operator, case, route, expect)
        return compare(expect(case, result), result, nearby, seeks_steady)

    def expect_sample(own: Case, whole: Tensors) -> Expectation:
        return expect(sequences_of(operator, own, chosen), picked(operator, whole, forms, chosen))

    call = nearby_calls(session, operator, case, route, expect_sample)

    def nearby_sample(number: int) -> tuple[Expectation, Tensors] | None:
        near = call(number)
        return near and (near[0], picked(operator, near[1], forms, chosen))

    try:
        return compare(
            expect_sample(case, result), picked(operator, result, forms, chosen), nearby_sample, seeks_steady
        )
    except Stop as stop:
        if isinstance(stop.verdict, Failure):
            raise Stop(_in_the_batch(operator, stop.verdict, forms, chosen, result)) from None
        raise


def _forms_of_results(operator: Operator, case: Case, route: str | None) -> Tensors:
    return (
        {n: v for n, v in case.inputs.items() if not operator.tensors[n].integer}
        if route
        else operator.blank_outputs(case)
    )


def _sample(operator: Operator, case: Case, is_backward: bool, result: Tensors) -> Array:
    count, outputs = operator.count_in(case.arguments), operator.blank_outputs(case)
    upstream = {name: like(outputs[name], rows) for name, rows in case.grads.items()} if is_backward else {}
    digests = _digests(operator, case.inputs | upstream, count)
    _, firsts, kinds = np.unique(digests, return_index=True, return_inverse=True)
    chosen = [firsts]
    if has_parameters(operator, case):  # their gradients need every sequence that adds to them
        reached = (
            Grouping.of(operator.tensors[n].scope, d).largest(rows_of(d) != 0) for n, d in upstream.items()
        )
        chosen += map(np.flatnonzero, reached)
    for name, value in result.items():
        if (scope := operator.tensors[name].scope) is not Scope.SHARED:
            rows = widened(rows_of(value))
            first = rows[rows_of_sequences(lengths_in(value), firsts[kinds])]
            is_same = (rows == first) | (np.isnan(rows) & np.isnan(first))
            apart = Grouping.of(scope, value).largest(
                np.where(is_same, 0, np.fmin(np.abs(rows - first), np.inf))
            )
            order = np.flatnonzero(apart)[np.argsort(-apart[apart > 0], kind="stable")]
            chosen.append(order[np.unique(kinds[order], return_index=True)[1]])
    return np.unique(np.concatenate(chosen))


def _digests(operator: Operator, tensors: Tensors, count: int) -> Array:
    """A number for each sequence, the same for two that have the same bits."""
    random, digests = np.random.default_rng(0), np.zeros(count, np.uint64)

    def weights(size: int) -> Array:
        return random.integers(2**63, size=size, dtype=np.uint64) * np.uint64(2) + np.uint64(1)

    for name, value in tensors.items():
        if operator.tensors[name].scope is Scope.SHARED:
            continue
        rows, lengths = np.ascontiguousarray(rows_of(value)), lengths_in(value)
        # Whole words would lose their upper bits in the products, and with them the signs.
        parts = rows.reshape(len(rows), rows[:1].size).view(np.uint16).astype(np.uint64)
        ends, by_row = np.cumsum(lengths), parts @ weights(parts.shape[1])
        steps = np.arange(len(rows)) - (ends - lengths).repeat(lengths)
        sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(by_row * weights(lengths.max())[steps])])
        digests += sums[ends] - sums[ends - lengths] + lengths.astype(np.uint64) * weights(1)
    return digests


def _in_the_batch(
    operator: Operator, failure: Failure, forms: Tensors, chosen: Array, result: Tensors
) -> Failure:
    """A sample's failure, placed in the whole batch for the reports.

    Its message counts within the sample, and says so.
    """
    mismatch, where = failure.mismatch, ""
    if (
        mismatch
        and operator.tensors[mismatch.tensor].scope is not Scope.SHARED
        and mismatch.sequence is not None
    ):
        sequence = int(chosen[mismatch.sequence])
        where = f", whose sequence {mismatch.sequence} is the batch's sequence {sequence:,}"
        row = int(rows_of_sequences(lengths_in(forms[mismatch.tensor]), chosen)[mismatch.index[0]])
        mismatch = replace(mismatch, sequence=sequence, index=[row, *mismatch.index[1:]])
    message = f"In a sample of {len(chosen)} sequences{where}: {failure.message}"
    return replace(
        failure, message=message, mismatch=mismatch, error_map=None, actual=failure.actual and result
    )
