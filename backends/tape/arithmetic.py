"""The places where a kernel would round, or choose a side. The rules go through them, forward and backward."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lodcheck.reference.lod_tensor import Array

Back = Callable[[Array, int], Any]
# A rule takes an Arithmetic, and a function's arguments as plain arrays. It returns the result, and a function
# from the result's gradient and the number of an operand to that operand's gradient.
Rule = Callable[..., tuple[Any, Back]]


class Arithmetic:
    """Plain numpy. A subclass may add errors: it may overwrite any `values`, which nothing else refers to."""

    passes_extremes = True  # False: no gradient goes through the maximum or minimum of an array

    def elementwise(self, function: Any, operands: Sequence[Any]) -> Any:
        return function(*operands)

    def rounded(self, values: Any) -> Any:
        """The result of a step that errs in proportion to its result."""
        return values

    def summed(self, values: Any, magnitudes: Callable[[], Any], terms: Any) -> Any:
        """Sums of `terms` terms each, whose absolute values add up to `magnitudes()`."""
        return values

    def scatter(self, total: Array, index: Any, values: Any) -> None:
        """Add to `total[index]`, where an index may be repeated."""
        np.add.at(total, index, values)

    def compared(self, a: Any, b: Any) -> Any:
        """`a`, as far as its side of `b` is concerned."""
        return a

    def ranked(self, a: Array) -> Array:
        """`a`, as far as its order is concerned."""
        return a

    def winners(self, a: Array, best: Array, axis: Any) -> Array:
        """The elements that count as the extreme along `axis`. `best` is that extreme, with the axis kept."""
        tied: Array = a == best
        return tied


EXACT = Arithmetic()
