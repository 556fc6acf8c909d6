"""A walk through all numbers of a dtype, any stretch of which is spread over every binade."""

import math

import numpy as np

from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.reference.arguments import Shape
from lodcheck.reference.lod_tensor import Array

EVERY_VALUE = "every_value"  # the recipe's seed is then its place in the walk
_GOLDEN = 0x9E3779B97F4A7C15  # 2^64 over the golden ratio


def stretch(dtype: str, start: int, shape: Shape) -> Array:
    """A part of the walk through a dtype's numbers, in float64.

    The bits advance by an odd stride, so 2^16 steps meet each 16-bit number once.
    """
    bits = 8 * DTYPES[dtype].itemsize
    places = np.arange(start, start + math.prod(shape), dtype=np.uint64)
    patterns = (places * np.uint64(_GOLDEN >> (64 - bits) | 1)).astype(f"uint{bits}")
    with np.errstate(invalid="ignore"):  # signalling NaNs, which no arithmetic produces, become quiet ones
        return np.asarray(patterns.view(DTYPES[dtype]).astype(np.float64) * 1.0).reshape(shape)


def sorted_stretch(dtype: str, start: int, shape: Shape) -> Array:
    """A stretch in order, for an operator that is judged by sequence.

    Neighbours are then alike, and the float64 reference has room.
    """
    values = stretch("float32" if dtype == "float64" else dtype, start, shape)
    if dtype == "float64":
        values = values * np.random.default_rng(start).uniform(1 - 2.0**-24, 1, shape)
    return np.sort(values, axis=None).reshape(shape)
