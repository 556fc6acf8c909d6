"""The planted faults, each with words that its finding must have."""

from dataclasses import dataclass
from pathlib import Path

from calibration.edits import Edited

KERNEL = Path(__file__).with_name("kernel.py")
ATTENTION, CONV = "sequence_attention", "sequence_causal_conv"


@dataclass(frozen=True)
class StorageFault(Edited):
    op: str
    check: str  # one that shows it
    said: str


def with_codes(dtype: str) -> tuple[str, ...]:
    """The edits that give the kernel an 8-bit cache."""
    return (
        *("", f'tensor_dtypes = {{"sequence_attention": {{"k": "{dtype}", "v": "{dtype}"}}}}'),
        *("out: Any", "out: Any, k_scale: Any, v_scale: Any"),
        *(_AHEAD, f"keys, values = keys * k_scale, values * v_scale\n        {_AHEAD}"),
    )


def _faults(op: str, *faults: tuple[str, ...]) -> list[StorageFault]:
    return [
        StorageFault(name, tuple(edits), op, check, said, original=KERNEL)
        for name, check, said, *edits in faults
    ]


_AHEAD, _POSITIONS = "ahead = positions -", "positions = np.arange(first, length)"
_READ, _SEEN = "cache[own_pages[positions // page_size], positions % page_size]", "scores = np.where(seen, "
_STORE, _SAVE = "out[start:end] = result.transpose(1, 0, 2)", "history[slot] = rows[end - start :]"
_BEFORE, _SKIP = "history[slot] if has_state[n] else np.zeros_like(history[slot])", "if slot == padding_slot:"
_WHOLE_PAGES = "positions = np.arange(first, -(-length // k.shape[1]) * k.shape[1])"
_FP8 = with_codes("float8_e4m3fn")

# fmt: off
FAULTS = _faults(
    ATTENTION,
    ("the table ignored", "output", "It does not follow block_table", "block_table[n], positions",
     "np.arange(len(k)) + (-(-keys_lengths[:n] // k.shape[1])).sum(), positions"),
    ("pages taken to follow the first", "output", "a sequence has several pages",
     "own_pages[positions // page_size]", "(own_pages[0] + positions // page_size) % len(cache)"),
    ("a stale row multiplied by zero", "extremes", "With NaN in the rows of a last page",
     _POSITIONS, _WHOLE_PAGES, _SEEN, "scores = np.where(seen & (positions < length), "),
    ("the last page read to its end", "output", "It reads the rows of a last page", _POSITIONS, _WHOLE_PAGES),
    ("a last page one row short", "output", "never reads the last row of a sequence's last page",
     _POSITIONS, "positions = np.arange(first, length - 1)"),
    ("a last page one row long", "output", "It reads the rows of a last page",
     _POSITIONS, "positions = np.arange(first, length + (length % k.shape[1] > 0))"),
    ("a full last page taken for empty", "output", "a sequence's last page is full",
     _POSITIONS, "positions = np.arange(first, length - k.shape[1] * (length % k.shape[1] == 0))"),
    ("an unused entry of the table multiplied by zero", "extremes", "With NaN in the pages that no sequence owns",
     _STORE, f"{_STORE} + 0 * _wide(v[block_table[n, -(-length // v.shape[1]):]]).sum()"),
    ("rows before the window multiplied by zero", "extremes", "With NaN in the rows of the cache that no query sees",
     _POSITIONS, "positions = np.arange(length)"),
    ("a page offset in 32 bits", "layout", "where a 32-bit offset wraps", _READ,
     "cache[own_pages[positions // page_size] * np.int32(cache[0].size) // cache[0].size, positions % page_size]"),
    ("a shared page given to one sequence", "output", "no two sequences share a page", _SEEN,
     "scores = np.where(seen & ~np.isin(block_table[n, positions // k.shape[1]], "
     "block_table[:n][np.arange(block_table.shape[1]) * k.shape[1] < keys_lengths[:n, None]]), "),
    ("the table cached by its address", "purity", "earlier call",
     "", "kept = {}", "heads = np",
     "block_table = kept.setdefault(id(block_table), (block_table, block_table.copy()))[1]\n    heads = np"),
    ("the table overwritten", "purity", "the call changed block_table",
     _STORE, f"{_STORE}\n        block_table[n] = 0"),
    ("the lengths clamped in place", "purity", "the call changed keys_lengths",
     _STORE, f"{_STORE}\n        keys_lengths[n] = max(length, 3)"),
    ("stale rows zeroed in the cache", "purity", "the call changed v",
     _STORE, f"{_STORE}\n        v[block_table[n, length // v.shape[1] % block_table.shape[1]], length % v.shape[1]:] "
     "*= length % v.shape[1] == 0"),
    ("a sequence without keys left unwritten", "output", "of the buffer out still hold the poison",
     _POSITIONS, f"if not length:\n            continue\n        {_POSITIONS}"),
    ("the buffer added to", "output", "or only added to", "out[start:end] = result", "out[start:end] += result"),
    ("a value written past the buffer", "output", "into the memory after out",
     _STORE, f"{_STORE}\n        np.lib.stride_tricks.as_strided(out.reshape(-1)[-1:], [2], [out.itemsize])"
     "[1:][:out.size] = 0"),
    ("a scale applied twice", "output", "v_scale applied twice", *_FP8, "values * v_scale", "values * v_scale**2"),
    ("a scale left out", "output", "k_scale left out", *with_codes("int8"), "keys * k_scale", "keys"),
    ("one scale for both", "output", "k_scale used in place of v_scale", *_FP8,
     "values * v_scale", "values * k_scale"),
    ("sums in another order in a large batch", "purity", "batch_invariant is declared",
     _POSITIONS, f"{_POSITIONS}[:: 1 if len(keys_lengths) < 64 else -1]"),
) + _faults(
    CONV,
    ("the slots ignored", "output", "which no sequence owns",
     "before = history", "slot = n\n        before = history"),
    ("a write for a padding slot", "output", "which padding_slot = -1 indexes", _SKIP, "if False:"),
    ("the batch ends at a padding slot", "output", "no sequence's slot is padding_slot",
     "            continue", "            break"),
    ("slot 0 taken for padding", "layout", "slot 0", _SKIP, "if slot <= 0:"),
    ("a slot read without has_state", "output", "It reads the slots whose has_state is false",
     _BEFORE, "history[slot]"),
    ("a slot masked by multiplying", "extremes", "With NaN in the slots whose has_state is false",
     _BEFORE, "history[slot] * has_state[n].astype(x.dtype)"),
    ("the other slots wiped", "output", "which no sequence owns",
     "    return out", "    history[np.setdiff1d(np.arange(len(history)), slots)] = 0\n    return out"),
    ("the state never saved", "output", "leaves a sequence's slot of history as it was",
     _SAVE, "history[slot] = before"),
    ("a slot offset in 32 bits", "layout", "With its slots past element 2^31", "history[slot] if",
     "history[slots[n] * np.int32(history[0].size) // max(history[0].size, 1)] if"),
    ("the slots overwritten", "purity", "the call changed slots", _SAVE, f"{_SAVE}\n        slots[n] = 0"),
    ("x overwritten without leave", "purity", "the call changed x", _SAVE, f"{_SAVE}\n        x[start:end] = 0"),
)
# fmt: on
