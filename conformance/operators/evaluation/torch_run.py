"""Running a definition that is written with PyTorch. Importing this imports PyTorch."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch.autograd.graph import get_gradient_edge
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from lodcheck.conformance.operators.evaluation.noise import NoisyArithmetic, NoisyConstants
from lodcheck.conformance.operators.evaluation.outcome import Outcome
from lodcheck.conformance.operators.evaluation.torch_steps import Steps
from lodcheck.reference.lod_tensor import Array

_WIDER = {
    **dict.fromkeys((torch.float32, torch.float16, torch.bfloat16), torch.float64),
    torch.complex64: torch.complex128,
}
_CASTS = (torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16)
_EXTREMES = ("max", "min", "amax", "amin")
_WRITERS = ("__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__get__", "__set__")


class _InFloat64(TorchFunctionMode):  # type: ignore[misc]
    """Keeps every float in float64. A definition asks for float32 to gain precision, and here would lose some."""

    def __init__(self, passes_extremes: bool) -> None:
        super().__init__()
        self._passes_extremes = passes_extremes

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _CASTS:
            return args[0].double()
        name = getattr(func, "__name__", "")
        if name in _EXTREMES and not self._passes_extremes and sum(map(torch.is_tensor, args)) == 1:
            args = (args[0].detach(), *args[1:])
        keeps_first = name in _WRITERS or (name.endswith("_") and not name.endswith("__"))
        wide = [arg if keeps_first and k == 0 else _in_float64(arg) for k, arg in enumerate(args)]
        return func(
            *wide, **{key: v if key == "out" else _in_float64(v) for key, v in (kwargs or {}).items()}
        )


def _in_float64(value: Any) -> Any:
    if isinstance(value, torch.Tensor):  # such as a table that was made when the module was imported
        return value.to(_WIDER[value.dtype]) if value.dtype in _WIDER else value
    if isinstance(value, torch.dtype):
        return _WIDER.get(value, value)
    if type(value) in (list, tuple):
        return type(value)(map(_in_float64, value))
    return torch.DoubleTensor if value is torch.FloatTensor else value


@contextmanager
def _modes(steps: Steps | None, passes_extremes: bool = True) -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float64)
        stack.enter_context(torch.enable_grad())
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))  # in steps, not fused
        if steps is not None:
            stack.enter_context(steps)
        stack.enter_context(_InFloat64(passes_extremes))
        yield


def run_torch(
    function: Callable[..., Any],
    inputs: Mapping[str, Array],
    attributes: Mapping[str, Any],
    differentiate: Collection[str],
    noises: tuple[NoisyArithmetic, NoisyConstants] | None,
    count_work: bool,
) -> Outcome:
    tensors = {name: torch.from_numpy(rows) for name, rows in inputs.items()}
    leaves = {name: tensors[name].requires_grad_() for name in differentiate}
    steps = Steps(noises, tensors.values()) if noises or count_work else None
    with _modes(steps, not noises or noises[0].passes_extremes):
        # A leaf cannot be written to, as a definition may do.
        returned = function(**tensors | {name: leaf.clone() for name, leaf in leaves.items()}, **attributes)

    def pullback(upstream: Sequence[tuple[Any, Array]]) -> dict[str, Array]:
        seeds = [(out, torch.from_numpy(d)) for out, d in upstream if getattr(out, "requires_grad", False)]
        if not seeds or not leaves:
            return {}
        # Given tensors, `grad` would itself be a call for the function mode, which is off for all within it.
        outputs, gradients = [get_gradient_edge(out) for out, _ in seeds], [d for _, d in seeds]
        edges = [get_gradient_edge(leaf) for leaf in leaves.values()]
        if steps is not None:
            steps.add_varying(gradients)
        with _modes(steps if noises else None):
            reached = torch.autograd.grad(outputs, edges, gradients, retain_graph=True, allow_unused=True)
        return {name: _to_array(d) for name, d in zip(leaves, reached, strict=True) if d is not None}

    return Outcome(returned, _to_array, pullback, steps and steps.count, steps and steps.elements)


def _to_array(value: Any) -> Array:
    if not isinstance(value, torch.Tensor):
        return np.array(value)
    return np.array(value.detach().to_dense().numpy(force=True))
