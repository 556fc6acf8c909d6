"""Running a function on a backend, and taking its gradients."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from lodcheck.backends.errors import did_you_mean
from lodcheck.backends.tape.connection import Connection
from lodcheck.backends.tape.graph import Node, Origin, propagate
from lodcheck.backends.tape.storage import Device, Storage
from lodcheck.backends.tape.variable import Variable, origin_of, storage_of
from lodcheck.reference import SIGNATURES
from lodcheck.reference.arguments import check_ragged, check_shape, is_float, numbers
from lodcheck.reference.interception import intercepted_by
from lodcheck.reference.lod_tensor import Array, LoDTensor, has_own_dtype, like, rows_of
from lodcheck.reference.recurrence import walks


class Tape:
    """Runs functions on a backend, and differentiates them with that backend's own gradients.

    Inside `run`, every operator of `lodcheck.reference` that the function calls is the backend's instead.
    Plain numpy between the operators runs on the host.

    Args:
        backend: A backend, or anything that `lodcheck.backends.load` takes.
        borrow: Other backends for some operators, such as `{"embedding": "numpy"}`. Nothing is ever borrowed
            unasked: a missing operator raises NotImplementedError.

    >>> from lodcheck import reference as ops
    >>> def loss(parameters, x):
    ...     return ops.relu(ops.fc(x, parameters["weight"])).sum()
    >>> run = Tape("numpy").run(loss, {"weight": [[1.0], [-1.0]]}, [[3.0, 2.0], [1.0, 5.0]])
    >>> run
    Run(numpy: fc, relu)
    >>> run.loss, run.gradients()["weight"].tolist()
    (1.0, [[3.0], [2.0]])
    """

    def __init__(self, backend: Any = "reference", *, borrow: Mapping[str, Any] | None = None) -> None:
        self._main = Connection(backend)
        self._borrowed = {}
        for op, lender in (borrow or {}).items():
            if op not in SIGNATURES:
                raise ValueError(f"borrow names {op!r}, which is no operator; {did_you_mean(op, SIGNATURES)}")
            self._borrowed[op] = Connection(lender)
            if not self._borrowed[op].backend.has(op):
                raise ValueError(
                    f"borrow takes {op} from {self._borrowed[op].name!r}, which does not have it"
                )

    def run(
        self, function: Callable[..., Any], parameters: Mapping[str, Any], /, *args: Any, **kwargs: Any
    ) -> "TapeRun":
        """Call `function(parameters, *args, **kwargs)` with a `Variable` for each parameter.

        `parameters` maps names to the float arrays and LoDTensors whose gradients are wanted. They are not
        copied: leave them unchanged until the gradients are taken. The function returns arrays and
        LoDTensors, alone or in tuples, lists and dicts.
        """
        variables = {
            name: like(value, Variable(storage, Node()))
            for name, value, storage in read_parameters(parameters)
        }
        backends: dict[str, str] = {}

        def call(op: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if op == "last_state":
                return record_last_state(*args, **kwargs)
            connection = self._borrowed.get(op, self._main)
            backends[op] = connection.name
            return connection.call(SIGNATURES[op], args, kwargs)

        with intercepted_by(call):
            returned = function(dict(variables), *args, **kwargs)
        borrowed = {op: name for op, name in backends.items() if op in self._borrowed}
        return TapeRun(returned, variables, backends, borrowed, self._main.device)

    def to_device(self, values: Any) -> Any:
        """Upload arrays and LoDTensors, alone or in containers, once for many runs. They become Variables."""

        def upload(rows: Any) -> Variable:
            storage = storage_of(rows)
            storage.on(self._main.device)
            return Variable(storage)

        return mapped(upload, values)

    def __repr__(self) -> str:
        borrowed = {op: connection.name for op, connection in self._borrowed.items()}
        return f"Tape({self._main.name!r}{f', borrow={borrowed}' if borrowed else ''})"


class TapeRun:
    """One call of a function on a `Tape`.

    Attributes:
        backends: For each operator that the function called, the name of the backend that ran it.
        borrowed: The part of `backends` that did not run on the tape's own backend.
    """

    def __init__(
        self,
        returned: Any,
        parameters: Mapping[str, Any],
        backends: dict[str, str],
        borrowed: dict[str, str],
        device: Device | None,
    ) -> None:
        self._returned, self._parameters, self._device = returned, parameters, device
        self.backends, self.borrowed = backends, borrowed

    @cached_property
    def outputs(self) -> Any:
        """What the function returned, with numpy arrays in place of Variables."""
        return mapped(lambda rows: rows.numpy() if isinstance(rows, Variable) else rows, self._returned)

    @property
    def loss(self) -> float:
        """The first output, which must be a single number."""
        return float(storage_of(self._loss()).host.item())

    def gradients(self, upstream: Any = None, *, on_device: bool = False) -> dict[str, Any]:
        """The gradient for each parameter, as a plain array of its shape and dtype.

        Args:
            upstream: The gradients of the outputs, in the same containers; None stands for zeros, and so
                does a key that is left out. By default the gradients are those of `loss`.
            on_device: Leave the results on the backend's device. They may then share memory.
        """
        if upstream is None:
            loss = self._loss()
            seeds = list(_seeds("loss", loss, np.ones(loss.shape)))
        else:
            seeds = list(_seeds("upstream", self._returned, upstream))
        with intercepted_by(None):
            reached = propagate(seeds)
        gradients = {}
        for name, parameter in self._parameters.items():
            origin = origin_of(rows_of(parameter))
            assert origin is not None
            gradient = reached.get(origin.node) or Storage(np.zeros(origin.shape, origin.dtype))
            gradients[name] = gradient.on(self._device) if on_device else gradient.host.copy()
        return gradients

    def _loss(self) -> Any:
        first = next(leaves(self._returned), None)
        if first is None or first.size != 1:
            found = "no array" if first is None else f"an output of shape {first.shape}"
            raise ValueError(
                f"the function returned {found} first; expected a loss, a single number. "
                "Sum or average it, or pass its upstream gradient to gradients()"
            )
        return first

    def __repr__(self) -> str:
        groups: dict[str, list[str]] = {}
        for op, name in self.backends.items():
            groups.setdefault(f"borrowed from {name}" if op in self.borrowed else name, []).append(op)
        parts = [f"{name}: {', '.join(ops)}" for name, ops in groups.items()]
        return f"Run({'; '.join(parts) or 'no operators'})"


def record_last_state(states: LoDTensor, initial: Any = None, *, is_reverse: bool = False) -> Any:
    """The reference's helper as an indexing of rows, which the tape can differentiate."""
    check_ragged("states", states)
    shape = (len(states.lengths), *states.data.shape[1:])
    if initial is None:
        initial = np.zeros(shape, states.data.dtype)
    initial = np.array(initial, states.data.dtype) if isinstance(initial, list | tuple) else initial
    check_shape("initial", initial, shape, "one row per sequence")
    rows = [walk[-1] if walk else len(states.data) + n for n, walk in enumerate(walks(states, is_reverse))]
    return np.concatenate([states.data, initial])[np.array(rows, np.intp)]


def leaves(values: Any) -> Iterator[Any]:
    """The arrays in a nest of containers; of a LoDTensor, its rows."""
    if isinstance(values, Mapping | list | tuple):
        for item in values.values() if isinstance(values, Mapping) else values:
            yield from leaves(item)
    elif _is_array(values):
        yield rows_of(values)


def mapped(function: Callable[[Any], Any], values: Any) -> Any:
    if isinstance(values, Mapping):
        return {key: mapped(function, item) for key, item in values.items()}
    if isinstance(values, list | tuple):
        items = [mapped(function, item) for item in values]
        return getattr(values, "_make", type(values))(items)
    return like(values, function(rows_of(values))) if _is_array(values) else values


def _is_array(value: Any) -> bool:
    return isinstance(value, LoDTensor) or has_own_dtype(value)


def read_parameters(parameters: Any) -> Iterator[tuple[str, Any, Storage]]:
    if not isinstance(parameters, Mapping):
        raise TypeError(
            f"parameters is of type {type(parameters).__name__}; expected a dict from names to float arrays"
        )
    for name, value in parameters.items():
        label, rows = f"parameters[{name!r}]", rows_of(value)
        if origin_of(rows):
            raise TypeError(f"{label} belongs to another run; expected an array: tapes do not nest")
        if not isinstance(rows, Variable):
            rows = numbers(label, value) if has_own_dtype(value) else numbers(label, value).astype(np.float64)
        if not is_float(rows.dtype):
            raise TypeError(f"{label} has dtype {rows.dtype}; expected floats. Pass it as a further argument")
        yield name, value, storage_of(rows)


def _seeds(name: str, output: Any, upstream: Any) -> Iterator[tuple[Origin, Storage]]:
    if upstream is None:
        return
    if isinstance(output, Mapping):
        if not isinstance(upstream, Mapping) or not upstream.keys() <= output.keys():
            raise ValueError(
                f"{name} does not match the outputs; expected a dict with keys among {[*output]}"
            )
        for key in upstream:
            yield from _seeds(f"{name}[{key!r}]", output[key], upstream[key])
    elif isinstance(output, list | tuple):
        if not isinstance(upstream, list | tuple) or len(upstream) != len(output):
            raise ValueError(f"{name} does not match the outputs; expected a list of {len(output)} items")
        for k, item in enumerate(output):
            yield from _seeds(f"{name}[{k}]", item, upstream[k])
    elif origin := origin_of(rows_of(output)):
        gradient: Array = numbers(name, upstream).astype(origin.dtype)
        check_shape(name, gradient, origin.shape, "the shape of that output")
        yield origin, Storage(gradient)
