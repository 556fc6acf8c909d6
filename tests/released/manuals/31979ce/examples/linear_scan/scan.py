# lodcheck run my_kernels.py --define scan.py
import numpy as np

from lodcheck.conformance import PerSequence, Rows, Shared, operator


@operator(
    inputs={"x": Rows("D"), "log_decay": Rows("D", within=(-8, 0)), "gain": Shared("D"), "h0": PerSequence("D")},
    outputs={"hidden": Rows("D"), "last_hidden": PerSequence("D")},
    attributes={"squash": [False, True]},
)
def linear_scan(x, log_decay, gain, h0=None, *, squash=False):
    h = np.zeros_like(gain) if h0 is None else h0
    rows = []
    for x_t, g_t in zip(x, log_decay):
        h = np.exp(g_t) * h + gain * x_t
        rows.append(np.tanh(h) if squash else h)
    return np.stack(rows) if rows else x, h
