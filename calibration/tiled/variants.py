"""Right kernels that round as the fast ones do on a GPU."""

from pathlib import Path

from calibration.edits import Edited, edited
from calibration.tiled import ATTENTION, CONV, EVERY_DTYPE, FLAT, GROUPED, LINEAR

# `stored(a)` rounds to the dtype of the latest call.
_STORED = (
    "",
    "STORED = [None]\n\ndef stored(a):\n    return a.astype(STORED[0]).astype(a.dtype)",
    "    call, ",
    "    STORED[0] = FIRST.data.dtype\n    call, ",
)


def _variant(name: str, original: Path, *edits: str) -> Edited:
    storing = [text.replace("FIRST", "x" if original in (CONV, GROUPED) else "q") for text in _STORED]
    return edited(name, *edits, *storing * ("stored(" in "".join(edits)), *EVERY_DTYPE, original=original)


# fmt: off
VARIANTS = [
    _variant("attention in tiles", ATTENTION),
    _variant(
        "attention with 16-bit probabilities, in small tiles", ATTENTION,
        "QUERIES, KEYS = 128, 64", "QUERIES, KEYS = 32, 16",
        "weights @ values[:, :, tile.keys]", "stored(weights) @ values[:, :, tile.keys]",
        "(d_out * out).sum", "(d_out * stored(out)).sum",
        "d_q[rows] += d_scores @", "d_scores = stored(d_scores)\n            d_q[rows] += d_scores @",
        "(weights.mT @ d_out[rows])", "(stored(weights).mT @ d_out[rows])",
    ),
    _variant("linear attention in chunks", LINEAR),
    _variant(
        "linear attention with 16-bit chunk states and products, in chunks of 64", LINEAR,
        "CHUNK = 32", "CHUNK = 64",
        "self.before, self.q, self.k, self.beta, self.sums = state,",
        "carried, state = state, stored(state)\n        self.before, self.q, self.k, self.beta, self.sums = state,",
        "self.entering[:, -1:].mT * state", "self.entering[:, -1:].mT * carried",
        "self._pairs(q, between), v", "stored(self._pairs(q, between)), v",
        "= _inverse_with_unit_diagonal(beta * self.overlaps)",
        "= stored(_inverse_with_unit_diagonal(beta * self.overlaps))",
        "self.inverse @ (beta * self.novel)", "stored(self.inverse @ stored(beta * self.novel))",
        "(k * self.leaving).mT @ self.updates", "stored(k * self.leaving).mT @ self.updates",
        "np.tril(d_out @ self.updates.mT)", "stored(np.tril(d_out @ self.updates.mT))",
        "self.updates @ d_after.mT", "self.updates @ stored(d_after).mT",
    ),
    _variant("the convolution in one buffer", CONV),
    _variant(
        "the convolution, stored before its activation", CONV,
        "    out = np.empty_like(total)", "    total = stored(total)\n    out = np.empty_like(total)",
        'upstream["out"].data * function.slope_at(out, total)',
        'stored(upstream["out"].data * function.slope_at(out, total))',
    ),
    _variant("the grouped product", GROUPED),
    _variant("flat batches with slack rows", FLAT),
]
# fmt: on
