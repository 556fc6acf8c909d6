"""Right kernels with backward passes of their own, by other algorithms than the definitions'.

They compute in float32 at the least, and round once. The planted faults are edits of this file.
"""

from collections.abc import Callable, Iterator
from functools import wraps
from itertools import pairwise
from typing import Any

import numpy as np

from lodcheck.reference import LoDTensor

dtypes = ("float32", "float64", "float16", "bfloat16")
TILE = 16


def kernel(body: Callable[..., Any]) -> Callable[..., Any]:
    """Widens the floats on their way in, and rounds them on their way out."""

    def converted(value: Any, dtype: Any) -> Any:
        if isinstance(value, dict):
            return {name: converted(each, dtype) for name, each in value.items()}
        if isinstance(value, LoDTensor):
            return value.with_data(converted(value.data, dtype))
        return value.astype(dtype, order="C") if is_float(value) else value

    def is_float(value: Any) -> bool:
        return isinstance(value, np.ndarray) and value.dtype.kind not in "iu"

    @wraps(body)
    def vjp(first: Any, **others: Any) -> Any:
        arrays = (
            value.data if isinstance(value, LoDTensor) else value for value in (first, *others.values())
        )
        dtype = next(array.dtype for array in arrays if is_float(array))
        working = np.float64 if dtype == np.float64 else np.float32
        outputs, backward = body(converted(first, working), **converted(others, working))

        def pullback(grads: dict[str, Any]) -> Any:
            zeros = {name: np.zeros_like(output) for name, output in outputs.items() if is_float(output)}
            return converted(backward(**zeros | converted(grads, working)), dtype)

        return converted(outputs, dtype), pullback

    return vjp


def spans(x: LoDTensor) -> list[slice]:
    return [slice(start, end) for start, end in pairwise(x.offsets.tolist())]


def owners(x: LoDTensor) -> Any:
    return np.repeat(np.arange(len(x.lengths)), x.lengths)


def positions(x: LoDTensor) -> Any:
    return np.arange(len(x.data)) - x.offsets[owners(x)]


def steps(x: LoDTensor) -> Iterator[tuple[Any, Any]]:
    """For each step, the sequences that are still running, and their rows."""
    lengths = x.lengths
    for t in range(lengths.max(initial=0)):
        running = np.flatnonzero(lengths > t)
        yield running, x.offsets[running] + t


def sums(index: Any, rows: Any, count: int) -> Any:
    """One by one, as atomic additions do."""
    total = np.zeros((count, *rows.shape[1:]), rows.dtype)
    np.add.at(total, index, rows)
    return total


@kernel
def sequence_norm_vjp(x: LoDTensor, gain: Any, shift: Any = None, *, epsilon: float = 1e-5) -> Any:
    owner, counts = owners(x), np.maximum(x.lengths, 1).astype(gain.dtype)[:, None]

    def mean(rows: Any) -> Any:
        return (sums(owner, rows, len(counts)) / counts)[owner]

    centred = x.data - mean(x.data)
    inverse = (mean(centred * centred) + epsilon) ** -0.5
    unit = centred * inverse

    def backward(out: Any) -> Any:
        d_unit = out * gain
        d_x = inverse * (d_unit - mean(d_unit) - unit * mean(d_unit * unit))
        return {"x": d_x, "gain": (out * unit).sum(axis=0), "shift": out.sum(axis=0)}

    return {"out": unit * gain + (0 if shift is None else shift)}, backward


@kernel
def rotary_vjp(x: LoDTensor, start: Any = None, *, base: float = 10000.0) -> Any:
    half, dtype = x.data.shape[-1] // 2, x.data.dtype
    place = positions(x) + (0 if start is None else start[owners(x)])
    frequencies = np.exp(np.arange(half, dtype=dtype) * dtype.type(-np.log(base) / half))
    angles = place.astype(dtype)[:, None, None] * frequencies

    def turned(rows: Any, sign: int) -> Any:
        swapped = np.concatenate([-rows[..., half:], rows[..., :half]], axis=-1)
        return rows * np.tile(np.cos(angles), 2) + swapped * np.tile(np.sin(sign * angles), 2)

    return {"out": turned(x.data, 1)}, lambda out: {"x": turned(out, -1)}


@kernel
def min_gru_vjp(gate: LoDTensor, candidate: LoDTensor, h0: Any = None) -> Any:
    z, target = 0.5 + 0.5 * np.tanh(gate.data / 2), candidate.data
    keep = 0.5 - 0.5 * np.tanh(gate.data / 2)
    h = np.zeros((len(gate.lengths), z.shape[1]), z.dtype) if h0 is None else h0.copy()
    before, after, schedule = np.empty_like(z), np.empty_like(z), list(steps(gate))
    for running, rows in schedule:
        before[rows] = h[running]
        after[rows] = h[running] = keep[rows] * h[running] + z[rows] * target[rows]

    def backward(hidden: Any, last_hidden: Any) -> Any:
        d_h, d_after = last_hidden, hidden
        for running, rows in reversed(schedule):
            d_after[rows] += d_h[running]
            d_h[running] = d_after[rows] * keep[rows]
        return {"gate": d_after * (target - before) * z * keep, "candidate": d_after * z, "h0": d_h}

    return {"hidden": after, "last_hidden": h}, backward


@kernel
def segment_logsumexp_vjp(x: LoDTensor) -> Any:
    result = np.full((len(x.lengths), x.data.shape[1]), -np.inf, x.data.dtype)
    for n, span in enumerate(spans(x)):
        peak, total = result[n], np.zeros_like(result[n])
        for first in range(span.start, span.stop, TILE):
            tile = x.data[first : min(first + TILE, span.stop)]
            higher = np.maximum(peak, tile.max(axis=0))
            origin = np.where(higher == -np.inf, 0, higher)
            peak, total = higher, total * np.exp(peak - origin) + np.exp(tile - origin).sum(axis=0)
        result[n] = peak + np.log(total)
    return {"out": result}, lambda out: {"x": out[owners(x)] * np.exp(x.data - result[owners(x)])}


@kernel
def weighted_bag_vjp(
    ids: LoDTensor, table: Any, weights: Any = None, *, mode: str = "sum", padding_id: int | None = None
) -> Any:
    used = np.flatnonzero(ids.data != padding_id)
    bag, chosen = owners(ids)[used], ids.data[used]
    count = np.bincount(bag, minlength=len(ids.lengths))
    share = (1 / np.maximum(count if mode == "mean" else count * 0, 1)).astype(table.dtype)[bag, None]
    factor = share if weights is None else share * weights.data[used, None]

    def backward(out: Any) -> Any:
        d_weights = np.zeros(len(ids.data), table.dtype)
        d_weights[used] = (out[bag] * share * table[chosen]).sum(axis=1)
        return {"table": sums(chosen, out[bag] * factor, len(table)), "weights": d_weights}

    return {"out": sums(bag, table[chosen] * factor, len(count)), "count": count}, backward


@kernel
def cross_attention_vjp(q: LoDTensor, k: LoDTensor, v: LoDTensor, *, causal: bool = False) -> Any:
    """In tiles of keys, with a running softmax. The backward pass works the weights out again."""
    scale, dtype = q.data.shape[1] ** -0.5, q.data.dtype
    result, log_total = np.zeros((len(q.data), v.data.shape[1]), dtype), np.zeros((len(q.data), 1), dtype)

    def tiles(queries: slice, keys: slice) -> Iterator[tuple[slice, Any]]:
        last_seen = np.arange(queries.start, queries.stop)[:, None] + keys.stop - queries.stop
        for first in range(keys.start, keys.stop, TILE):
            tile = slice(first, min(first + TILE, keys.stop))
            hidden = causal & (np.arange(tile.start, tile.stop) > last_seen)
            yield tile, np.where(hidden, -np.inf, (q.data[queries] * scale) @ k.data[tile].T)

    for queries, keys in zip(spans(q), spans(k), strict=True):
        peak, total = np.full_like(log_total[queries], -np.inf), np.zeros_like(log_total[queries])
        for tile, scores in tiles(queries, keys):
            higher = np.maximum(peak, scores.max(axis=1, keepdims=True))
            origin = np.where(higher == -np.inf, 0, higher)
            shrink, weights = np.exp(peak - origin), np.exp(scores - origin)
            result[queries] = result[queries] * shrink + weights @ v.data[tile]
            peak, total = higher, total * shrink + weights.sum(axis=1, keepdims=True)
        result[queries] = np.where(total == 0, 0, result[queries] / total)
        log_total[queries] = np.where(total == 0, np.inf, peak + np.log(total))

    def backward(out: Any) -> Any:
        d_q, d_k, d_v = (np.zeros_like(each.data) for each in (q, k, v))
        expected = (out * result).sum(axis=1, keepdims=True)
        for queries, keys in zip(spans(q), spans(k), strict=True):
            for tile, scores in tiles(queries, keys):
                weights = np.exp(scores - log_total[queries])
                d_scores = weights * (out[queries] @ v.data[tile].T - expected[queries]) * scale
                d_q[queries] += np.where(weights.any(axis=1, keepdims=True), d_scores @ k.data[tile], 0)
                d_k[tile], d_v[tile] = d_scores.T @ q.data[queries], weights.T @ out[queries]
        return {"q": d_q, "k": d_k, "v": d_v}

    return {"out": result}, backward


@kernel
def causal_conv_vjp(
    x: LoDTensor, weight: Any, bias: Any = None, state: Any = None, *, activation: str | None = None
) -> Any:
    """All sequences at once, each behind its state in one buffer."""
    past, count = len(weight) - 1, len(x.lengths)
    own = np.arange(len(x.data)) + past * (owners(x) + 1)
    heads = (x.offsets[:-1] + past * np.arange(count))[:, None] + np.arange(past)
    tails = heads + x.lengths[:, None]
    buffer = np.zeros((len(x.data) + past * count, x.data.shape[1]), weight.dtype)
    buffer[own], buffer[heads] = x.data, 0 if state is None else state
    total = np.zeros_like(x.data) + (0 if bias is None else bias)
    for lag in range(past + 1):
        total += buffer[own - lag] * weight[past - lag]
    gate = 1 / (1 + np.exp(-total))

    def backward(out: Any, last_state: Any) -> Any:
        d_total = out * gate * (1 + total * (1 - gate)) if activation else out
        d_buffer, d_weight = np.zeros_like(buffer), np.zeros_like(weight)
        d_buffer[tails] = last_state
        for lag in range(past + 1):
            d_buffer[own - lag] += d_total * weight[past - lag]
            d_weight[past - lag] = (d_total * buffer[own - lag]).sum(axis=0)
        return {"x": d_buffer[own], "weight": d_weight, "bias": d_total.sum(axis=0), "state": d_buffer[heads]}

    return {"out": total * gate if activation else total, "last_state": buffer[tails]}, backward


@kernel
def delta_rule_vjp(
    q: LoDTensor, k: LoDTensor, v: LoDTensor, beta: LoDTensor, log_decay: LoDTensor, s0: Any = None
) -> Any:
    """The output comes from the state before its update, as in chunked kernels."""
    norm = ((k.data**2).sum(axis=1, keepdims=True) + 1e-2) ** -0.5
    keys, decay, rate = k.data * norm, np.exp(log_decay.data)[:, None, None], beta.data[:, None]
    overlap, result, saved = (q.data * keys).sum(axis=1, keepdims=True), np.empty_like(v.data), []
    state = (
        np.zeros((len(q.lengths), keys.shape[1], v.data.shape[1]), keys.dtype) if s0 is None else s0.copy()
    )
    for running, rows in steps(q):
        faded = state[running] * decay[rows]
        miss = v.data[rows] - np.einsum("nk,nkv->nv", keys[rows], faded)
        result[rows] = np.einsum("nk,nkv->nv", q.data[rows], faded) + overlap[rows] * (rate[rows] * miss)
        state[running] = after = faded + keys[rows, :, None] * (rate[rows] * miss)[:, None]
        saved.append((running, rows, faded, miss, after))

    def backward(out: Any, last_state: Any) -> Any:
        d_q, d_keys, d_v, d_beta, d_log = (np.empty_like(each.data) for each in (q, k, v, beta, log_decay))
        for running, rows, faded, miss, after in reversed(saved):
            d_after = last_state[running] + q.data[rows, :, None] * out[rows, None]
            d_update = np.einsum("nk,nkv->nv", keys[rows], d_after)
            d_q[rows], d_v[rows] = np.einsum("nkv,nv->nk", after, out[rows]), rate[rows] * d_update
            d_keys[rows] = (d_after * (rate[rows] * miss)[:, None] - faded * d_v[rows, None]).sum(axis=2)
            d_faded = d_after - keys[rows, :, None] * d_v[rows, None]
            d_beta[rows], d_log[rows] = (d_update * miss).sum(axis=1), (d_faded * faded).sum(axis=(1, 2))
            last_state[running] = d_faded * decay[rows]
        d_k = norm * (d_keys - keys * (d_keys * keys).sum(axis=1, keepdims=True))
        return {"q": d_q, "k": d_k, "v": d_v, "beta": d_beta, "log_decay": d_log, "s0": last_state}

    return {"out": result, "last_state": state}, backward


def logsumexp(values: Any, axis: int) -> Any:
    peak = np.nan_to_num(values.max(axis, keepdims=True), neginf=0)
    return np.log(np.exp(values - peak).sum(axis)) + peak.squeeze(axis)


@kernel
def crf_log_partition_vjp(scores: LoDTensor, moves: Any) -> Any:
    """The forward-backward algorithm, with each step's values normalized."""
    forward, gains, schedule = (
        np.empty_like(scores.data),
        np.empty(len(scores.data), moves.dtype),
        list(steps(scores)),
    )
    for t, (_, rows) in enumerate(schedule):
        reached = scores.data[rows] + (logsumexp(forward[rows - 1, :, None] + moves, 1) if t else 0)
        gains[rows] = logsumexp(reached, 1)
        forward[rows] = reached - gains[rows, None]

    def backward(out: Any) -> Any:
        d_scores, d_moves = np.exp(forward) * out[owners(scores), None], np.zeros_like(moves)
        for _, rows in reversed(schedule[1:]):
            paths = forward[rows - 1, :, None] + moves
            flows = np.exp(paths - logsumexp(paths, 1)[:, None]) * d_scores[rows, None]
            d_scores[rows - 1] = flows.sum(axis=2)
            d_moves += flows.sum(axis=0)
        return {"scores": d_scores, "moves": d_moves}

    return {"out": sums(owners(scores), gains, len(scores.lengths))}, backward
