"""sequence_pool."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from lodcheck import reference
from lodcheck.conformance.cases.grouping import Layout
from lodcheck.conformance.cases.values import ROW_REGIMES
from lodcheck.conformance.operators.case import Case, Tensors, widened
from lodcheck.conformance.operators.declaration import WIDTHS, Mistake, Operator, Requirement, Tensor
from lodcheck.conformance.tolerance.allowance import Allowance, Exact, Summed
from lodcheck.conformance.tolerance.rounding import rounding_of
from lodcheck.reference.lod_tensor import Array
from lodcheck.reference.pool_op import POOL_TYPES


def _terms(case: Case, name: str) -> Any:
    return case.first.lengths if name == "out" else 1


def _allowance(case: Case) -> Allowance:
    pool_type = case.attributes["pool_type"].lower()
    if pool_type in ("sum", "average", "sqrt"):
        return Summed(_terms, exact_on_integers=pool_type == "sum")
    return Exact()


def _shared_among_ties(case: Case, expected: Tensors, actual: Tensors) -> Tensors:
    """The backend's own gradient wherever it splits a tied maximum's in shares that add up to one."""
    if case.attributes["pool_type"].lower() != "max" or "x" not in actual:
        return {}
    rounding, accepted = rounding_of(case.dtype), expected["x"].copy()
    for n, (start, end) in enumerate(pairwise(case.first.offsets.tolist())):
        if end - start < 2 or (actual["x"][start:end] == accepted[start:end]).all():
            continue
        rows, upstream = case.first.data[start:end], widened(case.grads["out"][n])
        rows = np.where(np.abs(rows) < rounding.smallest, 0.0, rows)  # flushed denormals tie with zero
        tied = rows == rows.max(axis=0)
        count, shares = tied.sum(axis=0), np.where(tied, actual["x"][start:end], 0.0)
        slack = (2 * rounding.epsilon + count * rounding.accumulator_epsilon) * np.abs(upstream)
        adds_up = np.abs(shares.sum(axis=0) - upstream) <= slack + count * rounding.smallest
        valid = (count > 1) & adds_up & (shares * np.sign(upstream) >= 0).all(axis=0)
        accepted[start:end] = np.where(valid, shares, accepted[start:end])
    return {"x": accepted}


def _columns(case: Case) -> Iterator[tuple[Array, Array]]:
    """Each filled sequence's rows and their maxima."""
    x = case.first.with_data(widened(case.first.data))
    return ((rows, rows.max(axis=0)) for rows in x.sequences() if len(rows))


def _has_tied_maximum(case: Case) -> bool:
    return any(((rows == top).sum(axis=0) > 1).any() for rows, top in _columns(case))


def _has_negative_maximum(case: Case) -> bool:
    return any((top < 0).any() for _, top in _columns(case))


def _mistakes(case: Case) -> Iterator[Mistake]:
    if case.attributes["pool_type"] == "max":
        clipped = case.first.with_data(np.maximum(widened(case.first.data), 0))
        yield Mistake("the running maximum starts at 0, not at -inf", case.with_inputs(x=clipped))


SEQUENCE_POOL = Operator(
    "sequence_pool",
    reference.sequence_pool,
    reference.sequence_pool_grad,
    inputs=(Tensor("x", Layout.ROWS),),
    outputs=(Tensor("out", Layout.SEQUENCES),),
    fill=lambda recipe, values: {"x": values.ragged(values.rows("x", *values.shape()))},
    allowance=_allowance,
    attributes={"pool_type": POOL_TYPES, "pad_value": (0.0, 1.5, -3.0)},
    sizes={"lod_depth": (1, 2, 3), "rank": (2, 1, 3), "width": WIDTHS},
    regimes=ROW_REGIMES,
    requirements=(Requirement("rank", (1,), "width", (1,)),),
    nearest_gradients=_shared_among_ties,
    value_features={"tied_maximum": _has_tied_maximum, "negative_maximum": _has_negative_maximum},
    mistakes=_mistakes,
    effort=1.25,
    scale_rounds=len(POOL_TYPES),
)
