"""Plain PyTorch versions, in which every step rounds to the dtype."""

import math
from typing import Any

import torch


def _sees(queries: int, keys: int, causal: bool) -> Any:
    return torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries if causal else keys)


def _heads(q: Any, k: Any, v: Any, lengths: Any, keys_lengths: Any) -> Any:
    """Each sequence's queries, keys and values, with the heads first."""
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    sizes = (lengths.tolist(), keys_lengths.tolist(), keys_lengths.tolist())
    return zip(*(t.transpose(0, 1).split(n, 1) for t, n in zip((q, k, v), sizes, strict=True)), strict=True)


def sequence_attention(q: Any, k: Any, v: Any, lengths: Any, keys_lengths: Any, causal: bool = False) -> Any:
    outs = []
    for queries, keys, values in _heads(q, k, v, lengths, keys_lengths):
        sees = _sees(queries.shape[1], keys.shape[1], causal)
        seeing = sees.any(1, keepdim=True)
        scores = (queries @ keys.mT * q.shape[2] ** -0.5).masked_fill(~sees & seeing, -math.inf)
        outs.append((scores.softmax(-1) * seeing) @ values)
    return torch.cat(outs, 1).transpose(0, 1)


def prescaled_attention(q: Any, k: Any, v: Any, lengths: Any, keys_lengths: Any, causal: bool = False) -> Any:
    """As Triton kernels have it: q takes the scale and log2(e), and the weights are stored unnormalised."""
    outs, wide = [], torch.promote_types(q.dtype, torch.float32)
    scaled = q * (q.shape[2] ** -0.5 / math.log(2))
    for queries, keys, values in _heads(scaled, k, v, lengths, keys_lengths):
        sees = _sees(queries.shape[1], keys.shape[1], causal)
        seeing = sees.any(1, keepdim=True)
        scores = (queries.to(wide) @ keys.to(wide).mT).masked_fill(~sees & seeing, -math.inf)
        weights = torch.exp2(scores - scores.amax(-1, keepdim=True).detach()) if sees.numel() else scores
        total = weights.sum(-1, keepdim=True).clamp(min=0.5)
        outs.append((weights.to(q.dtype).to(wide) @ values.to(wide) / total * seeing).to(q.dtype))
    return torch.cat(outs, 1).transpose(0, 1)


def linear_attention(
    q: Any, k: Any, v: Any, offsets: Any, log_decay: Any = None, beta: Any = None, h0: Any = None
) -> Any:
    first = q.new_zeros(len(offsets) - 1, *q.shape[1:], v.shape[2]) if h0 is None else h0
    out, last = [v[:0]], []
    for state, start, end in zip(first, offsets[:-1].tolist(), offsets[1:].tolist(), strict=True):
        for t in range(start, end):
            if log_decay is not None:
                state = state * log_decay[t].exp().reshape(len(state), -1, 1)
            new = v[t] if beta is None else beta[t, :, None] * (v[t] - (k[t, :, None] @ state)[:, 0])
            state = state + k[t, :, :, None] * new[:, None]
            out.append((q[t, :, None] @ state).transpose(0, 1) * q.shape[2] ** -0.5)
        last.append(state)
    return torch.cat(out), torch.stack(last)


def sequence_causal_conv(
    x: Any, lengths: Any, weight: Any, bias: Any = None, history: Any = None, activation: str = "identity"
) -> Any:
    before = x.new_zeros(len(lengths), len(weight) - 1, x.shape[1]) if history is None else history
    outs, last = [], []
    for head, own in zip(before, x.split(lengths.tolist()), strict=True):
        rows = torch.cat([head, own])
        outs.append(sum(tap * rows[j : j + len(own)] for j, tap in enumerate(weight)))
        last.append(rows[len(own) :])
    out = torch.cat(outs) + (0 if bias is None else bias)
    return out * out.sigmoid() if activation == "silu" else out, torch.stack(last)


def grouped_matmul(x: Any, lengths: Any, weight: Any) -> Any:
    return torch.cat([rows @ own for rows, own in zip(x.split(lengths.tolist()), weight, strict=True)])


def fc(x: Any, weight: Any, bias: Any = None) -> Any:
    return x @ weight if bias is None else x @ weight + bias


def softmax(x: Any) -> Any:
    weights = (x - x.amax(-1, keepdim=True).detach()).exp()
    return weights / weights.sum(-1, keepdim=True)


def gelu(x: Any) -> Any:
    near = x.clamp(-20, 20)  # the formula alone gives NaN for -inf
    return torch.where(x > 20, x, 0.5 * near * (1 + torch.erf(near / math.sqrt(2))))


def layer_norm(x: Any, gain: Any, shift: Any) -> Any:
    centred = x - x.mean(1, keepdim=True)
    return centred / (centred.square().mean(1, keepdim=True) + 1e-5).sqrt() * gain + shift


def rms_norm(x: Any, gain: Any) -> Any:
    return x / (x.square().mean(1, keepdim=True) + 1e-6).sqrt() * gain


def mamba_scan(x: Any, offsets: Any, dt: Any, rate: Any, b: Any, c: Any, h0: Any = None) -> Any:
    first = x.new_zeros(len(offsets) - 1, *x.shape[1:], b.shape[1]) if h0 is None else h0
    out, last = [x[:0]], []
    for state, start, end in zip(first, offsets[:-1].tolist(), offsets[1:].tolist(), strict=True):
        for t in range(start, end):
            state = (dt[t] * rate).exp()[:, None, None] * state + (dt[t, :, None] * x[t])[..., None] * b[t]
            out.append((state @ c[t])[None])
        last.append(state)
    return torch.cat(out), torch.stack(last)
