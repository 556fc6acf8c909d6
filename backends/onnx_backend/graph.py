"""One call of an operator as an ONNX model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from lodcheck.reference.arguments import Shape
from lodcheck.reference.lod_tensor import Array

OPSET = 21


@dataclass(frozen=True)
class Model:
    proto: Any
    inputs: dict[str, Array]
    read: Callable[[Sequence[Array]], Any]  # from its outputs to what the operator returns
    write: Callable[[Mapping[str, Any]], list[Array]]  # the other way, from the operator's outputs by name


class Graph:
    """All shapes are fixed, as the simplest runtimes need them."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype, self.inputs = dtype, dict[str, Array]()
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def input(self, name: str, value: Any) -> str:
        if value is None:
            return ""
        self.inputs[name] = np.array(value, order="C")
        return name

    def constant(self, name: str, value: Any) -> str:
        if value is None:
            return ""
        self._constants.append(numpy_helper.from_array(np.asarray(value, order="C"), name))
        return name

    def node(self, op_type: str, inputs: Sequence[str], outputs: Sequence[str], **attributes: Any) -> None:
        numbers = [
            each for value in attributes.values() for each in np.ravel(value).tolist() if type(each) is float
        ]
        if self.dtype == np.float64 and any(float(np.float32(each)) != each for each in numbers):
            raise NotImplementedError("an attribute in ONNX is a float32, which cannot hold this value")
        used = max(place for place, name in enumerate(inputs) if name) + 1
        self._nodes.append(helper.make_node(op_type, inputs[:used], outputs, **attributes))

    def proto(self, outputs: Mapping[str, Shape], opset: int = OPSET, **dtypes: np.dtype[Any]) -> Any:
        """In the first opset, from `opset` on, that has each standard node in this dtype."""
        standard = (node.op_type for node in self._nodes if not node.domain)
        opset = max([opset, *(_first_opset(op_type, self.dtype, opset) for op_type in standard)])

        def declared(name: str, dtype: np.dtype[Any], shape: Shape) -> Any:
            return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)

        graph = helper.make_graph(
            self._nodes,
            self._nodes[0].op_type,
            [declared(name, value.dtype, value.shape) for name, value in self.inputs.items()],
            [declared(name, dtypes.get(name, self.dtype), shape) for name, shape in outputs.items()],
            self._constants,
        )
        model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])
        model.opset_import.extend(helper.make_opsetid(n.domain, 1) for n in self._nodes if n.domain)
        return model


@cache
def _first_opset(op_type: str, dtype: np.dtype[Any], least: int) -> int:
    code = helper.np_dtype_to_tensor_dtype(dtype)
    wanted = f"tensor({onnx.TensorProto.DataType.Name(code).lower()})"
    for opset in range(least, onnx.defs.onnx_opset_version() + 1):
        constraints = (
            onnx.defs.get_schema(op_type, opset).type_constraints if onnx.defs.has(op_type, opset) else []
        )
        if any(wanted in each.allowed_type_strs for each in constraints):
            return opset
    raise NotImplementedError(f"onnx {onnx.__version__} has no {op_type} in {dtype}, from opset {least} on")
