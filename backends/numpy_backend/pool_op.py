"""Pooling every sequence to one row."""

from typing import Any

import numpy as np

from lodcheck.backends.schedule import Indices
from lodcheck.reference.arguments import Precision, check_ragged, read_choice, read_number
from lodcheck.reference.lod_tensor import Array, LoDTensor

from .calling import Gradients, Pullback, pullback_of, quiet
from .segments import Segments, as_column

_POWERS = {"sum": 0.0, "average": 1.0, "sqrt": 0.5}  # of the length, which divides the sum
_EXTREMA: dict[str, np.ufunc] = {"max": np.maximum, "min": np.minimum}


def sequence_pool(x: LoDTensor, *, pool_type: str, pad_value: float = 0.0) -> Any:
    """As `lodcheck.reference.sequence_pool`."""
    return _Pool(x, pool_type, pad_value).out


def sequence_pool_vjp(x: LoDTensor, *, pool_type: str, pad_value: float = 0.0) -> tuple[Any, Pullback]:
    pool = _Pool(x, pool_type, pad_value)
    return pool.out, pool.pullback()


class _Pool:
    @quiet
    def __init__(self, x: LoDTensor, pool_type: str, pad_value: float) -> None:
        check_ragged("x", x)
        self.precision = Precision("x", x)
        self.kind = read_choice("pool_type", pool_type, [*_POWERS, "max", "first", "last", "min"])
        self.rows, self.segments = self.precision.read("x", x), Segments(x.offsets)
        self.out_shape = (len(x.offsets) - 1, *self.rows.shape[1:])
        if self.kind in _POWERS:
            self.pooled = self._divided(self.segments.reduce(np.add, self.rows))
        elif self.kind in _EXTREMA:
            self.pooled = self.segments.reduce(_EXTREMA[self.kind], self.rows)
        else:
            self.pooled = self.rows[self._end_rows()]
        out = np.full(self.out_shape, read_number("pad_value", pad_value), self.precision.working)
        out[self.segments.sequences] = self.pooled
        out = self.precision.round(out)
        self.out = LoDTensor(out, x.lod[:-1]) if len(x.lod) > 1 else out

    def pullback(self) -> Pullback:
        sources = None if self.kind in _POWERS else self._source_rows()

        def backward(d_out: Array) -> Gradients:
            d_pooled = d_out[self.segments.sequences]
            if sources is None:
                return {"x": self.segments.spread(self._divided(d_pooled))}
            d_x = np.zeros(self.rows.shape, self.rows.dtype)
            np.put_along_axis(d_x, sources, d_pooled, axis=0)
            return {"x": d_x}

        return pullback_of(self.precision, self.out_shape, backward)

    def _divided(self, pooled: Array) -> Array:
        if self.kind == "sum":
            return pooled
        divisors = self.segments.lengths ** _POWERS[self.kind]
        return np.asarray(pooled / as_column(divisors.astype(self.rows.dtype), self.rows.ndim))

    def _end_rows(self) -> Indices:
        return self.segments.starts + (self.segments.lengths - 1 if self.kind == "last" else 0)

    def _source_rows(self) -> Array:
        """The row that each pooled value was taken from; of equal extrema, the first."""
        if self.kind not in _EXTREMA:
            return as_column(self._end_rows(), self.rows.ndim)
        return self.segments.first_places(self.rows, self.pooled)
