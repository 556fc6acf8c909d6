"""Calling one backend's operators on Variables."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from lodcheck import reference
from lodcheck.backends.errors import BackendError
from lodcheck.backends.loader import load
from lodcheck.backends.tape.graph import Node
from lodcheck.backends.tape.limits import unsupported
from lodcheck.backends.tape.operators import OPERATORS, Form
from lodcheck.backends.tape.storage import Device, Storage, Withheld
from lodcheck.backends.tape.variable import Variable, origin_of, storage_of
from lodcheck.reference.arguments import FLOAT_DTYPES, Shape, is_float, numbers
from lodcheck.reference.interception import intercepted_by
from lodcheck.reference.lod_tensor import LoDTensor, has_own_dtype, like, rows_of


class Connection:
    """A backend, given as an object or as anything that `load` takes."""

    def __init__(self, backend: Any) -> None:
        self.backend = load(backend) if isinstance(backend, str) else backend
        self.name: str = (
            backend if isinstance(backend, str) else getattr(backend, "__name__", type(backend).__name__)
        )
        self.device = None
        if hasattr(self.backend, "to_device"):
            synchronize = getattr(self.backend, "synchronize", None)
            self.device = Device(self.backend.to_device, self.backend.to_host, synchronize)

    def has(self, op: str) -> bool:
        return hasattr(self.backend, op) or hasattr(self.backend, f"{op}_vjp")

    def call(self, op: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run an operator as the reference would be called, and record how to get its gradients."""
        arguments, dtype = _read_arguments(op, args, kwargs)
        forms = OPERATORS[op].forms(**arguments)
        if needed := unsupported(self.backend, op, arguments, dtype.name):
            raise NotImplementedError(self._lacks(op, needed))
        tracked = {
            name: origin for name in OPERATORS[op].floats if (origin := origin_of(rows_of(arguments[name])))
        }
        placed = {name: self._place(value) for name, value in arguments.items()}
        saved = None
        if hasattr(self.backend, f"{op}_vjp") and (tracked or not hasattr(self.backend, op)):
            returned, saved = self._invoke(op, f"{op}_vjp", placed)
        else:
            returned = self._invoke(op, op, placed)

        def pullback(upstream: Mapping[int, Storage]) -> list[Storage]:
            grads = {list(forms)[k]: gradient.on(self.device) for k, gradient in upstream.items()}
            gradients = saved(grads) if saved else self._invoke(op, f"{op}_grad", placed, grads)
            if missing := [name for name in tracked if gradients.get(name) is None]:
                raise NotImplementedError(self._lacks(op, f"gradient of {op} for {missing[0]}"))
            return [
                self._receive(f"the gradient of {name} from {op}", gradients[name], origin.shape, dtype)
                for name, origin in tracked.items()
            ]

        node = Node(list(tracked.values()), pullback) if tracked else None
        return self._outputs(op, returned, forms, dtype, node)

    def _place(self, value: Any) -> Any:
        rows = rows_of(value)
        return like(value, storage_of(rows).on(self.device)) if isinstance(rows, Variable) else value

    def _invoke(self, op: str, function_name: str, arguments: Mapping[str, Any], *leading: Any) -> Any:
        if (function := getattr(self.backend, function_name, None)) is None:
            raise NotImplementedError(self._lacks(op, function_name))
        (_, first), *rest = arguments.items()
        parameters = inspect.signature(function).parameters
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        keywords = {}
        for name, value in rest:
            if takes_all or name in parameters:
                keywords[name] = value
            elif not _is_default(op, name, value):
                raise NotImplementedError(self._lacks(op, f"parameter {name} in {function_name}"))
        with intercepted_by(None):
            return function(*leading, first, **keywords)

    def _outputs(
        self, op: str, returned: Any, forms: Mapping[str, Form], dtype: np.dtype[Any], node: Node | None
    ) -> Any:
        if not isinstance(returned, Mapping):
            returned = dict(zip(forms, returned if len(forms) > 1 else [returned], strict=True))
        outputs = []
        for k, (name, form) in enumerate(forms.items()):
            own_dtype = np.dtype(np.int64) if form.is_integer else dtype
            if returned.get(name) is None:
                storage: Storage = Withheld(form.shape, own_dtype, self._lacks(op, f"output {name} of {op}"))
            else:
                storage = self._receive(f"{name} from {op}", returned[name], form.shape, own_dtype)
            variable = Variable(storage, None if form.is_integer else node, k)
            outputs.append(LoDTensor(variable, form.lod) if form.lod else variable)
        return tuple(outputs) if len(outputs) > 1 else outputs[0]

    def _receive(self, what: str, value: Any, shape: Shape, dtype: np.dtype[Any]) -> Storage:
        rows = rows_of(value)  # lengths, like offsets, may stay on the host
        storage = Storage(rows, None if type(rows) is np.ndarray else self.device, dtype)
        if storage.shape != shape or (is_float(dtype) and storage.dtype != dtype):
            raise BackendError(
                f"backend {self.name!r} returned {what} as {storage.dtype} of shape {storage.shape}; "
                f"expected {dtype} of shape {shape}"
            )
        return storage

    def _lacks(self, op: str, what: str) -> str:
        return (
            f"backend {self.name!r} has no {what}; "
            f"take {op} from another backend, as in Tape(..., borrow={{{op!r}: 'numpy'}})"
        )


@cache
def _signature(op: str) -> inspect.Signature:
    function: Callable[..., Any] = getattr(reference, op)
    return inspect.signature(function)


def _is_default(op: str, name: str, value: Any) -> bool:
    default = _signature(op).parameters[name].default
    return value is default or (np.isscalar(value) and value == default)


def _read_arguments(op: str, args: Any, kwargs: Any) -> tuple[dict[str, Any], np.dtype[Any]]:
    """Every argument by name, with all inputs as Variables; and the dtype of the call."""
    try:
        bound = _signature(op).bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{op}() {error}") from None
    bound.apply_defaults()
    arguments, (first, *_) = dict(bound.arguments), OPERATORS[op].floats
    dtype = rows_of(arguments[first]).dtype if has_own_dtype(arguments[first]) else np.dtype(np.float64)
    if not is_float(dtype):
        raise TypeError(f"{first} has dtype {dtype}; expected one of {', '.join(FLOAT_DTYPES)}")

    for name in (*OPERATORS[op].floats, *OPERATORS[op].others):
        value, wants_float = arguments[name], name in OPERATORS[op].floats
        if value is None and _is_default(op, name, value):
            continue
        rows = rows_of(value)
        if not isinstance(rows, Variable):
            # A copy, since the function may write to its array before the gradients are taken.
            rows = np.array(numbers(name, value), dtype if wants_float and not has_own_dtype(value) else None)
            arguments[name] = like(value, Variable(Storage(rows)))
        if wants_float and rows.dtype != dtype:
            raise TypeError(f"{name} has dtype {rows.dtype}; expected {dtype}, as {first} has")
    return arguments, dtype
