"""PyTorch's own kernels as a backend, and `wrap` and `wrap_layers`, which make one of yours."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import torch

from lodcheck.backends.timed import Prepare
from lodcheck.backends.torch_backend import attention
from lodcheck.backends.torch_backend.exactness import full_precision
from lodcheck.backends.torch_backend.forms import forms
from lodcheck.backends.torch_backend.interpreting import interpret_triton
from lodcheck.backends.torch_backend.kernels import LAYERS, OPERATORS, REDUCTIONS
from lodcheck.backends.torch_backend.layers import layer_limits, wrap_layers
from lodcheck.backends.torch_backend.wrapper import Wrapped, wrap

__all__ = ["TorchBackend", "TorchCudaBackend", "interpret_triton", "wrap", "wrap_layers"]


class TorchBackend(Wrapped):
    """PyTorch on the CPU, with gradients by autograd."""

    _operators: Mapping[str, Any] = OPERATORS | attention.OPERATORS

    def __init__(self, device: Any = "cpu") -> None:
        super().__init__(self._operators, device)
        self.dtypes = ("float32", "float64", "float16", "bfloat16")
        self.supports: dict[str, Mapping[str, Any]] = {
            "lstm": {"empty_sequences": (False,)},
            "gru": {"empty_sequences": (False,), "reset_after": (True,)},
            "sequence_pool": {"pool_type": tuple(REDUCTIONS)},
            "sequence_expand": {"lod_depth": (0,)},
            "hard_sigmoid": {"alpha": (1 / 6,)},
            "grouped_matmul": attention.GROUPED_LIMITS,
            **{op: layer_limits(op, layer) for op, layer in LAYERS.items()},
        }
        self.conventions = {"empty_maximum": "-inf"}

    @cached_property
    def timed_forms(self) -> Mapping[str, Prepare]:
        return forms(self.to_device)


class TorchCudaBackend(TorchBackend):
    """PyTorch on a GPU. Raises `BackendUnavailable` if there is none."""

    _operators = {**TorchBackend._operators, "sequence_attention": attention.flash_attention}  # noqa: RUF012

    def __init__(self, device: Any = "cuda") -> None:
        super().__init__(device)
        self.supports["sequence_attention"] = attention.FLASH_LIMITS

    def info(self) -> dict[str, str]:
        return super().info() | {"cudnn": str(torch.backends.cudnn.version())}

    def _settings(self) -> AbstractContextManager[Any]:
        return full_precision()
