"""ONNX Runtime's `LSTM` and `GRU` with constant weights, which it packs once, and `sequence_lens`."""

from functools import partial
from typing import Any

import numpy as np

from lodcheck.backends.convert import GruWeights, LstmWeights, from_padded, to_padded
from lodcheck.backends.onnx_backend.graph import Graph
from lodcheck.backends.onnxruntime_backend import runner
from lodcheck.backends.timed import Prepared, Results, Task


def prepare_session(task: Task) -> Prepared:
    if task.op not in ("lstm", "gru") or task.upstream is not None:
        raise NotImplementedError("only the forward pass of recurrent layers")
    x, arrays = task.inputs["x"], {name: value for name, value in task.inputs.items() if name != "x"}
    if x.data.dtype.name not in ("float32", "float16"):
        raise NotImplementedError(f"ONNX Runtime has no {x.data.dtype} {task.op}")
    attributes = {"hidden_size": len(arrays["weight"])}
    if task.op == "lstm":
        constants = LstmWeights(**arrays).to_onnx()
    else:
        constants = GruWeights(**arrays, **task.attributes).to_onnx()
        attributes["linear_before_reset"] = int(task.attributes.get("reset_after", False))
    padded, lengths = to_padded(x, batch_first=False)
    graph = Graph(padded.dtype)
    weights = [graph.constant(name, constants[name]) for name in "WRB"]
    inputs = [graph.input("X", padded), *weights, graph.input("lengths", lengths.astype(np.int32))]
    graph.node(task.op.upper(), inputs, ["Y"], **attributes)
    model = graph.proto({"Y": (len(padded), 1, len(lengths), attributes["hidden_size"])})
    settings = runner.Settings()
    settings.intra_op_num_threads = task.threads
    session = runner.open_session(runner.CPU, (), model.SerializeToString(), settings)

    def collect(outputs: Any) -> Results:
        return from_padded(outputs[0][:, 0], lengths, batch_first=False), {}

    return partial(session.run, None, graph.inputs), collect
