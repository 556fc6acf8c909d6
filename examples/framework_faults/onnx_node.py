"""A model of one ONNX node."""

from typing import Any

import numpy as np
from onnx import helper


def model_of(op: str, inputs: list[Any], opset: int = 21, **attributes: Any) -> tuple[bytes, dict[str, Any]]:
    """With its inputs by name. `inputs` are in the node's order, None for those omitted; lists are float32."""
    names = ["" if value is None else f"input{n}" for n, value in enumerate(inputs)]
    feed = {
        name: np.array(value, getattr(value, "dtype", np.float32))
        for name, value in zip(names, inputs, strict=True)
        if name
    }
    kinds = {name: helper.np_dtype_to_tensor_dtype(value.dtype) for name, value in feed.items()}
    declared = [helper.make_tensor_value_info(name, kinds[name], value.shape) for name, value in feed.items()]
    out = helper.make_tensor_value_info("out", kinds["input0"], None)
    graph = helper.make_graph([helper.make_node(op, names, ["out"], **attributes)], op, declared, [out])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    return model.SerializeToString(), feed


def ones(*shape: int) -> Any:
    return np.ones(shape, np.float32)
