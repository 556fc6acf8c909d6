"""Noise in each of PyTorch's operations, forward and backward. It is put in through numpy views of the tensors."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from lodcheck.backends.tape.variable import flat
from lodcheck.conformance.operators.evaluation import torch_names as names
from lodcheck.conformance.operators.evaluation.noise import NoisyArithmetic, NoisyConstants


class Steps(TorchDispatchMode):  # type: ignore[misc]
    """Counts the operations, and with `noises` disturbs them.

    An operation runs as it is, and its result is then changed where it lies, so that layouts, aliases and what
    autograd saves stay PyTorch's own.
    """

    def __init__(self, noises: tuple[NoisyArithmetic, NoisyConstants] | None, inputs: Iterable[Any]) -> None:
        super().__init__()
        self.count = self.elements = 0
        self._noises = noises
        # The addresses of the storages that depend on a float input. The rest are constants.
        self._varying = {_storage(tensor) for tensor in inputs if tensor.is_floating_point()}
        self._before_relu: dict[int, tuple[Any, Any]] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it imports it, which takes seconds

    def add_varying(self, tensors: Iterable[Any]) -> None:
        self._varying.update(map(_storage, tensors))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():  # its mode would see every attribute that is read here
            return self._step(func.overloadpacket.__name__.rstrip("_"), func, args, kwargs or {})

    def _step(self, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        self.count += 1
        if func.is_view and name != "lift_fresh":
            if name in ("select", "slice") and args[0].requires_grad:
                self.elements += args[0].numel()  # autograd makes a gradient of the whole for each part
            return func(*args, **kwargs)
        read = _tensors([*args, *kwargs.values()])
        varies = not names.ignores_values(name) and any(_storage(t) in self._varying for t in read)
        if self._noises is None or not all(map(_is_plain, read)):
            result = func(*args, **kwargs)
        elif varies:
            result = self._disturbed(self._noises[0], name, func, args, kwargs)
        else:
            result = self._arithmetic(self._noises[1], name, func, args, kwargs)
        for tensor in _tensors([result]):
            self.elements += tensor.numel()
            if varies and name != "lift_fresh" and (tensor.is_floating_point() or tensor.is_complex()):
                self._varying.add(_storage(tensor))
            elif not func._schema.is_mutable:  # the address may have been another tensor's
                self._varying.discard(_storage(tensor))
        return result

    def _disturbed(self, noise: NoisyArithmetic, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        if noise.is_biased and (name in names.SIDED or name in names.RANKING):
            return self._taking_sides(noise, name, func, args, kwargs)
        if name in names.FUSED or (noise.is_biased and name in names.KINKED):
            return self._in_steps(name, func, args, kwargs)
        return self._arithmetic(noise, name, func, args, kwargs)

    def _arithmetic(
        self, noise: NoisyArithmetic | NoisyConstants, name: str, func: Any, args: Any, kwargs: Any
    ) -> Any:
        if name in names.EXACT or name in names.SIDED or name in names.RANKING or names.is_blank(name):
            return func(*args, **kwargs)
        if torch.Tag.inplace_view in func.tags or (name == "index_put" and not any(args[3:4])):
            return func(*args, **kwargs)
        in_place = func._schema.is_mutable and "out" not in kwargs
        before = (args[0].clone(), *args[1:]) if in_place else args
        if name in names.SUMS or name in names.PRODUCTS:
            result = func(*args, **kwargs)
            _sum(noise, name, func, before, kwargs, result)
            return result
        step, count = names.ELEMENTWISE.get(name, (name, 1))
        operands = [*map(_array, before[:count])] if args else [0.0]
        if (seen := noise.operands(step, operands)) is not operands:
            changed = [
                _tensor(new) if torch.is_tensor(old) else np.asarray(new).item()
                for new, old in zip(seen, args, strict=False)
            ]
            args = (
                args[0].copy_(changed[0]) if in_place else changed[0],
                *changed[1:],
                *args[len(changed) :],
            )
        result = func(*args, **kwargs)
        for tensor in _tensors([result]):
            if _is_float(tensor):
                noise.result(step, _array(tensor), seen)
            elif tensor.is_complex():
                noise.rounded(_array(torch.view_as_real(tensor)))
        return result

    def _in_steps(self, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        """Runs a fused operation in steps: it cancels within, so its result is no measure of its error."""
        if name == "threshold_backward" and _storage(args[1]) in self._before_relu:
            args = (args[0], self._before_relu[_storage(args[1])][1], *args[2:])
        if func not in decomposition_table or not all(tensor.numel() for tensor in _tensors(args)):
            assert self._noises is not None
            return self._arithmetic(self._noises[0], name, func, args, kwargs)
        before = (args[0].clone(), *args[1:]) if func._schema.is_mutable else args
        self.add_varying(_tensors(before[:1]))
        result = func(*args, **kwargs)
        with self:
            parts = decomposition_table[func](*before, **kwargs)
        for whole, part in zip(flat([result]), flat([parts]), strict=False):
            if whole is not None and part is not None and whole.numel() == part.numel():
                whole.copy_(part.reshape(whole.shape))
        return result

    def _taking_sides(self, noise: NoisyArithmetic, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        """Runs an operation that chooses a side or an element, with near ties taken as the bias says."""
        first = args[0].clone() if func._schema.is_mutable else args[0]
        result, a = func(*args, **kwargs), _array(first)
        if not a.size or a.dtype.kind != "f":
            return result
        if name == "relu":  # its backward reads the result, in which the near side of the kink is lost
            self._before_relu[_storage(result)] = result, first
        elif name == "eq":
            b = np.asarray(_array(args[1]))
            if noise.is_backward and b.ndim:  # this is how autograd finds the winners of `amax`
                best, values = (a, b) if a.size < b.size else (b, a)
                if best.size < values.size:
                    best = best.reshape((1,) * (values.ndim - best.ndim) + best.shape)
                    axes = tuple(k for k, size in enumerate(best.shape) if size == 1)
                    result.copy_(_tensor(noise.winners(values, best, axes)))
            elif noise.is_backward and a.ndim and torch.is_tensor(args[1]):
                result.copy_(_tensor(noise.winners(a, b, None)))
        elif name in names.SIDED:
            edge = _array(args[1]) if len(args) > 1 else np.rint(a) if name in ("floor", "ceil") else 0.0
            result.copy_(func(_tensor(noise.compared(a, edge)), *args[1:]))
        elif name in ("max", "min", "argmax", "argmin") and a.ndim:
            axis = args[1] if len(args) > 1 else kwargs.get("dim")
            if (indices := _indices(result)) is not None:
                best = (np.max if "max" in name else np.min)(a, axis, keepdims=True)
                chosen = np.argmax(noise.winners(a, best, axis) | np.isnan(a), axis)
                indices.copy_(_tensor(chosen).reshape(indices.shape))
        elif (indices := _indices(result)) is not None:
            indices.copy_(_indices(func(_tensor(noise.ranked(a)), *args[1:], **kwargs)))
        return result


def _sum(
    noise: NoisyArithmetic | NoisyConstants, name: str, func: Any, args: Any, kwargs: Any, result: Any
) -> None:
    """Adds a sum's noise. On magnitudes, the operation gives the size of its terms; on ones, their number."""

    def run(change: Any) -> list[Any]:
        changed = [change(arg) if _is_float(arg) else arg for arg in args]
        options = {
            key: abs(v) if key in ("alpha", "beta") else v for key, v in kwargs.items() if key != "out"
        }
        return list(flat([(func.overloadpacket if "out" in kwargs else func)(*changed, **options)]))

    magnitudes = run(torch.abs)
    counts = run(torch.ones_like) if name in names.UNEVEN else None
    for k, tensor in enumerate(flat([result])):
        if not _is_float(tensor) or not tensor.numel():
            continue
        values = _array(tensor)
        size = np.maximum(np.abs(_array(magnitudes[k])), np.abs(values))
        if counts is not None:
            terms = int(counts[k].max().nan_to_num(1).clamp(1, 1 << 30))
        elif name in names.PRODUCTS:
            terms = _tensors(args)[-2].shape[-1]
        elif name.startswith("cum"):
            terms = args[0].shape[args[1]] if args[0].ndim else 1
        else:
            terms = args[0].numel() // tensor.numel()
        if terms > 1 or name != "sum":
            noise.summed(values, size.copy, terms)


def _tensors(values: Any) -> list[Any]:
    return [value for value in flat(values) if isinstance(value, torch.Tensor)]


def _indices(result: Any) -> Any:
    return next((tensor for tensor in _tensors([result]) if tensor.dtype is torch.int64), None)


def _is_plain(tensor: Any) -> bool:
    """Whether numpy can view the tensor."""
    is_lazy = tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor()
    return tensor.layout is torch.strided and tensor.dtype is not torch.bfloat16 and not is_lazy


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype is torch.float64 and value.layout is torch.strided


def _storage(tensor: Any) -> int:
    if tensor.layout is not torch.strided or tensor._is_zerotensor():
        return 0
    return int(tensor.untyped_storage().data_ptr())


def _array(value: Any) -> Any:
    return value.detach().numpy() if isinstance(value, torch.Tensor) else value


def _tensor(values: Any) -> Any:
    return torch.from_numpy(np.array(values))
