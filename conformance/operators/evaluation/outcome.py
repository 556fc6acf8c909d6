"""What running a definition gives, in either library."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from lodcheck.reference.lod_tensor import Array


class Outcome(NamedTuple):
    returned: Any  # in the library's own arrays
    to_array: Callable[[Any], Array]
    # From pairs of a returned value and its upstream gradient, to the gradients that they reach.
    pullback: Callable[[Sequence[tuple[Any, Array]]], Mapping[str, Array]]
    steps: int | None = None
    elements: int | None = None
