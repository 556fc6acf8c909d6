"""liger-kernel 0.8.7's group norm takes its variance as E[x^2] - E[x]^2, which cancels. This needs no lodcheck."""

import os

os.environ["TRITON_INTERPRET"] = "1"

import torch
import triton.language as tl
from liger_kernel.ops import group_norm

group_norm.rsqrt = lambda value: tl.rsqrt(value)  # the interpreter has no libdevice

x, weight, bias = torch.tensor([[[3000.0, 3001.0, 3002.0, 3003.0]]]), torch.ones(1), torch.zeros(1)
print("liger:  ", group_norm.LigerGroupNormFunction.apply(x, weight, bias, 1, 1, 1e-5))
print("PyTorch:", torch.nn.functional.group_norm(x, 1, weight, bias, 1e-5))
