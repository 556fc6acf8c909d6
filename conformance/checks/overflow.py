"""An upstream gradient that is not finite must show in the gradients, or loss scaling never sees an overflow."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lodcheck.conformance.execution.verdict import Failure, Passed, Stop
from lodcheck.conformance.operators.case import Case, Tensors, widened
from lodcheck.conformance.tolerance.expectation import Expectation
from lodcheck.reference.lod_tensor import rows_of
from lodcheck.reports.model.conditions import listed

_CLEAR_INFLUENCE = (
    1e-3  # of an upstream gradient of about 1. A kernel may skip a term that is nearly nothing.
)


def has_overflowed(case: Case) -> bool:
    return not all(np.isfinite(widened(gradient)).all() for gradient in case.grads.values())


def check_overflow_shows(expect: Callable[[Case], Expectation], case: Case, gradients: Tensors) -> Passed:
    """Each gradient that depends on those places needs a value that is not finite. How far that spreads is free."""
    random = np.random.default_rng(0)  # equal weights would cancel, as they do under a softmax
    there = {
        name: np.where(np.isfinite(widened(rows)), 0, random.uniform(0.5, 2, rows.shape)).astype(rows.dtype)
        for name, rows in case.grads.items()
    }
    influence = expect(replace(case, grads=there)).values
    reached = [
        name for name in influence if name in gradients and (np.abs(influence[name]) > _CLEAR_INFLUENCE).any()
    ]
    if hidden := [name for name in reached if np.isfinite(widened(rows_of(gradients[name]))).all()]:
        message = (
            f"The upstream gradient is not finite, and yet the gradient of {listed(hidden, 'and')} is, "
            "though it depends on that place. Loss scaling would not see the overflow."
        )
        raise Stop(Failure("fail", "backward", "hides an overflow", message, tensors=tuple(hidden)))
    return Passed(backward=bool(reached))
