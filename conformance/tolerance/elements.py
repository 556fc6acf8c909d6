"""The judge's first question: whether each element is inside its allowance."""

from typing import NamedTuple

import numpy as np

from lodcheck.conformance.tolerance.deviation import Deviation, zeroed
from lodcheck.conformance.tolerance.expectation import Allowances, Provisional
from lodcheck.reference.lod_tensor import Array
from lodcheck.reference.signature import Scope

# Noise runs can only widen an allowance, so a result this far inside the first estimate needs none.
CLEARLY_INSIDE = 0.25
# An allowance beyond this share of the values themselves would pass nearly anything.
TOO_WIDE = 0.5
# Further noise runs seldom widen an allowance this much.
GROSS = 100


class Elements(NamedTuple):
    """How each element of a result stands to its allowance."""

    first: Allowances  # the first estimate of the allowances
    allowances: Allowances  # the last estimate that was needed
    shares: dict[str, Array]  # each error over its allowance; 0 for an undecidable element
    undecidable: dict[str, Array]

    @property
    def worst(self) -> float:
        return max((float(share.max(initial=0)) for share in self.shares.values()), default=0.0)

    @property
    def wrong(self) -> dict[str, Array]:
        return {name: places for name, share in self.shares.items() if (places := share > 1).any()}

    @property
    def is_decided(self) -> bool:
        return not any(places.any() for places in self.undecidable.values())


def judge_elements(deviation: Deviation) -> Elements:
    """Tries ever wider estimates of the allowances, until one settles the verdict."""
    expectation, first = deviation.expectation, None
    expectation.shares = None
    for allowances in expectation.estimates():
        first = first or allowances
        elements = against(deviation, first, allowances)
        expectation.shares, worst = elements.shares, elements.worst
        if isinstance(allowances, Provisional):
            if worst <= CLEARLY_INSIDE and elements.is_decided:
                break
        elif worst <= (CLEARLY_INSIDE if allowances is first else 1) or (
            expectation.rounding.few_runs and allowances is not first and _is_gross(elements)
        ):
            break
    return elements


def against(deviation: Deviation, first: Allowances, allowances: Allowances) -> Elements:
    undecidable = {name: _undecidable(deviation, name, first, allowances) for name in deviation.errors}
    shares = {
        n: zeroed(_shares(errors, allowances[n]), undecidable[n]) for n, errors in deviation.errors.items()
    }
    return Elements(first, allowances, shares, undecidable)


def _is_gross(elements: Elements) -> bool:
    """Whether every tensor is either right or far off."""
    return all(not 1 < share.max(initial=0) < GROSS for share in elements.shares.values())


def _shares(errors: Array, allowance: Array) -> Array:
    shares: Array = errors / allowance
    if np.isnan(shares.max(initial=0)):
        return np.where(errors == 0, 0.0, np.where(np.isinf(errors), np.inf, shares))
    return shares


def _undecidable(deviation: Deviation, name: str, first: Allowances, allowances: Allowances) -> Array:
    """Elements that only an allowance as large as the values would let pass."""
    expectation, allowance = deviation.expectation, allowances[name]
    if allowances is first:
        return np.zeros((), bool)
    overflowing, rounding = expectation.marked(name, expectation.overflowing), expectation.rounding
    # Where neither noise nor an overflow moves anything, the result is certain. So is one that must be NaN.
    doubtful = (deviation.errors[name] > first[name]) & ((allowance > first[name]) | overflowing)
    doubtful = doubtful & ~np.isnan(expectation.values[name])
    scale = first[name] / (rounding.units * rounding.epsilon)
    # In a parameter's gradient the other sequences dilute what an overflow does to one, but they do not dilute a NaN.
    is_shared = expectation.operator.has_rows and expectation.operator.tensors[name].scope is Scope.SHARED
    spoiled = overflowing & is_shared & (allowance > first[name]) & np.isinf(deviation.errors[name])
    if (doubtful := doubtful & ((allowance > TOO_WIDE * scale) | np.isinf(allowance) | spoiled)).any():
        # A result may cancel to nothing, or be absorbed, and still be judged at the scale of the problem.
        scale = expectation.upstream_scale(name) if expectation.backward else expectation.scale.output(name)
        is_counted = expectation.operator.tensors[name].integer
        doubtful = doubtful & (
            (allowance > TOO_WIDE * scale) | np.isinf(allowance) | overflowing | is_counted
        )
    return np.asarray(doubtful)
