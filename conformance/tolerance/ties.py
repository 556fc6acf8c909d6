"""Gradients at exact ties. Any shares are right that add up: moving the tied inputs together keeps the tie."""

from collections.abc import Callable

import numpy as np

from lodcheck.conformance.cases.grouping import Grouping
from lodcheck.conformance.operators.case import float_arrays
from lodcheck.conformance.tolerance.expectation import Expectation
from lodcheck.reference.lod_tensor import Array
from lodcheck.reference.signature import Scope

_LARGEST = 4  # beside a larger value rounding can absorb the shares, as a stored log-sum-exp absorbs log 2


def mean_over_ties(expectation: Expectation) -> Callable[[str, Array], Array] | None:
    """A function that averages an input's gradient over the equal values of each sequence. None if there are none."""
    classes = {}
    for name, rows in float_arrays(expectation.case.inputs).items():
        grouping = expectation.groupings.get(name)
        if grouping and rows.size and grouping.scope is not Scope.ELEMENTS:
            alone = np.arange(rows.size).reshape(rows.shape) + _LARGEST + 1
            values = np.unique(np.where(np.abs(rows) <= _LARGEST, rows, alone), return_inverse=True)[
                1
            ].reshape(rows.shape)
            classes[name] = np.unique(values + rows.size * _numbers(grouping), return_inverse=True)[1].ravel()
    if all(own.max() + 1 == own.size for own in classes.values()):
        return None

    def averaged(name: str, gradient: Array) -> Array:
        if (own := classes.get(name)) is None:
            return gradient
        return np.asarray(
            (np.bincount(own, gradient.ravel()) / np.bincount(own))[own].reshape(gradient.shape)
        )

    return averaged


def _numbers(grouping: Grouping) -> Array:
    """Each element's group."""
    groups = grouping.gather([])
    return grouping.spread(np.arange(groups.size).reshape(groups.shape))
