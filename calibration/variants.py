"""Correct backends that round differently. The suite must blame none of them."""

from calibration.edits import PADDED_KERNEL, TF32_PRODUCTS, edited

_PADDED_AND_MASKED = """
def recur(cell, x, initial, is_reverse):
    data, dtype, names = load(x.data), x.data.dtype, list(initial)
    inside = np.arange(x.lengths.max()) < x.lengths[:, None]

    def pad(rows):
        padded = np.zeros((*inside.shape, rows.shape[1]), rows.dtype)
        padded[inside] = rows
        return padded

    padded, states, steps = pad(data), list(initial.values()), []
    outputs = [np.zeros((*inside.shape, state.shape[1]), data.dtype) for state in states]
    for t in range(inside.shape[1])[:: -1 if is_reverse else 1]:
        mask = inside[:, t, None]
        new, step_back = cell(padded[:, t], [np.where(mask, state, 0) for state in states])
        states = [np.where(mask, value, state) for value, state in zip(new, states)]
        for output, state in zip(outputs, states):
            output[:, t] = state
        steps.append((t, mask, step_back))

    def backward(grads):
        carried = [load(grads.get(f"last_{name}", np.zeros_like(state))) for name, state in zip(names, states)]
        upstream = [pad(load(grads.get(name, np.zeros_like(out[inside])))) for name, out in zip(names, outputs)]
        d_x = np.zeros_like(padded)
        for t, mask, step_back in reversed(steps):
            d_x[:, t], d_states = step_back([np.where(mask, c + u[:, t], 0) for c, u in zip(carried, upstream)])
            carried = [np.where(mask, new, old) for new, old in zip(d_states, carried)]
        return d_x[inside], carried

    result = {name: store(output[inside], dtype) for name, output in zip(names, outputs)}
    return result | {f"last_{name}": store(state, dtype) for name, state in zip(names, states)}, backward
"""
_FLUSH = """
import ml_dtypes

def flush(array):
    return np.where(np.abs(array) < ml_dtypes.finfo(array.dtype).smallest_normal, 0, array).astype(array.dtype)
"""
_SIGMOID, _TANH = "return 1 / (1 + np.exp(-x))", "return np.tanh(x)"
# A tanh that loses small inputs is right inside a recurrence, and a planted fault as an operator of its own.
_OWN_TANH = (
    "y = activate(kind, load(x))",
    'y = np.tanh(load(x)) if kind == "tanh" else activate(kind, load(x))',
)
_TIES = "d_out[n] * (tied & (tied.cumsum(axis=0) == 1))"

VARIANTS = (
    edited("the unedited kernel"),
    edited(
        "sums backwards and one by one, products in two halves",
        *(
            "return rows.sum(axis=0)",
            "return np.cumsum(rows[::-1], axis=0)[-1] if len(rows) else rows.sum(axis=0)",
        ),
        *("return a @ b", "return a[:, 1::2] @ b[1::2] + a[:, ::2] @ b[::2]"),
    ),
    edited(
        "sigmoid from tanh, and tanh from exp",
        *(_TANH, "return 1 - 2 / (np.exp(2 * x) + 1)"),
        *(_SIGMOID, "return 0.5 * np.tanh(0.5 * x) + 0.5"),
        *_OWN_TANH,
    ),
    edited(
        "tanh from sigmoid, interpolated states, means of scaled rows",
        *(_TANH, "return 2 * logistic(2 * x) - 1"),
        *_OWN_TANH,
        *("[old * h + new * c]", "[h + new * (c - h)]"),
        *("total(rows) / divisor(len(rows))", "total(rows * (1 / divisor(len(rows))))"),
    ),
    edited("padded and masked", "", _PADDED_AND_MASKED),
    edited(
        "16-bit storage between steps",
        *("state[:running] = output[rows] = value", "state[:running] = output[rows] = store(value, dtype)"),
        *("carry[: len(rows)] = d_state", "carry[: len(rows)] = store(d_state, dtype)"),
        *("return a @ b", "return load(store(load(store(a, kept['dtype'])) @ b, kept['dtype']))"),
        *(
            "data, dtype, names = load(x.data)",
            "kept['dtype'] = x.data.dtype\n    data, dtype, names = load(x.data)",
        ),
        *("        d_x = np.zeros_like(data)", "        d_x, kept['dtype'] = np.zeros_like(data), dtype"),
    ),
    edited(
        "flushed denormals",
        *("return np.array(array, np.float32", "return np.array(flush(array), np.float32"),
        *("return np.asarray(array).astype(dtype)", "return flush(np.asarray(array).astype(dtype))"),
        *("", _FLUSH),
    ),
    edited(
        "gradients shared among ties, float64 inside",
        *(_TIES, "d_out[n] * tied / tied.sum(axis=0)"),
        *("np.float32 if array.dtype.itemsize == 2 else array.dtype", "np.float64"),
    ),
    edited("TF32 products, declared", *TF32_PRODUCTS, "", "precision = {'float32': 'tf32'}"),
    edited("the padded kernel", original=PADDED_KERNEL),
    edited(
        "padded, with 16-bit storage, plainer formulas and the other side of kinks",
        *(
            "states = [select(running, value, state)",
            "states = [select(running, load(value.astype(a['dtype'])), state)",
        ),
        *("        reversals = {", "        arguments['dtype'] = x.dtype\n        reversals = {"),
        *(
            'x @ p["weight_ih"].T + p["bias_ih"]',
            'load((x @ p["weight_ih"].T).astype(a["dtype"])) + p["bias_ih"]',
        ),
        *(
            "np.asarray(erfc(x * -(0.5**0.5)), x.dtype) / 2",
            "(1 + np.asarray(1 - erfc(x * 0.5**0.5), x.dtype)) / 2",
        ),
        *("np.logaddexp(x, 0)", "np.maximum(x, 0) + np.log(1 + np.exp(-abs(x)))"),
        *("np.expm1(x)", "(np.exp(x) - 1)"),
        *("(x > low) & (x < high)", "(x >= low) & (x <= high)"),
        *("slope := np.where(x > 0", "slope := np.where(x >= 0"),
        original=PADDED_KERNEL,
    ),
)
