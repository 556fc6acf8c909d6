"""A kernel and its reference, as functions from tensors by name to results by name."""

import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from lodcheck.backends.convert.tensors import as_array, is_tensor
from lodcheck.conformance.comparing.example import Argument, Example, is_array, is_module, leaves_of
from lodcheck.conformance.errors import UsageError
from lodcheck.reference.lod_tensor import Array
from lodcheck.reports.model.run import Phase


class Called(NamedTuple):
    results: dict[str, Any]
    given: dict[str, Any]  # the tensors that it got, as they are afterwards
    leaves: dict[str, Any]  # those that get gradients
    changed: dict[str, Array]  # for each tensor that it wrote to, the elements that differ


class Pair:
    """A kernel, its reference and their example.

    Two modules whose parameters correspond both get the same ones, as further arguments.
    """

    def __init__(self, kernel: Any, reference: Any, args: Any, kwargs: Mapping[str, Any] | None) -> None:
        for role, function in (("kernel", kernel), ("reference", reference)):
            if not callable(function):
                raise UsageError(f"the {role} is {function!r:.60}; expected a function or a module")
        self.kernel, self.reference = _callable(kernel), _callable(reference)
        self.example = Example(self.reference, args, kwargs)
        self.arguments, self.notes = dict(self.example.arguments), list[str]()
        self._kernel_names = _corresponding(kernel, reference, "named_parameters")
        self._kernel_buffers = _corresponding(kernel, reference, "named_buffers")
        for name, parameter in reference.named_parameters() if self._kernel_names else ():
            self.arguments[f"self.{name}"] = Argument(f"self.{name}", parameter, is_parameter=True)
        if not self._kernel_names and any(is_module(m) and list(m.parameters()) for m in (kernel, reference)):
            self.notes.append(
                "The two sides' parameters do not correspond, so each keeps its own, with no gradient judged."
            )
        self.uses_torch = any(is_tensor(each.given) for each in self.arguments.values())
        records = self.uses_torch and sys.modules["torch"].is_grad_enabled()
        self.differentiated = [
            name
            for name, each in self.arguments.items()
            if records and getattr(each.given, "requires_grad", False)
        ]
        self.result_name = "returned" if any(name.startswith("out") for name in self.arguments) else "out"
        self.returned_dimensions: set[int] | None = None  # on the example, once the reference has run on it
        self.around_kernel: Callable[[Phase, Mapping[str, Any]], AbstractContextManager[Any]] = _unwatched

    def given_for(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """New tensors, and plain integers, from arrays."""
        return {
            name: self.arguments[name].like(value) if name in self.arguments else int(value)
            for name, value in values.items()
        }

    def run(self, values: Mapping[str, Any], is_kernel: bool) -> Called:
        """Calls the kernel or the reference, as its author would."""
        given = self.given_for(values)
        before = {name: _bits(value).copy() for name, value in given.items() if is_array(value)}
        leaves = {name: given[name].requires_grad_() for name in self.differentiated}
        for leaf in leaves:  # a leaf cannot be written to
            given[leaf] = _writable(given[leaf])
        watch = self.around_kernel if is_kernel else _unwatched
        with np.errstate(all="ignore"), self._recording(), watch("forward", given):
            results = self.results_of(self.kernel if is_kernel else self.reference, given, is_kernel)
        differing = {name: _differing(bits, _bits(given[name])) for name, bits in before.items()}
        return Called(
            results, given, leaves, {name: where for name, where in differing.items() if where.any()}
        )

    def results_of(
        self, function: Any, given: Mapping[str, Any], is_kernel: bool = False, widened: bool = False
    ) -> dict[str, Any]:
        args, kwargs = self.example.call_with(given)
        if is_module(function):
            from torch.func import functional_call

            state = self._state(function, given, is_kernel)
            state = {
                n: t.cpu().double() if widened and t.is_floating_point() else t for n, t in state.items()
            }
            returned = functional_call(function, state, args, kwargs)
        else:
            returned = function(*args, **kwargs)
        return leaves_of(returned, self.result_name)

    def _state(self, module: Any, given: Mapping[str, Any], is_kernel: bool) -> dict[str, Any]:
        """Buffers are copies, since a module may update its own."""
        buffers = dict(module.named_buffers())
        for name, own in self._kernel_buffers.items() if is_kernel else ():
            buffers[own] = self.reference.get_buffer(name).to(buffers[own].device)
        state = {name: each.detach().clone() for name, each in buffers.items()}
        state |= {name: each.detach() for name, each in module.named_parameters()}
        return state | {
            own if is_kernel else name: given[f"self.{name}"] for name, own in self._kernel_names.items()
        }

    def _recording(self) -> AbstractContextManager[Any]:
        if not self.uses_torch:
            return nullcontext()
        mode: AbstractContextManager[Any] = sys.modules["torch"].set_grad_enabled(bool(self.differentiated))
        return mode


def _unwatched(phase: Phase, given: Mapping[str, Any]) -> AbstractContextManager[Any]:
    return nullcontext()


def _callable(function: Any) -> Any:
    """A `torch.autograd.Function` stands for its `apply`."""
    return function.apply if isinstance(function, type) and hasattr(function, "apply") else function


def _corresponding(kernel: Any, reference: Any, members: str) -> dict[str, str]:
    """Maps the reference's parameter names to the kernel's: the same ones, or else those in the same places."""
    if not (is_module(kernel) and is_module(reference)):
        return {}
    theirs, ours = ({name: t.shape for name, t in getattr(each, members)()} for each in (kernel, reference))
    if theirs == ours:
        return {name: name for name in ours}
    return dict(zip(ours, theirs, strict=True)) if list(theirs.values()) == list(ours.values()) else {}


def _writable(leaf: Any) -> Any:
    if not leaf.numel() or 0 in leaf.stride():
        return leaf
    with sys.modules["torch"].enable_grad():
        return leaf.new_empty_strided(leaf.shape, leaf.stride()).copy_(leaf)


def _bits(value: Any) -> Array:
    array = as_array(value)
    return array.view(f"u{array.itemsize}")


def _differing(before: Array, after: Array) -> Array:
    return np.asarray(before != after if before.shape == after.shape else np.ones(before.shape, bool))
