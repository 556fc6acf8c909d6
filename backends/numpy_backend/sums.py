"""Sums over many rows."""

import math

import numpy as np

from lodcheck.reference.lod_tensor import Array

_BLOCK = 1024
_ONES = {kind: np.ones(_BLOCK, kind) for kind in (np.float32, np.float64, np.longdouble)}


def column_sums(rows: Array) -> Array:
    """The sum over axis 0. BLAS adds several rows in a pass, and numpy only one. Blocks keep the digits."""
    table, ones = rows.reshape(len(rows), math.prod(rows.shape[1:])), _ONES[rows.dtype.type]
    while len(table) > _BLOCK:
        table = np.stack(
            [ones[: len(block)].dot(block) for block in np.split(table, range(_BLOCK, len(table), _BLOCK))]
        )
    sums: Array = ones[: len(table)].dot(table).reshape(rows.shape[1:])
    return sums


def span_sums(rows: Array, starts: list[int], lengths: list[int]) -> Array:
    """`column_sums` of each span of rows, with no more Python than one call of BLAS needs."""
    table, ones = rows.reshape(len(rows), -1), _ONES[rows.dtype.type]
    sums = np.empty((len(starts), table.shape[1]), rows.dtype)
    for start, length, out in zip(starts, lengths, sums, strict=True):
        if length <= _BLOCK:
            ones[:length].dot(table[start : start + length], out)
        else:
            out[:] = column_sums(table[start : start + length])
    return sums.reshape(len(starts), *rows.shape[1:])


def sums_by_target(rows: Array, targets: Array, count: int) -> Array:
    """`count` rows, of which row k is the sum of the `rows` whose target is k: the gradient of a gather."""
    sums = np.zeros((count, *rows.shape[1:]), rows.dtype)
    size = math.prod(rows.shape[1:])
    # Flattened, since `ufunc.at` is fast only in one dimension.
    places = targets.astype(np.intp)[:, None] * size + np.arange(size)
    np.add.at(sums.reshape(-1), places.reshape(-1), rows.reshape(-1))
    return sums
