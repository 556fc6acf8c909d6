"""Shows each confirmed fault of ONNX Runtime's CPU kernels, without lodcheck."""

import os
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
from onnx import TensorProto, helper
from verdicts import show


def run(op: str, inputs: list[Any], **attributes: Any) -> Any:
    """The node's first output. `inputs` are in the node's order, with None for those omitted."""
    names = ["" if value is None else f"input{n}" for n, value in enumerate(inputs)]
    feed = {name: np.array(value, np.float32) for name, value in zip(names, inputs, strict=True) if name}
    *declared, out = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in [*feed, "out"])
    graph = helper.make_graph([helper.make_node(op, names, ["out"], **attributes)], op, declared, [out])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, feed)[0]


def step_on_nan(op: str, gates: int) -> Any:
    weights = np.ones((1, gates, 1))
    return run(op, [[[[np.nan]]], weights, weights, np.zeros((1, 2 * gates))], hidden_size=1)


def relu_on_nan_cell() -> Any:
    weights, one = np.ones((1, 4, 1)), np.ones((1, 1, 1))
    inputs = [one, weights, weights, None, None, one, one * np.nan]
    return run("LSTM", inputs, hidden_size=1, activations=["Sigmoid", "Tanh", "Relu"])


if __name__ == "__main__":
    print("ONNX Runtime", onnxruntime.__version__)
    show("LSTM of NaN with a bias", lambda: step_on_nan("LSTM", 4), np.nan)
    show("GRU of NaN with a bias", lambda: step_on_nan("GRU", 3), np.nan)
    show("LSTM with Relu on a NaN initial_c", relu_on_nan_cell, np.nan)
    show("Tanh of 8.255075, excess over 1", lambda: np.maximum(run("Tanh", [[8.255075]]) - 1, 0), 0)
