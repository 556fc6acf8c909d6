"""What is timed: an operator or the model, its sizes, and its values."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lodcheck.backends.tape.stacked_lstm import initial_parameters
from lodcheck.backends.timed import Task
from lodcheck.conformance.errors import UsageError
from lodcheck.reference.lod_tensor import Array, LoDTensor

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
MAX_VALUES = 2**30  # in one array, or in the gates of all layers


@dataclass(frozen=True)
class Workload:
    """A description, from which every process makes the same values."""

    name: str
    dtype: str
    lengths: tuple[int, ...]
    sizes: Mapping[str, int]  # "width", or the model's
    seed: int

    def __post_init__(self) -> None:
        columns = max(self.width * GATES.get(self.op, 4 if self.op == MODEL else 1), self._embedding_size)
        weight_rows = 0 if self.op == "sequence_pool" else max(self.width, self._embedding_size)
        table = self.sizes.get("vocabulary_size", 0) * self._embedding_size
        largest = max(max(self.rows, len(self.lengths), weight_rows) * columns * self.layers, table)
        if largest > MAX_VALUES:
            raise UsageError(
                f"{self.name} at these sizes needs {largest:,} values at once; the limit is {MAX_VALUES:,}"
            )

    @property
    def op(self) -> str:
        return WORKLOADS[self.name][0]

    @property
    def rows(self) -> int:
        return sum(self.lengths)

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
        if self.dtype == "bfloat16":  # only now, as it takes longer than all else that a worker imports
            importlib.import_module("ml_dtypes")
        random, dtype, width = np.random.default_rng(self.seed), np.dtype(self.dtype), self.width
        attributes = WORKLOADS[self.name][1]

        def normal(*shape: int, scale: float = 1.0) -> Array:
            values = random.standard_normal(shape, np.float64 if self.dtype == "float64" else np.float32)
            values *= scale
            return values.astype(dtype, copy=False)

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


def part_of(task: Task, chosen: Array) -> Task:
    """A layer or the model on some of its sequences, with the same parameters."""
    (name, batch), *_ = task.inputs.items()
    rows = chosen.repeat(batch.lengths)
    inputs = {**task.inputs, name: LoDTensor.from_lengths(batch.data[rows], [batch.lengths[chosen]])}
    if task.op == MODEL:
        return replace(task, inputs=inputs | {"label": inputs["label"][chosen]})
    return replace(task, inputs=inputs, upstream=None if task.upstream is None else task.upstream[rows])


def model_parameters(inputs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in inputs.items() if name not in ("ids", "label")}
