"""The causal-conv1d package under the suite. It needs a GPU, and has not been run on one.

lodcheck run causal_convolution.py:backend
"""

from typing import Any

import torch
from causal_conv1d import causal_conv1d_fn

from lodcheck.backends.torch_backend import wrap


def channels_last(batch: Any) -> Any:
    """With strides in multiples of D. `contiguous()` would leave any stride on an axis of length 1."""
    return batch.mT.clone(memory_format=torch.contiguous_format).mT


def convolution(x: Any, weight: Any, bias: Any, activation: str, lengths: Any) -> Any:
    # With seq_idx it wants the channels last in memory, and neither takes nor returns a history.
    owners, silu = torch.repeat_interleave(lengths).int()[None], "silu" if activation == "silu" else None
    out = causal_conv1d_fn(channels_last(x.T[None]), weight.T, bias, seq_idx=owners, activation=silu)
    if out.requires_grad:
        out.register_hook(channels_last)  # the backward pass wants the same of the upstream gradient
    return {"out": out[0].T}


limits = {"sequence_causal_conv": {"W": [2, 3, 4], "D": {"multiple_of": 8}}}
backend = wrap(
    sequence_causal_conv=convolution, device="cuda", dtypes=["float32", "bfloat16"], supports=limits
)
