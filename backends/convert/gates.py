"""The order of the gate blocks in each framework. One letter stands for one block of D columns."""

import numpy as np

from lodcheck.reference.lod_tensor import Array

# candidate, input, forget, output
LSTM = {"lodcheck": "cifo", "torch": "ifco", "onnx": "iofc"}
PEEPHOLES = {"lodcheck": "ifo", "onnx": "iof"}
# update, reset, candidate
GRU = {"lodcheck": "urc", "torch": "ruc", "onnx": "urc"}
RNN = dict.fromkeys(GRU, "h")


def reordering(orders: dict[str, str], source: str, target: str, width: int) -> Array:
    """Indices that take gate columns in the order of `source` to that of `target`."""
    blocks = np.array([orders[source].index(gate) for gate in orders[target]])
    return np.ravel(blocks[:, None] * width + np.arange(width))


def update_signs(width: int, origin_mode: bool) -> Array:
    """The factor for each of a GRU's columns that gives `origin_mode`, as 1 - sigmoid(a) = sigmoid(-a)."""
    return np.repeat([1 if origin_mode else -1, 1, 1], width).astype(np.int8)
