"""liger-kernel's kernels. Its losses and norms overwrite inputs by design, so they get copies."""

import inspect
from importlib import import_module
from typing import Any

import torch
import torch.nn.functional as F


def _applied(module: str, function: str, *args: Any, **options: Any) -> Any:
    """An autograd function takes no keywords, and its parameters differ between releases."""
    own = getattr(import_module(f"liger_kernel.ops.{module}"), function)
    rest = list(inspect.signature(own.forward).parameters.values())[1 + len(args) :]
    result = own.apply(
        *args, *(options.get(p.name, None if p.default is p.empty else p.default) for p in rest)
    )
    return result[0] if isinstance(result, tuple) and "entropy" in module else result


def _normal(*shape: int) -> Any:
    return torch.randn(*shape, requires_grad=True)


def token_losses(logits: Any, labels: Any) -> Any:
    return _applied("cross_entropy", "LigerCrossEntropyFunction", logits.clone(), labels, reduction="none")


def token_losses_naive(logits: Any, labels: Any) -> Any:
    return F.cross_entropy(logits, labels, reduction="none")


def token_losses_example() -> Any:
    return _normal(6, 20), torch.tensor([3, 19, -100, 3, 0, 11])


def token_losses_forward_example() -> Any:
    return tuple(each.detach() for each in token_losses_example())


def fused_losses(x: Any, weight: Any, labels: Any) -> Any:
    function = "LigerFusedLinearCrossEntropyFunction"
    return _applied("fused_linear_cross_entropy", function, x, weight, labels, reduction="none")


def fused_losses_naive(x: Any, weight: Any, labels: Any) -> Any:
    return F.cross_entropy(x @ weight.T, labels, reduction="none")


def fused_losses_example() -> Any:
    return _normal(6, 8), (torch.randn(20, 8) / 3).requires_grad_(), torch.tensor([3, 19, -100, 3, 0, 11])


def group_norm(x: Any, weight: Any, bias: Any) -> Any:
    return _applied("group_norm", "LigerGroupNormFunction", x, weight, bias, x.shape[1], 2, 1e-5)


def group_norm_naive(x: Any, weight: Any, bias: Any) -> Any:
    return F.group_norm(x, 2, weight, bias, 1e-5)


def group_norm_example() -> Any:
    return _normal(2, 4, 3, 5), _normal(4), _normal(4)


def rms_norm(x: Any, weight: Any) -> Any:
    return _applied("rms_norm", "LigerRMSNormFunction", x, weight, 1e-6, in_place=False)


def rms_norm_naive(x: Any, weight: Any) -> Any:
    return F.rms_norm(x, x.shape[-1:], weight, 1e-6)


def rms_norm_example() -> Any:
    return _normal(6, 32), _normal(32)


def layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    return _applied("layer_norm", "LigerLayerNormFunction", x, weight, bias, 1e-5)


def layer_norm_naive(x: Any, weight: Any, bias: Any) -> Any:
    return F.layer_norm(x, x.shape[-1:], weight, bias, 1e-5)


def layer_norm_example() -> Any:
    return _normal(6, 32), _normal(32), _normal(32)


def swiglu(gate: Any, up: Any) -> Any:
    return _applied("swiglu", "LigerSiLUMulFunction", gate.clone(), up.clone())


def swiglu_naive(gate: Any, up: Any) -> Any:
    return F.silu(gate) * up


def swiglu_example() -> Any:
    return _normal(6, 32), _normal(6, 32)


def geglu(gate: Any, up: Any) -> Any:
    return _applied("geglu", "LigerGELUMulFunction", gate.clone(), up.clone())


def geglu_naive(gate: Any, up: Any) -> Any:
    return F.gelu(gate, approximate="tanh") * up


geglu_example = swiglu_example


def softmax(x: Any) -> Any:
    return _applied("softmax", "LigerSoftmaxFunction", x)


def softmax_naive(x: Any) -> Any:
    return x.softmax(-1)


def softmax_example() -> Any:
    return (_normal(6, 32),)
