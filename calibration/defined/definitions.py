"""The definitions."""

from typing import Any

import numpy as np
import torch

from lodcheck.conformance import PerSequence, Rows, Shared, operator


@operator(
    inputs={"x": Rows("D"), "gain": Shared("D"), "shift": Shared("D")},
    outputs={"out": Rows("D")},
    attributes={"epsilon": [1e-5, 1e-2]},
)
def sequence_norm(x: Any, gain: Any, shift: Any = None, *, epsilon: float = 1e-5) -> Any:
    """Each column, to mean 0 and variance 1 over the sequence."""
    if not len(x):
        return x
    centred = x - x.mean(axis=0)
    out = centred / np.sqrt((centred**2).mean(axis=0) + epsilon) * gain
    return out if shift is None else out + shift


@operator(
    inputs={"x": Rows("H", "2*D"), "start": PerSequence(within=(0, 500), integer=True)},
    outputs={"out": Rows("H", "2*D")},
    attributes={"base": [10000.0, 100.0]},
    sizes={"H": range(1, 9)},
)
def rotary(x: Any, start: Any = None, *, base: float = 10000.0) -> Any:
    """Positions restart in each sequence."""
    half = x.shape[-1] // 2
    positions = np.arange(len(x)) + (0 if start is None else start)
    angles = positions[:, None, None] * base ** (-np.arange(half) / half)
    a, b, cos, sin = x[..., :half], x[..., half:], np.cos(angles), np.sin(angles)
    return np.concatenate([a * cos - b * sin, a * sin + b * cos], axis=-1)


@operator(
    inputs={"gate": Rows("D"), "candidate": Rows("D"), "h0": PerSequence("D")},
    outputs={"hidden": Rows("D"), "last_hidden": PerSequence("D")},
)
def min_gru(gate: Any, candidate: Any, h0: Any = None) -> Any:
    z, hidden = 1 / (1 + np.exp(-gate)), np.zeros_like(gate)
    h = np.zeros(gate.shape[1]) if h0 is None else h0
    for t in range(len(gate)):
        hidden[t] = h = (1 - z[t]) * h + z[t] * candidate[t]
    return hidden, h


@operator(inputs={"x": Rows("D")}, outputs={"out": PerSequence("D")})
def segment_logsumexp(x: Any) -> Any:
    if not len(x):
        return np.full(x.shape[1], -np.inf)
    peak = x.max(axis=0)
    return peak + np.log(np.exp(x - peak).sum(axis=0))


@operator(
    inputs={
        "ids": Rows(within=(0, "V-1"), integer=True),
        "table": Shared("V", "D"),
        "weights": Rows(),
    },
    outputs={"out": PerSequence("D"), "count": PerSequence(integer=True)},
    attributes={"mode": ["sum", "mean"], "padding_id": [None, 0]},
)
def weighted_bag(
    ids: Any, table: Any, weights: Any = None, *, mode: str = "sum", padding_id: int | None = None
) -> Any:
    kept = np.ones(len(ids), bool) if padding_id is None else ids != padding_id
    rows = table[ids] if weights is None else table[ids] * weights[:, None]
    total, count = rows[kept].sum(axis=0), kept.sum()
    return total / max(int(count), 1) if mode == "mean" else total, count


@operator(
    inputs={"q": Rows("K"), "k": Rows("K", lod="keys"), "v": Rows("V", lod="keys")},
    outputs={"out": Rows("V")},
    attributes={"causal": [False, True]},
)
def cross_attention(q: Any, k: Any, v: Any, *, causal: bool = False) -> Any:
    """The last query sees the last key. A query that sees none gives zeros."""
    blind = len(q) if not len(k) else max(len(q) - len(k), 0) if causal else 0
    zeros = np.zeros((blind, v.shape[1]))
    if blind == len(q):
        return zeros
    scores = q[blind:] @ k.T / np.sqrt(q.shape[1])
    if causal:
        scores = np.where(np.tri(len(scores), len(k), len(k) - len(scores), dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.concatenate([zeros, weights / weights.sum(axis=1, keepdims=True) @ v])


@operator(
    inputs={
        "x": Rows("D"),
        "weight": Shared("W", "D"),
        "bias": Shared("D"),
        "state": PerSequence("W-1", "D"),
    },
    outputs={"out": Rows("D"), "last_state": PerSequence("W-1", "D")},
    attributes={"activation": [None, "silu"]},
    sizes={"W": range(1, 5)},
    library="torch",
)
def causal_conv(
    x: Any, weight: Any, bias: Any = None, state: Any = None, *, activation: str | None = None
) -> Any:
    """`state` holds the rows before the sequence."""
    rows = torch.cat([x.new_zeros(len(weight) - 1, x.shape[1]) if state is None else state, x])
    out = sum(weight[w] * rows[w : w + len(x)] for w in range(len(weight))) + (0 if bias is None else bias)
    return torch.nn.functional.silu(out) if activation else out, rows[len(x) :]


@operator(
    inputs={
        "q": Rows("K"),
        "k": Rows("K"),
        "v": Rows("V"),
        "beta": Rows(within=(0, 1)),
        "log_decay": Rows(within=(-4, 0)),
        "s0": PerSequence("K", "V"),
    },
    outputs={"out": Rows("V"), "last_state": PerSequence("K", "V")},
)
def delta_rule(q: Any, k: Any, v: Any, beta: Any, log_decay: Any, s0: Any = None) -> Any:
    state = np.zeros((q.shape[1], v.shape[1])) if s0 is None else s0
    keys, out = k / np.sqrt((k * k).sum(axis=1, keepdims=True) + 1e-2), np.zeros_like(v)
    for t in range(len(q)):
        state = np.exp(log_decay[t]) * state
        state = state + beta[t] * np.outer(keys[t], v[t] - keys[t] @ state)
        out[t] = q[t] @ state
    return out, state


@operator(inputs={"scores": Rows("C"), "moves": Shared("C", "C")}, outputs={"out": PerSequence()})
def crf_log_partition(scores: Any, moves: Any) -> Any:
    """The log of the sum, over all ways to label the rows, of exp(their scores plus those of the moves)."""
    if not len(scores):
        return np.zeros(())
    forward = scores[0]
    for row in scores[1:]:
        paths = forward[:, None] + moves
        peak = paths.max(axis=0)
        forward = row + peak + np.log(np.exp(paths - peak).sum(axis=0))
    return forward.max() + np.log(np.exp(forward - forward.max()).sum())
