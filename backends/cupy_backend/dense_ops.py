"""`embedding`, `fc`, `softmax` and `cross_entropy` on the device."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lodcheck.backends.cupy_backend.call import Call, Engine, Gradients
from lodcheck.backends.cupy_backend.device import DeviceArray
from lodcheck.backends.cupy_backend.elementwise import combine
from lodcheck.backends.cupy_backend.launch import Launch, kernel_name
from lodcheck.backends.cupy_backend.products import product
from lodcheck.backends.cupy_backend.segments import copy_rows, normalize, sum_by_index, sum_rows
from lodcheck.reference.dense_shapes import (
    read_cross_entropy,
    read_embedding,
    read_fc,
    read_softmax,
)
from lodcheck.reference.lod_tensor import Array


def embedding(engine: Engine, ids: Any, table: Any) -> Any:
    call, indices, table = read_embedding(engine.call, ids, table)
    return call.result(copy_rows(call.device, table, indices), ids)


def embedding_grad(engine: Engine, grads: Mapping[str, Any], ids: Any, table: Any) -> Gradients:
    call, indices, table = read_embedding(engine.call, ids, table)
    d_out = call.read_grad(grads, (len(indices), table.shape[1]))
    return {"table": call.result(sum_by_index(call.device, d_out, indices, len(table)))}


def fc(engine: Engine, x: Any, weight: Any, bias: Any = None) -> Any:
    call, rows, weight, bias = read_fc(engine.working_call, x, weight, bias)
    out = product(call.device, rows, weight)
    return call.result(out if bias is None else combine(call.device, out, bias), x)


def fc_grad(engine: Engine, grads: Mapping[str, Any], x: Any, weight: Any, bias: Any = None) -> Gradients:
    call, rows, weight, bias = read_fc(engine.working_call, x, weight, bias)
    device = call.device
    d_out = call.read_grad(grads, (len(rows), weight.shape[1]))
    gradients = {"x": product(device, d_out, weight.T), "weight": product(device, rows.T, d_out)}
    if bias is not None:
        gradients["bias"] = sum_rows(device, d_out).reshape(bias.shape)
    return {name: call.result(gradient) for name, gradient in gradients.items()}


def softmax(engine: Engine, x: Any) -> Any:
    call, scores = read_softmax(engine.call, x)
    return call.result(normalize(call.device, scores), x)


def softmax_grad(engine: Engine, grads: Mapping[str, Any], x: Any) -> Gradients:
    call, scores = read_softmax(engine.call, x)
    return {"x": call.result(normalize(call.device, scores, d_out=call.read_grad(grads, scores.shape)))}


def cross_entropy(engine: Engine, x: Any, label: Any) -> Any:
    call, rows, labels = read_cross_entropy(engine.call, x, label)
    losses = call.device.empty((len(rows), 1), call.dtype)
    return call.result(_cross_entropy(call, rows, labels, None, losses), x)


def cross_entropy_grad(engine: Engine, grads: Mapping[str, Any], x: Any, label: Any) -> Gradients:
    call, rows, labels = read_cross_entropy(engine.call, x, label)
    d_out, d_x = call.read_grad(grads, (len(rows), 1)), call.device.zeros(rows.shape, call.dtype)
    return {"x": call.result(_cross_entropy(call, rows, labels, d_out, d_x))}


def _cross_entropy(
    call: Call, x: DeviceArray, labels: Array, d_out: DeviceArray | None, result: DeviceArray
) -> DeviceArray:
    kernel, (rows, classes) = kernel_name("cross_entropy", call.dtype), x.shape
    labels = call.device.upload(labels.reshape(-1).astype(np.int64))
    Launch(
        call.device, kernel, x=x, labels=labels, d_out=d_out, result=result, rows=rows, classes=classes
    ).run(rows)
    return result
