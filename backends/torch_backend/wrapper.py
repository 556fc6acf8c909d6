"""Turns functions of PyTorch tensors into a backend with gradients and device hooks."""

import difflib
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch

from lodcheck import reference
from lodcheck.backends.convert.tensors import as_array, as_tensor, is_tensor
from lodcheck.backends.errors import BackendError, BackendUnavailable
from lodcheck.backends.interface import Unbound
from lodcheck.reference.lod_tensor import Array, LoDTensor, rows_of
from lodcheck.reference.signature import Signature

_LOD_PARTS = ("offsets", "lengths", "lod")


class _Kernel:
    """A function of tensors behind the signature of an operator."""

    def __init__(self, operator: Signature, function: Any) -> None:
        op, expected = operator.name, _parameters_of(operator)
        self.inputs = [name for name, p in expected.items() if p.kind != p.KEYWORD_ONLY]
        self.op, self.first, self._returned = op, self.inputs[0], operator.returned
        self._function, self._own = _callable_and_signature(op, function, list(expected.values()))
        if not self._own.parameters:
            raise BackendError(f"the function for {op} has no parameter; expected {self.first} first")
        _, *rest = self._own.parameters.values()

        parts = {part: (operator.leader("").name, part) for part in _LOD_PARTS}
        parts |= {f"{name}_{part}": (name, part) for name in expected for part in _LOD_PARTS}
        parts |= {
            f"{lod}_{part}": (operator.leader(lod).name, part)
            for lod in operator.other_lods
            for part in _LOD_PARTS
        }
        self._lod_requests = {p.name: parts[p.name] for p in rest if p.name in parts.keys() - expected.keys()}
        passed = [p for p in rest if p.name not in self._lod_requests and p.kind != p.VAR_POSITIONAL]
        self._defaults = {
            p.name: expected[p.name].default
            for p in passed
            if p.default is p.empty and p.name in expected and expected[p.name].default is not p.empty
        }
        keywords = [p if p.kind == p.VAR_KEYWORD else p.replace(kind=p.KEYWORD_ONLY) for p in passed]
        self.signature = inspect.Signature([expected[self.first], *keywords])

    def __call__(self, arguments: Mapping[str, Any], device: Any) -> Any:
        keywords = self._defaults | {name: rows_of(value) for name, value in arguments.items()}
        for parameter, (name, part) in self._lod_requests.items():
            value = getattr(arguments[name], part) if isinstance(arguments[name], LoDTensor) else None
            keywords[parameter] = value if value is None or part == "lod" else as_tensor(value, device)
        # `Function.apply` and PyTorch's builtins take positional arguments only.
        positional = [keywords.pop(self.first)]
        for p in list(self._own.parameters.values())[1:]:
            if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD):
                if p.name not in keywords and p.default is p.empty:
                    raise TypeError(f"{self.op} needs the argument {p.name!r}")
                positional.append(keywords.pop(p.name, p.default))
        return self._function(*positional, **keywords)

    def named(self, result: Any) -> Mapping[str, Any]:
        if isinstance(result, Mapping):
            return result
        values = result if isinstance(result, tuple | list) else [result]
        return dict(zip(self._returned, values, strict=False))


def _parameters_of(operator: Signature) -> Mapping[str, inspect.Parameter]:
    if operator.name in reference.SIGNATURES:
        return inspect.signature(getattr(reference, operator.name)).parameters
    kinds: dict[str, Any] = {
        tensor.name: inspect.Parameter.POSITIONAL_OR_KEYWORD for tensor in operator.inputs
    }
    kinds |= dict.fromkeys(operator.attributes, inspect.Parameter.KEYWORD_ONLY)
    return {
        name: inspect.Parameter(name, kind, default=operator.defaults.get(name, inspect.Parameter.empty))
        for name, kind in kinds.items()
    }


def _callable_and_signature(
    op: str, function: Any, expected: list[inspect.Parameter]
) -> tuple[Callable[..., Any], inspect.Signature]:
    owner = getattr(function, "__self__", function)  # `Function.apply` stands for its class
    if torch.autograd.Function in getattr(owner, "__mro__", ()):
        parameters = list(inspect.signature(owner.forward).parameters.values())
        takes_context = owner.setup_context is torch.autograd.Function.setup_context
        return owner.apply, inspect.Signature(parameters[takes_context:])
    if not callable(function):
        raise BackendError(f"{op} is {function!r}; expected a function or a torch.autograd.Function")
    if inspect.isbuiltin(function):  # it has no signature to read, so it gets the required arguments
        return function, inspect.Signature([p for p in expected if p.default is p.empty])
    return function, inspect.signature(
        function.forward if isinstance(function, torch.nn.Module) else function
    )


class Wrapped:
    """A backend with `op` and `op_vjp` for each of the given functions."""

    def __init__(self, functions: Mapping[str, Any], device: Any) -> None:
        self._device = torch.device(device)
        # Unlike `is_available`, counting does not start CUDA, so the process can still fork.
        if self._device.type == "cuda" and not torch.cuda.device_count():
            raise BackendUnavailable(
                f"PyTorch {torch.__version__} finds no GPU"
                + ("" if torch.backends.cuda.is_built() else ": it was built without CUDA")
            )
        for op, function in functions.items():
            for name, method in ((op, self._forward), (f"{op}_vjp", self._vjp)):
                bind = partial(self._entry, method, function, name)
                setattr(
                    self,
                    name,
                    bind(reference.SIGNATURES[op]) if op in reference.SIGNATURES else Unbound(op, bind),
                )

    def to_device(self, array: Array) -> Any:
        return as_tensor(array, self._device)

    def to_host(self, array: Any) -> Array:
        return as_array(array)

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

    def _entry(
        self, method: Callable[..., Any], function: Any, name: str, operator: Signature
    ) -> Callable[..., Any]:
        kernel = _Kernel(operator, function)

        def entry(*inputs: Any, **keywords: Any) -> Any:
            arguments = dict(zip(kernel.inputs[: len(inputs)], inputs, strict=True)) | keywords
            return method(kernel, {name: _map_rows(self._placed, value) for name, value in arguments.items()})

        entry.__name__ = entry.__qualname__ = name
        entry.__signature__ = kernel.signature  # type: ignore[attr-defined]
        return entry

    def _placed(self, value: Any) -> Any:
        return self.to_device(value) if isinstance(value, np.ndarray) else value

    def _forward(self, kernel: _Kernel, arguments: Mapping[str, Any]) -> Any:
        with torch.no_grad(), self._settings():
            return kernel(arguments, self._device)

    def _vjp(self, kernel: _Kernel, arguments: Mapping[str, Any]) -> tuple[Any, Callable[..., Any]]:
        arguments = {name: _map_rows(_leaf, value) for name, value in arguments.items()}
        leaves = {name: rows_of(value) for name, value in arguments.items() if _is_float(rows_of(value))}
        with torch.enable_grad(), self._settings():
            result = kernel(arguments, self._device)
        outputs = {name: rows_of(value) for name, value in kernel.named(result).items()}

        def pullback(grads: Mapping[str, Any]) -> dict[str, Any]:
            given = {name: rows_of(gradient) for name, gradient in grads.items() if gradient is not None}
            if absent := sorted(given.keys() - outputs.keys()):
                raise NotImplementedError(
                    f"{kernel.op} has no output {absent[0]} to take an upstream gradient"
                )
            if not any(_is_float(output) and output.requires_grad for output in outputs.values()):
                raise NotImplementedError(f"autograd did not record {kernel.op}")
            tracked = [name for name in given if outputs[name].requires_grad]
            gradients = [None] * len(leaves)
            if tracked:
                with self._settings():
                    gradients = torch.autograd.grad(
                        [outputs[name] for name in tracked],
                        list(leaves.values()),
                        [self.to_device(given[name]) for name in tracked],
                        retain_graph=True,
                        allow_unused=True,
                    )
            # Autograd may hand back the upstream gradient itself, or one tensor for two inputs.
            return {
                name: torch.zeros_like(leaf) if gradient is None else gradient.clone()
                for (name, leaf), gradient in zip(leaves.items(), gradients, strict=True)
            }

        return _detached(result), pullback


def _map_rows(function: Callable[[Any], Any], value: Any) -> Any:
    return value.with_data(function(value.data)) if isinstance(value, LoDTensor) else function(value)


def _is_float(value: Any) -> bool:
    return is_tensor(value) and value.is_floating_point()


def _leaf(value: Any) -> Any:
    return value.detach().requires_grad_() if _is_float(value) else value


def _detached(result: Any) -> Any:
    if isinstance(result, Mapping):
        return {name: _detached(value) for name, value in result.items()}
    if isinstance(result, tuple | list):
        return tuple(_detached(value) for value in result)
    return _map_rows(lambda rows: rows.detach() if is_tensor(rows) else rows, result)


def wrap(
    *,
    device: Any = "cpu",
    dtypes: Sequence[str] = ("float32", "float64"),
    supports: Mapping[str, Mapping[str, Any]] | None = None,
    precision: Mapping[str, str] | None = None,
    **operators: Any,
) -> Any:
    """A backend from PyTorch functions or `autograd.Function`s, each given under its operator's name.

        backend = wrap(sequence_pool=MyPool, device="cuda")

    A function names its parameters as the reference does, and gets every array as a plain tensor on `device`.
    It asks for the LoD of its first input with a parameter `offsets` or `lengths` (int64 tensors on the
    device) or `lod` (all levels, in numpy), and for that of another input with `y_offsets` and so on.
    An operator of your own goes by its definition's name, and `keys_offsets` gives its LoD "keys".
    It returns tensors in the reference's order, or a dict of the outputs that it has.
    """
    if not operators:
        raise BackendError("wrap was given no operator; expected for example wrap(sequence_pool=my_pool)")
    for op in operators.keys() - reference.SIGNATURES.keys():
        for meant in difflib.get_close_matches(op, reference.SIGNATURES, 1, 0.9):
            if meant not in op and abs(len(meant) - len(op)) <= 1:  # any other may be the user's own operator
                raise BackendError(f"wrap was given the operator {op!r}; did you mean {meant!r}?")
    backend = Wrapped(operators, device)
    declared = {"dtypes": dtypes, "supports": supports, "precision": precision}
    vars(backend).update({name: value for name, value in declared.items() if value is not None})
    return backend
