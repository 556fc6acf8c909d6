"""Sums over many rows."""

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
