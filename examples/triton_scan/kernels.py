"""Triton kernels for the operator in scan.py, forward and backward. The last line makes them a backend.

One program walks along one sequence, with one block of its columns. Without a GPU, Triton's interpreter runs them
on the CPU, at several milliseconds a row. They have run only in that interpreter, and never on a GPU.
"""

import os
from typing import Any

import torch

from lodcheck.backends.torch_backend import wrap

DEVICE = "cuda" if torch.cuda.device_count() else "cpu"
if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this as it is imported

import triton  # noqa: E402
import triton.language as tl  # noqa: E402

BLOCK = 64  # columns


@triton.jit
def forward_kernel(
    x: tl.tensor,  # T x D
    gate: tl.tensor,  # T x D
    hidden: tl.tensor,  # T x D, written
    state: tl.tensor,  # N x D: h0 before, and the last states after
    cu_seqlens: tl.tensor,  # N + 1
    width: int,
    BLOCK: tl.constexpr,
) -> None:
    sequence = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = columns < width
    start, end = tl.load(cu_seqlens + sequence), tl.load(cu_seqlens + sequence + 1)

    h = tl.load(state + sequence * width + columns, mask=inside)
    for row in range(start, end):
        here = row * width + columns
        keep = tl.sigmoid(tl.load(gate + here, mask=inside))
        h = keep * h + (1 - keep) * tl.load(x + here, mask=inside)
        tl.store(hidden + here, h, mask=inside)
    tl.store(state + sequence * width + columns, h, mask=inside)


@triton.jit
def backward_kernel(
    x: tl.tensor,
    gate: tl.tensor,
    h0: tl.tensor,
    hidden: tl.tensor,
    d_hidden: tl.tensor,
    d_x: tl.tensor,  # T x D, written
    d_gate: tl.tensor,  # T x D, written
    d_state: tl.tensor,  # N x D: the gradient of the last states before, and that of h0 after
    cu_seqlens: tl.tensor,
    width: int,
    BLOCK: tl.constexpr,
) -> None:
    sequence = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = columns < width
    start, end = tl.load(cu_seqlens + sequence), tl.load(cu_seqlens + sequence + 1)

    first = tl.load(h0 + sequence * width + columns, mask=inside)
    d_h = tl.load(d_state + sequence * width + columns, mask=inside)
    for step in range(end - start):
        row = end - 1 - step
        here = row * width + columns
        before = first
        if row > start:
            before = tl.load(hidden + here - width, mask=inside)
        keep = tl.sigmoid(tl.load(gate + here, mask=inside))
        d_h += tl.load(d_hidden + here, mask=inside)
        d_keep = d_h * (before - tl.load(x + here, mask=inside))
        tl.store(d_gate + here, d_keep * keep * (1 - keep), mask=inside)
        tl.store(d_x + here, d_h * (1 - keep), mask=inside)
        d_h *= keep
    tl.store(d_state + sequence * width + columns, d_h, mask=inside)


def launch(kernel: Any, *tensors: torch.Tensor, cu_seqlens: torch.Tensor) -> None:
    width = tensors[0].shape[1]
    kernel[len(cu_seqlens) - 1, triton.cdiv(width, BLOCK)](*tensors, cu_seqlens, width, BLOCK)


class GatedScan(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: torch.Tensor, gate: torch.Tensor, h0: torch.Tensor, cu_seqlens: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        hidden, state = torch.empty_like(x), h0.clone()
        launch(forward_kernel, x, gate, hidden, state, cu_seqlens=cu_seqlens)
        ctx.save_for_backward(x, gate, h0, hidden, cu_seqlens)
        return hidden, state

    @staticmethod
    def backward(ctx: Any, d_hidden: torch.Tensor, d_last: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, gate, h0, hidden, cu_seqlens = ctx.saved_tensors
        d_x, d_gate = torch.empty_like(x), torch.empty_like(gate)
        d_hidden, d_state = d_hidden.contiguous(), d_last.clone(memory_format=torch.contiguous_format)
        launch(backward_kernel, x, gate, h0, hidden, d_hidden, d_x, d_gate, d_state, cu_seqlens=cu_seqlens)
        return d_x, d_gate, d_state, None


def gated_scan(
    x: torch.Tensor, gate: torch.Tensor, offsets: torch.Tensor, h0: torch.Tensor | None = None
) -> Any:
    """The parameters have the definition's names. `offsets` asks for cu_seqlens."""
    h0 = x.new_zeros(len(offsets) - 1, x.shape[1]) if h0 is None else h0
    return GatedScan.apply(x.contiguous(), gate.contiguous(), h0.contiguous(), offsets)


backend = wrap(gated_scan=gated_scan, device=DEVICE)
