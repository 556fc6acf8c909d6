"""The operators that are one ONNX node, each from its arguments to its model."""

from typing import Any

import numpy as np

from lodcheck.backends.convert import from_padded, to_padded
from lodcheck.backends.onnx_backend.graph import Graph, Model
from lodcheck.reference.arguments import Shape
from lodcheck.reference.lod_tensor import LoDTensor, like, rows_of


def _rowwise(op_type: str, *inputs: Any, shape: Shape | None = None, **attributes: Any) -> Model:
    graph = Graph((first := np.asarray(rows_of(inputs[0]))).dtype)
    graph.node(
        op_type,
        [graph.input(f"input{n}", rows_of(each)) for n, each in enumerate(inputs)],
        ["out"],
        **attributes,
    )
    return _single(graph, first.shape if shape is None else shape, inputs[0])


def _single(graph: Graph, shape: Shape, template: Any) -> Model:
    return Model(
        graph.proto({"out": shape}),
        graph.inputs,
        lambda outputs: like(template, outputs[0]),
        lambda outputs: [rows_of(outputs["out"])],
    )


def identity(x: Any) -> Model:
    return _rowwise("Identity", x)


def sigmoid(x: Any) -> Model:
    return _rowwise("Sigmoid", x)


def tanh(x: Any) -> Model:
    return _rowwise("Tanh", x)


def relu(x: Any) -> Model:
    return _rowwise("Relu", x)


def gelu(x: Any, *, approximate: bool = False) -> Model:
    return _rowwise("Gelu", x, approximate="tanh" if approximate else "none")


def silu(x: Any) -> Model:
    return _rowwise("Swish", x)


def softplus(x: Any) -> Model:
    return _rowwise("Softplus", x)


def softsign(x: Any) -> Model:
    return _rowwise("Softsign", x)


def relu6(x: Any) -> Model:
    graph = Graph((rows := np.asarray(rows_of(x))).dtype)
    bounds = [graph.constant(name, rows.dtype.type(value)) for name, value in (("min", 0), ("max", 6))]
    graph.node("Clip", [graph.input("input0", rows), *bounds], ["out"])
    return _single(graph, rows.shape, x)


def elu(x: Any, *, alpha: float = 1.0) -> Model:
    return _rowwise("Elu", x, alpha=float(alpha))


def leaky_relu(x: Any, *, alpha: float = 0.01) -> Model:
    return _rowwise("LeakyRelu", x, alpha=float(alpha))


def hard_sigmoid(x: Any, *, alpha: float = 0.2, beta: float = 0.5) -> Model:
    return _rowwise("HardSigmoid", x, alpha=float(alpha), beta=float(beta))


def softmax(x: Any) -> Model:
    return _rowwise("Softmax", x)


def add(x: Any, y: Any) -> Model:
    return _rowwise("Add", x, y)


def multiply(x: Any, y: Any) -> Model:
    return _rowwise("Mul", x, y)


def fc(x: Any, weight: Any, bias: Any = None) -> Model:
    return _rowwise("Gemm", x, weight, bias, shape=(len(rows_of(x)), np.shape(weight)[1]))


def embedding(ids: Any, table: Any) -> Model:
    graph, indices = Graph(np.asarray(table).dtype), np.reshape(rows_of(ids), -1)
    graph.node("Gather", [graph.input("data", table), graph.input("indices", indices)], ["out"])
    return _single(graph, (len(indices), np.shape(table)[1]), ids)


def sequence_reverse(x: LoDTensor) -> Model:
    padded, lengths = to_padded(x, batch_first=False)
    graph = Graph(padded.dtype)
    graph.node(
        "ReverseSequence", [graph.input("input", padded), graph.input("sequence_lens", lengths)], ["out"]
    )
    return Model(
        graph.proto({"out": padded.shape}),
        graph.inputs,
        lambda outputs: x.with_data(from_padded(outputs[0], lengths, batch_first=False).data),
        lambda outputs: [to_padded(x.with_data(rows_of(outputs["out"])), batch_first=False)[0]],
    )
