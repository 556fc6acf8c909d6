"""Right kernels from PyTorch's own operations, each of which rounds to the dtype. Autograd gives the gradients."""

from itertools import islice
from typing import Any

import torch
from torch.nn import functional

from lodcheck.backends.torch_backend import wrap


def owners(lengths: Any) -> Any:
    return torch.repeat_interleave(torch.arange(len(lengths)), lengths)


def sequence_norm(x: Any, lengths: Any, gain: Any, shift: Any = None, *, epsilon: float = 1e-5) -> Any:
    parts = [
        functional.layer_norm(rows.T, (len(rows),), eps=epsilon).T if len(rows) else rows
        for rows in x.split(lengths.tolist())
    ]
    return torch.cat(parts) * gain + (0 if shift is None else shift)


def rotary(x: Any, offsets: Any, start: Any = None, *, base: float = 10000.0) -> Any:
    half, wide, owner = x.shape[-1] // 2, torch.promote_types(x.dtype, torch.float32), owners(offsets.diff())
    positions = torch.arange(len(x)) - offsets[owner] + (0 if start is None else start[owner])
    angles = torch.outer(positions.to(wide), 1 / base ** (torch.arange(half, dtype=wide) / half))[:, None]
    cos, sin, (a, b) = angles.cos().to(x.dtype), angles.sin().to(x.dtype), x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)


def min_gru(gate: Any, lengths: Any, candidate: Any, h0: Any = None) -> Any:
    z, sizes = torch.sigmoid(gate), lengths.tolist()
    first = gate.new_zeros(len(sizes), gate.shape[1]) if h0 is None else h0
    hidden, last = [gate[:0]], []
    for h, keeps, news in zip(first, (1 - z).split(sizes), (z * candidate).split(sizes), strict=True):
        for keep, new in zip(keeps, news, strict=True):
            h = torch.addcmul(new, keep, h)
            hidden.append(h[None])
        last.append(h)
    return torch.cat(hidden), torch.stack(last)


def segment_logsumexp(x: Any, lengths: Any) -> Any:
    return torch.stack([torch.logsumexp(rows, 0) for rows in x.split(lengths.tolist())])


def weighted_bag(
    ids: Any,
    lengths: Any,
    table: Any,
    weights: Any = None,
    *,
    mode: str = "sum",
    padding_id: int | None = None,
) -> Any:
    kept = ids != (-1 if padding_id is None else padding_id)
    count = torch.bincount(owners(lengths)[kept], minlength=len(lengths))
    # Gathered in float32: the gradient of a 16-bit table would be added up in 16 bits.
    rows = table.to(torch.promote_types(table.dtype, torch.float32))[ids[kept]].to(table.dtype)
    rows = rows if weights is None else rows * weights[kept, None]
    total = torch.stack([bag.sum(0) for bag in rows.split(count.tolist())])
    return total / count.clamp(min=1)[:, None] if mode == "mean" else total, count


def cross_attention(q: Any, lengths: Any, keys_lengths: Any, k: Any, v: Any, *, causal: bool = False) -> Any:
    parts, sizes = [], keys_lengths.tolist()
    for queries, keys, values in zip(q.split(lengths.tolist()), k.split(sizes), v.split(sizes), strict=True):
        seen = torch.ones(len(queries), len(keys), dtype=torch.bool)
        mask = seen.tril(len(keys) - len(queries)) if causal else None
        if len(queries) and len(keys):
            parts.append(functional.scaled_dot_product_attention(queries, keys, values, mask))
        else:
            parts.append(queries @ keys.T @ values)
    return torch.cat(parts)


def causal_conv(
    x: Any, lengths: Any, weight: Any, bias: Any = None, state: Any = None, *, activation: str | None = None
) -> Any:
    before = x.new_zeros(len(lengths), len(weight) - 1, x.shape[1]) if state is None else state
    parts, last = [x[:0]], []
    for head, own in zip(before, x.split(lengths.tolist()), strict=True):
        rows = torch.cat([head, own])
        last.append(rows[len(own) :])
        if len(own):
            parts.append(torch.einsum("tdw,wd->td", rows.unfold(0, len(weight), 1), weight))
    out = torch.cat(parts) + (0 if bias is None else bias)
    return functional.silu(out) if activation else out, torch.stack(last)


def delta_rule(q: Any, lengths: Any, k: Any, v: Any, beta: Any, log_decay: Any, s0: Any = None) -> Any:
    # In float16 the gradient of rsqrt, which holds its cube, leaves the range for keys of about 40.
    wide = k.to(torch.promote_types(k.dtype, torch.float32))
    keys = (wide * torch.rsqrt(wide.square().sum(1, keepdim=True) + 1e-2)).to(k.dtype)
    rows = zip(q, keys, v, beta, log_decay.exp(), strict=True)
    out, last = [v[:0]], []
    first = q.new_zeros(len(lengths), q.shape[1], v.shape[1]) if s0 is None else s0
    for state, length in zip(first, lengths.tolist(), strict=True):
        for query, key, value, rate, decay in islice(rows, length):
            state = torch.addr(decay * state, rate * key, value - decay * (key @ state))
            out.append(query[None] @ state)
        last.append(state)
    return torch.cat(out), torch.stack(last)


def crf_log_partition(scores: Any, lengths: Any, moves: Any) -> Any:
    # 16 bits round a log-sum of some hundreds by 0.1 to 1. That scales the gradient at every step, and compounds.
    wide = torch.promote_types(scores.dtype, torch.float32)
    return crf_in_the_dtype(scores.to(wide), lengths, moves.to(wide)).to(scores.dtype)


def crf_in_the_dtype(scores: Any, lengths: Any, moves: Any) -> Any:
    totals = []
    for rows in scores.split(lengths.tolist()):
        forward = rows[0] if len(rows) else rows.sum()[None]
        for row in rows[1:]:
            forward = torch.logsumexp(forward[:, None] + moves, 0) + row
        totals.append(torch.logsumexp(forward, 0))
    return torch.stack(totals)


backend = wrap(
    dtypes=("float32", "float64", "float16", "bfloat16"),
    sequence_norm=sequence_norm,
    rotary=rotary,
    min_gru=min_gru,
    segment_logsumexp=segment_logsumexp,
    weighted_bag=weighted_bag,
    cross_attention=cross_attention,
    causal_conv=causal_conv,
    delta_rule=delta_rule,
    crf_log_partition=crf_log_partition,
)
