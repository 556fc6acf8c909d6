"""PyTorch's kernels for attention, the causal convolution and the grouped product."""

import inspect
from typing import Any

import torch
from torch.nn import functional


def sequence_attention(
    q: Any,
    k: Any,
    v: Any,
    lengths: Any,
    keys_lengths: Any,
    causal: bool = False,
    scale: float | None = None,
    window: Any = None,
) -> Any:
    """A sequence at a time, which on a CPU is the fused kernel wherever K equals V."""
    if not len(lengths):
        raise NotImplementedError("there is no sequence to call the kernel on")
    outs = []
    for own in zip(q.split(lengths.tolist()), *(t.split(keys_lengths.tolist()) for t in (k, v)), strict=True):
        queries, keys = len(own[0]), len(own[1])
        left, right = window or (None, None)
        mask, is_causal = None, causal and queries == keys and left is None  # it aligns the starts
        if (causal or window) and not is_causal:
            mask = torch.ones(queries, keys, dtype=torch.bool, device=q.device)
            if causal or right is not None:
                mask = mask.tril(keys - queries + (0 if causal else right or 0))
            if left is not None:
                mask = mask.triu(keys - queries - left)
        heads_first = (rows.transpose(0, 1)[None] for rows in own)
        out = functional.scaled_dot_product_attention(
            *heads_first, mask, is_causal=is_causal, scale=scale, enable_gqa=True
        )
        outs.append(out[0].transpose(0, 1))
    return torch.cat(outs)


def flash_attention(
    q: Any,
    k: Any,
    v: Any,
    offsets: Any,
    keys_offsets: Any,
    causal: bool = False,
    scale: float | None = None,
    window: Any = None,
) -> Any:
    """Variable-length flash attention, which runs only on a GPU."""
    varlen_attn = _varlen_attn()
    if len(offsets) == 1:
        raise NotImplementedError("there is no sequence to call the kernel on")
    grouping = {} if q.shape[1] == k.shape[1] else {"enable_gqa": True}
    if not grouping.keys() <= inspect.signature(varlen_attn).parameters.keys():
        raise NotImplementedError(f"varlen_attn has no grouped heads in PyTorch {torch.__version__}")
    left, right = (-1 if bound is None else bound for bound in window or (None, None))
    longest = [int(each.diff().max()) for each in (offsets, keys_offsets)]
    size = left, 0 if causal else right
    return varlen_attn(
        q, k, v, offsets.int(), keys_offsets.int(), *longest, scale=scale, window_size=size, **grouping
    )


def _varlen_attn() -> Any:
    if torch.__version__ < "2.11":  # PyTorch compares this as a version
        raise NotImplementedError("varlen_attn takes a scale and a window only from PyTorch 2.11")
    from torch.nn.attention.varlen import varlen_attn

    return varlen_attn


def sequence_causal_conv(
    x: Any,
    lengths: Any,
    weight: Any,
    bias: Any = None,
    history: Any = None,
    dilation: int = 1,
    activation: str = "identity",
) -> Any:
    """One `conv1d` over all sequences, each with its history in front."""
    past, width = (len(weight) - 1) * dilation, x.shape[1]
    before = x.new_zeros(len(lengths), past, width) if history is None else history
    shifts = torch.arange(len(lengths), device=x.device) * past
    own = torch.arange(len(x), device=x.device) + shifts.repeat_interleave(lengths)
    starts, steps = lengths.cumsum(0) - lengths + shifts, torch.arange(past, device=x.device)
    # One row more than a filter reads, so that a batch without rows is a valid call too.
    rows = x.new_zeros(len(x) + len(lengths) * past + 1, width)
    rows[own + past], rows[starts[:, None] + steps] = x, before
    out = functional.conv1d(rows.T[None], weight.T[:, None], bias, dilation=dilation, groups=width)[0].T[own]
    out = out if activation == "identity" else getattr(functional, activation)(out)
    return out, rows[(starts + lengths)[:, None] + steps]


def grouped_matmul(x: Any, offsets: Any, weight: Any) -> Any:
    # `is_contiguous` ignores the stride of an axis of size 1, and grouped_mm does not.
    leading = [stride * x.element_size() for each in (x, weight) for stride in each.stride()[:-1]]
    if not (x.is_contiguous() and weight.is_contiguous()) or any(stride % 16 for stride in leading):
        raise NotImplementedError("grouped_mm takes only strides that are multiples of 16 bytes")
    return functional.grouped_mm(x, weight, offs=offsets[1:].int())


_MULTIPLES = {"multiple_of": 8}
OPERATORS = {"sequence_attention": sequence_attention, "sequence_causal_conv": sequence_causal_conv}
if hasattr(functional, "grouped_mm"):
    OPERATORS["grouped_matmul"] = grouped_matmul
GROUPED_LIMITS = {"K": _MULTIPLES, "M": _MULTIPLES, "dtype": ("float32", "float16", "bfloat16")}
FLASH_LIMITS = {"K": _MULTIPLES | {"max": 256}, "V_equals_K": (True,), "dtype": ("float16", "bfloat16")}
