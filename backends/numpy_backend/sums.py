"""Sums over many rows."""

import math

import numpy as np

from lodcheck.reference.lod_tensor import Array

_BLOCK = 128


def column_sums(rows: Array) -> Array:
    """The sum over axis 0, in blocks: numpy adds along that axis one row at a time, which loses digits."""
    whole = len(rows) // _BLOCK * _BLOCK
    sums: Array = rows[whole:].sum(axis=0)
    if whole:
        sums += column_sums(np.sum(rows[:whole].reshape(whole // _BLOCK, _BLOCK, *rows.shape[1:]), axis=1))
    return sums


def sums_by_target(rows: Array, targets: Array, count: int) -> Array:
    """`count` rows, of which row k is the sum of the `rows` whose target is k: the gradient of a gather."""
    sums = np.zeros((count, *rows.shape[1:]), rows.dtype)
    size = math.prod(rows.shape[1:])
    # Flattened, since `ufunc.at` is fast only in one dimension.
    places = targets.astype(np.intp)[:, None] * size + np.arange(size)
    np.add.at(sums.reshape(-1), places.reshape(-1), rows.reshape(-1))
    return sums
