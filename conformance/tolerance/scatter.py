"""Whether errors beyond the allowance are only scatter: those of a right kernel that rounds at other steps."""

import math
from itertools import islice
from typing import NamedTuple

import numpy as np

from lodcheck.conformance.tolerance.deviation import Deviation, NearbyErrors
from lodcheck.conformance.tolerance.expectation import Allowances, Expectation
from lodcheck.reference.lod_tensor import Array

MOST_CALLS, _FEWEST_CALLS = 12, 3
# In units of the largest change of an error in its sequence, between any two nearby calls: how large an error may
# be that is scatter, and how large the mean error of n calls, times the root of n.
_CHANGES, _MEAN_CHANGES = 4, 1.5
# Scatter passes up to so many allowances, even where that costs half of the dtype's digits.
_ALLOWANCES = 4
_FIRST_DIGIT = 0.1  # of the problem's scale: a larger error is blamed without nearby calls


class Scatter(NamedTuple):
    allowances: Allowances  # widened by what the kernel's errors were seen to scatter
    is_unstable: bool  # it costs more than half of the dtype's digits


def may_be_scatter(deviation: Deviation, allowances: Allowances, wrong: dict[str, Array]) -> bool:
    """Whether nearby calls could clear the kernel, or show that it is unstable."""
    expectation = deviation.expectation
    if not expectation.allowance.follows_one_algorithm:
        return False
    digits = _half_the_digits(expectation) if expectation.rounding.few_runs else _FIRST_DIGIT
    return _all_within(deviation, allowances, wrong, max(digits, _half_the_digits(expectation)))


def scatter_of(
    deviation: Deviation, allowances: Allowances, wrong: dict[str, Array], nearby: NearbyErrors
) -> Scatter | None:
    """The kernel's scatter. None if a wrong element's error stays in nearby calls, or far exceeds theirs."""
    expectation = deviation.expectation
    means, changes = ({name: np.zeros(()) for name in wrong} for _ in range(2))
    uncleared = dict(wrong)
    lows, highs = ({name: np.array(start) for name in wrong} for start in (np.inf, -np.inf))
    most = _FEWEST_CALLS if expectation.rounding.few_runs else MOST_CALLS
    for calls, errors in enumerate(islice(nearby, most), 1):
        if not all(np.isfinite(errors[name][places]).all() for name, places in wrong.items()):
            return None
        for name in wrong:
            means[name] = means[name] + (errors[name] - means[name]) / calls
            lows[name], highs[name] = (
                np.minimum(lows[name], errors[name]),
                np.maximum(highs[name], errors[name]),
            )
            span, grouping = highs[name] - lows[name], expectation.groupings[name]
            changes[name] = grouping.spread(grouping.largest(np.where(np.isfinite(span), span, 0.0)))
        raised = allowances | {name: allowances[name] + _CHANGES * changes[name] for name in wrong}
        for_means = {
            name: allowances[name] + _MEAN_CHANGES * changes[name] / math.sqrt(calls) for name in wrong
        }
        # Each element is cleared by itself. Among many sequences, chance would keep some mean high at every count.
        for name in wrong if calls >= _FEWEST_CALLS else ():
            is_cleared = (deviation.errors[name] <= raised[name]) & (np.abs(means[name]) <= for_means[name])
            uncleared[name] = uncleared[name] & ~is_cleared
        if not any(places.any() for places in uncleared.values()):
            return Scatter(
                raised, not _all_within(deviation, allowances, wrong, _half_the_digits(expectation))
            )
    return None


def _half_the_digits(expectation: Expectation) -> float:
    return math.sqrt(expectation.rounding.epsilon)


def _all_within(deviation: Deviation, allowances: Allowances, wrong: dict[str, Array], share: float) -> bool:
    """Whether the wrong elements' errors are within that share of the problem's scale, or near their allowance."""
    expectation = deviation.expectation
    # Each scale but the first takes a run of the reference.
    scales = [expectation.magnitude, expectation.scale.unsaturated]
    scales += [expectation.scale.cancelling_terms] * expectation.backward
    for name, places in wrong.items():
        errors = deviation.errors[name]
        if expectation.operator.tensors[name].integer or not np.isfinite(errors[places]).all():
            return False
        beyond = places & (errors > _ALLOWANCES * allowances[name])
        for scale in scales:
            beyond = beyond & (errors > share * scale(name)) if beyond.any() else beyond
        if beyond.any():
            return False
    return True
