"""`embedding`, `fc`, `softmax` and `cross_entropy` on the device."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lodcheck.backends.cupy_backend.call import Call, Engine, Gradients, convert
from lodcheck.backends.cupy_backend.device import DeviceArray
from lodcheck.backends.cupy_backend.elementwise import combine
from lodcheck.backends.cupy_backend.launch import Launch, kernel_name
from lodcheck.backends.cupy_backend.products import product
from lodcheck.backends.cupy_backend.segments import copy_rows, normalize, sum_by_index, sum_rows
from lodcheck.reference.dense_shapes import (
    check_cross_entropy_shapes,
    check_embedding_shapes,
    check_fc_shapes,
    check_indices,
    check_softmax_shapes,
)
from lodcheck.reference.lod_tensor import Array, like


def embedding(engine: Engine, ids: Any, table: Any) -> Any:
    call, indices, table = _read_embedding(engine, ids, table)
    return call.result(copy_rows(call.device, table, indices), ids)


def embedding_grad(engine: Engine, grads: Mapping[str, Any], ids: Any, table: Any) -> Gradients:
    call, indices, table = _read_embedding(engine, ids, table)
    d_out = call.read_grad(grads, (len(indices), table.shape[1]))
    return {"table": call.result(sum_by_index(call.device, d_out, indices, len(table)))}


def fc(engine: Engine, x: Any, weight: Any, bias: Any = None) -> Any:
    call, rows, weight, bias = _read_fc(engine, x, weight, bias)
    out = product(call.device, rows, weight)
    return call.result(out if bias is None else combine(call.device, out, bias), x)


def fc_grad(engine: Engine, grads: Mapping[str, Any], x: Any, weight: Any, bias: Any = None) -> Gradients:
    call, rows, weight, bias = _read_fc(engine, x, weight, bias)
    device = call.device
    d_out = convert(device, call.read_grad(grads, (len(rows), weight.shape[1])), call.working)
    gradients = {"x": product(device, d_out, weight.T), "weight": product(device, rows.T, d_out)}
    if bias is not None:
        gradients["bias"] = sum_rows(device, d_out).reshape(bias.shape)
    return {name: call.result(gradient) for name, gradient in gradients.items()}


def softmax(engine: Engine, x: Any) -> Any:
    call, scores = _read_softmax(engine, x)
    return call.result(normalize(call.device, scores), x)


def softmax_grad(engine: Engine, grads: Mapping[str, Any], x: Any) -> Gradients:
    call, scores = _read_softmax(engine, x)
    return {"x": call.result(normalize(call.device, scores, d_out=call.read_grad(grads, scores.shape)))}


def cross_entropy(engine: Engine, x: Any, label: Any) -> Any:
    call, rows, labels = _read_cross_entropy(engine, x, label)
    losses = call.device.empty((len(rows), 1), call.dtype)
    return call.result(_cross_entropy(call, rows, labels, None, losses), x)


def cross_entropy_grad(engine: Engine, grads: Mapping[str, Any], x: Any, label: Any) -> Gradients:
    call, rows, labels = _read_cross_entropy(engine, x, label)
    d_out, d_x = call.read_grad(grads, (len(rows), 1)), call.device.zeros(rows.shape, call.dtype)
    return {"x": call.result(_cross_entropy(call, rows, labels, d_out, d_x))}


def _cross_entropy(
    call: Call, x: DeviceArray, labels: DeviceArray, d_out: DeviceArray | None, result: DeviceArray
) -> DeviceArray:
    kernel, (rows, classes) = kernel_name("cross_entropy", call.dtype), x.shape
    Launch(
        call.device, kernel, x=x, labels=labels, d_out=d_out, result=result, rows=rows, classes=classes
    ).run(rows)
    return result


def _read_embedding(engine: Engine, ids: Any, table: Any) -> tuple[Call, Array, DeviceArray]:
    call = Call(engine, "table", table)
    ids, table = call.read_integers("ids", ids), call.read("table", table)
    check_embedding_shapes(ids, table)
    check_indices("ids", ids, len(table), "a row of table")
    return call, ids.reshape(-1).astype(np.int64), table


def _read_fc(
    engine: Engine, x: Any, weight: Any, bias: Any
) -> tuple[Call, DeviceArray, DeviceArray, DeviceArray]:
    call = Call(engine, "x", x)
    x, weight = call.read_working("x", x), call.read_working("weight", weight)
    bias = call.read_optional("bias", bias)
    check_fc_shapes(x, weight, bias)
    return call, x, weight, bias


def _read_softmax(engine: Engine, x: Any) -> tuple[Call, DeviceArray]:
    call = Call(engine, "x", x)
    scores = call.read("x", x)
    check_softmax_shapes(like(x, scores))
    return call, scores


def _read_cross_entropy(engine: Engine, x: Any, label: Any) -> tuple[Call, DeviceArray, DeviceArray]:
    call = Call(engine, "x", x)
    x, label = call.read("x", x), call.read_integers("label", label)
    check_cross_entropy_shapes(x, label)
    check_indices("label", label, x.shape[1], "a column of x")
    return call, x, call.device.upload(label.reshape(-1).astype(np.int64))
