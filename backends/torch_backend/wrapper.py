"""Turns functions of PyTorch tensors into a backend with gradients and device hooks."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.autograd.graph import get_gradient_edge

from lodcheck.backends.convert.tensors import as_array, as_tensor, is_tensor, sharing_memory
from lodcheck.backends.errors import BackendError, BackendUnavailable
from lodcheck.backends.torch_backend.allocations import watching_allocations
from lodcheck.backends.wrapping import Function, Pullback, Wrapper, map_rows
from lodcheck.reference.lod_tensor import Array, rows_of
from lodcheck.reference.signature import Signature, python_signature


class Wrapped(Wrapper):
    """With gradients by autograd."""

    def __init__(self, functions: Mapping[str, Any], device: Any, **declared: Any) -> None:
        self._device = torch.device(device)
        # Unlike `is_available`, counting does not start CUDA, so the process can still fork.
        if self._device.type == "cuda" and not torch.cuda.device_count():
            raise BackendUnavailable(
                f"PyTorch {torch.__version__} finds no GPU"
                + ("" if torch.backends.cuda.is_built() else ": it was built without CUDA")
            )
        self.share_host_array = sharing_memory if self._device.type == "cpu" else None
        super().__init__(functions, **declared)

    def to_device(self, array: Array) -> Any:
        return as_tensor(array, self._device)

    def to_host(self, array: Any) -> Array:
        return as_array(array)

    def reserve(self, shape: tuple[int, ...], dtype: Any) -> Any:
        if self._device.type == "cuda":  # where reserved memory is real, and other workers need theirs
            torch.cuda.empty_cache()
            if math.prod(shape) * dtype.itemsize > torch.cuda.mem_get_info(self._device)[0] / 4:
                raise MemoryError
        return torch.empty(shape, dtype=getattr(torch, dtype.name), device=self._device)

    def synchronize(self) -> None:
        if self._device.type != "cpu":
            torch.accelerator.synchronize(self._device)

    def info(self) -> dict[str, str]:
        on_gpu = self._device.type == "cuda"
        device = torch.cuda.get_device_name(self._device) if on_gpu else str(self._device)
        return {"torch": str(torch.__version__), "device": device}

    def _settings(self) -> AbstractContextManager[Any]:
        """In force during the forward and the backward pass."""
        return nullcontext()

    def _read(self, operator: Signature, function: Any) -> tuple[Callable[..., Any], inspect.Signature]:
        owner = getattr(function, "__self__", function)  # `Function.apply` stands for its class
        if torch.autograd.Function in getattr(owner, "__mro__", ()):
            parameters = list(python_signature(owner.forward).parameters.values())
            takes_context = owner.setup_context is torch.autograd.Function.setup_context
            return owner.apply, inspect.Signature(parameters[takes_context:])
        if not callable(function):
            raise BackendError(
                f"{operator.name} is {function!r}; expected a function or a torch.autograd.Function"
            )
        if isinstance(function, torch.nn.Module):
            return function, python_signature(function.forward)
        return super()._read(operator, function)

    def _called(self, function: Function, arguments: Mapping[str, Any]) -> Any:
        """The suite's many shapes and layouts exceed what `torch.compile(fullgraph=True)` allows one function."""
        try:
            return function(arguments, self.to_device)
        except Exception as error:
            if type(error).__name__ != "FailOnRecompileLimitHit":  # whose module takes seconds to import
                raise
        torch.compiler.reset()
        if function.form.storage.writable:  # it may have written already
            raise NotImplementedError("torch.compile reached its limit of recompilations")
        return function(arguments, self.to_device)

    def _forward(self, function: Function, arguments: Mapping[str, Any]) -> Any:
        with torch.no_grad(), self._settings(), watching_allocations():
            return self._called(function, arguments)

    def _vjp(self, function: Function, arguments: Mapping[str, Any]) -> tuple[Any, Pullback]:
        arguments = {name: map_rows(_leaf, value) for name, value in arguments.items()}
        leaves = {name: rows_of(value) for name, value in arguments.items() if _is_float(rows_of(value))}
        with torch.enable_grad(), self._settings():
            # Autograd refuses a write into a leaf.
            for name in arguments.keys() & leaves.keys() & set(function.form.storage.overwrites):
                arguments[name] = map_rows(torch.clone, arguments[name])
            with watching_allocations():
                result = self._called(function, arguments)
        outputs = function.named(result)

        def pullback(grads: Mapping[str, Any]) -> dict[str, Any]:
            given = self._upstream(function, arguments, outputs, grads)
            if not any(_is_float(output) and output.requires_grad for output in outputs.values()):
                raise NotImplementedError(f"autograd did not record {function.operator.name}")
            tracked = [name for name in given if outputs[name].requires_grad]
            gradients = [None] * len(leaves)
            if tracked:
                # With tensors in place of their edges, autograd would leave the watch before it starts.
                ends = [get_gradient_edge(outputs[name]) for name in tracked]
                starts = [get_gradient_edge(leaf) for leaf in leaves.values()]
                with self._settings(), watching_allocations():
                    gradients = _gradients(ends, starts, [given[name] for name in tracked])
            # Autograd may hand back the upstream gradient itself, or one tensor for two inputs.
            return {
                name: torch.zeros_like(leaf) if gradient is None else gradient.clone()
                for (name, leaf), gradient in zip(leaves.items(), gradients, strict=True)
            }

        return _detached(result), pullback


def _gradients(outputs: list[Any], leaves: list[Any], upstream: list[Any]) -> Any:
    """The graph is kept for another call, unless it is a compiled one that reuses its saved tensors."""
    try:
        return torch.autograd.grad(outputs, leaves, upstream, retain_graph=True, allow_unused=True)
    except RuntimeError as error:
        if "donated buffers" not in str(error):
            raise
    return torch.autograd.grad(outputs, leaves, upstream, allow_unused=True)


def _is_float(value: Any) -> bool:
    return is_tensor(value) and value.is_floating_point()


def _leaf(value: Any) -> Any:
    return value.detach().requires_grad_() if _is_float(value) else value


def _detached(result: Any) -> Any:
    if isinstance(result, Mapping):
        return {name: _detached(value) for name, value in result.items()}
    if isinstance(result, tuple | list):
        return tuple(_detached(value) for value in result)
    return map_rows(lambda rows: rows.detach() if is_tensor(rows) else rows, result)


def wrap(
    *,
    device: Any = "cpu",
    dtypes: Sequence[str] = ("float32", "float64"),
    supports: Mapping[str, Mapping[str, Any]] | None = None,
    precision: Mapping[str, str] | None = None,
    batches: str | Mapping[str, str] | None = None,
    slack_rows: bool | None = None,
    conventions: Mapping[str, str] | None = None,
    tensor_dtypes: Mapping[str, Mapping[str, str]] | None = None,
    pages: Mapping[str, Sequence[str]] | None = None,
    pools: Mapping[str, Mapping[str, str]] | None = None,
    padding_slot: int | None = None,
    overwrites: Mapping[str, Sequence[str]] | None = None,
    batch_invariant: bool | Sequence[str] | None = None,
    **operators: Any,
) -> Any:
    """A backend from PyTorch functions or `autograd.Function`s, each given under its operator's name.

        backend = wrap(sequence_pool=MyPool, device="cuda")

    A function names its parameters as the reference does, and gets every array as a plain tensor on `device`.
    It asks for the LoD of its first input with a parameter `offsets` or `lengths` (int64 tensors on the
    device) or `lod` (all levels, in numpy), and for that of another input with `y_offsets` and so on.
    An operator of your own goes by its definition's name, and `keys_offsets` gives its LoD "keys".
    It returns tensors in the reference's order, or a dict of the outputs that it has.
    The other arguments are a backend's members of those names.
    """
    declared = {
        "batches": batches,
        "slack_rows": slack_rows,
        "conventions": conventions,
        "tensor_dtypes": tensor_dtypes,
        "pages": pages,
        "pools": pools,
        "padding_slot": padding_slot,
        "overwrites": overwrites,
        "batch_invariant": batch_invariant,
    }
    return Wrapped(operators, device, dtypes=dtypes, supports=supports, precision=precision, **declared)
