"""The operators that are not built in."""

from typing import Any

import numpy as np

from lodcheck.conformance import PerSequence, Rows, Shared, operator


@operator(inputs={"x": Rows("D"), "gain": Shared("D"), "shift": Shared("D")}, outputs={"out": Rows("D")})
def layer_norm(x: Any, gain: Any, shift: Any) -> Any:
    centred = x - x.mean(axis=1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(axis=1, keepdims=True) + 1e-5) * gain + shift


@operator(inputs={"x": Rows("D"), "gain": Shared("D")}, outputs={"out": Rows("D")})
def rms_norm(x: Any, gain: Any) -> Any:
    return x / np.sqrt((x**2).mean(axis=1, keepdims=True) + 1e-6) * gain


@operator(
    inputs={
        "x": Rows("H", "P"),
        "dt": Rows("H", within=(0, 2)),
        "rate": Shared("H", within=(-16, 0)),
        "b": Rows("S"),
        "c": Rows("S"),
        "h0": PerSequence("H", "P", "S"),
    },
    outputs={"out": Rows("H", "P"), "last_state": PerSequence("H", "P", "S")},
    sizes={"H": [1, 2, 3, 4]},
)
def mamba_scan(x: Any, dt: Any, rate: Any, b: Any, c: Any, h0: Any = None) -> Any:
    """Mamba-2's recurrence, with one group."""
    state, out = np.zeros((*x.shape[1:], b.shape[1])) if h0 is None else h0, np.zeros_like(x)
    for t in range(len(x)):
        state = np.exp(dt[t] * rate)[:, None, None] * state + (dt[t][:, None] * x[t])[..., None] * b[t]
        out[t] = state @ c[t]
    return out, state
