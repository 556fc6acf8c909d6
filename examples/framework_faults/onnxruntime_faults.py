"""Shows each confirmed fault of ONNX Runtime's CPU kernels, without lodcheck."""

import math
import os
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
from onnx_node import model_of, ones
from verdicts import show


def run(op: str, inputs: list[Any], **options: Any) -> Any:
    model, feed = model_of(op, inputs, **options)
    return onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, feed)[0]


def step_on_nan(op: str, gates: int, has_bias: bool = True, **attributes: Any) -> Any:
    weights, bias = ones(1, gates, 1), 0 * ones(1, 2 * gates) if has_bias else None
    return run(op, [[[[np.nan]]], weights, weights, bias], hidden_size=1, **attributes)


def relu_on_nan_cell() -> Any:
    weights, one = ones(1, 4, 1), ones(1, 1, 1)
    inputs = [one, weights, weights, None, None, one, one * np.nan]
    return run("LSTM", inputs, hidden_size=1, activations=["Sigmoid", "Tanh", "Relu"])


def softplus_of_100() -> Any:
    return run("RNN", [[[[100]]], ones(1, 1, 1), ones(1, 1, 1)], hidden_size=1, activations=["Softplus"])


def attention_beside_nan() -> Any:
    inputs = [
        ones(1, 1, 1, 1),
        ones(1, 1, 2, 1),
        [[[[5], [np.nan]]]],
        None,
        None,
        None,
        np.array([1], np.int64),
    ]
    return run("Attention", inputs, opset=24)


if __name__ == "__main__":
    print("ONNX Runtime", onnxruntime.__version__)
    show("LSTM of NaN with a bias", lambda: step_on_nan("LSTM", 4), np.nan)
    show("GRU of NaN with a bias", lambda: step_on_nan("GRU", 3), np.nan)
    show("LSTM with Relu on a NaN initial_c", relu_on_nan_cell, np.nan)
    show("Tanh of 8.255075, excess over 1", lambda: np.maximum(run("Tanh", [[8.255075]]) - 1, 0), 0)
    show("RNN of NaN with Relu", lambda: step_on_nan("RNN", 1, False, activations=["Relu"]), np.nan)
    show("RNN of 100 with Softplus", softplus_of_100, 100)
    show("Attention with NaN in a value past nonpad_kv_seqlen", attention_beside_nan, 5)
    show("Gelu of -inf", lambda: run("Gelu", [[-np.inf]]), 0)
    show("Swish of -inf", lambda: run("Swish", [[-np.inf]], opset=24), 0)
    show("Softsign of inf", lambda: run("Softsign", [[np.inf]]), 1)
    vast = -np.geomspace(1e38, 3e38, 64).astype(np.float32)
    show("Softsign of -1e38 to -3e38, excess below -1", lambda: min(run("Softsign", [vast]).min() + 1, 0), 0)
    exact = -0.5 * (1 + math.tanh(-math.sqrt(2 / math.pi) * 1.044715))
    show(
        "approximate Gelu of -1 in float64",
        lambda: run("Gelu", [-np.ones(1)], approximate="tanh"),
        exact,
        1e-13,
    )
