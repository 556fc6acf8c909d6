"""Reads the inputs of a call by their declared dimensions."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lodcheck.reference.arguments import Precision, check_ragged, check_shape
from lodcheck.reference.lod_tensor import Array, LoDTensor, like, rows_of
from lodcheck.reference.signature import Scope, Signature, Tensor


class Call:
    """`arguments` holds all that were given, the float inputs in the working dtype. Never write to those."""

    def __init__(self, signature: Signature, arguments: Mapping[str, Any]) -> None:
        self._signature, self.arguments = signature, dict(arguments)
        self.given = [t for t in signature.inputs if not t.optional or arguments.get(t.name) is not None]
        first = next((tensor.name for tensor in self.given if not tensor.integer), "")
        self.precision = Precision(first, arguments.get(first, []))
        for tensor in self.given:
            name, value = tensor.name, arguments[tensor.name]
            if tensor.scope is Scope.ROWS:
                check_ragged(name, value)
            read = self.precision.read_integers if tensor.integer else self.precision.read
            self.arguments[name] = like(value, read(name, value))
        for tensor, form in zip(
            self.given, signature.declared_forms(self.given, self._sized()).values(), strict=True
        ):
            self._check(tensor, form.shape, form.lod)
        self.forms = signature.declared_forms(signature.outputs, self.arguments)

    def __getitem__(self, name: str) -> Any:
        return self.arguments.get(name)

    def zeros(self, name: str) -> Any:
        """Like that input or output."""
        if name not in self.forms:
            return like(self[name], np.zeros(rows_of(self[name]).shape, self.precision.working))
        rows = self.precision.zeros(self.forms[name].shape)
        return LoDTensor(rows, self.forms[name].lod) if self.forms[name].lod else rows

    def upstream(self, grads: Any) -> dict[str, Any]:
        """Like the outputs, with zeros for those that `grads` leaves out."""
        read = self.precision.read_grads(grads, {name: form.shape for name, form in self.forms.items()})
        return {name: LoDTensor(d, lod) if (lod := self.forms[name].lod) else d for name, d in read.items()}

    def rounded(self, result: Any) -> Any:
        return like(result, self.precision.round(rows_of(result)))

    def gradients(self, found: Mapping[str, Any]) -> dict[str, Array]:
        """Those of the inputs that were given, as plain arrays in the caller's dtype."""
        return {t.name: self.precision.round(rows_of(found[t.name])) for t in self.given if not t.integer}

    def _sized(self) -> dict[str, Any]:
        for tensor in self.given:
            shape, dims = rows_of(self[tensor.name]).shape, tensor.dims_of(self[tensor.name])
            if len(shape) != len(dims) + (tensor.scope is not Scope.SHARED):
                raise ValueError(f"{tensor.name} has shape {shape}; expected {_in_words(tensor)}")
        return self.arguments

    def _check(self, tensor: Tensor, shape: tuple[int, ...], lod: Any) -> None:
        value, first = self[tensor.name], self._signature.leader("").name
        if tensor.scope is Scope.ROWS and len(value.lengths) != (count := len(self[first].lengths)):
            raise ValueError(
                f"{tensor.name} has {len(value.lengths)} sequences; expected {count}, as {first} has"
            )
        check_shape(tensor.name, rows_of(value), shape, _in_words(tensor))
        if tensor.scope is Scope.ROWS and not np.array_equal(value.offsets, lod[-1]):
            leader = self._signature.leader(tensor.lod).name
            raise ValueError(f"{tensor.name} has other lengths than {leader}; expected the same")


def _in_words(tensor: Tensor) -> str:
    axes = [*{Scope.ROWS: ["T"], Scope.SEQUENCES: ["N"]}.get(tensor.scope, []), *map(str, tensor.dims)]
    shapes = [axes[:-1]] * tensor.last_optional + [axes]
    return " or ".join(" x ".join(each) or "a scalar" for each in shapes)


def each_sequence(*tensors: Any) -> Any:
    """For each sequence, a view of its part of every tensor: rows, an entry, or None. The first is ragged."""
    count = len(tensors[0].lengths)
    parts = (
        t.sequences() if isinstance(t, LoDTensor) else [None] * count if t is None else t for t in tensors
    )
    return zip(*parts, strict=True)
