"""`sequence_pool` on the device."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lodcheck.backends.cupy_backend.call import Call, Engine, Gradients, Pullback
from lodcheck.backends.cupy_backend.device import DeviceArray
from lodcheck.backends.cupy_backend.segments import EXTREMA, copy_rows, pool, spread
from lodcheck.reference.arguments import check_ragged, read_choice, read_number
from lodcheck.reference.lod_tensor import LoDTensor
from lodcheck.reference.pool_op import POOL_TYPES


def sequence_pool(engine: Engine, x: LoDTensor, *, pool_type: str, pad_value: float = 0.0) -> Any:
    return _Pooling(engine, x, pool_type, pad_value).forward(save=False)


def sequence_pool_vjp(
    engine: Engine, x: LoDTensor, *, pool_type: str, pad_value: float = 0.0
) -> tuple[Any, Pullback]:
    pooling = _Pooling(engine, x, pool_type, pad_value)
    return pooling.forward(save=True), pooling.backward


def sequence_pool_grad(
    engine: Engine, grads: Mapping[str, Any], x: LoDTensor, *, pool_type: str, pad_value: float = 0.0
) -> Gradients:
    pooling = _Pooling(engine, x, pool_type, pad_value)
    if pooling.pool_type in EXTREMA:  # the only gradients that depend on the values
        pooling.forward(save=True)
    return pooling.backward(grads)


class _Pooling:
    def __init__(self, engine: Engine, x: LoDTensor, pool_type: str, pad_value: float) -> None:
        check_ragged("x", x)
        self.call, self.x = Call(engine, "x", x), x
        self.pool_type = read_choice("pool_type", pool_type, POOL_TYPES)
        self.pad_value = read_number("pad_value", pad_value)
        self.argmax: DeviceArray | None = None
        self.picked = {"first": x.offsets[:-1], "last": x.offsets[1:] - 1}.get(self.pool_type)

    def forward(self, save: bool) -> Any:
        call, x = self.call, self.x
        rows = call.read("x", x)
        if self.picked is None:
            find_rows = save and self.pool_type in EXTREMA
            out, self.argmax = pool(call.device, rows, x.offsets, self.pool_type, self.pad_value, find_rows)
        else:
            out = copy_rows(call.device, rows, np.where(x.lengths, self.picked, -1), fill=self.pad_value)
        return LoDTensor(call.result(out), x.lod[:-1]) if len(x.lod) > 1 else call.result(out)

    def backward(self, grads: Mapping[str, Any]) -> Gradients:
        call, x = self.call, self.x
        d_out = call.read_grad(grads, (len(x.offsets) - 1, *x.data.shape[1:]))
        if self.picked is None:
            return {"x": call.result(spread(call.device, d_out, x.offsets, self.pool_type, self.argmax))}
        # Zeros, then from each picked row to the next: its gradient and more zeros.
        filled = np.flatnonzero(x.lengths)
        starts, offsets = np.append(-1, filled), np.concatenate([[0], self.picked[filled], x.offsets[-1:]])
        return {"x": call.result(copy_rows(call.device, d_out, starts, offsets, counts=np.ones_like(starts)))}
