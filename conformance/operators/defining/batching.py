"""Runs a definition on each sequence of a batch."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, Literal, Protocol

import numpy as np

from lodcheck.conformance.operators.case import Tensors
from lodcheck.conformance.operators.evaluation import DefinitionError, Evaluation, StepNoise, evaluate
from lodcheck.conformance.operators.evaluation.errors import at_definition
from lodcheck.conformance.operators.evaluation.noise import NoisyArithmetic
from lodcheck.reference.arguments import Shape
from lodcheck.reference.lod_tensor import Array, rows_of
from lodcheck.reference.signature import Scope, Signature, Tensor

Library = Literal["numpy", "torch"]
_UPSTREAM = "upstream "  # before an output's name; no parameter can be called so


@dataclass
class Batched:
    """The results of some or all sequences of a batch. Those of the others are zeros."""

    arrays: dict[str, Array]
    overflowing: list[int] = field(default_factory=list)  # sequences in which a noisy step left the range


class Steps(Protocol):
    """A reference whose steps can take noise. It has to compute at least the given sequences."""

    def forward(
        self, arguments: Tensors, noise: StepNoise | None, sequences: Iterable[int] | None
    ) -> Batched: ...

    def backward(
        self,
        grads: Mapping[str, Array],
        arguments: Tensors,
        noise: StepNoise | None,
        sequences: Iterable[int] | None,
    ) -> Batched: ...


@dataclass(frozen=True)
class Mathematics:
    """A definition's functions. Floats go in and come out as float64, and integers as int64."""

    signature: Signature
    function: Callable[..., Any]
    gradient: Callable[..., Any] | None
    library: Library

    def forward(
        self, arguments: Tensors, noise: StepNoise | None = None, sequences: Iterable[int] | None = None
    ) -> Batched:
        batch = _Batch(self.signature, arguments)
        result = Batched({tensor.name: batch.zeros(tensor) for tensor in self.signature.outputs})
        for n in range(batch.count) if sequences is None else sequences:
            with batch.naming(n):
                done = evaluate(self.function, self.library, batch.inputs(n), batch.attributes, noise=noise)
                outputs = {tensor.name: array for tensor, array in self._outputs(done, batch, n)}
            for name, array in outputs.items():
                result.arrays[name][batch.place(self.signature.tensors[name], n)] = array
            result.overflowing += [n] * done.overflowed
        return result

    def backward(
        self,
        grads: Mapping[str, Array],
        arguments: Tensors,
        noise: StepNoise | None = None,
        sequences: Iterable[int] | None = None,
    ) -> Batched:
        batch = _Batch(self.signature, arguments)
        floats = [tensor for tensor in batch.given if not tensor.integer]
        result = Batched({tensor.name: batch.zeros(tensor) for tensor in floats})
        adding = NoisyArithmetic(noise) if noise else None
        reached = batch.reached_by(grads)
        for n in (
            np.flatnonzero(reached).tolist() if sequences is None else filter(reached.__getitem__, sequences)
        ):
            upstream = {name: d[batch.place(self.signature.tensors[name], n)] for name, d in grads.items()}
            with batch.naming(n):
                gradients, overflowed = self._gradients(upstream, batch, n, floats, noise)
            for tensor in floats:
                total, own = result.arrays[tensor.name], gradients[tensor.name]
                if tensor.scope is Scope.SHARED:
                    own = adding.elementwise(np.add, (total, own)) if adding else total + own
                total[batch.place(tensor, n)] = own
            result.overflowing += [n] * (overflowed or bool(adding and adding.overflowed))
        return result

    def traced(self, arguments: Tensors) -> Evaluation:
        """The first sequence, with its work counted."""
        batch = _Batch(self.signature, arguments)
        with batch.naming(0):
            return evaluate(self.function, self.library, batch.inputs(0), batch.attributes, count_work=True)

    def _gradients(
        self,
        upstream: dict[str, Array],
        batch: "_Batch",
        n: int,
        floats: list[Tensor],
        noise: StepNoise | None,
    ) -> tuple[dict[str, Array], bool]:
        if self.gradient is None:
            names = [tensor.name for tensor in floats]
            done = evaluate(
                self.function,
                self.library,
                batch.inputs(n),
                batch.attributes,
                differentiate=names,
                noise=noise,
            )
            in_order = [upstream.get(tensor.name) for tensor, _ in self._outputs(done, batch, n)]
            return done.pullback(upstream if isinstance(done.outputs, dict) else in_order), done.overflowed
        every = {
            _UPSTREAM + tensor.name: np.asarray(upstream.get(tensor.name, np.zeros(batch.shape(tensor, n))))
            for tensor in self.signature.outputs
            if not tensor.integer
        }
        function = _with_upstream_first(self.gradient)
        done = evaluate(function, self.library, batch.inputs(n) | every, batch.attributes, noise=noise)
        if not isinstance(done.outputs, dict):
            problem = "The gradient function did not return a dict."
            raise at_definition(self.gradient, problem, "Return each float input's gradient under its name.")
        checked = _checked(self.gradient, done.outputs, floats, batch, n, "the gradient of ")
        return {tensor.name: array for tensor, array in checked}, done.overflowed

    def _outputs(self, done: Evaluation, batch: "_Batch", n: int) -> list[tuple[Tensor, Array]]:
        names, outputs = self.signature.returned, done.outputs
        if not isinstance(outputs, dict) and len(outputs) == len(names):
            outputs = dict(zip(names, outputs, strict=True))
        if not isinstance(outputs, dict) or outputs.keys() - names:
            found = f"the keys {list(outputs)}" if isinstance(outputs, dict) else f"{len(outputs)} arrays"
            raise at_definition(
                self.function,
                f"The definition returned {found}, and declares {len(names)}: {', '.join(names)}.",
                "Return one array for each output, in that order. Stack a list of rows into one array.",
            )
        return _checked(self.function, outputs, self.signature.outputs, batch, n)


def _with_upstream_first(gradient: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(gradient)
    def call(**arguments: Any) -> Any:
        keys = [key for key in arguments if key.startswith(_UPSTREAM)]
        return gradient({key.removeprefix(_UPSTREAM): arguments.pop(key) for key in keys}, **arguments)

    return call


def _checked(
    function: Any,
    arrays: dict[str, Array],
    tensors: Iterable[Tensor],
    batch: "_Batch",
    n: int,
    title: str = "",
) -> list[tuple[Tensor, Array]]:
    for tensor in tensors:
        array, shape, name = arrays.get(tensor.name), batch.shape(tensor, n), title + tensor.name
        if array is None:
            raise at_definition(function, f"The definition did not return {name}.", "Add it to the dict.")
        if array.shape != shape:
            dims = ", ".join(["length"] * (tensor.scope is Scope.ROWS) + [*map(str, tensor.dims)])
            raise at_definition(
                function,
                f"The definition returned {name} with shape {array.shape}, and declares ({dims}), here {shape}.",
                "Change the result or the declaration. Both are for one sequence, with no axis for the batch.",
            )
        if tensor.integer and array.dtype.kind == "f" and (array != np.rint(array)).any():
            problem = f"The definition returned fractions in {name}, and declares it with integer=True."
            raise at_definition(function, problem, "Change the result or the declaration.")
    return [(tensor, arrays[tensor.name]) for tensor in tensors]


class _Batch:
    """One call's arguments, cut into sequences."""

    def __init__(self, signature: Signature, arguments: Tensors) -> None:
        self.given = [tensor for tensor in signature.inputs if arguments.get(tensor.name) is not None]
        self.attributes = {name: arguments[name] for name in signature.attributes if name in arguments}
        self.count = signature.count_in(arguments)
        self._is_whole = all(tensor.scope is Scope.SHARED for tensor in self.given)
        self._arrays = {tensor.name: rows_of(arguments[tensor.name]) for tensor in self.given}
        self._forms = signature.declared_forms((*self.given, *signature.outputs), arguments)
        self._offsets = {name: form.lod[-1].tolist() for name, form in self._forms.items() if form.lod}

    def place(self, tensor: Tensor, n: int) -> Any:
        if tensor.scope is Scope.ROWS:
            return slice(*self._offsets[tensor.name][n : n + 2])
        return ... if tensor.scope is Scope.SHARED else (n, ...)

    def shape(self, tensor: Tensor, n: int) -> Shape:
        whole, place = self._forms[tensor.name].shape, self.place(tensor, n)
        if tensor.scope is Scope.ROWS:
            return (place.stop - place.start, *whole[1:])
        return whole if tensor.scope is Scope.SHARED else whole[1:]

    def inputs(self, n: int) -> dict[str, Array]:
        return {tensor.name: self._arrays[tensor.name][self.place(tensor, n)] for tensor in self.given}

    def reached_by(self, grads: Mapping[str, Array]) -> Array:
        """Which sequences have an upstream gradient. Those of the others are zeros, at no cost."""
        reached = np.zeros(self.count, bool)
        for name, gradient in grads.items():
            if self._is_whole:
                return np.ones(1, bool)
            rows = np.flatnonzero(gradient.any(axis=tuple(range(1, gradient.ndim))))
            reached[
                np.searchsorted(self._offsets[name], rows, "right") - 1 if name in self._offsets else rows
            ] = True
        return reached

    def zeros(self, tensor: Tensor) -> Array:
        return np.zeros(self._forms[tensor.name].shape, np.int64 if tensor.integer else np.float64)

    @contextmanager
    def naming(self, n: int) -> Iterator[None]:
        """Adds the call to the message of a definition's fault."""
        try:
            yield
        except DefinitionError as error:
            parts = [f"{name} of shape {array.shape}" for name, array in self.inputs(n).items()]
            parts += [f"{name}={value!r}" for name, value in self.attributes.items()]
            remedy = f"{error.remedy} It was called with {', '.join(parts)}.".lstrip()
            raise DefinitionError(error.problem, remedy, error.file, error.line) from error.__cause__
