"""Run by test_interpreting.py in a process of its own, since Triton is set up once for a process."""

import pytest
import torch

from lodcheck.backends.errors import OutOfBounds
from lodcheck.backends.torch_backend import interpret_triton
from lodcheck.conformance import compare

interpreter = interpret_triton()

import triton  # noqa: E402
import triton.language as tl  # noqa: E402
from triton.language.extra import libdevice  # noqa: E402

CONFIGURATIONS = [triton.Config({"BLOCK": size}, num_warps=warps) for size in (16, 32) for warps in (2, 4)]


@triton.autotune(CONFIGURATIONS, key=["count", "no_argument"])
@triton.jit
def squash_kernel(source, target, count, gain, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, 16)
    values = tl.load(source + places, mask=(places < count).to(tl.int32))
    tl.store(target + places, libdevice.tanh(values * gain.to(tl.float32)), mask=places < count)


@triton.jit
def copy_kernel(source, target, read_at, write_at, FUNCTION: tl.constexpr):
    for step in range(1):
        value = tl.load(source + read_at + step.to(tl.int64))
    if FUNCTION == "j0":
        value = libdevice.j0(value)
    if FUNCTION == "mistyped":
        value = tl.arange(0, 3)
    tl.store(target + write_at, value)


def squash(x):
    y = torch.zeros_like(x)
    with torch.cuda.device(x.device.index):
        squash_kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, y, len(x), 1.0)
    return y


def copy(read_at=0, write_at=0, function="", dtype=torch.float32):
    source, target = torch.ones(1000, dtype=dtype), torch.zeros(1000, dtype=dtype)
    copy_kernel[(1,)](source, target, read_at, write_at, function)
    return target[0]


verdicts = [
    (compare(squash, torch.tanh, (torch.linspace(-2, 2, 40),), budget=0.1).status, interpreter.chosen)
    for _ in interpreter.configurations()
]
assert verdicts == [("pass", {"squash_kernel": {"BLOCK": 16}}), ("fail", {"squash_kernel": {"BLOCK": 32}})]
assert copy() == 1 and copy(read_at=1000).isnan()
with pytest.raises(OutOfBounds, match=r"in copy_kernel .*line \d+\): value = tl\.load"):
    copy(read_at=2**40)
with pytest.raises(OutOfBounds, match=r"a store is outside .*: tl\.store\(target"):
    copy(write_at=1000)
with pytest.raises(Exception, match=r"power of 2.*: value = tl\.arange\(0, 3\)"):
    copy(function="mistyped")
with pytest.raises(NotImplementedError, match=r"lacks libdevice\.j0"):
    copy(function="j0")
with pytest.raises(NotImplementedError, match="no bfloat16"):
    copy(dtype=torch.bfloat16)
