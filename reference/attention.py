"""Softmax attention within each sequence."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from lodcheck.reference.arguments import check_flag, read_integer, read_number
from lodcheck.reference.declared import Call, each_sequence
from lodcheck.reference.lod_tensor import Array, LoDTensor
from lodcheck.reference.signature import Rows, Shared, signed

Window = tuple[int | None, int | None]
INPUTS = {
    "q": Rows("G*R", "K"),
    "k": Rows("G", "K", lod="keys"),
    "v": Rows("G", "V", lod="keys"),
    "sinks": Shared("G*R").but(opt_in=True),
}
OUTPUTS = {"out": Rows("G*R", "V"), "lse": Rows("G*R").but(derived=True, opt_in=True)}


@signed(INPUTS, OUTPUTS)
def sequence_attention(
    q: LoDTensor,
    k: LoDTensor,
    v: LoDTensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: Window | None = None,
    softcap: float | None = None,
    sinks: Any = None,
) -> Any:
    """Each query's mean of its sequence's values, weighted by the softmax of its scores. It has the LoD of `q`.

    Sequences are aligned at their ends: query i stands at the key position p = i + Lk - Lq. A query that sees no
    key gives zeros.

    Args:
        q: Tq x H x K. H is G * R, and query head h reads key head h // R.
        k, v: Tk x G x K and Tk x G x V, with the same lengths, which may differ from those of `q`.
        causal: See only the keys up to p.
        scale: The factor on `q @ k`; by default 1 / sqrt(K).
        window: (left, right): see only the keys from p - left to p + right. None on a side is no bound.
        softcap: c turns a score s into c * tanh(s / c).
        sinks: One more score for each head, which takes part in the softmax and has no value.

    >>> q, v = LoDTensor(np.zeros((2, 1, 1)), [[0, 2]]), LoDTensor([[[1.0]], [[3.0]]], [[0, 2]])
    >>> sequence_attention(q, q, v, causal=True).data.ravel()
    array([1., 2.])
    """
    return attention_with_lse(
        q, k, v, causal=causal, scale=scale, window=window, softcap=softcap, sinks=sinks
    )[0]


def attention_with_lse(
    q: LoDTensor,
    k: LoDTensor,
    v: LoDTensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: Window | None = None,
    softcap: float | None = None,
    sinks: Any = None,
) -> tuple[Any, Any]:
    """`sequence_attention`, and `lse` (Tq x H): the natural logarithm of each query's sum of exponentials.

    That includes the sink, and is -inf for a query that sees nothing.
    """
    call, scale, window, softcap = read_attention(q, k, v, causal, scale, window, softcap, sinks)
    out, lse = call.zeros("out"), call.zeros("lse")
    for q_n, k_n, v_n, out_n, lse_n in each_sequence(call["q"], call["k"], call["v"], out, lse):
        mask = visible(len(q_n), len(k_n), causal, window)
        out_n[...], lse_n[...] = attend(q_n, k_n, v_n, mask, scale, softcap, call["sinks"])
    return call.rounded(out), call.rounded(lse)


def sequence_attention_grad(
    grads: Mapping[str, Any],
    q: LoDTensor,
    k: LoDTensor,
    v: LoDTensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: Window | None = None,
    softcap: float | None = None,
    sinks: Any = None,
) -> dict[str, Array]:
    """The gradients of `sequence_attention`. `grads` may also have one for the `lse` of `attention_with_lse`."""
    call, scale, window, softcap = read_attention(q, k, v, causal, scale, window, softcap, sinks)
    d, upstream = {name: call.zeros(name) for name in "qkv"}, call.upstream(grads)
    tensors = call["q"], call["k"], call["v"], upstream["out"], upstream["lse"], *d.values()
    d["sinks"] = call.precision.zeros(call.forms["lse"].shape[1:])
    for q_n, k_n, v_n, d_out, d_lse, d_q, d_k, d_v in each_sequence(*tensors):
        mask = visible(len(q_n), len(k_n), causal, window)
        seeing = mask.any(axis=1)
        d["sinks"] += d_lse[~seeing].sum(axis=0)
        if not seeing.any():
            continue
        queries, d_out, d_lse = (_by_key_head(rows[seeing], k_n) for rows in (q_n, d_out, d_lse[..., None]))
        keys, values = _by_key_head(k_n, k_n), _by_key_head(v_n, k_n)
        scores = _scores(queries, keys, scale, softcap)
        (weights, lse), d_weights = _softmax(scores, mask[seeing], call["sinks"]), d_out @ values.mT
        common = (weights * d_weights).sum(axis=-1, keepdims=True) - d_lse
        d_scores = scale * weights * (d_weights - common)
        if sinks is not None:
            d["sinks"] -= (
                (np.exp(call["sinks"].reshape(*lse.shape[:2], 1, 1) - lse) * common).sum(axis=2).ravel()
            )
        if softcap is not None:
            d_scores = d_scores * (1 - (scores / softcap) ** 2)
        d_q[seeing] = _by_row(d_scores @ keys)
        d_k[...] = _by_row((d_scores.mT @ queries).sum(axis=1, keepdims=True))
        d_v[...] = _by_row((weights.mT @ d_out).sum(axis=1, keepdims=True))
    return call.gradients(d)


def visible(queries: int, keys: int, causal: bool, window: Window | None) -> Array:
    """Which keys each query sees."""
    ahead = np.arange(keys) - np.arange(keys - queries, keys)[:, None]
    left, right = (math.inf if bound is None else bound for bound in window or (None, None))
    return (-left <= ahead) & (ahead <= (0 if causal else right))


def attend(
    q: Any, k: Any, v: Any, mask: Array, scale: float, softcap: float | None, sinks: Any
) -> tuple[Any, Any]:
    """One sequence: out and lse."""
    lowest = np.full((1, q.shape[1]), -np.inf, q.dtype) if sinks is None else sinks[None]
    blind = np.zeros((1, q.shape[1], v.shape[2]), q.dtype), lowest
    if not (seeing := mask.any(axis=1)).any():
        return blind[0][np.zeros(len(q), int)], blind[1][np.zeros(len(q), int)]
    scores = _scores(_by_key_head(q[seeing], k), _by_key_head(k, k), scale, softcap)
    weights, lse = _softmax(scores, mask[seeing], sinks)
    out, lse = _by_row(weights @ _by_key_head(v, k)), _by_row(lse)[..., 0]
    if seeing.all():
        return out, lse
    places = seeing.cumsum() * seeing
    return np.concatenate([blind[0], out])[places], np.concatenate([blind[1], lse])[places]


def read_attention(
    q: Any, k: Any, v: Any, causal: Any, scale: Any, window: Any, softcap: Any, sinks: Any = None
) -> tuple[Call, float, Window | None, float | None]:
    call = Call(sequence_attention.signature, {"q": q, "k": k, "v": v, "sinks": sinks})  # type: ignore[attr-defined]
    check_flag("causal", causal)
    if window is not None:
        if not isinstance(window, tuple | list) or len(window) != 2:
            raise TypeError(f"window is {window!r}; expected (left, right)")
        window = tuple(
            None if bound is None else read_integer("a bound of window", bound) for bound in window
        )
        if any(bound is not None and bound < 0 for bound in window):
            raise ValueError(f"window is {window}; expected bounds of at least 0, or None for no bound")
    if softcap is not None and not 0 < (softcap := read_number("softcap", softcap)) < math.inf:
        raise ValueError(f"softcap is {softcap}; expected a positive number, or None for no cap")
    return call, scale_of(scale, call["q"].data), window, softcap


def scale_of(scale: Any, q: Any) -> float:
    return 1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else read_number("scale", scale)


def _scores(queries: Any, keys: Any, scale: float, softcap: float | None) -> Any:
    scores = scale * (queries @ keys.mT)
    return scores if softcap is None else softcap * np.tanh(scores / softcap)


def _softmax(scores: Any, mask: Array, sinks: Any) -> tuple[Any, Any]:
    """The weights, and the logarithm of what they were divided by."""
    if not mask.all():
        scores = scores + np.where(mask, 0, -np.inf).astype(scores.dtype)
    if sinks is not None:
        column = sinks.reshape(*scores.shape[:2], 1, 1)[:, :, np.zeros(len(mask), int)]
        scores = np.concatenate([scores, column], axis=-1)
    peak = scores.max(axis=-1, keepdims=True)
    weights = np.exp(scores - peak)
    total = weights.sum(axis=-1, keepdims=True)
    return (weights / total)[..., : mask.shape[1]], peak + np.log(total)


def _by_key_head(rows: Any, k: Any) -> Any:
    """From L x H x size to G x H/G x L x size."""
    length, heads, size = rows.shape
    return rows.reshape(length, k.shape[1], heads // k.shape[1], size).transpose(1, 2, 0, 3)


def _by_row(heads: Any) -> Any:
    groups, each, length, size = heads.shape
    return heads.transpose(2, 0, 1, 3).reshape(length, groups * each, size)
