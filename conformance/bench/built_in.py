"""The workloads that are written out: recurrent layers, pooling and a model."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from lodcheck.backends.tape.stacked_lstm import initial_parameters
from lodcheck.backends.timed import Task
from lodcheck.conformance.bench.workload import Workload, bytes_in
from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reference import SIGNATURES
from lodcheck.reference.lod_tensor import Array, LoDTensor
from lodcheck.reference.signature import PerSequence, Rows, Shared, Signature

MODEL = "stacked_lstm"
# Each workload's operator and attributes. No GRU variant is common to Paddle and PyTorch, so there are two.
WORKLOADS: Mapping[str, tuple[str, Mapping[str, Any]]] = {
    "lstm": ("lstm", {}),
    "gru": ("gru", {}),
    "gru_reset_after": ("gru", {"reset_after": True, "origin_mode": True}),
    "sequence_pool": ("sequence_pool", {"pool_type": "sum"}),
    "sequence_pool_average": ("sequence_pool", {"pool_type": "average"}),
    "sequence_pool_max": ("sequence_pool", {"pool_type": "max"}),
    MODEL: (MODEL, {}),
}
DEFAULT_WORKLOADS = ("lstm", "gru", "gru_reset_after", "sequence_pool")
GATES = {"lstm": 4, "gru": 3}
# Drawing a gigabyte takes seconds, so a larger array repeats its values. A prime keeps its rows distinct.
MOST_DRAWN = 2**22 - 3
_MODEL_SIGNATURE = Signature(
    MODEL,
    (Rows(integer=True).but(name="ids"), PerSequence(1, integer=True).but(name="label")),
    (Shared(1, 1).but(name="loss"),),
)


class BuiltInWorkload(Workload):
    """A recurrence, a pooling or the model. Its sizes are "width", or the model's."""

    def count_values(self) -> int:
        """The number of values in one array, or in the gates of all layers."""
        columns = max(self.width * GATES.get(self.op, 4 if self.op == MODEL else 1), self._embedding_size)
        weight_rows = 0 if self.op == "sequence_pool" else max(self.width, self._embedding_size)
        table = self.sizes.get("vocabulary_size", 0) * self._embedding_size
        return max(max(self.rows, len(self.lengths), weight_rows) * columns * self.layers, table)

    def count_operations(self, operator: Operator) -> float | None:
        """The floating-point operations of the input's product and the state's."""
        return 4.0 * self.rows * GATES[self.op] * self.width**2 if self.op in GATES else None

    def count_bytes(self, task: Task) -> int | None:
        outputs = (self.rows if self.op in GATES else len(self.lengths)) * self.width
        return None if self.op == MODEL else bytes_in(task.inputs) + outputs * DTYPES[self.dtype].itemsize

    @property
    def signature(self) -> Signature:
        return _MODEL_SIGNATURE if self.name == MODEL else SIGNATURES[WORKLOADS[self.name][0]]

    @property
    def outputs(self) -> list[str]:
        return self.signature.returned[:1]

    @property
    def width(self) -> int:
        return self.sizes["hidden_size" if self.op == MODEL else "width"]

    @property
    def layers(self) -> int:
        return self.sizes.get("layers", 1)

    @property
    def _embedding_size(self) -> int:
        return self.sizes.get("embedding_size", 0)

    def task(self, backward: bool, threads: int) -> Task:
        random, dtype, width = np.random.default_rng(self.seed), DTYPES[self.dtype], self.width
        attributes = WORKLOADS[self.name][1]

        def normal(*shape: int, scale: float = 1.0) -> Array:
            count = min(math.prod(shape), MOST_DRAWN)
            values = random.standard_normal(count, np.float64 if self.dtype == "float64" else np.float32)
            values *= scale
            return np.resize(values.astype(dtype, copy=False), shape)

        inputs: dict[str, Any]
        if self.op == MODEL:
            ids = random.integers(self.sizes["vocabulary_size"], size=self.rows)
            inputs = {
                "ids": LoDTensor.from_lengths(ids, [self.lengths]),
                "label": random.integers(2, size=(len(self.lengths), 1)),
                **initial_parameters(**self.sizes, dtype=dtype, seed=self.seed),
            }
            return Task(self.op, inputs, attributes, np.ones((1, 1), dtype) if backward else None, threads)

        inputs = {"x": LoDTensor.from_lengths(normal(self.rows, width), [self.lengths])}
        if gates := GATES.get(self.op):  # scaled so that no gate saturates and the recurrence is stable
            inputs["input_weight"] = normal(width, gates * width, scale=width**-0.5)
            inputs["weight"] = normal(width, gates * width, scale=0.7 * width**-0.5)
            inputs["bias"] = normal(1, gates * width, scale=0.5)
        if attributes.get("reset_after"):
            inputs["recurrent_bias"] = normal(1, width, scale=0.5)
        upstream = normal(self.rows if gates else len(self.lengths), width) if backward else None
        return Task(self.op, inputs, attributes, upstream, threads)


def model_parameters(inputs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in inputs.items() if name not in ("ids", "label")}
