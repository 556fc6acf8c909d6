"""Layout conversions between lodcheck (which is Paddle's layout), PyTorch and ONNX.

Importing this needs numpy alone. PyTorch is imported by the functions that return its tensors.
"""

from lodcheck.backends.convert.ragged import (
    from_jagged,
    from_packed,
    from_padded,
    to_jagged,
    to_packed,
    to_padded,
)
from lodcheck.backends.convert.weights import GruWeights, LstmWeights

__all__ = [
    "GruWeights",
    "LstmWeights",
    "from_jagged",
    "from_packed",
    "from_padded",
    "to_jagged",
    "to_packed",
    "to_padded",
]
