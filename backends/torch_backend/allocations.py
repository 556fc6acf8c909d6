"""Poisons what `torch.empty` and its relatives return, so that an element which is never written always shows.

PyTorch can do that too, but only in its deterministic mode, where libraries choose other kernels.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from lodcheck.backends.convert.tensors import as_array, as_tensor
from lodcheck.backends.storing import poison
from lodcheck.backends.watching import WATCH
from lodcheck.reference.lod_tensor import Array

_UNINITIALISED = (
    *(torch.empty, torch.empty_like, torch.empty_strided, torch.empty_permuted),
    *(torch.Tensor.new_empty, torch.Tensor.new_empty_strided),
)
_INITIALISED = (
    *(torch.zeros, torch.zeros_like, torch.Tensor.new_zeros),
    *(torch.full, torch.full_like, torch.Tensor.new_full),
)
_FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
_INTEGERS = {8: torch.int64, 4: torch.int32, 2: torch.int16}  # by their bytes
_MOST_ELEMENTS = 2**27  # more is a workspace, which may cost nothing until it is touched


def watching_allocations() -> AbstractContextManager[Any]:
    watch = WATCH.get()
    return _Allocations(watch.allocation) if watch else nullcontext()


class _Allocations(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, between_bands: Callable[[Array], Any] | None) -> None:
        super().__init__()
        self._between_bands = between_bands

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if torch.compiler.is_compiling() or not (func in _UNINITIALISED or func in _INITIALISED):
            return result
        if not _is_ordinary(result) or (kwargs or {}).get("out") is not None:
            return result
        if func in _UNINITIALISED:
            result.view(_INTEGERS[result.element_size()]).fill_(_poison_bits(result.dtype))
        if self._between_bands and result.is_cpu and result.ndim and result.is_contiguous():
            return self._between_bands(as_array(result))
        return result


def _is_ordinary(tensor: Any) -> bool:
    return (
        type(tensor) is torch.Tensor
        and tensor.dtype in (*_FLOATS, *_INTEGERS.values())
        and tensor.layout is torch.strided
        and not (tensor.is_meta or tensor.is_nested or tensor.requires_grad)
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        and 0 < tensor.numel() <= _MOST_ELEMENTS
    )


@cache
def _poison_bits(dtype: Any) -> int:
    value = as_tensor(poison((1,), as_array(torch.zeros(1, dtype=dtype, device="cpu")).dtype))
    return int(value.view(_INTEGERS[value.element_size()]))
