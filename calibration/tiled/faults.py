"""The planted faults, by the mechanisms of public reports."""

from calibration.faults import PlantedFault
from calibration.tiled import ATTENTION, CONV, EVERY_DTYPE, FLAT, GROUPED, LINEAR

FAULTS: list[PlantedFault] = []
_A, _L, _C, _G = "sequence_attention", "linear_attention", "sequence_causal_conv", "grouped_matmul"
_KERNELS = {_A: ATTENTION, _L: LINEAR, _C: CONV, _G: GROUPED}


def _kind(kind: str, *faults: tuple[str, ...], flat: bool = False) -> None:
    FAULTS.extend(
        PlantedFault(name, (*edits, *EVERY_DTYPE), op, kind, original=FLAT if flat else _KERNELS[op])
        for op, name, *edits in faults
    )


_AS_CONTIGUOUS = """
def raw(a):
    return np.lib.stride_tricks.as_strided(a, a.shape, np.empty(a.shape, a.dtype).strides) if a.size else a
"""
_KEY_TILES = "for start in range(first, end, KEYS):"
_CHUNKS = "for first in range(start, end, CHUNK):"
_TO_THE_END = "LoDTensor(rows[: offsets[-1]], [offsets])", "LoDTensor(rows, [[*offsets[:-1], len(rows)]])"

# fmt: off
_kind(
    "Tile edges",
    (_A, "a last tile of one key is skipped", _KEY_TILES, "for start in range(first, max(end - 1, first + 1), KEYS):"),
    (_A, "the running total is not rescaled", "total[rows] = faded * total[rows]", "total[rows] = total[rows]"),
    (_A, "a tile's last key escapes the mask", "stop - 1 > top + shift + right", "stop - 2 > top + shift + right"),
    (_A, "the second tile of queries is masked as the first",
     "np.arange(top + shift, bottom + shift)", "(np.arange(bottom - top) + q_start + shift)"),
    (_A, "the gradient of q keeps only the last tile", "d_q[rows] += d_scores", "d_q[rows] = d_scores"),
    (_A, "the gradient of v skips full tiles",
     "d_v[columns] += (", "d_v[columns] += (weights.shape[-1] < KEYS) * ("),
    (_A, "only 64 columns of a head are multiplied",
     "queries[:, :, tile.queries] @ keys[:, :, tile.keys].mT",
     "queries[:, :, tile.queries, :64] @ keys[:, :, tile.keys, :64].mT"),
    (_L, "the state is not decayed over a full chunk",
     "self.after = self.entering[:, -1:].mT * state",
     "self.after = self.entering[:, -1:].mT ** (q.shape[1] < CHUNK) * state"),
    (_L, "the gradient of the state is dropped between chunks",
     "d_states[n], own = chunk.backward(d_out[span].swapaxes(0, 1), d_states[n])",
     "d_states[n], own = chunk.backward(d_out[span].swapaxes(0, 1), d_states[n] * (span.stop == q.offsets[n + 1]))"),
    (_L, "the inverse stops at 16 rows", "range(1, lower.shape[1])", "range(1, min(lower.shape[1], 16))"),
    (_C, "the oldest tap is lost at an offset of 64",
     "total += taps[j] * buffer[own - lag]",
     "total += taps[j] * buffer[own - lag] * ((np.arange(len(own)) != 64) | (j > 0) | (lag == 0))[:, None]"),
    (_G, "the gradient of the weights drops a last row after full tiles",
     "rows.mT @ d_out[places]",
     "rows.mT @ (d_out[places] * ((places - places[:, :1] < places.shape[1] - 1) | (places.shape[1] % 64 != 1)"
     " | (places.shape[1] == 1))[..., None])"),
)
_kind(
    "Empty sequences",
    (_A, "a query that sees no key gives NaN", "out /= np.where(blind, 1, total)", "out /= total"),
    (_A, "the gradient is NaN for a query that sees no key",
     "logarithm = np.where(blind, np.inf, peak + np.log(total))", "logarithm = peak + np.log(total)"),
    (_A, "it stops at a sequence without queries",
     "        shift = k_end - q_end",
     "        if q_start == q_end:\n            return\n        shift = k_end - q_end"),
    (_L, "an empty sequence ends in zeros", "last[n] = state", "last[n] = state * (end > start)"),
    (_C, "an empty sequence gives its history no gradient",
     'd_buffer[tails] = upstream["last_history"]',
     'd_buffer[tails] = upstream["last_history"] * (x.lengths > 0)[:, None, None]'),
    (_G, "an empty group shifts the later weights",
     'call["weight"][groups]', 'call["weight"][np.cumsum(lengths > 0)[groups] - 1]'),
    (_G, "the gradient of an empty group's weights is left unwritten",
     'call.zeros("x").data, call.zeros("weight")', 'call.zeros("x").data, call.zeros("weight") + 0.5'),
)
_kind(
    "Slack rows",
    (_A, "the last sequence sees the slack keys",
     '"k": (k, keys_offsets), "v": (v, keys_offsets)', '"k": (k, to_end), "v": (v, to_end)',
     '    ragged = {"q"', '    to_end = np.append(keys_offsets[:-1], len(k))\n    ragged = {"q"'),
    (_L, "the last state takes in the slack rows", *_TO_THE_END),
    (_G, "the gradient of the weights takes in the slack rows", *_TO_THE_END),
    (_C, "the gradient of the bias adds up the slack rows",
     "    return outputs, backward",
     "    return outputs, lambda grads: backward(grads) | (\n"
     '        {} if bias is None or "out" not in grads else {"bias": grads["out"].sum(0, "f8").astype(x.dtype)})'),
    (_A, "the gradient of the slack rows is left unwritten", "np.zeros((len(like)", "np.ones((len(like)"),
    flat=True,
)
_kind(
    "Leaks",
    (_A, "a tile reads on into the next sequence's keys, times zero",
     "weights @ values[:, :, tile.keys]",
     "weights @ values[:, :, tile.keys] + 0 * values[:, :, tile.keys.stop :][:, :, :1].sum(2, keepdims=True)"),
    (_A, "a window reaches into the sequence before",
     "max(top + shift - left, k_start)", "max(top + shift - left, k_start if left == _NO_BOUND else 0)"),
    (_L, "the state is not reset at an offset of whole chunks",
     "state = initial[n].copy()", "state = last[n - 1].copy() if start and not start % CHUNK else initial[n].copy()"),
    (_C, "without a history it reads the sequence before",
     '    lags = [', '    if history is None and len(own):\n'
     '        earlier = x.offsets[:-1, None] + np.arange(-past, 0)\n'
     '        buffer[heads] = call["x"].data[earlier.clip(0)] * (earlier >= 0)[..., None]\n    lags = ['),
    (_L, "the gradient of the state runs on into the sequence before",
     "d_states[n])\n",
     "d_states[n] + d_states[n + 1 :][:1].sum(0) * (h0 is None and span.stop == q.offsets[n + 1]))\n"),
)
_kind(
    "Carried state",
    (_C, "a sequence shorter than the filter forgets its history",
     "call.rounded(buffer[tails])", "call.rounded(buffer[tails] * (tails > heads[:, -1:])[..., None])"),
    (_C, "the history is read newest first", 'call["x"].data, before', 'call["x"].data, before[:, ::-1]'),
    (_L, "a square state is read transposed",
     "state = initial[n].copy()", "state = (initial[n].mT if q.data.shape == v.data.shape else initial[n]).copy()"),
    (_L, "the delta rule recalls from the state before its decay",
     "self.novel = v - (k * self.entering) @ state", "self.novel = v - k @ state"),
    (_L, "the gradient of the decay leaves out the last state",
     "d_sums[:, -1] += (self.after * d_after).sum(axis=-1)",
     "d_sums[:, -1] += ((self.after - self.entering[:, -1:].mT * self.before) * d_after).sum(axis=-1)"),
    (_L, "the gradient of h0 leaves out the delta rule", "d_before -= (k * self.entering).mT @ d_novel", "pass"),
)
_kind(
    "Strides",
    (_A, "v is read as if contiguous",
     "    call, factor, window, cap =", "    v = v.with_data(raw(v.data))\n    call, factor, window, cap =",
     "", _AS_CONTIGUOUS),
    (_G, "the upstream gradient is read as if contiguous",
     "call.rounded(out), pullback_of(call.precision, out.data.shape, backward)",
     'call.rounded(out), lambda d: pullback_of(call.precision, out.data.shape, backward)({"out": raw(d["out"])})',
     "", _AS_CONTIGUOUS),
)
_kind(
    "Formulas",
    (_A, "the causal mask is aligned at the start", "shift = k_end - q_end", "shift = k_start - q_start"),
    (_A, "the window is one key short",
     "k.offsets.tolist(), left, 0 if causal", "k.offsets.tolist(), max(left - 1, 0), 0 if causal"),
    (_A, "query heads take the key heads in turn",
     '    def scores_of',
     '    turn = np.arange(q.data.shape[1]).reshape(groups, -1) % groups\n    def scores_of',
     "@ keys[:, :, tile.keys].mT", "@ keys[turn, 0][:, :, tile.keys].mT",
     "weights @ values[:, :, tile.keys]", "weights @ values[turn, 0][:, :, tile.keys]"),
    (_A, "the scale is left out", "    left, right = (_NO", "    factor = 1.0\n    left, right = (_NO"),
    (_A, "the gradient leaves out the softcap", "d_scores *= 1 - (scores / cap) ** 2", "pass"),
    (_L, "the decays are masked after exp",
     "np.exp(np.where(self.causal[:, :, None], gaps, -np.inf))", "np.exp(gaps) * self.causal[:, :, None]"),
    (_L, "the decay comes after the update",
     "gaps = self.sums[:, :, None] - self.sums[:, None]",
     "gaps = self.sums[:, :, None] - (self.sums - self.g)[:, None]",
     "np.exp(self.sums[:, -1:] - self.sums)", "np.exp(self.sums[:, -1:] - self.sums + g)",
     "        self.causal = ", "        self.g = g\n        self.causal = "),
    (_C, "the filter is flipped", 'call["weight"].copy()', 'call["weight"][::-1].copy()'),
)
_kind(
    "Precision",
    (_L, "the running decay is kept in float16",
     "np.cumsum(g, axis=1)", "np.cumsum(g, axis=1).astype(np.float16).astype(g.dtype)"),
    (_A, "the weights are rounded to bfloat16",
     "weights @ values[:, :, tile.keys]", "weights.astype(bfloat16).astype(out.dtype) @ values[:, :, tile.keys]",
     "", "from ml_dtypes import bfloat16"),
)
# fmt: on
