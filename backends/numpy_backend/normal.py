"""The normal distribution's function, which numpy lacks."""

import math
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from numpy.polynomial.chebyshev import cheb2poly

from lodcheck.reference.lod_tensor import Array

_FAR = 26.0  # erfc is below 1e-295 there
_FEW = 300  # values, for which a loop is quicker than the series


@cache
def _scaled_tail() -> Polynomial:
    """erfc(z) * exp(z²) as a series in 3 / (3 + z), in which it is nearly straight."""

    def exact(places: Array) -> Array:
        return np.array([math.erfc(z) * math.exp(z * z) for z in 3 / places - 3])

    places = np.linspace(3 / (3 + _FAR), 1, 2000)  # many, so that the rounding of each averages out
    series = Chebyshev.fit(places, exact(places), 22)
    # The solver's own rounding is some tens of epsilons, and differs between processors. This takes it back.
    series += Chebyshev.fit(places, exact(places) - series(places), 22)
    return Polynomial(cheb2poly(series.coef), series.domain)


def _evaluated(series: Polynomial, places: Array) -> Array:
    """By Horner's rule in place, which is quicker than the series' own call."""
    offset, scale = series.mapparms()
    places, total = offset + scale * places, np.full_like(places, series.coef[-1])
    for coefficient in series.coef[-2::-1].tolist():
        total *= places
        total += coefficient
    return np.asarray(total)


def normal_share(x: Array) -> Array:
    if x.size <= _FEW:
        shares = [math.erfc(-value / math.sqrt(2)) / 2 for value in x.ravel().tolist()]
        return np.array(shares, x.dtype).reshape(x.shape)
    z = np.abs(x, dtype=np.float64) / math.sqrt(2)
    tail = _evaluated(_scaled_tail(), 3 / (3 + np.minimum(z, _FAR))) * np.exp(-z * z) / 2
    return np.asarray(np.where(x < 0, tail, 1 - tail), x.dtype)
