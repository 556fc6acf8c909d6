"""A backend's functions behind one calling convention. Whatever they raise or return becomes a verdict."""

import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from lodcheck.backends.errors import did_you_mean
from lodcheck.conformance.execution.description import accepted_parameters, implementation
from lodcheck.conformance.execution.verdict import Declined, Failure, Stop
from lodcheck.conformance.operators.case import Case, Tensors
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reference.lod_tensor import Array, LoDTensor, like, rows_of
from lodcheck.reports.model.run import Phase

TEXT_LIMIT = 2000


class Adapter:
    """One operator of one backend. Tensors go in and come out on the backend's device, if it has one."""

    def __init__(self, backend: Any, operator: Operator) -> None:
        self.operator = operator
        self._holder = implementation(backend, operator)
        self._to_device = getattr(self._holder, "to_device", None)
        self._to_host = getattr(self._holder, "to_host", None)
        self._synchronize = getattr(self._holder, "synchronize", lambda: None)
        self._functions: dict[str, tuple[Callable[..., Any], list[str]]] = {}
        for route, suffix in (("forward", ""), ("grad", "_grad"), ("vjp", "_vjp")):
            if callable(function := getattr(self._holder, operator.name + suffix, None)):
                leading = 2 if route == "grad" else 1
                self._functions[route] = function, accepted_parameters(function, operator, leading)

    @property
    def on_host(self) -> bool:
        return self._to_device is None

    def to_device(self, array: Array) -> Any:
        """A copy that the backend may do anything to."""
        with _guarded("forward", "to_device"):
            return array.copy() if self._to_device is None else self._to_device(array.copy())

    def upload(self, tensors: Tensors) -> Tensors:
        with _guarded("forward", "to_device"):
            return {name: like(value, self.to_device(rows_of(value))) for name, value in tensors.items()}

    def download(self, tensors: Tensors, phase: Phase) -> Tensors:
        """Copies on the host."""
        copies = {}
        for name, value in tensors.items():
            rows = rows_of(value)
            if self._to_host is not None and not isinstance(rows, np.ndarray | np.generic):
                with _guarded(phase, "to_host"):
                    rows = self._to_host(rows)
            if not isinstance(rows, np.ndarray | np.generic) or rows.dtype.hasobject:
                found = "an array of objects" if isinstance(rows, np.ndarray) else _type_of(rows)
                raise _malformed(phase, f"{name} is {found}; expected a numpy array or a LoDTensor")
            rows = np.array(rows)
            if isinstance(value, LoDTensor) and rows.shape[:1] != (value.offsets[-1],):
                raise _malformed(
                    phase, f"{name} has shape {rows.shape} on the host, which its LoD does not fit"
                )
            copies[name] = like(value, rows)
        return copies

    def forward(self, case: Case, inputs: Tensors) -> Tensors:
        if "forward" not in self._functions:
            return self.prepare_backward(case, inputs, "vjp")[0]
        return self._named_outputs(self._call("forward", "forward", case, inputs))

    def prepare_backward(
        self, case: Case, inputs: Tensors, route: str
    ) -> tuple[Tensors, Callable[[Tensors], Tensors]]:
        """Runs the forward pass, as training would. Returns its outputs and the backward pass."""
        if route == "grad":
            return self.forward(case, inputs), lambda grads: self._named_gradients(
                case, self._call("grad", "backward", case, inputs, dict(grads))
            )
        pair = self._call("vjp", "forward", case, inputs)
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and callable(pair[1])):
            raise _malformed(
                "forward", f"{self._name('vjp')} returned {_type_of(pair)}; expected (outputs, pullback)"
            )

        def pull_back(grads: Tensors) -> Tensors:
            with _guarded("backward", f"the pullback of {self._name('vjp')}"):
                gradients = pair[1](dict(grads))
                self._synchronize()
            return self._named_gradients(case, gradients)

        return self._named_outputs(pair[0]), pull_back

    def _call(self, route: str, phase: Phase, case: Case, inputs: Tensors, *leading: Any) -> Any:
        function, accepted = self._functions[route]
        defaults, first = self.operator.defaults, self.operator.inputs[0].name
        given = inputs | case.attributes
        for name in given.keys() - {first, *accepted}:
            if name in inputs or given[name] != defaults[name]:
                raise Stop(Declined(f"{self._name(route)} does not take {name}"))
        with _guarded(phase, self._name(route)):
            result = function(
                *leading, inputs[first], **{name: (defaults | given)[name] for name in accepted}
            )
            self._synchronize()
        return result

    def _named_outputs(self, result: Any) -> Tensors:
        returned, name = self.operator.returned, self.operator.name
        if isinstance(result, Mapping):
            return _checked_names("forward", name, result, [tensor.name for tensor in self.operator.outputs])
        if len(returned) == 1:
            return {returned[0]: result[0] if isinstance(result, tuple) and len(result) == 1 else result}
        if not isinstance(result, tuple | list) or len(result) != len(returned):
            expected = f"({', '.join(returned)}), or a dict of the outputs that it has"
            raise _malformed("forward", f"{name} returned {_type_of(result)}; expected {expected}")
        return dict(zip(returned, result, strict=True))

    def _named_gradients(self, case: Case, result: Any) -> Tensors:
        title = f"the backward pass of {self.operator.name}"
        if not isinstance(result, Mapping):
            raise _malformed(
                "backward", f"{title} returned {_type_of(result)}; expected a dict by input name"
            )
        gradients = _checked_names(
            "backward", title, result, [tensor.name for tensor in self.operator.inputs]
        )
        return {name: value for name, value in gradients.items() if name in case.inputs}

    def _name(self, route: str) -> str:
        return self.operator.name if route == "forward" else f"{self.operator.name}_{route}"


@contextmanager
def _guarded(phase: Phase, title: str) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except (Stop, KeyboardInterrupt):
        raise
    except NotImplementedError as error:
        raise Stop(Declined(str(error)[:200] or f"{title} is not implemented")) from None
    except BaseException as error:
        frames = traceback.extract_tb(error.__traceback__)
        log = "".join(traceback.format_list([frame for frame in frames if frame.filename != __file__][-4:]))
        symptom = type(error).__name__
        message = f"{title} raised {symptom}: {str(error).strip()[:TEXT_LIMIT]}"
        raise Stop(Failure("crash", phase, symptom, message, log=log[-TEXT_LIMIT:].rstrip())) from None


def _checked_names(phase: Phase, title: str, result: Mapping[Any, Any], known: list[str]) -> Tensors:
    for key in result:
        if key not in known:
            raise _malformed(phase, f"{title} returned the key {key!r:.60}; {did_you_mean(str(key), known)}")
    tensors = {key: value for key, value in result.items() if value is not None}
    if not tensors:
        raise Stop(Declined(f"{title} returned an empty dict"))
    return tensors


def _malformed(phase: Phase, message: str) -> Stop:
    return Stop(Failure("fail", phase, "wrong type", message))


def _type_of(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)}"
    return "None" if value is None else f"of type {type(value).__name__}"
