"""Calling one backend's operators on Variables."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from lodcheck import reference
from lodcheck.backends.errors import BackendError, Unsupported
from lodcheck.backends.interface import Backend, Kernel
from lodcheck.backends.tape.graph import Node
from lodcheck.backends.tape.storage import Device, Storage, Withheld
from lodcheck.backends.tape.variable import Variable, origin_of, storage_of
from lodcheck.reference.arguments import FLOAT_DTYPES, Shape, is_float, numbers
from lodcheck.reference.interception import intercepted_by
from lodcheck.reference.lod_tensor import LoDTensor, has_own_dtype, like, rows_of
from lodcheck.reference.signature import Signature


class Connection:
    """A backend, given as an object or as anything that `load` takes."""

    def __init__(self, given: Any) -> None:
        backend = self.backend = Backend(given)
        self.name, self.device = backend.name, None
        if backend.to_device:
            self.device = Device(backend.to_device, backend.to_host or np.asarray, backend.synchronize)

    def call(self, signature: Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run an operator as the reference would be called, and record how to get its gradients."""
        op, kernel = signature.name, self.backend.kernel(signature)
        if not kernel.form.storage.takes_plain_arguments or kernel.form.storage.overwrites:
            raise self._lacks(op, f"{op} that takes plain inputs and leaves them unchanged")
        arguments, dtype = _read_arguments(kernel, args, kwargs)
        forms = signature.forms(arguments)
        tracked = {
            name: origin for name in _floats(signature) if (origin := origin_of(rows_of(arguments[name])))
        }
        with self._calling():
            folded = {name: v.lower() if isinstance(v, str) else v for name, v in arguments.items()}
            kernel.require_support(folded, dtype.name)
            placed = {name: self._place(kernel, name, value) for name, value in arguments.items()}
            returned, backward = kernel.with_pullback(placed) if tracked else (kernel.forward(placed), dict)

        def pullback(upstream: Mapping[int, Storage]) -> list[Storage]:
            grads = {signature.returned[k]: gradient.on(self.device) for k, gradient in upstream.items()}
            with self._calling():
                gradients = backward(grads)
            if missing := [name for name in tracked if name not in gradients]:
                raise self._lacks(op, f"gradient of {op} for {missing[0]}")
            return [
                self._receive(
                    f"the gradient of {name} from {op}",
                    gradients[name],
                    origin.shape,
                    kernel.dtype_of(name, dtype),
                )
                for name, origin in tracked.items()
            ]

        node, outputs = Node(list(tracked.values()), pullback) if tracked else None, []
        for k, name in enumerate(signature.returned):
            (shape, lod), integer = forms[name], signature.tensors[name].integer
            own_dtype = np.dtype(np.int64) if integer else kernel.dtype_of(name, dtype)
            if returned.get(name) is None:
                storage: Storage = Withheld(shape, own_dtype, self._lacks(op, f"output {name} of {op}"))
            else:
                storage = self._receive(f"{name} from {op}", returned[name], shape, own_dtype)
            variable = Variable(storage, None if integer else node, k)
            outputs.append(LoDTensor(variable, lod) if lod else variable)
        return tuple(outputs) if len(outputs) > 1 else outputs[0]

    @contextmanager
    def _calling(self) -> Iterator[None]:
        try:
            with intercepted_by(None):
                yield
        except Unsupported as error:
            raise self._lacks(error.op, error.what) from None

    def _place(self, kernel: Kernel, name: str, value: Any) -> Any:
        if not isinstance(rows := rows_of(value), Variable):
            return value
        storage = storage_of(rows)
        if (dtype := kernel.dtype_of(name, storage.dtype)) != storage.dtype:
            storage = Storage(storage.host.astype(dtype))
        return like(value, storage.on(self.device))

    def _receive(self, what: str, value: Any, shape: Shape, dtype: np.dtype[Any]) -> Storage:
        rows = rows_of(value)  # lengths, like offsets, may stay on the host
        storage = Storage(rows, None if type(rows) is np.ndarray else self.device, dtype)
        if storage.shape != shape or (is_float(dtype) and storage.dtype != dtype):
            raise BackendError(
                f"backend {self.name!r} returned {what} as {storage.dtype} of shape {storage.shape}; "
                f"expected {dtype} of shape {shape}"
            )
        return storage

    def _lacks(self, op: str, what: str) -> Unsupported:
        remedy = f"take {op} from another backend, as in Tape(..., borrow={{{op!r}: 'numpy'}})"
        return Unsupported(op, what, f"backend {self.name!r} has no {what}; {remedy}")


@cache
def _parameters(op: str) -> inspect.Signature:
    return inspect.signature(getattr(reference, op))


def _floats(signature: Signature) -> list[str]:
    """The inputs that get gradients."""
    return [tensor.name for tensor in signature.inputs if not tensor.integer and not tensor.lod_only]


def _read_arguments(kernel: Kernel, args: Any, kwargs: Any) -> tuple[dict[str, Any], np.dtype[Any]]:
    """Every argument by name, with all inputs as Variables; and the dtype of the call."""
    signature = kernel.signature
    try:
        bound = _parameters(signature.name).bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{signature.name}() {error}") from None
    bound.apply_defaults()
    arguments, floats = dict(bound.arguments), _floats(signature)
    # A tensor that the kernel keeps wide may come so, and then does not tell the dtype of the call.
    plain = (
        name for name in floats[1:] if name not in kernel.tensor_dtypes and has_own_dtype(arguments[name])
    )
    first = next(plain, floats[0]) if floats[0] in kernel.tensor_dtypes else floats[0]
    dtype = rows_of(arguments[first]).dtype if has_own_dtype(arguments[first]) else np.dtype(np.float64)
    if not is_float(dtype):
        raise TypeError(f"{first} has dtype {dtype}; expected one of {', '.join(FLOAT_DTYPES)}")

    for tensor in signature.inputs:
        name, value, wants_float = tensor.name, arguments[tensor.name], tensor.name in floats
        if value is None and tensor.optional:
            continue
        rows = rows_of(value)
        if not isinstance(rows, Variable):
            # A copy, since the function may write to its array before the gradients are taken.
            lacks_dtype = wants_float and not has_own_dtype(value)
            rows = np.array(numbers(name, value), kernel.dtype_of(name, dtype) if lacks_dtype else None)
            arguments[name] = like(value, Variable(Storage(rows)))
        if wants_float and rows.dtype not in (dtype, kernel.dtype_of(name, dtype)):
            raise TypeError(f"{name} has dtype {rows.dtype}; expected {dtype}, as {first} has")
    return arguments, dtype
