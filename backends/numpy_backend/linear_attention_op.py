"""Linear attention in chunks: products within a chunk, and the state from one chunk to the next.

With G the running sum of `log_decay` in a chunk, row i sees row j through exp(G[i] - G[j]). The delta rule's updates
U solve (I + beta A) U = beta (V - K S), where A holds the decayed products of each key with the earlier ones.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from lodcheck.backends.numpy_backend.calling import Gradients, Grads, Pullback, quiet
from lodcheck.reference.linear_attention_op import read_linear_attention
from lodcheck.reference.lod_tensor import Array, LoDTensor

CHUNK = 32  # rows


class _Chunk:
    """Its arrays have the heads first. `g` is H x C x 1 or H x C x K, and `beta` H x C x 1."""

    def __init__(self, state: Array, q: Array, k: Array, v: Array, g: Array, beta: Array | None) -> None:
        self.before, self.q, self.k, self.beta, self.sums = state, q, k, beta, np.cumsum(g, axis=1)
        self.causal = np.tri(q.shape[1], dtype=bool)
        self.entering, self.leaving = np.exp(self.sums), np.exp(self.sums[:, -1:] - self.sums)
        between = self._between()
        self.scores, self.updates = self._pairs(q, between), v
        if beta is not None:
            self.overlaps = np.tril(self._pairs(k, between), -1)
            self.inverse = _inverse_with_unit_diagonal(beta * self.overlaps)
            self.novel = v - (k * self.entering) @ state
            self.updates = self.inverse @ (beta * self.novel)
        self.out = (q * self.entering) @ state + self.scores @ self.updates
        self.after = self.entering[:, -1:].mT * state + (k * self.leaving).mT @ self.updates

    def backward(self, d_out: Array, d_after: Array) -> tuple[Array, dict[str, Array]]:
        """The gradient of the state before it, and those of its rows."""
        q, k, between = self.q, self.k, self._between()
        d_updates = self.scores.mT @ d_out + (k * self.leaving) @ d_after
        d_before = (q * self.entering).mT @ d_out + self.entering[:, -1:].mT * d_after
        d_q, d_written = self._pairs_backward(q, np.tril(d_out @ self.updates.mT), between)
        d_q += d_out @ self.before.mT * self.entering
        d_written += self.updates @ d_after.mT * self.leaving
        d, d_read = {"v": d_updates}, np.zeros_like(k)
        if self.beta is not None:
            solved = self.inverse.mT @ d_updates
            d["beta"] = (solved * (self.novel - self.overlaps @ self.updates)).sum(axis=-1, keepdims=True)
            d["v"] = d_novel = self.beta * solved
            d_read, d_earlier = self._pairs_backward(k, -np.tril(d_novel @ self.updates.mT, -1), between)
            d_read -= d_novel @ self.before.mT * self.entering
            d_written += d_earlier
            d_before -= (k * self.entering).mT @ d_novel
        d_sums = q * d_q + k * (d_read - d_written)
        d_sums[:, -1] += (self.after * d_after).sum(axis=-1)
        if self.sums.shape[2] == 1:
            d_sums = d_sums.sum(axis=-1, keepdims=True)
        d_g = np.cumsum(d_sums[:, ::-1], axis=1)[:, ::-1]
        return d_before, d | {"q": d_q, "k": d_read + d_written, "log_decay": d_g}

    def _between(self) -> Array:
        """The decay from row j to row i. Masked first, since it overflows where j comes later."""
        gaps = self.sums[:, :, None] - self.sums[:, None]
        return np.asarray(np.exp(np.where(self.causal[:, :, None], gaps, -np.inf)))

    def _pairs(self, rows: Array, between: Array) -> Array:
        if between.shape[3] == 1:
            return np.asarray(rows @ self.k.mT * between[..., 0])
        return np.asarray((between * self.k[:, None] @ rows[..., None])[..., 0])

    def _pairs_backward(self, rows: Array, d_pairs: Array, between: Array) -> tuple[Array, Array]:
        weights = d_pairs[..., None] * between
        if between.shape[3] == 1:
            return weights[..., 0] @ self.k, weights[..., 0].mT @ rows
        return np.einsum("hijk,hjk->hik", weights, self.k), np.einsum("hijk,hik->hjk", weights, rows)


def _inverse_with_unit_diagonal(lower: Array) -> Array:
    """Of I + `lower`, by forward substitution."""
    inverse = np.broadcast_to(np.eye(lower.shape[1], dtype=lower.dtype), lower.shape).copy()
    for row in range(1, lower.shape[1]):
        inverse[:, row : row + 1, :row] = -lower[:, row : row + 1, :row] @ inverse[:, :row, :row]
    return inverse


@quiet
def linear_attention_vjp(
    q: LoDTensor,
    k: LoDTensor,
    v: LoDTensor,
    *,
    log_decay: LoDTensor | None = None,
    beta: LoDTensor | None = None,
    h0: Any = None,
    scale: float | None = None,
) -> tuple[tuple[Any, Any], Pullback]:
    call, initial, factor = read_linear_attention(q, k, v, log_decay, beta, h0, scale)
    rows = {t.name: np.atleast_3d(call[t.name].data).copy() for t in call.given if t.name != "h0"}
    rows.setdefault("log_decay", np.zeros_like(rows["q"][..., :1]))
    out, last, chunks = call.zeros("out"), initial.copy(), []
    for n, (start, end) in enumerate(pairwise(q.offsets.tolist())):
        state = initial[n].copy()
        for first in range(start, end, CHUNK):
            span = slice(first, min(first + CHUNK, end))
            own = {name: array[span].swapaxes(0, 1) for name, array in rows.items()}
            chunk = _Chunk(state, own["q"], own["k"], own["v"], own["log_decay"], own.get("beta"))
            out.data[span], state = factor * chunk.out.swapaxes(0, 1), chunk.after
            chunks.append((n, span, chunk))
        last[n] = state

    @quiet
    def pullback(grads: Grads) -> Gradients:
        upstream = call.upstream(grads)
        d_out, d_states = upstream["out"].data * factor, upstream["last_state"].copy()
        d = {name: np.zeros(array.shape, array.dtype) for name, array in rows.items()}
        for n, span, chunk in reversed(chunks):
            d_states[n], own = chunk.backward(d_out[span].swapaxes(0, 1), d_states[n])
            for name, gradient in own.items():
                d[name][span] = gradient.swapaxes(0, 1)
        shaped = {name: d[name].reshape(call[name].data.shape) for name in d if call[name] is not None}
        return call.gradients(shaped | {"h0": d_states})

    return (call.rounded(out), call.rounded(last)), pullback
