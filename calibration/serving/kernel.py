"""Serving kernels in numpy: paged attention that writes into a buffer, and a convolution on a pool of states."""

from typing import Any

import numpy as np

batches = "flat"
dtypes = ("float32", "float64", "float16", "bfloat16")
pages = {"sequence_attention": ["k", "v"]}
pools = {"sequence_causal_conv": {"history": "last_history"}}
padding_slot = -1
batch_invariant = True
supports = {"sequence_causal_conv": {"dilation": [1]}}


def _wide(array: Any) -> Any:
    return array.astype(np.float64 if array.dtype == np.float64 else np.float32)


def _rows(cache: Any, own_pages: Any, positions: Any) -> Any:
    page_size = cache.shape[1]
    return _wide(cache[own_pages[positions // page_size], positions % page_size])


def sequence_attention(
    q: Any,
    k: Any,
    v: Any,
    offsets: Any,
    block_table: Any,
    keys_lengths: Any,
    causal: bool,
    window: Any,
    out: Any,
) -> None:
    heads = np.arange(q.shape[1]) // (q.shape[1] // k.shape[2])
    left, right = (2**40 if bound is None else bound for bound in window or (None, None))
    for n, length in enumerate(keys_lengths.tolist()):
        start, end = offsets[n : n + 2].tolist()
        first = max(length - (end - start) - left, 0)
        positions = np.arange(first, length)
        keys, values = (_rows(cache, block_table[n], positions)[:, heads] for cache in (k, v))
        ahead = positions - np.arange(length - (end - start), length)[:, None]
        seen = (-left <= ahead) & (ahead <= (0 if causal else right))
        scores = _wide(q[start:end]).transpose(1, 0, 2) @ keys.transpose(1, 2, 0) * q.shape[2] ** -0.5
        scores = np.where(seen, scores, -np.inf)
        peak = scores.max(axis=-1, keepdims=True, initial=-np.inf)
        weights = np.exp(scores - np.where(np.isneginf(peak), 0, peak))
        total = weights.sum(axis=-1, keepdims=True)
        result = weights / np.where(total == 0, 1, total) @ values.transpose(1, 0, 2)
        out[start:end] = result.transpose(1, 0, 2)


def sequence_causal_conv(x: Any, weight: Any, history: Any, offsets: Any, slots: Any, has_state: Any) -> Any:
    out = np.zeros_like(x)
    for n, slot in enumerate(slots.tolist()):
        if slot == padding_slot:
            continue
        start, end = offsets[n : n + 2].tolist()
        before = history[slot] if has_state[n] else np.zeros_like(history[slot])
        rows = np.concatenate([before, x[start:end]])
        out[start:end] = sum(_wide(rows[w : w + end - start]) * _wide(weight[w]) for w in range(len(weight)))
        history[slot] = rows[end - start :]
    return out
