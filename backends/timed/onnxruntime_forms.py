"""ONNX Runtime's `LSTM` and `GRU` with constant weights, which it packs once, and `sequence_lens`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from lodcheck.backends.convert import GruWeights, LstmWeights, from_padded, to_padded
from lodcheck.backends.onnxruntime_backend import runner
from lodcheck.backends.timed import Prepare, Prepared, Task

# After `runner`, which switches ONNX Runtime's telemetry off.
import onnxruntime  # isort: skip
from onnx import helper, numpy_helper  # isort: skip


def forms(backend: Any) -> Mapping[str, Prepare]:
    # On another provider a session's inputs would be uploaded in the timed part, so nothing is gained.
    return {"session": _prepare} if backend.info()["provider"] == runner.CPU else {}


def _prepare(task: Task) -> Prepared:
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
    feed = {"X": padded, "lengths": lengths.astype(np.int32)}

    def declared(name: str, like: Any) -> Any:
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(like.dtype), shape=None)

    graph = helper.make_graph(
        [helper.make_node(task.op.upper(), ["X", "W", "R", "B", "lengths"], ["Y"], **attributes)],
        task.op,
        [declared(name, value) for name, value in feed.items()],
        [declared("Y", padded)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 21)])
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = task.threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings, providers=[runner.CPU])
    return partial(session.run, None, feed), lambda y: (
        from_padded(y[0][:, 0], lengths, batch_first=False),
        {},
    )
