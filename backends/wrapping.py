"""What the wrappers of frameworks share: functions of a library's arrays, behind the signatures of operators."""

import difflib
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from lodcheck import reference
from lodcheck.backends.batches import BatchForm, lengths_parameters, lod_parameters
from lodcheck.backends.errors import BackendError
from lodcheck.backends.interface import Backend, Unbound, buffers_among
from lodcheck.backends.watching import WATCH
from lodcheck.reference.lod_tensor import Array, LoDTensor, rows_of
from lodcheck.reference.signature import Scope, Signature, python_signature

Pullback = Callable[[Mapping[str, Any]], dict[str, Any]]


class Function:
    """A user's function, called as an operator."""

    def __init__(self, operator: Signature, form: BatchForm, function: Any, own: inspect.Signature) -> None:
        expected = parameters_of(operator)
        self.inputs = [name for name, p in expected.items() if p.kind != p.KEYWORD_ONLY]
        self.operator, self.form, self._first = operator, form, self.inputs[0]
        self._function, self._own = function, own
        if not own.parameters:
            raise BackendError(
                f"the function for {operator.name} has no parameter; expected {self._first} first"
            )
        _, *rest = own.parameters.values()
        self.buffers = buffers_among(operator, {p.name: p for p in rest})
        # Automatic differentiation does not follow a write into a given array.
        needs_buffer = any(own.parameters[name].default is not None for name in self.buffers)
        self.is_forward_only = form.storage.is_forward_only or needs_buffer

        # In any other form the LoD comes as arguments already.
        parts = lod_parameters(operator) if form.name == "lod" else {}
        self._lod_requests = {p.name: parts[p.name] for p in rest if p.name in parts}
        passed = [p for p in rest if p.name not in self._lod_requests and p.kind != p.VAR_POSITIONAL]
        self._defaults = {
            p.name: expected[p.name].default
            for p in passed
            if p.default is p.empty and p.name in expected and expected[p.name].default is not p.empty
        }
        keywords = [p if p.kind == p.VAR_KEYWORD else p.replace(kind=p.KEYWORD_ONLY) for p in passed]
        # The pullback needs the lengths, whether or not the function does.
        needed = lengths_parameters(operator).values() if form.has_padding else ()
        self._unwanted = [name for name in needed if name not in own.parameters]
        added = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in self._unwanted]
        self.signature = inspect.Signature([expected[self._first], *added, *keywords])
        if form.is_padded and any(p.kind == p.VAR_KEYWORD for p in rest):
            self._unwanted = []

    def __call__(self, arguments: Mapping[str, Any], to_device: Callable[[Array], Any]) -> Any:
        watch = WATCH.get()
        keywords = self._defaults | {
            name: rows_of(value) for name, value in arguments.items() if name not in self._unwanted
        }
        for parameter, (name, part) in self._lod_requests.items():
            value = getattr(arguments[name], part) if isinstance(arguments.get(name), LoDTensor) else None
            if isinstance(value, np.ndarray):
                value = watch.lod_part(parameter, value) if watch else to_device(value)
            keywords[parameter] = value
        # Custom gradients and builtins often take positional arguments only.
        positional = [keywords.pop(self._first)]
        for p in list(self._own.parameters.values())[1:]:
            if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD):
                if p.name not in keywords and p.default is p.empty:
                    raise TypeError(f"{self.operator.name} needs the argument {p.name!r}")
                positional.append(keywords.pop(p.name, p.default))
        return self._function(*positional, **keywords)

    def named(self, result: Any) -> dict[str, Any]:
        """Its outputs' arrays."""
        values = result if isinstance(result, tuple | list) else [result]
        by_name = (
            result if isinstance(result, Mapping) else dict(zip(self.operator.returned, values, strict=False))
        )
        return {name: rows_of(value) for name, value in by_name.items() if value is not None}


def parameters_of(operator: Signature) -> Mapping[str, inspect.Parameter]:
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


class Wrapper:
    """A backend with `op` and `op_vjp` for each of the given functions. `declared` are its further members."""

    def __init__(self, functions: Mapping[str, Any], **declared: Any) -> None:
        if not functions:
            raise BackendError("wrap was given no operator; expected for example wrap(sequence_pool=my_pool)")
        vars(self).update({name: value for name, value in declared.items() if value is not None})
        if not isinstance(batches := declared.get("batches") or {}, str):
            tables = Backend(self).storage_tables
            if indexed := dict.fromkeys([*tables["pages"], *tables["pools"]], "flat"):
                self.batches = {op: form for op, form in indexed.items() if op in functions} | dict(batches)
        for op, function in functions.items():
            _refuse_misspelt(op)
            for name, method in ((op, self._forward), (f"{op}_vjp", self._vjp)):
                bind = partial(self._entry, method, function, name)
                known = reference.SIGNATURES.get(op)
                setattr(self, name, bind(known) if known else Unbound(op, bind))

    def to_device(self, array: Array) -> Any:
        raise NotImplementedError

    def to_host(self, array: Any) -> Array:
        raise NotImplementedError

    def _forward(self, function: Function, arguments: Mapping[str, Any]) -> Any:
        raise NotImplementedError

    def _vjp(self, function: Function, arguments: Mapping[str, Any]) -> tuple[Any, Pullback]:
        raise NotImplementedError

    def _read(self, operator: Signature, function: Any) -> tuple[Callable[..., Any], inspect.Signature]:
        """What to call, and its parameters."""
        if not callable(function):
            raise BackendError(f"{operator.name} is {function!r}; expected a function")
        if inspect.isbuiltin(function):  # it has no signature to read, so it gets the required arguments
            required = [p for p in parameters_of(operator).values() if p.default is p.empty]
            return function, inspect.Signature(required)
        return function, python_signature(function)

    def _entry(
        self, method: Callable[..., Any], given: Any, name: str, operator: Signature
    ) -> Callable[..., Any] | None:
        function = Function(operator, Backend(self).form_of(operator), *self._read(operator, given))
        signature = function.signature
        if name != operator.name:
            if function.is_forward_only:
                return None
            kept = [p for p in signature.parameters.values() if p.name not in function.buffers]
            signature = signature.replace(parameters=kept)

        def entry(*inputs: Any, **keywords: Any) -> Any:
            arguments = dict(zip(function.inputs[: len(inputs)], inputs, strict=True)) | keywords
            return method(
                function, {name: map_rows(self._placed, value) for name, value in arguments.items()}
            )

        entry.__name__ = entry.__qualname__ = name
        vars(entry).update(__signature__=signature)
        return entry

    def _placed(self, value: Any) -> Any:
        return self.to_device(value) if isinstance(value, np.ndarray) else value

    def _upstream(
        self,
        function: Function,
        arguments: Mapping[str, Any],
        outputs: Mapping[str, Any],
        grads: Mapping[str, Any],
    ) -> dict[str, Any]:
        """The upstream gradients that were given.

        An output's padding may hold anything. If the function leaves something there, automatic differentiation
        is right to send the padding's gradient back, so it gets none.
        """
        operator, form = function.operator, function.form
        given = {name: self._placed(rows_of(rows)) for name, rows in grads.items() if rows is not None}
        if absent := sorted(given.keys() - outputs.keys()):
            raise NotImplementedError(
                f"{operator.name} has no output {absent[0]} to take an upstream gradient"
            )
        for name in given if form.has_padding else ():
            tensor = operator.tensors[name]
            lengths = arguments.get(lengths_parameters(operator).get(tensor.lod or "", ""))
            if tensor.scope is Scope.ROWS and lengths is not None:
                lengths, out, upstream = map(self.to_host, (lengths, outputs[name], given[name]))
                if form.holds(lengths, out.shape) and out.shape == upstream.shape:
                    padding = form.padding_in(lengths, out.shape)
                    if (out[padding] != 0).any():  # a zero among them is one by chance
                        given[name] = self.to_device(np.where(padding, upstream.dtype.type(0), upstream))
        return given


def map_rows(function: Callable[[Any], Any], value: Any) -> Any:
    return value.with_data(function(value.data)) if isinstance(value, LoDTensor) else function(value)


def _refuse_misspelt(op: str) -> None:
    for meant in difflib.get_close_matches(op, reference.SIGNATURES, 1, 0.9):
        if meant not in op and abs(len(meant) - len(op)) <= 1:  # any other may be the user's own operator
            raise BackendError(f"wrap was given the operator {op!r}; did you mean {meant!r}?")
