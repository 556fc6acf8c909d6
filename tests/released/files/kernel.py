"""The backend that the releases' files are about. `max` forgets negative values, and tanh's slope is wrong."""

import numpy as np

supports = {"sequence_pool": {"pool_type": ["sum", "max"], "width": lambda d: d % 2 == 0}}


def sequence_pool(x, *, pool_type):
    return np.stack([s.sum(0) if pool_type == "sum" else s.max(0, initial=0) for s in x.sequences()])


def tanh(x):
    return np.tanh(x)


def tanh_grad(grads, x):
    return {"x": grads["out"] * (1 - np.tanh(x))}
