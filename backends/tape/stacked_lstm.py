"""The stacked LSTM sentiment model, as a function for the tape.

    embedding -> K x (fc -> lstm) -> max over each sequence -> fc -> softmax -> cross-entropy

>>> from lodcheck.backends.tape import Tape
>>> parameters = initial_parameters(vocabulary_size=50, embedding_size=8, hidden_size=4, layers=2)
>>> ids, label = LoDTensor.from_sequences([[3, 1, 4], [15, 9]]), np.array([0, 1])
>>> run = Tape("numpy").run(forward, parameters, ids, label)
>>> round(run.loss, 1), run.gradients()["lstm1.weight"].shape
(0.7, (4, 16))
"""

from collections.abc import Mapping
from itertools import count, takewhile
from typing import Any

import numpy as np

from lodcheck import reference as ops
from lodcheck.reference.arguments import read_integer
from lodcheck.reference.lod_tensor import Array, LoDTensor

__all__ = ["forward", "initial_parameters"]


def initial_parameters(
    *,
    vocabulary_size: int,
    embedding_size: int,
    hidden_size: int,
    layers: int,
    classes: int = 2,
    dtype: Any = np.float32,
    seed: int = 0,
) -> dict[str, Array]:
    """Random parameters: `embedding.table`, and the `.weight` and `.bias` of `fcK`, `lstmK` and `output`.

    Layers count from 0. Weights are Glorot-uniform, and forget gates start with a bias of 1.
    """
    sizes = {
        "vocabulary_size": vocabulary_size,
        "embedding_size": embedding_size,
        "hidden_size": hidden_size,
        "layers": layers,
        "classes": classes,
    }
    for name, size in sizes.items():
        if read_integer(name, size) < 1:
            raise ValueError(f"{name} is {size}; expected at least 1")
    rng = np.random.default_rng(seed)

    def weight(rows: int, columns: int) -> Array:
        limit = np.sqrt(6 / (rows + columns))
        return rng.uniform(-limit, limit, (rows, columns))

    parameters = {"embedding.table": rng.standard_normal((vocabulary_size, embedding_size))}
    for k in range(layers):
        parameters[f"fc{k}.weight"] = weight(hidden_size if k else embedding_size, 4 * hidden_size)
        parameters[f"fc{k}.bias"] = np.zeros((1, 4 * hidden_size))
        parameters[f"lstm{k}.weight"] = weight(hidden_size, 4 * hidden_size)
        parameters[f"lstm{k}.bias"] = np.repeat([[0.0, 0.0, 1.0, 0.0]], hidden_size, axis=1)
    parameters["output.weight"] = weight(hidden_size, classes)
    parameters["output.bias"] = np.zeros((1, classes))
    return {name: array.astype(dtype) for name, array in parameters.items()}


def forward(
    parameters: Mapping[str, Any], ids: LoDTensor, label: Any, **lstm_attributes: Any
) -> tuple[Any, Any]:
    """`(loss, probabilities)`: the mean cross-entropy as 1 x 1, and N x C class probabilities.

    `ids` holds the word numbers of N sequences, and `label` their N classes. Every step is an operator, so
    on a device nothing comes back to the host. Called directly, this is the reference's forward pass.
    `lstm_attributes`, such as `cell_activation`, go to every LSTM.
    """
    rows = ops.embedding(ids, parameters["embedding.table"])
    for k in takewhile(lambda k: f"lstm{k}.weight" in parameters, count()):
        projected = ops.fc(rows, parameters[f"fc{k}.weight"], parameters[f"fc{k}.bias"])
        rows, _ = ops.lstm(
            projected, parameters[f"lstm{k}.weight"], parameters[f"lstm{k}.bias"], **lstm_attributes
        )
    features = ops.sequence_pool(rows, pool_type="max")
    probabilities = ops.softmax(ops.fc(features, parameters["output.weight"], parameters["output.bias"]))
    losses = ops.cross_entropy(probabilities, label)
    return ops.sequence_pool(LoDTensor(losses, [[0, len(losses)]]), pool_type="average"), probabilities
