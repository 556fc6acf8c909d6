"""Each operator as real models have it: one model and its arithmetic for `bench`, and many for the search."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lodcheck.conformance.operators.declaration import Axes, Operations, Operator
from lodcheck.reference.lod_tensor import Array
from lodcheck.reports.model.conditions import Value

Choices = Mapping[str, Any]


def _each_row(count: Callable[[Choices], float]) -> Operations:
    return lambda choices, lengths, _: count(choices) * int(lengths.sum())


def _attention(c: Choices, queries: Array, keys: Array) -> float:
    """Two products for each key that a query sees."""
    left, right = (np.inf if bound is None else bound for bound in c["window"] or (None, None))
    ends = np.repeat(keys, queries)
    positions = np.concatenate(
        [np.arange(end - count, end) for count, end in zip(queries, keys, strict=True)]
    )
    last = np.minimum(positions + (0 if c["causal"] else right), ends - 1)
    pairs = np.maximum(last - np.maximum(positions - left, 0) + 1, 0).sum()
    return float(2 * pairs * c["G"] * c["R"] * (c["K"] + c["V"]))


def _layer(gates: int) -> tuple[dict[str, Value], Operations]:
    def count(c: Choices) -> float:
        directions, state = 1 + (c["direction"] == "bidirectional"), c["width"]
        state = c["projection_size"] if c.get("has_weight_hr") else state
        layers = 1 + c["upper_layers"] * c["has_upper_weight_ih"]
        columns = gates * (c["input_size"] + (layers - 1) * directions * state + layers * state)
        return float(2 * directions * c["width"] * (columns + layers * state * c.get("has_weight_hr", False)))

    return {
        "input_size": 512,
        "width": 512,
        "has_bias_ih": True,
        "has_bias_hh": True,
        "has_h0": True,
    }, _each_row(count)


# A product counts as a multiplication and an addition, and a recurrence as it is written, row by row.
_REAL: dict[str, tuple[dict[str, Value], Operations | None]] = {
    # Llama 3 8B
    "sequence_attention": ({"G": 8, "R": 4, "K": 128, "V": 128, "causal": True}, _attention),
    # The gated delta rule, with the key heads of Qwen3-Next
    "linear_attention": (
        {"H": 16, "K": 128, "V": 128, "has_log_decay": True, "has_beta": True, "has_h0": True},
        _each_row(lambda c: c["H"] * c["K"] * c["V"] * (4 + c["has_log_decay"] + 2 * c["has_beta"])),
    ),
    # Mamba-2 130M, for these two
    "state_space_scan": (
        {
            "G": 1,
            "R": 24,
            "P": 64,
            "S": 128,
            "softplus": True,
            "has_skip": True,
            "has_dt_bias": True,
            "has_h0": True,
        },
        _each_row(lambda c: 5 * c["G"] * c["R"] * c["P"] * c["S"]),
    ),
    "sequence_causal_conv": (
        {"D": 1792, "W": 4, "activation": "silu", "has_bias": True, "has_history": True},
        _each_row(lambda c: 2 * c["W"] * c["D"]),
    ),
    # An expert of Qwen3-30B-A3B
    "grouped_matmul": ({"K": 2048, "M": 768}, _each_row(lambda c: 2 * c["K"] * c["M"])),
    "lstm_layer": _layer(4),
    "gru_layer": _layer(3),
    "rnn_layer": _layer(1),
    # BERT-base, and a classifier of 1,000 classes
    "fc": (
        {"width": 768, "output_width": 3072, "has_bias": True},
        _each_row(lambda c: 2 * c["width"] * c["output_width"]),
    ),
    "embedding": ({"vocabulary": 30522, "width": 768}, None),
    **dict.fromkeys(("softmax", "cross_entropy"), ({"width": 1000}, None)),
}
_RECURRENT = dict.fromkeys(("width", "input_size"), (64, 128, 256, 512, 1024))
_CLASSES = {"width": (512, 1000, 2048, 4096, 30_522, 50_257, 128_256)}
# For the operators that are not declared as a user's are. Without an entry, the planner's usual widths serve.
_REAL_VALUES: dict[str, Axes] = {
    **{op: {"width": _RECURRENT["width"]} for op in ("lstm", "gru")},
    **dict.fromkeys(("gru_layer", "rnn_layer"), _RECURRENT | {"gate_clip": (10.0,)}),
    "lstm_layer": _RECURRENT | {"gate_clip": (10.0,), "cell_clip": (3.0, 50.0)},
    "fc": {"width": (256, 768, 1024, 4096), "output_width": (256, 768, 1000, 3072, 8192)},
    "embedding": {"width": (64, 128, 768), "vocabulary": (1000, 30_522, 50_257, 128_256)},
    **dict.fromkeys(("softmax", "cross_entropy"), _CLASSES),
}
_GATHERED = {"embedding": ("table",), "cross_entropy": ("x",)}


def with_real_sizes(operator: Operator) -> Operator:
    """The others only move or map values, and get BERT-base's width."""
    choices, operations = _REAL.get(
        operator.name, ({"width": 768} if "width" in operator.sizes else {}, None)
    )
    return replace(
        operator,
        real_values=_REAL_VALUES.get(operator.name, operator.real_values),
        real_choices=choices,
        operations=operations,
        gathered=_GATHERED.get(operator.name, ()),
    )
