"""A kernel for the operator in scan.py. It takes one step in all sequences at once."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from lodcheck.reference import LoDTensor


def steps(x: LoDTensor) -> Iterator[tuple[Any, Any]]:
    """For each step, the sequences that are still running, and their rows."""
    lengths = x.lengths
    for t in range(lengths.max(initial=0)):
        running = np.flatnonzero(lengths > t)
        yield running, x.offsets[running] + t


def linear_scan_vjp(
    x: LoDTensor, log_decay: LoDTensor, gain: Any, h0: Any = None, *, squash: bool = False
) -> tuple[Any, Callable[..., Any]]:
    h = np.zeros((len(x.lengths), len(gain)), gain.dtype) if h0 is None else h0.copy()
    decay, before, states = np.exp(log_decay.data), np.empty_like(x.data), np.empty_like(x.data)
    for running, rows in steps(x):
        before[rows] = h[running]
        states[rows] = h[running] = decay[rows] * h[running] + gain * x.data[rows]
    hidden = np.tanh(states) if squash else states

    def pullback(grads: Mapping[str, Any]) -> dict[str, Any]:
        d_states = grads.get("hidden", np.zeros_like(states)) * (1 - hidden**2 if squash else 1)
        d_h = grads.get("last_hidden", np.zeros_like(h)).copy()
        for running, rows in reversed(list(steps(x))):
            d_states[rows] += d_h[running]
            d_h[running] = d_states[rows] * decay[rows]
        return {
            "x": d_states * gain,
            "log_decay": d_states * before * decay,
            "gain": (d_states * x.data).sum(axis=0),
            "h0": d_h,
        }

    return (x.with_data(hidden), h), pullback
