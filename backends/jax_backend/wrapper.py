"""Turns functions of JAX arrays into a backend with gradients and device hooks."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
import numpy as np

from lodcheck.backends.wrapping import Function, Pullback, Wrapper
from lodcheck.reference.arguments import is_float
from lodcheck.reference.lod_tensor import Array, like, rows_of


class Wrapped(Wrapper):
    """With gradients by `jax.vjp`."""

    few_shapes = True  # even eager JAX compiles each operation for each shape
    immutable_arrays = True  # so a function returns its pools

    def to_device(self, array: Array) -> Any:
        with jax.enable_x64(array.dtype == np.float64):
            return jax.device_put(np.array(array))  # of a copy: on a CPU, JAX may use the array's own memory

    def to_host(self, array: Any) -> Array:
        return np.array(array)

    def info(self) -> dict[str, str]:
        return {"jax": jax.__version__}

    def _settings(self, arguments: Mapping[str, Any]) -> AbstractContextManager[Any]:
        """64-bit types for a float64 call alone, so that any other runs as it does by default."""
        settings: AbstractContextManager[Any] = jax.enable_x64(
            any(rows.dtype == np.float64 for rows in _floats(arguments).values())
        )
        return settings

    def _forward(self, function: Function, arguments: Mapping[str, Any]) -> Any:
        with self._settings(arguments):
            return jax.block_until_ready(function(arguments, self.to_device))

    def _vjp(self, function: Function, arguments: Mapping[str, Any]) -> tuple[Any, Pullback]:
        def differentiable(floats: dict[str, Any]) -> tuple[Any, Any]:
            traced = {name: like(arguments[name], rows) for name, rows in floats.items()}
            outputs = function.named(function({**arguments, **traced}, self.to_device))
            return _floats(outputs), outputs

        with self._settings(arguments):
            floats, backward, outputs = jax.vjp(differentiable, _floats(arguments), has_aux=True)

        def pullback(grads: Mapping[str, Any]) -> dict[str, Any]:
            given = self._upstream(function, arguments, outputs, grads)
            zeros = {name: self.to_device(np.zeros(rows.shape, rows.dtype)) for name, rows in floats.items()}
            with self._settings(arguments):
                return dict(jax.block_until_ready(backward(zeros | given)[0]))

        ordered = [outputs.get(name) for name in function.operator.returned]
        if outputs.keys() != set(function.operator.returned):
            return outputs, pullback
        return tuple(ordered) if len(ordered) > 1 else ordered[0], pullback


def _floats(tensors: Mapping[str, Any]) -> dict[str, Any]:
    arrays = {name: rows_of(value) for name, value in tensors.items()}
    return {
        name: rows for name, rows in arrays.items() if isinstance(rows, jax.Array) and is_float(rows.dtype)
    }


def wrap(
    *,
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
    """A backend from JAX functions, each given under its operator's name. They run on JAX's default device.

        backend = wrap(sequence_pool=my_pool, batches="padded")

    A function is written as for `lodcheck.backends.torch_backend.wrap`, and may be jitted or have a `custom_vjp`.
    Integers come as int32, and it returns the pools that it updates.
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
    return Wrapped(operators, dtypes=dtypes, supports=supports, precision=precision, **declared)
