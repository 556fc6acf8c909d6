"""Operators of different characters: a definition in each library, and right and slightly wrong kernels."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from lodcheck import reference as ops


class Specimen(NamedTuple):
    inputs: Callable  # of a function that draws normal values, the length and the width
    numpy: Callable
    torch: Callable  # a definition, and also a right kernel
    other: Callable  # a right kernel that rounds differently
    wrong: Callable


def gate_by_tanh(g, x):
    return (1 - (0.5 * torch.tanh(0.5 * g) + 0.5)) * x


def attention(q, k, v):
    scores = np.einsum("id,jd->ij", q, k) / np.sqrt(q.shape[1])
    scores = np.where(np.tri(len(q), dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(1, keepdims=True, initial=-np.inf))
    return weights / weights.sum(1, keepdims=True) @ v


def torch_attention(q, k, v, scale=1.0):
    scores = q @ k.T * (scale / q.shape[1] ** 0.5)
    return scores.masked_fill(torch.ones_like(scores).tril() == 0, -torch.inf).softmax(1) @ v


def fused_attention(q, k, v):
    return functional.scaled_dot_product_attention(
        q[None, None], k[None, None], v[None, None], is_causal=True
    )[0, 0]


def scan(x, log_decay, gain):
    h, out = np.zeros_like(gain), np.zeros(x.shape)
    for t in range(len(x)):
        h = np.exp(log_decay[t]) * h + gain * x[t]
        out[t] = np.tanh(h)
    return out, h


def torch_scan(x, log_decay, gain, decay=1.0):
    h, rows = torch.zeros_like(gain), []
    for x_t, g_t in zip(x, log_decay, strict=True):
        h = torch.exp(g_t * decay) * h + gain * x_t
        rows.append(torch.tanh(h))
    return torch.stack(rows), h


def doubling(a, b):
    """h[t] = a[t] * h[t - 1] + b[t], as a parallel scan."""
    stride = 1
    while stride < len(a):
        b = torch.cat([b[:stride], a[stride:] * b[:-stride] + b[stride:]])
        a = torch.cat([a[:stride], a[stride:] * a[:-stride]])
        stride *= 2
    return b + 0 * a


def parallel_scan(x, log_decay, gain):
    h = doubling(log_decay.exp(), gain * x)
    return h.tanh(), h[-1]


def norm(x, gain, bias):
    return (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-3) * gain + bias


def torch_norm(x, gain, bias):
    return functional.layer_norm(x.T, (len(x),), eps=1e-3).T * gain + bias


def norm_in_steps(x, gain, bias, extra=0):
    centred = x - x.mean(0)
    return centred * torch.rsqrt((centred * centred).sum(0) / (len(x) + extra) + 1e-3) * gain + bias


def min_gru(x, w_gate, w_state):
    z, candidates = ops.sigmoid(ops.fc(x, w_gate)), x @ w_state
    h, rows = np.zeros(x.shape[1]), []
    for z_t, c_t in zip(z, candidates, strict=True):
        h = (1 - z_t) * h + z_t * c_t
        rows.append(h)
    return np.array(rows)


def torch_min_gru(x, w_gate, w_state, shift=0.0):
    z, candidates = torch.sigmoid(x @ w_gate + shift), x @ w_state
    h, rows = x.new_zeros(x.shape[1]), []
    for z_t, c_t in zip(z, candidates, strict=True):
        h = torch.lerp(h, c_t, z_t)
        rows.append(h)
    return torch.stack(rows)


def parallel_min_gru(x, w_gate, w_state):
    return doubling(torch.sigmoid(-(x @ w_gate)), torch.sigmoid(x @ w_gate) * (x @ w_state))


def log_sum_exp(x):
    top = x.max(0)
    return top + np.log(np.exp(x - top).sum(0))


def log_sum_exp_in_steps(x, extra=0.0):
    top = x.detach().amax(0)
    return top + ((x - top).exp().sum(0) + extra).log()


def rotary(x):
    half = x.shape[1] // 2
    angles = np.arange(len(x))[:, None] * 10000.0 ** (-np.arange(half) / half)
    a, b = x[:, :half], x[:, half:]
    return np.concatenate(
        [a * np.cos(angles) - b * np.sin(angles), a * np.sin(angles) + b * np.cos(angles)], 1
    )


def torch_rotary(x, base=10000.0, by_exp=False):
    half, wide = x.shape[1] // 2, torch.promote_types(x.dtype, torch.float32)
    steps = torch.arange(half, dtype=wide) / half
    angles = torch.outer(
        torch.arange(len(x), dtype=wide), (-steps * np.log(base)).exp() if by_exp else 1 / base**steps
    )
    (a, b), cos, sin = x.chunk(2, 1), angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], 1)


def hinge(x, y, w):
    return np.abs(x @ w - y).max(0), np.maximum(1 - x * y, 0)


def torch_hinge(x, y, w, margin=1.0):
    return (x @ w - y).abs().amax(0), torch.relu(margin - x * y)


def other_hinge(x, y, w):
    gap = torch.addmm(-y, x, w)
    return torch.maximum(gap, -gap).max(0).values, (1 - x * y).clamp(min=0)


SPECIMENS = {
    "gate": Specimen(
        lambda draw, n, d: {"g": 4 * draw(n, d), "x": draw(n, d)},
        lambda g, x: (1 - 1 / (1 + np.exp(-g))) * x,
        lambda g, x: (1 - torch.sigmoid(g)) * x,
        gate_by_tanh,
        lambda g, x: (1 - torch.sigmoid(1.05 * g)) * x,
    ),
    "attention": Specimen(
        lambda draw, n, d: {name: draw(n, d) for name in "qkv"},
        attention,
        torch_attention,
        fused_attention,
        partial(torch_attention, scale=1.05),
    ),
    "scan": Specimen(
        lambda draw, n, d: {"x": draw(n, d), "log_decay": -(draw(n, d) ** 2) / 4, "gain": draw(d)},
        scan,
        torch_scan,
        parallel_scan,
        partial(torch_scan, decay=1.05),
    ),
    "norm": Specimen(
        lambda draw, n, d: {"x": draw(n, d) + 1, "gain": draw(d), "bias": draw(d)},
        norm,
        torch_norm,
        norm_in_steps,
        partial(norm_in_steps, extra=1),
    ),
    "min_gru": Specimen(
        lambda draw, n, d: {"x": draw(n, d), "w_gate": draw(d, d) / d**0.5, "w_state": draw(d, d) / d**0.5},
        min_gru,
        torch_min_gru,
        parallel_min_gru,
        partial(torch_min_gru, shift=0.1),
    ),
    "logsumexp": Specimen(
        lambda draw, n, d: {"x": 3 * draw(n, d)},
        log_sum_exp,
        lambda x: torch.logsumexp(x, 0),
        log_sum_exp_in_steps,
        partial(log_sum_exp_in_steps, extra=0.1),
    ),
    "rotary": Specimen(
        lambda draw, n, d: {"x": draw(n, 2 * d + 2)},
        rotary,
        torch_rotary,
        partial(torch_rotary, by_exp=True),
        partial(torch_rotary, base=9000.0),
    ),
    "hinge": Specimen(
        lambda draw, n, d: {"x": draw(n, d), "y": draw(n, d), "w": draw(d, d) / d**0.5},
        hinge,
        torch_hinge,
        other_hinge,
        partial(torch_hinge, margin=1.1),
    ),
}


def inputs_for(name, length, width, seed, scale=1.0):
    random = np.random.default_rng(seed)
    return SPECIMENS[name].inputs(lambda *shape: scale * random.standard_normal(shape), length, width)
