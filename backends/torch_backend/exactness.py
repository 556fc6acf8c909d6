"""Keeps cuDNN and cuBLAS from trading digits for speed, which they do by default."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def full_precision() -> Iterator[None]:
    """No TF32, and no 16-bit partial sums."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    settings = [(matmul, f"allow_{kind}_reduced_precision_reduction", False) for kind in ("fp16", "bf16")]
    # From PyTorch 2.9 on, reading `allow_tf32` raises in a program that has used `fp32_precision`.
    newer = (
        [(holder, "fp32_precision", "ieee") for holder in (cudnn.rnn, cudnn.conv, matmul)]
        if hasattr(cudnn, "conv")
        else []
    )
    older = [(holder, "allow_tf32", False) for holder in (cudnn, matmul)]
    with ExitStack() as stack:
        for holder, name, value in [*settings, *(newer or older)]:
            stack.callback(setattr, holder, name, getattr(holder, name))
            setattr(holder, name, value)
        yield
