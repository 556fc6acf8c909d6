"""Kernels of accelerated-scan, entmax and PyTorch."""

from typing import Any

import torch
import torch.nn.functional as F


def scan(x: Any, forget: Any) -> Any:
    from accelerated_scan.scalar import scan as own

    return own(forget, x)


def scan_naive(x: Any, forget: Any) -> Any:
    states = [x[..., 0]]
    for step in range(1, x.shape[-1]):
        states.append(forget[..., step] * states[-1] + x[..., step])
    return torch.stack(states, -1)


def scan_example() -> Any:
    return torch.randn(1, 2, 20, requires_grad=True), torch.rand(1, 2, 20, requires_grad=True)


def sparsemax(x: Any) -> Any:
    from entmax import sparsemax as own

    return own(x, dim=-1)


def sparsemax_naive(x: Any) -> Any:
    """The threshold is the largest (sum of the top k, less 1) / k."""
    totals = x.sort(-1, descending=True).values.cumsum(-1)
    return (x - ((totals - 1) / torch.arange(1, x.shape[-1] + 1)).amax(-1, keepdim=True)).relu()


def sparsemax_example() -> Any:
    return (torch.randn(6, 32, requires_grad=True),)


def attention(q: Any, k: Any, v: Any) -> Any:
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def attention_naive(q: Any, k: Any, v: Any) -> Any:
    scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5
    future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
    return (scores.masked_fill(future, -torch.inf).softmax(-1) @ v.float()).to(q.dtype)


def attention_example() -> Any:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return tuple(
        torch.randn(2, 3, 48, 32, dtype=torch.bfloat16, device=device, requires_grad=True) for _ in range(3)
    )
