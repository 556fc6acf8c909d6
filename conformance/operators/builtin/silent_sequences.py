"""Spares the reference the sequences of a large batch that have no upstream gradient. Their own gradients are zero."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lodcheck.reference.lod_tensor import Array, LoDTensor, rows_of
from lodcheck.reference.signature import Scope, Signature

Backward = Callable[..., dict[str, Array]]

FEW_ROWS = 500  # up to so many, running the reference on all of them costs little


def skipping_silent_sequences(signature: Signature, backward: Backward) -> Backward:
    def on_active_sequences(grads: Mapping[str, Array], **arguments: Any) -> dict[str, Array]:
        first = arguments[signature.leader("").name]
        if len(first.data) <= FEW_ROWS:
            return backward(grads, **arguments)

        def lengths_of(name: str) -> Array:
            tensor = signature.tensors[name]
            if tensor.scope is Scope.SEQUENCES:
                return np.ones(len(first.lengths), int)
            return np.asarray(arguments[signature.leader(tensor.lod or "").name].lengths)

        active = np.zeros(len(first.lengths), bool)
        for name, gradient in grads.items():
            owners = np.repeat(np.arange(len(active)), lengths_of(name))
            active[owners[gradient.any(axis=tuple(range(1, gradient.ndim)))]] = True
        picks = {
            name: np.repeat(active, lengths_of(name))
            for name, value in (arguments | dict(grads)).items()
            if name in signature.tensors
            and signature.tensors[name].scope is not Scope.SHARED
            and value is not None
        }

        def picked(name: str, value: Any) -> Any:
            if isinstance(value, LoDTensor):
                return LoDTensor.from_lengths(value.data[picks[name]], [value.lengths[active]])
            return value[picks[name]] if name in picks else value

        gradients = backward(
            {name: picked(name, rows) for name, rows in grads.items()},
            **{name: picked(name, value) for name, value in arguments.items()},
        )
        for name in picks.keys() & gradients.keys():
            whole = np.zeros(rows_of(arguments[name]).shape)
            whole[picks[name]] = gradients[name]
            gradients[name] = whole
        return gradients

    return on_active_sequences
