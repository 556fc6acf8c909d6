"""The right kernels. Each is built when it is asked for, since its library may take seconds to import."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from inspect import unwrap
from typing import Any

import torch
from torch.nn import functional

from calibration.subtle import eager
from lodcheck.backends import load
from lodcheck.backends.torch_backend import wrap
from lodcheck.conformance.checks import DEFAULT_CHECKS

EVERY_DTYPE = ("float32", "float64", "float16", "bfloat16")
UP_TO_FLOAT32 = ("float32", "float16", "bfloat16")  # for a kernel that casts to float32


@dataclass(frozen=True)
class RightKernel:
    name: str
    op: str
    load: Callable[[], Any]
    set_aside: bool = False

    @property
    def checks(self) -> list[str]:
        """A framework's backend has faults on extreme values, which docs/reference/framework-faults.md lists."""
        return [check for check in DEFAULT_CHECKS if check != "extremes" or self.load not in (_TORCH, _jax)]


def wrapped(op: str, function: Any, dtypes: tuple[str, ...] = EVERY_DTYPE, **limits: Any) -> Any:
    return wrap(**{op: function}, dtypes=dtypes, supports={op: limits})


def plain(op: str) -> Any:
    """The version whose error FlashAttention's rule doubles."""
    return wrapped(op, getattr(eager, op)) if hasattr(eager, op) else load("torch")


def _mamba2() -> Any:
    from transformers.models.mamba2.modeling_mamba2 import mamba2_chunk_scan

    def mamba_scan(x: Any, lengths: Any, dt: Any, rate: Any, b: Any, c: Any, h0: Any = None) -> Any:
        results = [
            unwrap(mamba2_chunk_scan)(
                *(rows, steps, rate, into[:, :, None], out_of[:, :, None], 16),
                initial_states=None if h0 is None else h0[n : n + 1],
                return_final_states=True,
            )
            for n, (rows, steps, into, out_of) in enumerate(_sequences(lengths, x, dt, b, c))
        ]
        return _joined(results, x.dtype)

    return wrapped("mamba_scan", mamba_scan, UP_TO_FLOAT32, empty_sequences=[False])


def _qwen3_next() -> Any:
    from transformers.models.qwen3_next.modeling_qwen3_next import torch_chunk_gated_delta_rule

    def linear_attention(
        q: Any, k: Any, v: Any, lengths: Any, log_decay: Any, beta: Any, h0: Any = None
    ) -> Any:
        results = [
            unwrap(torch_chunk_gated_delta_rule)(
                *own, initial_state=None if h0 is None else h0[n : n + 1], output_final_state=True
            )
            for n, own in enumerate(_sequences(lengths, q, k, v, log_decay, beta))
        ]
        return _joined(results, q.dtype)

    limits = {"log_decay": [True], "beta": [True], "log_decay_by_K": [False], "empty_sequences": [False]}
    return wrapped("linear_attention", linear_attention, UP_TO_FLOAT32, **limits)


def _sequences(lengths: Any, *tensors: Any) -> Any:
    """Each as a batch of one."""
    return zip(*(tensor[None].split(lengths.tolist(), 1) for tensor in tensors), strict=True)


def _joined(results: list[Any], dtype: Any) -> Any:
    outs, states = zip(*results, strict=True)
    return torch.cat(outs, 1)[0].to(dtype), torch.cat(states).to(dtype)


def _llama_norm() -> Any:
    from transformers.models.llama.modeling_llama import LlamaRMSNorm

    def rms_norm(x: Any, gain: Any) -> Any:
        return torch.func.functional_call(LlamaRMSNorm(len(gain)), {"weight": gain}, x)

    return wrapped("rms_norm", rms_norm, UP_TO_FLOAT32)


def _compiled_softmax() -> Any:
    compiled = torch.compile(lambda x: x.softmax(-1), dynamic=True)
    return wrapped("softmax", lambda x: compiled(x), rank=[2])


def _layer_norm(x: Any, gain: Any, shift: Any) -> Any:
    """Given the gain and the shift, the CPU kernel would add their gradients up in 16 bits, which is a fault."""
    return functional.layer_norm(x, gain.shape) * gain + shift


def _of(op: str, function: Any) -> Callable[[], Any]:
    return partial(wrapped, op, function)


def _jax() -> Any:
    """Without empty sequences, or attention in float16 and float64, where it has faults."""
    backend = load("jax")
    for op in (_ATTENTION, "lstm_layer"):
        backend.supports[op] = backend.supports.get(op, {}) | {"empty_sequences": (False,)}
    backend.supports[_ATTENTION] |= {"dtype": ("float32", "bfloat16")}
    return backend


_ATTENTION, _TORCH = "sequence_attention", partial(load, "torch")
RIGHT = (
    RightKernel("PyTorch's fused attention", _ATTENTION, _TORCH),
    RightKernel("attention with a prescaled q", _ATTENTION, _of(_ATTENTION, eager.prescaled_attention)),
    RightKernel("eager linear attention", "linear_attention", partial(plain, "linear_attention")),
    RightKernel("transformers' chunked Mamba-2 scan", "mamba_scan", _mamba2),
    RightKernel("PyTorch's LSTM", "lstm_layer", _TORCH),
    RightKernel("PyTorch's layer norm", "layer_norm", _of("layer_norm", _layer_norm)),
    RightKernel("eager softmax", "softmax", partial(plain, "softmax")),
    RightKernel("eager fc", "fc", partial(plain, "fc")),
    RightKernel("eager gelu", "gelu", partial(plain, "gelu")),
    RightKernel("eager attention", _ATTENTION, partial(plain, _ATTENTION), set_aside=True),
    RightKernel("JAX's attention", _ATTENTION, _jax, set_aside=True),
    RightKernel("transformers' chunked delta rule", "linear_attention", _qwen3_next, set_aside=True),
    RightKernel("PyTorch's GRU", "gru_layer", _TORCH, set_aside=True),
    RightKernel("Flax's LSTM", "lstm_layer", _jax, set_aside=True),
    RightKernel("transformers' RMS norm", "rms_norm", _llama_norm, set_aside=True),
    RightKernel("a softmax under torch.compile", "softmax", _compiled_softmax, set_aside=True),
    RightKernel("PyTorch's convolution", "sequence_causal_conv", _TORCH, set_aside=True),
    RightKernel("PyTorch's grouped product", "grouped_matmul", _TORCH, set_aside=True),
)
