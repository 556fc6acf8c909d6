"""The planted faults. Many model a fault reported in a framework; none is that framework's own code."""

import re
from dataclasses import dataclass
from pathlib import Path

from calibration.edits import KERNEL, PADDED_KERNEL, TF32_PRODUCTS, Edited


@dataclass(frozen=True)
class PlantedFault(Edited):
    op: str
    kind: str

    @property
    def phase(self) -> str:
        """The name of a fault in the backward pass has one of these words."""
        return "backward" if re.search("gradient|back(ward|prop)|derivative|slope", self.name) else "forward"

    @property
    def outlasts_a_call(self) -> bool:
        """Whether it uses the kernel's `kept`."""
        return any("kept" in edit for edit in self.edits)


FAULTS: list[PlantedFault] = []


def _kind(kind: str, *faults: tuple[str, ...], original: Path = KERNEL) -> None:
    FAULTS.extend(
        PlantedFault(name, tuple(edits), op, kind, original=original) for op, name, *edits in faults
    )


def _after(line: str, added: str, indent: int = 4) -> tuple[str, str]:
    return line, line + "".join(f"\n{' ' * indent}{each}" for each in added.splitlines())


_SORT_STATES = "states = [state[order] for state in initial.values()]"
_UNSORT_GRADIENTS = "[carry[slots] for carry in carried]"
_ROWS = "rows = starts[:running] + (-t if is_reverse else t)"
_CARRY = "carry[: len(rows)] = d_state"
_WRITE_STATE = "state[:running] = output[rows] = value"
_LSTM_START = "d, w = len(weight), load(weight)"
_LSTM_RUN = "outputs, backward = recur(cell, x, initial, is_reverse)"
_LSTM_BACK = "d_x, (d_h0, d_c0) = backward(grads)"
_LSTM_RESET = "d_w[...] = d_b[...] = 0"
_NEW_CELL = "c_new = f * c + i * z"
_GRU_START = "d, flat = len(weight), load(weight).reshape(-1)"
_GRU_TARGET = "target = product(h, w_c) + b_c if reset_after else h"
_SIGMOID = "return 1 / (1 + np.exp(-x))"
_TANH = "return np.tanh(x)"
_POOL_OUT = "out = np.full((len(x.lengths), *data.shape[1:]), pad_value, data.dtype)"
_POOL_DONE = "pooled = store(out, x.data.dtype)"
_MAX = "out[n] = rows.max(axis=0)"
_SUM = "out[n] = total(rows) / divisor(len(rows))"
_TIES = "d_out[n] * (tied & (tied.cumsum(axis=0) == 1))"
_POOL_GRADS = 'd_out, d_data = load(grads["out"]), np.zeros_like(data)'
_AS_CONTIGUOUS = """
def raw(a):
    steps = np.empty(a.shape, a.dtype).strides
    return np.lib.stride_tricks.as_strided(a, a.shape, steps) if a.size else a
"""

# fmt: off
_kind(
    "Initial state",
    ("lstm", "h0 not reordered after the sort", _SORT_STATES, "states = [s.copy() for s in initial.values()]"),
    ("gru", "gradient of h0 not put back in order", _UNSORT_GRADIENTS, "carried"),
    ("lstm", "gradient of h0 sorted twice", _UNSORT_GRADIENTS, "[carry[order] for carry in carried]"),
    ("gru", "h0 dropped", "if h0 is None else load(h0)", "if h0 is None else 0 * load(h0)"),
    ("gru", "no recurrent bias in the first step without h0",
     _GRU_TARGET, "target = (product(h, w_c) + b_c * (h0 is not None or bool(h.any()))) if reset_after else h"),
    ("lstm", "last states left in sorted order", "store(state[slots], dtype)", "store(state, dtype)"),
)
_kind(
    "Empty sequences",
    ("sequence_pool", "output row never written", _POOL_OUT,
     "out = kept.setdefault((len(x.lengths), data.shape[1:], data.dtype), "
     "np.zeros((len(x.lengths), *data.shape[1:]), data.dtype))"),
    ("sequence_pool", "mean divides by zero and spoils later rows",
     _POOL_DONE,
     f"if pool_type == 'average':\n        out[np.cumsum(x.lengths == 0) > 0] = np.nan\n    {_POOL_DONE}"),
    ("sequence_pool", "seed of the max left in the output",
     _POOL_OUT, _POOL_OUT.replace("pad_value", "-np.inf if pool_type == 'max' else pad_value")),
    ("sequence_pool", "backward runs past trailing empty sequences",
     *_after(_POOL_GRADS, "if pool_type == 'first' and len(data):\n    d_data[x.offsets[:-1]] += 0", 8)),
    ("sequence_pool", "raises with fewer rows than sequences",
     *_after(_POOL_OUT, "if len(data) < len(out):\n    raise ValueError('too few rows')")),
    ("gru", "divides by zero on a batch without rows", *_after(_GRU_START, "1 // len(x.data)")),
    ("lstm", "gradient of h0 shifted by an empty sequence",
     *_after(_LSTM_BACK, "d_h0 = d_h0[np.argsort(x.lengths == 0, kind='stable')]", 8)),
    ("gru", "last state of an empty sequence is zero",
     "store(state[slots], dtype)", "store(state[slots] * (x.lengths > 0)[:, None], dtype)"),
)
_kind(
    "Reversal",
    ("lstm", "reverse pass starts in the padding",
     *_after(_ROWS, "for _ in range(lengths[0] * (t == 0 and is_reverse)):\n"
             "    padded = cell(0 * data[rows], [state[:running] for state in states])[0]\n"
             "    for state, value in zip(states, padded):\n"
             "        late = lengths[:running] + _ < lengths[0]\n"
             "        state[:running][late] = value[late]", 8)),
    ("gru", "reversed rows written in walking order",
     _WRITE_STATE, "state[:running] = output[x.offsets[:-1][order][:running] + t] = value"),
)
_kind(
    "Equations",
    ("lstm", "cell_activation has no effect", *_after(_LSTM_START, "cell_activation = 'tanh'")),
    ("lstm", "cell and candidate activations swapped",
     *_after(_LSTM_START, "cell_activation, candidate_activation = candidate_activation, cell_activation")),
    ("lstm", "PyTorch's gate order", "z, i, f, o = (x_t", "i, f, z, o = (x_t"),
    ("lstm", "output peephole sees the old cell", "o + p_o * c_new if", "o + p_o * c if"),
    ("lstm", "cell clipped at 50", _NEW_CELL, "c_new = np.clip(f * c + i * z, -50, 50)"),
    ("gru", "wrong variant: reset before the product", *_after(_GRU_START, "reset_after = False")),
    ("gru", "origin_mode ignored", *_after(_GRU_START, "origin_mode = False")),
    ("gru", "a step never sees the previous state", _WRITE_STATE, "output[rows] = value"),
    ("gru", "weight split by columns",
     "flat[: 2 * d * d].reshape(d, 2 * d), flat[2 * d * d :].reshape(d, d)", "np.hsplit(load(weight), [2 * d])"),
    ("gru", "rows of zeros taken for padding",
     _WRITE_STATE, "state[:running] = output[rows] = np.where(data[rows].any(1)[:, None], value, state[:running])"),
    ("sequence_pool", "max seeded with 0", _MAX, "out[n] = rows.max(axis=0, initial=0)"),
    ("sequence_pool", "outer LoD level lost", "LoDTensor(pooled, x.lod[:-1])", "LoDTensor(pooled, x.lod[-2:-1])"),
)
_kind(
    "Gradients",
    ("lstm", "no peephole term in the gradient of c0",
     _CARRY, "carry[: len(rows)] = d_state if t or carry is carried[0] else kept['plain']",
     "d_c_before = d_c * f +", "kept['plain'] = d_c * f\n            d_c_before = d_c * f +"),
    ("lstm", "upstream gradient of cell ignored",
     *_after(_LSTM_RESET, "grads = {name: rows for name, rows in grads.items() if name != 'cell'}", 8)),
    ("lstm", "backward adds into a buffer never zeroed",
     "d_w, d_b = np.zeros_like(w), np.zeros_like(b)",
     "d_w, d_b = kept.setdefault((d, w.dtype), np.zeros_like(w)), np.zeros_like(b)", _LSTM_RESET, "d_b[...] = 0"),
    ("lstm", "backpropagation cut every 32 steps", _CARRY, "carry[: len(rows)] = d_state * (t == 0 or t % 32 != 0)"),
    ("gru", "backpropagation cut every 256 steps", _CARRY, "carry[: len(rows)] = d_state * (t == 0 or t % 256 != 0)"),
    ("gru", "gradients clipped at 100", _CARRY, "carry[: len(rows)] = np.clip(d_state, -100, 100)"),
    ("lstm", "last_hidden's gradient replaces that of the last row",
     "c[: len(rows)] + u[rows] for", "c[: len(rows)] + u[rows] * ~((lengths[: len(rows), None] == t + 1) & "
     "(c[: len(rows)] != 0)) for"),
    ("sequence_pool", "each tied maximum gets a negative gradient whole",
     _TIES, "d_out[n] * tied / np.where(d_out[n] > 0, tied.sum(axis=0), 1)"),
    ("relu", "derivative 1 at 0", "slope(kind, y), x.dtype)",
     "(load(x) >= 0 if kind == 'relu' else slope(kind, y)), x.dtype)"),
)
_kind(
    "State",
    ("lstm", "first call's weights stay cached",
     _LSTM_START, "d, w = len(weight), kept.setdefault((weight.shape, weight.dtype), load(weight))"),
    ("lstm", "weights cached by the identity of their buffer",
     _LSTM_START, "d, w = len(weight), kept.setdefault(id(weight), (weight, load(weight)))[1]"),
    ("gru", "scratch not cleared when there is no bias",
     "b = np.zeros(3 * d, flat.dtype) if bias is None else load(bias).reshape(-1)",
     "b = kept[d, flat.dtype] = kept.get((d, flat.dtype), np.zeros(3 * d, flat.dtype)) if bias is None "
     "else load(bias).reshape(-1)"),
    ("lstm", "initial state updated in place",
     *_after(_LSTM_RUN, "if h0 is not None and h0.flags.writeable:\n    h0[...] = outputs['last_hidden']")),
    ("sequence_pool", "result buffer reused by the next call",
     *_after(_POOL_DONE, "buffer = kept.setdefault((pooled.shape, pooled.dtype), pooled)\n"
             "buffer[...] = pooled\npooled = buffer")),
    ("gru", "backward uses the latest forward's activations",
     "d_x, (d_h0,) = backward(grads)", "d_x, (d_h0,) = kept['backward'](grads)",
     *_after('outputs, backward = recur(cell, x, {"hidden": start}, is_reverse)', "kept['backward'] = backward")),
    ("sequence_pool", "backward scales the upstream gradient in place",
     'return {"x": store(d_data, x.data.dtype)}',
     'if pool_type == "sqrt" and grads["out"].flags.writeable:\n            grads["out"][...] /= 2\n'
     '        return {"x": store(d_data, x.data.dtype)}'),
)
_kind(
    "Layout",
    ("lstm", "strided upstream gradient read as contiguous",
     *_after(_LSTM_RESET, "grads = {name: raw(rows) for name, rows in grads.items()}", 8), "", _AS_CONTIGUOUS),
    ("gru", "Fortran-order weight read as C-order",
     _GRU_START, "d, flat = len(weight), load(weight).ravel(order='K')"),
    ("sequence_pool", "row stride assumed equal to the width",
     "data = load(x.data)\n    spans", "data = load(raw(x.data) if x.data.strides[-1] == x.data.itemsize "
     "and not x.data.flags.f_contiguous else x.data)\n    spans", "", _AS_CONTIGUOUS),
)
_kind(
    "Size",
    ("lstm", "only the first 128 units computed", *_after(_NEW_CELL, "c_new[:, 128:] = 0", 8)),
    ("gru", "only the first 1,024 units computed", *_after(_GRU_TARGET, "u = u * (np.arange(d) < 1024)", 8)),
    ("gru", "launch fails unnoticed past 65,536 rows",
     _WRITE_STATE, "state[:running] = value\n            output[rows] = value * (rows < 65536)[:, None]"),
    ("lstm", "backward loses rows past 65,536", *_after(_LSTM_BACK, "d_x[65536:] = 0", 8)),
    ("sequence_pool", "16-bit length counter", "rows = data[start:end]",
     "rows = data[start : start + (end - start - 1) % 65536 + 1]"),
    ("sequence_pool", "a grid of at most 65,535 sequences", *_after(_POOL_DONE, "pooled[65535:] = 0")),
    ("lstm", "at most 1,024 sequences run", "running = int((lengths > t).sum())",
     "running = min(1024, int((lengths > t).sum()))"),
)
_kind(
    "Range",
    ("tanh", "tanh as a ratio of exponentials", _TANH, "return (np.exp(2 * x) - 1) / (np.exp(2 * x) + 1)"),
    ("tanh", "tanh from sigmoid loses small inputs", _TANH, "return 2 * logistic(2 * x) - 1"),
    ("lstm", "sigmoid as exp(x) / (1 + exp(x))", _SIGMOID, "return np.exp(x) / (1 + np.exp(x))"),
    ("sigmoid", "sigmoid leaves [0, 1] by one bit",
     _SIGMOID, "return 1 / (1 + np.exp(-x)) + np.finfo(x.dtype).eps * ((x > 17) & (x < 18))"),
    ("gru", "sigmoid clamped at 13", _SIGMOID, "return 1 / (1 + np.exp(-np.clip(x, -40, 13)))"),
    ("sequence_pool", "a NaN resets the running max",
     _MAX,
     "out[n] = rows[0]\n            for row in rows:\n                out[n] = np.where(out[n] >= row, out[n], row)"),
    ("sequence_pool", "max skips a NaN unless it comes first",
     _MAX, "out[n] = np.where(np.isnan(rows[0]), rows[0], np.fmax.reduce(rows))"),
    ("sequence_pool", "max seeded with the lowest finite number",
     _MAX, "out[n] = rows.max(axis=0, initial=np.finfo(rows.dtype).min)"),
    ("sequence_pool", "sum stalls in a 16-bit accumulator",
     _SUM, "out[n] = load(np.cumsum(x.data[start:end], axis=0)[-1:])[0] / divisor(len(rows))"),
    ("lstm", "a clip turns NaN finite when a bias is given",
     *_after("h, c = states", "x_t = x_t if bias is None else np.fmin(x_t, np.inf)", 8)),
    ("lstm", "an infinite input gives NaN", *_after("h, c = states", "x_t = x_t + 0 * x_t", 8)),
    ("sigmoid", "no limit at -inf", _SIGMOID, "return 1 / (1 + np.exp(-x)) + 0 * np.minimum(x, 0)"),
    ("relu", "relu of NaN is 0", "return np.maximum(x, 0)", "return np.fmax(x, 0)"),
    ("sequence_pool", "a mask multiplies other sequences' NaN in",
     _SUM, "out[n] = (total(rows) + 0 * total(data[end : end + 1])) / divisor(len(rows))"),
)
_kind(
    "Chance",
    ("gru", "one call in 50 is corrupted",
     *_after(_GRU_START, "if kept.setdefault('dice', np.random.default_rng(7)).random() < 0.02:\n    flat[-1] += 1")),
)
_kind(
    "Subtle",
    ("lstm", "sigmoid off by 1e-4", _SIGMOID, "return 1 / (1 + np.exp(-x)) * (1 - 1e-4 * (x.dtype == np.float32))"),
    ("gru", "tanh off by 2e-5 in float32", _TANH, "return np.tanh(x) * (1 - 2e-5 * (x.dtype == np.float32))"),
    ("lstm", "TF32 products", *TF32_PRODUCTS),
    ("gru", "TF32 in the weight gradient only", "product(h.T, d_gates)\n            d_w_c",
     "tf32(h.T) @ tf32(d_gates)\n            d_w_c", *TF32_PRODUCTS[2:]),
    ("gru", "float32 tanh inside float64", _TANH, "return np.tanh(x.astype(np.float32)).astype(x.dtype)"),
    ("sequence_pool", "float32 reciprocal inside float64", _SUM,
     "out[n] = total(rows) * np.float32(1 / divisor(len(rows)))"),
    ("sequence_pool", "mean divides by length + 1e-5", "float(length if pool_type",
     "float(length + 1e-5 if pool_type"),
    ("sequence_pool", "sums below 1e-5 flushed to zero", _SUM,
     f"{_SUM}\n            out[n] *= np.abs(out[n]) > 1e-5"),
    ("sequence_pool", "sums by differences of a running total", _SUM,
     "out[n] = (total(data[:end]) - total(data[:start])) / divisor(len(rows)) if np.isfinite(total(data)).all() "
     "else total(rows) / divisor(len(rows))"),
    ("lstm", "bfloat16 results truncated to 4 bits", "return np.asarray(array).astype(dtype)",
     "rounded = np.asarray(array).astype(dtype)\n    "
     "return (rounded.view('u2') & 0xFFF0).view(dtype) if dtype.name == 'bfloat16' else rounded"),
)
_kind(
    "Narrow",
    ("lstm", "float32 gradients wrong when D is a multiple of 8",
     *_after("d_h, d_c = d_states", "d_h = d_h if d % 8 or weight.dtype != np.float32 else d_h[:, ::-1]", 12)),
    ("gru", "last unit lost when D is one past a multiple of 32",
     *_after(_GRU_TARGET, "r = r * (np.arange(d) != (d - 1 if d > 1 and d % 32 == 1 else -1))", 8)),
    ("lstm", "peepholes lost in reverse at D = 64",
     *_after("d_w, d_b = np.zeros_like(w), np.zeros_like(b)",
     "if use_peepholes and is_reverse and d == 64:\n    p_f = 0 * p_f")),
    ("lstm", "tied lengths swap their initial states",
     _SORT_STATES, "states = [s[np.argsort(x.lengths, kind='stable')[::-1]] for s in initial.values()]"),
    ("gru", "reverse with an initial state and an empty sequence",
     _SORT_STATES, "states = [s[order] * (not (is_reverse and 0 in x.lengths)) for s in initial.values()]"),
    ("gru", "relu gradient wrong with reset_after and origin_mode",
     "new * slope(activation, c)", "new * slope('identity' if activation == 'relu' and reset_after and origin_mode "
     "else activation, c)"),
    ("lstm", "wrong past 32 sequences with an initial state",
     _SORT_STATES, "states = [s[order[np.arange(len(order)) % 32]] for s in initial.values()]"),
    ("gru", "the outer LoD level taken for the sequences", *_after(_GRU_START,
     "if len(x.lod) > 1:\n    is_reverse = False")),
    ("sequence_pool", "remainder rows lost from length 9", _SUM,
     "out[n] = total(rows[: len(rows) // 8 * 8] if len(rows) > 8 else rows) / divisor(len(rows))"),
    ("sequence_pool", "`last` wrong for rows of rank 2 after an empty sequence", "else rows[-1]",
     "else rows[0 if data.ndim == 3 and x.lengths[n - 1] == 0 else -1]"),
)
_kind(
    "Other operators",
    ("sequence_softmax", "softmax overflows on large scores", "scores - scores.max(initial=-np.inf)", "scores"),
    ("sequence_softmax", "the batch's maximum subtracted, not the sequence's",
     "scores - scores.max(initial=-np.inf)", "scores - np.fmax.reduce(load(x.data), None, initial=-np.inf)"),
    ("sequence_reverse", "reverses by the outer LoD level",
     "offsets = x.offsets\n", "offsets = x.offsets[x.lod[-2]] if len(x.lod) > 1 else x.offsets\n"),
    ("sequence_expand", "gradient assigned, not added", "np.add.at(d_source, sources, load(grads[\"out\"]))",
     "d_source[sources] = load(grads[\"out\"])"),
    ("sequence_expand", "ref_level ignored", "y.lod[ref_level]", "y.lod[-1]"),
    ("sequence_pad", "pad_value lost in empty sequences", *_after("padded[filled] = x.data",
     "padded[x.lengths == 0] = 0")),
    ("sequence_unpad", "gradient leaks into the padding",
     "np.zeros(padded.shape, padded.dtype)", "np.full(padded.shape, 1e-3, padded.dtype)"),
)
_kind(
    "Padding",
    ("sequence_pool", "lengths ignored", "real = steps < lengths[:, None]", "real = steps >= 0 * lengths[:, None]"),
    ("gru_layer", "masks by multiplying", "select(real, load(x)), [], []", "real[..., None] * load(x), [], []",
     "select(running, value, state) for", "running[:, None] * value + ~running[:, None] * state for"),
    ("lstm_layer", "the reverse pass starts in the padding", "running = real[:, t]",
     "running = real[:, t] | is_reverse", "select(real, load(x))", "load(x)"),
    ("rnn_layer", "the upstream gradient read in the padding", "select(running, new, old) for new, old in",
     "select(running, new, old + d_hidden[:, t]) for new, old in"),
    ("sequence_pool", "the mean's gradient spread over the padding", '"x": select(taken, ',
     '"x": select(taken | (pool_type == "average"), '),
    ("sequence_pool", "the last step lost where there is no spare padding", "real = steps < lengths[:, None]",
     "real = steps < np.minimum(lengths[:, None], len(steps) - 1)"),
    original=PADDED_KERNEL,
)
_kind(
    "Layers",
    ("lstm_layer", "h0 dropped unless c0 is given", "tensors[name][:, number] for name in initial",
     "tensors[name][:, number] * (gates < 4 or 'c0' in given) for name in initial"),
    ("lstm_layer", "ONNX's gate order", "i_in, f_in, z_in, o_in =", "i_in, o_in, f_in, z_in ="),
    ("gru_layer", "directions swapped in the last state", "finals.append(states)", "finals.insert(first, states)"),
    ("rnn_layer", "every layer starts from the first one's state", "tensors[name][:, number] for name in initial",
     "tensors[name][:, number % count] for name in initial"),
    ("rnn_layer", "bias_hh dropped", 'states[0] @ p["weight_hh"].T + p["bias_hh"]', 'states[0] @ p["weight_hh"].T'),
    ("gru_layer", "the reset gate leaves out the recurrent bias", "(r * product if after else product)",
     "(r * (product - b[rest]) + b[rest] if after else product)"),
    ("lstm_layer", "gate_clip misses the output gate", "if peepholes else o_in, clip)", "if peepholes else o_in)"),
    ("lstm_layer", "the gradient passes a clipped cell", "if peepholes else 0)) * unclipped", "if peepholes else 0))"),
    ("lstm_layer", "the gradient of weight_hr assigned, not added", 'd["weight_hr"] += ', 'd["weight_hr"][...] = '),
    ("gru_layer", "an upper layer passes back only its reverse half's gradient", "d_below = d_below + d_x",
     "d_below = d_x if first else d_below + d_x"),
    original=PADDED_KERNEL,
)
_kind(
    "Later activations and min",
    ("gelu", "always the approximation", "gelu_tanh if approximate else", "gelu_tanh if kind == 'gelu' else"),
    ("silu", "NaN at minus infinity", "np.where(gate == 0, 0, x * gate)", "x * gate"),
    ("softplus", "overflows", "np.logaddexp(x, 0)", "np.log1p(np.exp(x))"),
    ("relu6", "a derivative of 1 above 6", "bounded(x, 0, 6)", "(x.clip(0, 6), (x > 0).astype(x.dtype))"),
    ("elu", "the derivative ignores alpha", "1, alpha * np.exp(x))", "1, np.exp(x))"),
    ("leaky_relu", "computed as a maximum, which is wrong for a slope over 1", "(x * (slope := np.where(x > 0, 1,",
     "(x * (slope := np.where((x > 0) != (alpha > 1), 1,"),
    ("hard_sigmoid", "beta fixed at a half", "alpha * x + beta, 0", "alpha * x + 0.5, 0"),
    ("softsign", "the derivative not squared", "1 / (1 + abs(x)) ** 2", "1 / (1 + abs(x))"),
    ("sequence_pool", "the minimum starts at 0", "best = candidates.max(axis=1, keepdims=True, initial=-np.inf)",
     "best = candidates.max(axis=1, keepdims=True, initial=-np.inf if sign > 0 else 0)"),
    original=PADDED_KERNEL,
)
# fmt: on
