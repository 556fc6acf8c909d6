"""Attention in tiles, with a running softmax. The backward pass works the weights out again from their logarithm."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lodcheck.backends.numpy_backend.calling import Gradients, Grads, Pullback, quiet
from lodcheck.reference.attention import Window, read_attention
from lodcheck.reference.lod_tensor import Array, LoDTensor, rows_of

QUERIES, KEYS = 128, 64  # rows of a tile
_NO_BOUND = 2**40


@dataclass(frozen=True)
class _Tile:
    queries: slice  # rows of the whole batch
    keys: slice
    hidden: Array | None  # None if every query sees every key


def _tiles(q_offsets: list[int], k_offsets: list[int], left: int, right: int) -> Iterator[_Tile]:
    """Only those in which some query sees some key."""
    for n in range(len(q_offsets) - 1):
        q_start, q_end, k_start, k_end = *q_offsets[n : n + 2], *k_offsets[n : n + 2]
        shift = k_end - q_end  # from a query's row to that of the key in its position
        for top in range(q_start, q_end, QUERIES):
            bottom = min(top + QUERIES, q_end)
            first, end = max(top + shift - left, k_start), min(bottom + shift + right, k_end)
            for start in range(first, end, KEYS):
                stop, hidden = min(start + KEYS, end), None
                if start < bottom - 1 + shift - left or stop - 1 > top + shift + right:
                    ahead = np.arange(start, stop) - np.arange(top + shift, bottom + shift)[:, None]
                    hidden = (ahead < -left) | (ahead > right)
                yield _Tile(slice(top, bottom), slice(start, stop), hidden)


@quiet
def sequence_attention_vjp(
    q: LoDTensor,
    k: LoDTensor,
    v: LoDTensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: Window | None = None,
    softcap: float | None = None,
    sinks: Any = None,
    lse: Any = None,
) -> tuple[Any, Pullback]:
    """`lse` is a buffer of Tq x H for that output, if it is wanted."""
    call, factor, window, cap = read_attention(q, k, v, causal, scale, window, softcap, sinks)
    left, right = (_NO_BOUND if bound is None else bound for bound in window or (None, None))
    tiles = list(_tiles(q.offsets.tolist(), k.offsets.tolist(), left, 0 if causal else right))
    groups, shape = k.data.shape[1], call.forms["out"].shape
    queries, keys, values = (_by_head(call[name].data, groups) for name in "qkv")

    def scores_of(tile: _Tile) -> tuple[Array, Array]:
        """Before and after the mask."""
        scores = queries[:, :, tile.queries] @ keys[:, :, tile.keys].mT * factor
        if cap is not None:
            scores = cap * np.tanh(scores / cap)
        return scores, scores if tile.hidden is None else np.where(tile.hidden, -np.inf, scores)

    out = np.zeros((*queries.shape[:3], shape[2]), queries.dtype)
    peak = np.full((*queries.shape[:3], 1), -np.inf, queries.dtype)
    total = np.zeros_like(peak)
    if sinks is not None:  # a first key, whose value is 0
        sink = call["sinks"].reshape(*peak.shape[:2], 1, 1).copy()
        peak[...], total[...] = sink, 1
    for tile in tiles:
        rows, (_, scores) = np.s_[:, :, tile.queries], scores_of(tile)
        highest = np.maximum(peak[rows], scores.max(axis=-1, keepdims=True))
        origin = np.where(np.isneginf(highest), 0, highest)
        weights, faded = np.exp(scores - origin), np.exp(peak[rows] - origin)
        total[rows] = faded * total[rows] + weights.sum(axis=-1, keepdims=True)
        out[rows] = faded * out[rows] + weights @ values[:, :, tile.keys]
        peak[rows] = highest
    blind = total == 0
    out /= np.where(blind, 1, total)
    logarithm = np.where(blind, np.inf, peak + np.log(total))
    if lse is not None:
        rows_of(lse)[...] = _by_row(np.where(blind, -np.inf, logarithm))[..., 0]

    @quiet
    def pullback(grads: Grads) -> Gradients:
        upstream = call.upstream(grads)
        d_out = _by_head(upstream["out"].data, groups)
        expected = (d_out * out).sum(axis=-1, keepdims=True)
        expected -= _by_head(upstream["lse"].data[..., None], groups)
        d_q, d_k, d_v = map(np.zeros_like, (queries, keys, values))
        for tile in tiles:
            rows, columns = np.s_[:, :, tile.queries], np.s_[:, :, tile.keys]
            scores, masked = scores_of(tile)
            weights = np.exp(masked - logarithm[rows])
            d_scores = weights * (d_out[rows] @ values[columns].mT - expected[rows]) * factor
            if cap is not None:
                d_scores *= 1 - (scores / cap) ** 2
            d_q[rows] += d_scores @ keys[columns]
            d_k[columns] += (d_scores.mT @ queries[rows]).sum(axis=1, keepdims=True)
            d_v[columns] += (weights.mT @ d_out[rows]).sum(axis=1, keepdims=True)
        d = {"q": _by_row(d_q), "k": _by_row(d_k), "v": _by_row(d_v)}
        if sinks is not None:
            d["sinks"] = -(np.exp(sink - logarithm) * expected).sum(axis=2).ravel()
        return call.gradients(d)

    return q.with_data(call.rounded(_by_row(out))), pullback


def _by_head(rows: Array, groups: int) -> Array:
    """A copy, from T x H x size to G x H/G x T x size."""
    count, heads, size = rows.shape
    return rows.reshape(count, groups, heads // groups, size).transpose(1, 2, 0, 3).copy()


def _by_row(heads: Array) -> Array:
    groups, each, count, size = heads.shape
    return heads.transpose(2, 0, 1, 3).copy().reshape(count, groups * each, size)
