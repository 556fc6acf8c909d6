"""Declarations of unusual shapes, and kernels for them in PyTorch."""

import numpy as np

from lodcheck.conformance import PerSequence, Rows, Shared, operator


@operator(
    inputs={"table": Shared("V", "D"), "ids": Rows(integer=True, within=(0, "V-1")), "input_weight": Rows()},
    outputs={"bag": PerSequence("D"), "count": PerSequence(integer=True)},
)
def weighted_bag(table, ids, input_weight=None):
    rows = table[ids] if input_weight is None else table[ids] * input_weight[:, None]
    return rows.sum(axis=0), np.array(len(ids))


@operator(
    inputs={"q": Rows("H", "D"), "k": Rows("H", "D", lod="keys")},
    outputs={"scored": Rows("H"), "scaled": Rows("H", "D", lod="keys")},
    attributes={"scale": [1.0, 0.5], "order": ["1", "plain"]},
    sizes={"H": range(1, 5), "D": [4, 16, 64]},
    library="torch",
)
def cross(q, k, *, scale=1.0, order="plain"):
    return (q[:, None] * k[None]).sum((1, 3)) * scale, k * q.sum(0)


@operator(inputs={"x": Rows()}, outputs={"positives": PerSequence(integer=True)})
def count_positive(x):
    return (x > 0).sum()


def owners(lengths):
    import torch

    return torch.repeat_interleave(torch.arange(len(lengths)), lengths)


def bag_kernel(table, ids, lengths, input_weight=None):
    rows = table[ids] if input_weight is None else table[ids] * input_weight[:, None]
    return table.new_zeros(len(lengths), table.shape[1]).index_add(0, owners(lengths), rows), lengths


def cross_kernel(q, k, lengths, keys_lengths, *, scale, order):
    def sums(rows, lengths):
        return rows.new_zeros(len(lengths), *rows.shape[1:]).index_add(0, owners(lengths), rows)

    scored = (q * sums(k, keys_lengths)[owners(lengths)]).sum(2) * scale
    return scored, k * sums(q, lengths)[owners(keys_lengths)]
