"""Central differences of a loss, which is the sum of a function's outputs weighted by their upstream gradients."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from lodcheck.reference.lod_tensor import Array, rows_of


class Difference(NamedTuple):
    """Between two values of one input."""

    measured: float  # the change of the loss
    predicted: float  # by the gradient
    terms: float  # the norm of the prediction's terms
    outputs: float  # the norm of the loss's terms at both ends, whose rounding is in `measured`

    @property
    def error(self) -> float:
        return abs(self.measured - self.predicted)


def central_difference(
    outputs_at: Callable[[Array], Mapping[str, Any]],
    upstream: Mapping[str, Array],
    gradient: Array,
    ahead: Array,
    behind: Array,
) -> Difference:
    """`outputs_at` gets each end, and returns the outputs by the names of `upstream`."""
    ends, measured, outputs = [outputs_at(ahead), outputs_at(behind)], 0.0, 0.0
    for name, weights in upstream.items():
        high, low = (np.asarray(rows_of(end[name]), np.float64) for end in ends)
        # What has no weight, or stays as it is, may be infinite, as an empty maximum is by some conventions.
        high, low = (
            np.where((weights == 0) | (np.isinf(high) & (high == low)), 0.0, each) for each in (high, low)
        )
        measured += float((weights * (high - low)).sum())
        outputs += norm(weights * (np.abs(high) + np.abs(low)))
    step = ahead.astype(np.float64) - behind.astype(np.float64)
    terms = np.where(step == 0, 0.0, gradient) * step
    return Difference(measured, float(terms.sum()), norm(terms), outputs)


def norm(array: Array) -> float:
    return float(np.linalg.norm(array.reshape(-1)))
