"""sequence_pool."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from lodcheck import reference
from lodcheck.conformance.cases.values import ROW_REGIMES
from lodcheck.conformance.operators.builtin.conventions import EMPTY_MAXIMUM
from lodcheck.conformance.operators.builtin.declaring import built_in
from lodcheck.conformance.operators.builtin.rows import ANY_ROWS, ONE_COLUMN, PAD_VALUES, fill_x
from lodcheck.conformance.operators.case import Case, Tensors, widened
from lodcheck.conformance.operators.declaration import Mistake
from lodcheck.conformance.tolerance.allowance import Exact, Summed
from lodcheck.conformance.tolerance.expectation import Allowance
from lodcheck.conformance.tolerance.rounding import rounding_of
from lodcheck.reference.pool_op import POOL_TYPES


def _terms(case: Case, name: str) -> Any:
    return case.first.lengths if name == "out" else 1


def _allowance(case: Case) -> Allowance:
    pool_type = case.attributes["pool_type"].lower()
    if pool_type in ("sum", "average", "sqrt"):
        return Summed(_terms, exact_on_integers=pool_type == "sum")
    return Exact()


def _sign(case: Case) -> int:
    """The factor that makes its pooling a maximum; 0 if it is no extremum."""
    return {"max": 1, "min": -1}.get(case.attributes["pool_type"].lower(), 0)


def _shared_among_ties(case: Case, expected: Tensors, actual: Tensors) -> Tensors:
    """The backend's own gradient wherever it splits a tied extremum's in shares that add up to one."""
    if not (sign := _sign(case)) or "x" not in actual:
        return {}
    rounding, accepted = rounding_of(case.dtype), expected["x"].copy()
    for n, (start, end) in enumerate(pairwise(case.first.offsets.tolist())):
        if end - start < 2 or (actual["x"][start:end] == accepted[start:end]).all():
            continue
        rows, upstream = sign * case.first.data[start:end], widened(case.grads["out"][n])
        rows = np.where(np.abs(rows) < rounding.smallest, 0.0, rows)  # flushed denormals tie with zero
        tied = rows == rows.max(axis=0)
        count, shares = tied.sum(axis=0), np.where(tied, actual["x"][start:end], 0.0)
        slack = (2 * rounding.epsilon + count * rounding.accumulator_epsilon) * np.abs(upstream)
        adds_up = np.abs(shares.sum(axis=0) - upstream) <= slack + count * rounding.smallest
        valid = (count > 1) & adds_up & (shares * np.sign(upstream) >= 0).all(axis=0)
        accepted[start:end] = np.where(valid, shares, accepted[start:end])
    return {"x": accepted}


def _extrema(case: Case) -> dict[str, bool]:
    filled = [rows for rows in case.first.with_data(widened(case.first.data)).sequences() if len(rows)]
    extreme = np.min if _sign(case) < 0 else np.max  # a fault with ties is one fault in both
    return {
        "tied_maximum": any(((rows == extreme(rows, axis=0)).sum(axis=0) > 1).any() for rows in filled),
        "negative_maximum": any((rows.max(axis=0) < 0).any() for rows in filled),
        "positive_minimum": any((rows.min(axis=0) > 0).any() for rows in filled),
        "infinite_maximum": any(np.isneginf(rows).all(axis=0).any() for rows in filled),
        **{
            name: any((np.isnan(rows).any(axis=0) & ~np.isnan(rows[end])).any() for rows in filled)
            for name, end in (("nan_after_start", 0), ("nan_before_end", -1))
        },
    }


def _mistakes(case: Case) -> Iterator[Mistake]:
    if sign := _sign(case):
        clipped = case.first.with_data(sign * np.maximum(sign * widened(case.first.data), 0))
        what, start = ("maximum", "-inf") if sign > 0 else ("minimum", "inf")
        yield Mistake(f"the running {what} starts at 0, not at {start}", case.with_inputs(x=clipped))


SEQUENCE_POOL = built_in(
    reference.sequence_pool,
    fill=fill_x,
    allowance=_allowance,
    attributes={"pool_type": POOL_TYPES, "pad_value": PAD_VALUES},
    conventions=EMPTY_MAXIMUM,
    variants=ANY_ROWS,
    regimes=ROW_REGIMES,
    requirements=(ONE_COLUMN,),
    nearest_gradients=_shared_among_ties,
    value_features=dict.fromkeys(
        (
            "tied_maximum",
            "negative_maximum",
            "positive_minimum",
            "infinite_maximum",
            "nan_after_start",
            "nan_before_end",
        ),
        False,
    ),
    measure=_extrema,
    mistakes=_mistakes,
    effort=1.25,
    kernel_attribute="pool_type",
)
