"""A workload on a backend's ordinary functions, with its inputs already on the device."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from lodcheck.backends.batches import Padding
from lodcheck.backends.errors import Unsupported
from lodcheck.backends.interface import Backend, Kernel
from lodcheck.backends.storage import PAGE_SIZE, USUAL_PAGE_SIZE
from lodcheck.backends.storing import StoredArrangement
from lodcheck.backends.tape import Tape, stacked_lstm
from lodcheck.backends.timed import Prepared, Results, Task
from lodcheck.conformance.bench.built_in import MODEL, model_parameters
from lodcheck.conformance.bench.workload import Workload
from lodcheck.conformance.cases.domain import ASKED_SIZES
from lodcheck.conformance.cases.dtypes import DTYPES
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
    if not kernel.form.storage.takes_plain_arguments or kernel.form.storage.overwrites:
        return _stored(kernel, workload, task)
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


def _stored(kernel: Kernel, workload: Workload, task: Task) -> Prepared:
    """Pages, pools and codes are made beforehand. Timed calls go on from what earlier ones left in the arguments."""
    backend, given = kernel.backend, {**_as_taken(kernel, task.inputs), **task.attributes}
    if task.inputs.keys() - kernel.signature.tensors.keys():
        raise NotImplementedError("a recurrent layer is not timed in a storage form")
    if task.upstream is not None and not kernel.gradient_routes:
        raise NotImplementedError("it has no backward pass")
    dtype_of = partial(kernel.dtype_of, dtype=DTYPES[workload.dtype])
    stored = StoredArrangement(
        kernel.signature, kernel.form, given, Padding(), dtype_of, _page_size(kernel, workload)
    )
    arguments, upstream = (
        stored.arguments(),
        stored.upstream(_as_taken(kernel, workload.by_output(task.upstream))),
    )

    def placed(tensors: Mapping[str, Any]) -> dict[str, Any]:
        arrays = {name: value for name, value in tensors.items() if isinstance(rows_of(value), np.ndarray)}
        return {**tensors, **_moved(backend.to_device, _moved(np.copy, arrays))}

    def call(own: Mapping[str, Any], grads: Mapping[str, Any]) -> Results:
        if task.upstream is None:
            return kernel.forward(own), {}
        outputs, pullback = kernel.with_pullback(own)
        return outputs, pullback(grads)

    def collect(_: Results) -> Results:
        """So what is checked is a call on fresh arguments."""
        results = call(placed(arguments), placed(upstream))
        backend.synchronize()
        outputs, gradients = (_moved(backend.to_host, each) for each in results)
        restored = stored.outputs(outputs)
        return {name: _pick(restored, name) for name in workload.outputs}, stored.inputs(gradients)

    return partial(call, placed(arguments), placed(upstream)), collect


def _page_size(kernel: Kernel, workload: Workload) -> int:
    """The workload's, or else the nearest to the usual one that the kernel has."""
    wanted = [workload.sizes[PAGE_SIZE]] if PAGE_SIZE in workload.sizes else ASKED_SIZES
    if not (allowed := [size for size in wanted if size in kernel.limits.get(PAGE_SIZE, wanted)]):
        raise NotImplementedError(f"it has no {kernel.signature.name} with {PAGE_SIZE}={wanted[0]}")
    return min(allowed, key=lambda size: abs(size - USUAL_PAGE_SIZE))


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
