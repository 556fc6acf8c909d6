"""A workload on a backend's ordinary functions, with its inputs already on the device."""

import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from lodcheck import reference
from lodcheck.backends.tape import Tape, stacked_lstm
from lodcheck.backends.tape.limits import unsupported
from lodcheck.backends.timed import Prepared, Results, Task
from lodcheck.conformance.bench.workload import MODEL, model_parameters
from lodcheck.reference.lod_tensor import like, rows_of


def prepare_ordinary(backend: Any, borrow: Mapping[str, str], task: Task) -> Prepared:
    return _model(backend, borrow, task) if task.op == MODEL else _operator(backend, task)


def _operator(backend: Any, task: Task) -> Prepared:
    backward = task.upstream is not None
    arguments = {"x": None} | _defaults(task.op) | {**task.inputs, **task.attributes}
    if needed := unsupported(backend, task.op, arguments, task.inputs["x"].data.dtype.name):
        raise NotImplementedError(f"it has no {needed}")
    inputs = {name: _moved(backend, "to_device", value) for name, value in task.inputs.items()}
    upstream = _moved(backend, "to_device", task.upstream) if backward else None
    x, input_weight = inputs.pop("x"), inputs.pop("input_weight", None)
    output = "out" if input_weight is None else "hidden"
    kernel = _bound(backend, task.op, {**inputs, **task.attributes}, backward)
    project = None if input_weight is None else _projection(backend, input_weight, backward)

    def run() -> Results:
        projected, project_back = project(x) if project else (x, None)
        returned, pullback = kernel(like(x, rows_of(_pick(projected, "out"))))
        gradients = pullback({output: upstream}) if backward else {}
        if backward and project_back:
            before = project_back({"out": rows_of(_pick(gradients, "x"))})
            gradients = {**gradients, "x": _pick(before, "x"), "input_weight": _pick(before, "weight")}
        return _pick(returned, output), gradients

    def collect(result: Results) -> Results:
        to_host = partial(_moved, backend, "to_host")
        return to_host(result[0]), {name: to_host(g) for name, g in result[1].items() if g is not None}

    return run, collect


def _bound(backend: Any, op: str, arguments: dict[str, Any], backward: bool) -> Callable[[Any], Any]:
    """A function from the first input to `(outputs, pullback)`, by the backend's cheapest way."""
    if hasattr(backend, f"{op}_vjp") and (backward or not hasattr(backend, op)):
        return _with_arguments(backend, op, "_vjp", arguments)
    forward = _with_arguments(backend, op, "", arguments)
    gradient = _with_arguments(backend, op, "_grad", arguments) if backward else forward
    return lambda x: (forward(x), lambda grads: gradient(grads, x))


def _with_arguments(backend: Any, op: str, suffix: str, arguments: dict[str, Any]) -> Callable[..., Any]:
    name = op + suffix
    if not hasattr(backend, name):
        raise NotImplementedError(f"it has no {name}")
    function, keywords = getattr(backend, name), _defaults(op) | arguments
    with suppress(ValueError):  # a compiled function need not have a signature
        taken = inspect.signature(function).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values()):
            if missing := [argument for argument in arguments if argument not in taken]:
                raise NotImplementedError(f"its {name} has no parameter {missing[0]}")
            keywords = {key: value for key, value in keywords.items() if key in taken}
    return partial(function, **keywords)


def _defaults(op: str) -> dict[str, Any]:
    parameters = inspect.signature(getattr(reference, op)).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not p.empty}


def _projection(backend: Any, weight: Any, backward: bool) -> Callable[[Any], Any]:
    """The backend's `fc`; without one, the `@` of its arrays."""
    try:
        return _bound(backend, "fc", {"weight": weight}, backward)
    except NotImplementedError:
        return lambda x: (
            x.data @ weight,
            lambda d: {"x": d["out"] @ weight.T, "weight": x.data.T @ d["out"]},
        )


def _pick(returned: Any, name: str) -> Any:
    if not isinstance(returned, Mapping):
        return returned[0] if isinstance(returned, tuple | list) else returned
    if returned.get(name) is None:
        raise NotImplementedError(f"it returns no {name}")
    return returned[name]


def _moved(backend: Any, hook: str, value: Any) -> Any:
    return like(value, getattr(backend, hook)(rows_of(value))) if hasattr(backend, hook) else value


def _model(backend: Any, borrow: Mapping[str, str], task: Task) -> Prepared:
    tape = Tape(backend, borrow=borrow)
    inputs = tape.to_device(dict(task.inputs))
    parameters = model_parameters(inputs)

    def run() -> Any:
        try:
            if task.upstream is None:  # as plain arguments, so that no backward pass is prepared
                return tape.run(
                    lambda _: stacked_lstm.forward(parameters, inputs["ids"], inputs["label"]), {}
                ), {}
            recorded = tape.run(stacked_lstm.forward, parameters, inputs["ids"], inputs["label"])
            return recorded, recorded.gradients(on_device=True)
        except NotImplementedError as error:
            message = re.sub(r"^backend '.*?'", "it", str(error))
            raise NotImplementedError(re.sub(r"Tape\(.*\{'(\w+)'.*", r"--borrow \1=numpy", message)) from None

    def collect(result: Any) -> Results:
        return result[0].outputs[0], {name: _moved(backend, "to_host", g) for name, g in result[1].items()}

    return run, collect
