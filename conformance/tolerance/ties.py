"""Gradients at exact ties. Any shares are right that add up: moving the tied inputs together keeps the tie."""

from collections.abc import Callable

import numpy as np

from lodcheck.conformance.cases.grouping import Grouping
from lodcheck.conformance.operators.case import float_arrays
from lodcheck.conformance.tolerance.expectation import Expectation
from lodcheck.reference.lod_tensor import Array

_LARGEST = 4  # beside a larger value rounding can absorb the shares, as a stored log-sum-exp absorbs log 2


def mean_over_ties(
    expectation: Expectation, open_places: dict[str, Array]
) -> Callable[[str, Array], Array] | None:
    """A function that averages an input's gradient over the equal values of each sequence.

    None unless every element that is still open has such a tie.
    """
    classes = {}
    for name, rows in float_arrays(expectation.case.inputs).items():
        if name not in open_places or not open_places[name].any():
            continue
        alone = np.arange(rows.size).reshape(rows.shape) + _LARGEST + 1
        values = _ranks(np.where(np.abs(rows) <= _LARGEST, rows, alone))
        own = _ranks(values + rows.size * _numbers(expectation.groupings[name])).ravel()
        if (np.bincount(own)[own] == 1)[open_places[name].ravel()].any():
            return None
        classes[name] = own

    def averaged(name: str, gradient: Array) -> Array:
        if (own := classes.get(name)) is None:
            return gradient
        return np.asarray(
            (np.bincount(own, gradient.ravel()) / np.bincount(own))[own].reshape(gradient.shape)
        )

    return averaged


def _ranks(values: Array) -> Array:
    """Each value's place among the distinct ones."""
    return np.unique(values, return_inverse=True)[1].reshape(values.shape)


def _numbers(grouping: Grouping) -> Array:
    """Each element's group."""
    groups = grouping.gather([])
    return grouping.spread(np.arange(groups.size).reshape(groups.shape))
