"""Shows each confirmed fault of OpenVINO's CPU kernels, without lodcheck."""

import math
import sys
from typing import Any

import numpy as np
from onnx_node import model_of, ones
from verdicts import show

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or the import reports to its makers

import openvino  # noqa: E402

NAN = [[[np.nan]]]


def run(op: str, inputs: list[Any], **options: Any) -> Any:
    (model, feed), core = model_of(op, inputs, **options), openvino.Core()
    compiled = core.compile_model(core.read_model(model, b""), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return compiled(list(feed.values()))[0]


def lstm_step(peepholes: Any = None, **attributes: Any) -> Any:
    """Every gate's input is 1, and so is the cell before."""
    weights, one = ones(1, 4, 1), ones(1, 1, 1)
    return run(
        "LSTM", [one, weights, weights, None, None, 0 * one, one, peepholes], hidden_size=1, **attributes
    )


def sigmoid(x: float) -> float:
    return 1 / (1 + math.exp(-x))


if __name__ == "__main__":
    print("OpenVINO", openvino.get_version())
    gate, cell = sigmoid(1), sigmoid(2) * (1 + math.tanh(1))
    show("LSTM with peepholes of 1", lambda: lstm_step(ones(1, 3)), sigmoid(1 + cell) * math.tanh(cell))
    coupled = gate * math.tanh(1 - gate + gate * math.tanh(1))
    show("LSTM with input_forget", lambda: lstm_step(input_forget=1), coupled)
    one, three = ones(1, 1, 1), ones(1, 3, 1)
    show(
        "RNN of no steps, the size of Y", lambda: run("RNN", [ones(0, 1, 1), one, one], hidden_size=1).size, 0
    )
    show(
        "RNN of NaN with Relu",
        lambda: run("RNN", [NAN, one, one], hidden_size=1, activations=["Relu"]),
        np.nan,
    )
    show("GRU of NaN with clip", lambda: run("GRU", [NAN, three, three], hidden_size=1, clip=1.5), np.nan)
    for node in ("Relu", "HardSigmoid"):
        show(f"{node} of NaN", lambda node=node: run(node, [[np.nan]]), np.nan)
    show("HardSigmoid of 1 with beta 0", lambda: run("HardSigmoid", [[1.0]], beta=0.0), 0.2)
    show("Clip of NaN", lambda: run("Clip", [[np.nan]], opset=10, min=0.0, max=6.0), np.nan)
    show("Softmax of [NaN, 0]", lambda: run("Softmax", [[[np.nan, 0]]]), [np.nan, np.nan])
    show("Gelu of -inf", lambda: run("Gelu", [[-np.inf]]), 0)
    show("Gelu of 3e38", lambda: run("Gelu", [[3e38]]), 3e38)
    show("Swish of -inf", lambda: run("Swish", [[-np.inf]], opset=24), 0)
    show("Softsign of inf", lambda: run("Softsign", [[np.inf]]), 1)
    show("Softplus of -17.79", lambda: run("Softplus", [[-17.79]]), math.exp(-17.79), 1)
