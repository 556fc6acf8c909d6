"""The matrix product of a time step: a few rows times a matrix that stays the same."""

from collections.abc import Callable

import numpy as np

from lodcheck.reference.lod_tensor import Array

Product = Callable[[Array], Array]

_SMALL = 2**14  # elements; below this the call costs more than the product
_TILE = 4  # rows


def product_with(matrix: Array) -> Product:
    """A function from `rows` to `rows @ matrix`, in the shapes that BLAS does well.

    Each call of gemm repacks the whole matrix and then takes the rows in tiles, with an extra pass for each
    part of a tile. So fewer rows than a tile are faster one at a time, and 7 rows are faster as 8.
    """
    matrix = np.ascontiguousarray(matrix)
    if matrix.size < _SMALL:
        return lambda rows: rows.dot(matrix)

    def product(rows: Array) -> Array:
        count = len(rows)
        if count < _TILE:
            result: Array = np.matmul(rows[:, None], matrix)[:, 0]
        elif spare := -count % _TILE:
            result = np.concatenate([rows, rows[:spare]]).dot(matrix)[:count]
        else:
            result = rows.dot(matrix)
        return result

    return product
