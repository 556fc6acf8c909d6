"""A workload on a backend's ordinary functions, with its inputs already on the device."""

from collections.abc import Callable, Mapping
from typing import Any

from lodcheck.backends.errors import Unsupported
from lodcheck.backends.interface import Backend, Kernel
from lodcheck.backends.tape import Tape, stacked_lstm
from lodcheck.backends.timed import Prepared, Results, Task
from lodcheck.conformance.bench.built_in import MODEL, model_parameters
from lodcheck.conformance.bench.workload import Workload
from lodcheck.reference import SIGNATURES
from lodcheck.reference.lod_tensor import like, rows_of


def prepare_ordinary(backend: Backend, borrow: Mapping[str, str], workload: Workload, task: Task) -> Prepared:
    return _model(backend, borrow, task) if task.op == MODEL else _operator(backend, workload, task)


def _operator(backend: Backend, workload: Workload, task: Task) -> Prepared:
    kernel, outputs, backward = (
        backend.kernel(workload.signature),
        workload.outputs,
        task.upstream is not None,
    )
    kernel.require_support({**task.inputs, **task.attributes}, workload.dtype)
    arguments = {**_moved(backend.to_device, _as_taken(kernel, task.inputs)), **task.attributes}
    upstream = _moved(backend.to_device, _as_taken(kernel, workload.by_output(task.upstream)))
    project = None
    if "input_weight" in task.inputs.keys() - kernel.signature.tensors.keys():  # a recurrent layer
        if arguments["x"].data.dtype != arguments["input_weight"].dtype:
            raise NotImplementedError("it takes x in a wider dtype than the input projection gives")
        project = _projection(backend, arguments["x"], arguments.pop("input_weight"), backward)

    def run() -> Results:
        given, project_back = arguments, None
        if project:
            projected, project_back = project()
            given = arguments | {"x": like(arguments["x"], rows_of(_pick(projected, "out")))}
        returned, pullback = kernel.with_pullback(given) if backward else (kernel.forward(given), None)
        gradients = pullback(upstream) if pullback else {}
        if backward and project_back:
            before = project_back({"out": rows_of(_pick(gradients, "x"))})
            gradients = {**gradients, "x": _pick(before, "x"), "input_weight": _pick(before, "weight")}
        return {name: _pick(returned, name) for name in outputs}, gradients

    return run, lambda result: (_moved(backend.to_host, result[0]), _moved(backend.to_host, result[1]))


def _projection(backend: Backend, x: Any, weight: Any, backward: bool) -> Callable[[], Any]:
    """The backend's `fc`; without one, the `@` of its arrays."""
    fc, arguments = backend.kernel(SIGNATURES["fc"]), {"x": x, "weight": weight}
    if backend.has("fc") and (fc.gradient_routes or not backward):
        return lambda: fc.with_pullback(arguments) if backward else (fc.forward(arguments), None)
    return lambda: (
        {"out": x.data @ weight},
        lambda d: {"x": d["out"] @ weight.T, "weight": x.data.T @ d["out"]},
    )


def _pick(returned: Mapping[str, Any], name: str) -> Any:
    if name not in returned:
        raise NotImplementedError(f"it returns no {name}")
    return returned[name]


def _as_taken(kernel: Kernel, tensors: Mapping[str, Any]) -> dict[str, Any]:
    own = {name: rows_of(tensors[name]) for name in tensors.keys() & kernel.tensor_dtypes.keys()}
    wide = {name: rows.astype(kernel.dtype_of(name, rows.dtype)) for name, rows in own.items()}
    return {**tensors, **{name: like(tensors[name], rows) for name, rows in wide.items()}}


def _moved(hook: Callable[[Any], Any] | None, tensors: Mapping[str, Any]) -> dict[str, Any]:
    return {name: like(value, hook(rows_of(value))) if hook else value for name, value in tensors.items()}


def _model(backend: Backend, borrow: Mapping[str, str], task: Task) -> Prepared:
    tape = Tape(backend.members, borrow=borrow)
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
        except Unsupported as error:
            remedy = f"take {error.op} from another backend, as in --borrow {error.op}=numpy"
            raise NotImplementedError(f"it has no {error.what}; {remedy}") from None

    return run, lambda result: (result[0].outputs[0], _moved(backend.to_host, result[1]))
