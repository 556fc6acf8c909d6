"""Softmax, reversal, expansion and padding of sequences on the device."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lodcheck.backends.cupy_backend.call import Call, Engine, Gradients
from lodcheck.backends.cupy_backend.device import DeviceArray
from lodcheck.backends.cupy_backend.segments import copy_rows, normalize, sum_by_index
from lodcheck.reference.arguments import Shape, check_ragged, is_float, read_number
from lodcheck.reference.lod_tensor import Array, LoDTensor, offsets_of
from lodcheck.reference.sequence_shapes import (
    Expansion,
    check_pad_shapes,
    check_sequence_softmax_shapes,
    read_expand,
    read_unpad,
)


def sequence_softmax(engine: Engine, x: LoDTensor) -> Any:
    check_sequence_softmax_shapes(x)
    call = Call(engine, "x", x)
    return call.result(normalize(call.device, call.read("x", x), x.offsets), x)


def sequence_softmax_grad(engine: Engine, grads: Mapping[str, Any], x: LoDTensor) -> Gradients:
    check_sequence_softmax_shapes(x)
    call = Call(engine, "x", x)
    d_out = call.read_grad(grads, x.data.shape)
    return {"x": call.result(normalize(call.device, call.read("x", x), x.offsets, d_out))}


def sequence_reverse(engine: Engine, x: LoDTensor) -> Any:
    check_ragged("x", x)
    call = Call(engine, "x", x)
    return call.result(_reverse(call, call.read("x", x), x.offsets), x)


def sequence_reverse_grad(engine: Engine, grads: Mapping[str, Any], x: LoDTensor) -> Gradients:
    check_ragged("x", x)
    call = Call(engine, "x", x)
    return {"x": call.result(_reverse(call, call.read_grad(grads, x.data.shape), x.offsets))}


def sequence_expand(engine: Engine, x: Any, y: LoDTensor, *, ref_level: int = -1) -> Any:
    call, rows, expansion = read_expand(engine.call, x, y, ref_level)
    out = call.result(copy_rows(call.device, rows, *_copies(expansion)))
    return out if expansion.lod is None else LoDTensor(out, expansion.lod)


def sequence_expand_grad(
    engine: Engine, grads: Mapping[str, Any], x: Any, y: LoDTensor, *, ref_level: int = -1
) -> Gradients:
    call, rows, expansion = read_expand(engine.call, x, y, ref_level)
    starts, offsets = _copies(expansion)
    sources = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], np.diff(offsets))
    d_x = sum_by_index(call.device, call.read_grad(grads, expansion.shape), sources, len(rows))
    gradients = {"x": call.result(d_x)}
    if is_float(y.data.dtype):
        gradients["y"] = call.deliver(call.device.zeros(y.data.shape, y.data.dtype))
    return gradients


def sequence_pad(
    engine: Engine, x: LoDTensor, *, pad_value: float = 0.0, padded_length: int | None = None
) -> tuple[Any, Any]:
    shape = check_pad_shapes(x, padded_length)
    call = Call(engine, "x", x)
    padded = _pad(call, call.read("x", x), x.offsets, shape, read_number("pad_value", pad_value))
    return call.result(padded), call.deliver(call.device.upload(x.lengths))


def sequence_pad_grad(
    engine: Engine,
    grads: Mapping[str, Any],
    x: LoDTensor,
    *,
    pad_value: float = 0.0,
    padded_length: int | None = None,
) -> Gradients:
    shape = check_pad_shapes(x, padded_length)
    call = Call(engine, "x", x)
    read_number("pad_value", pad_value)
    d_padded = call.read_grad(grads, shape, ("padded", "lengths"))
    return {"x": call.result(_unpad(call, d_padded, x.offsets))}


def sequence_unpad(engine: Engine, padded: Any, lengths: Any) -> LoDTensor:
    call, padded, offsets = read_unpad(engine.call, padded, lengths)
    return LoDTensor(call.result(_unpad(call, padded, offsets)), [offsets])


def sequence_unpad_grad(engine: Engine, grads: Mapping[str, Any], padded: Any, lengths: Any) -> Gradients:
    call, padded, offsets = read_unpad(engine.call, padded, lengths)
    d_out = call.read_grad(grads, (int(offsets[-1]), *padded.shape[2:]))
    return {"padded": call.result(_pad(call, d_out, offsets, padded.shape, 0.0))}


def _reverse(call: Call, rows: DeviceArray, offsets: Array) -> DeviceArray:
    return copy_rows(call.device, rows, offsets[1:] - 1, offsets, direction=-1)


def _copies(expansion: Expansion) -> tuple[Array, Array]:
    """Where each copy of a sequence starts in `x`, and the offsets of the copies in the output."""
    starts = np.repeat(expansion.offsets[:-1], expansion.repeats)
    return starts, offsets_of(np.repeat(np.diff(expansion.offsets), expansion.repeats))


def _pad(call: Call, rows: DeviceArray, offsets: Array, shape: Shape, fill: float) -> DeviceArray:
    even = np.arange(len(offsets)) * shape[1]
    return copy_rows(call.device, rows, offsets[:-1], even, counts=np.diff(offsets), fill=fill).reshape(shape)


def _unpad(call: Call, padded: DeviceArray, offsets: Array) -> DeviceArray:
    sequences, length, *row_shape = padded.shape
    rows = padded.reshape(sequences * length, *row_shape)
    return copy_rows(call.device, rows, np.arange(sequences) * length, offsets)
