"""Nearby cases: the same call with every float moved a little. Rounding errors are drawn anew, and a fault's stay."""

import numpy as np

from lodcheck.conformance.cases.bounds import within_bounds
from lodcheck.conformance.operators.case import Case, widened
from lodcheck.reference.lod_tensor import Array
from lodcheck.reference.signature import Signature

# The longest move, in epsilons. It redraws the rounding of a sum of some hundred inputs. It does not redraw that of a
# far coarser type, so TF32 in place of float32 shows as a steady error.
_REACH = 512
_LONGEST_MOVE = 0.05  # of a value: a fault's error has to stay much the same


def nearby_case(operator: Signature, case: Case, number: int, epsilon: float) -> Case:
    """The case with its floats moved towards 0, so that none overflows and no norm grows.

    Zeros, infinities and integers stay.
    """
    random, reach = np.random.default_rng(number), min(_REACH * epsilon, _LONGEST_MOVE)

    def moved(rows: Array) -> Array:
        return np.asarray(widened(rows) * (1 - reach * random.random(rows.shape))).astype(rows.dtype)

    return within_bounds(operator, case.map_floats(moved))
