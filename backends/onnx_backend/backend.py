"""A runtime of ONNX models as a backend."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, wraps
from typing import Any

import numpy as np

from lodcheck.backends.errors import BackendError, Malformed, did_you_mean
from lodcheck.backends.interface import type_of
from lodcheck.backends.onnx_backend import layers, nodes
from lodcheck.backends.onnx_backend.graph import Model
from lodcheck.reference import SIGNATURES
from lodcheck.reference.layer_shapes import GATES
from lodcheck.reference.lod_tensor import Array

Run = Callable[[Any, dict[str, Array]], Sequence[Any]]
MODELS: dict[str, Callable[..., Model]] = {
    op: getattr(module, op) for op in SIGNATURES for module in (layers, nodes) if op in vars(module)
}


def activation_limits(names: Iterable[str], ops: Iterable[str] = GATES) -> dict[str, dict[str, Any]]:
    """For each recurrent operator, as an entry of `supports`."""
    return {
        op: {key: tuple(names) for key in SIGNATURES[op].attributes if key.endswith("activation")}
        for op in ops
    }


def results_of(model: Model, outputs: Any) -> Any:
    """What the operator returns. Raises `Malformed`."""
    declared = model.proto.graph.output
    if not isinstance(outputs, list | tuple) or len(outputs) != len(declared):
        names = ", ".join(each.name for each in declared)
        raise Malformed(
            f"the runtime returned {type_of(outputs)}; expected a list of the model's outputs: {names}"
        )
    arrays = [np.asarray(each) for each in outputs]
    for array, each in zip(arrays, declared, strict=True):
        if array.shape != (shape := tuple(dim.dim_value for dim in each.type.tensor_type.shape.dim)):
            raise Malformed(f"the model's output {each.name} has shape {array.shape}; expected {shape}")
    return model.read(arrays)


class OnnxBackend:
    """Forward only. It has a method for each of `MODELS`."""

    dtypes: Sequence[str] = ("float32",)

    def __init__(self, run: Run) -> None:
        self._run = run
        self.batches = dict.fromkeys(GATES, "padded_time_major")
        self.supports: dict[str, dict[str, Any]] = activation_limits(list(layers.ACTIVATIONS)[:3])

    def _results(self, model: Model) -> Any:
        return results_of(model, self._run(model.proto, model.inputs))


def _method(build: Callable[..., Model]) -> Callable[..., Any]:
    @wraps(build)
    def method(self: OnnxBackend, *args: Any, **kwargs: Any) -> Any:
        return self._results(build(*args, **kwargs))

    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    vars(method)["__signature__"] = inspect.Signature([own, *inspect.signature(build).parameters.values()])
    return method


for _op, _build in MODELS.items():
    setattr(OnnxBackend, _op, _method(_build))


def wrap(
    run: Any,
    *,
    ops: Iterable[str] | None = None,
    dtypes: Sequence[str] = ("float32",),
    supports: Mapping[str, Mapping[str, Any]] | None = None,
    precision: Mapping[str, str] | None = None,
    conventions: Mapping[str, str] | None = None,
    device: str = "CPU",
) -> Any:
    """A backend from a runtime of ONNX models.

        backend = wrap(lambda model, inputs: ReferenceEvaluator(model).run(None, inputs))

    Args:
        run: A function from a `ModelProto` and a dict of arrays to the list of the model's outputs. It declines a
            model by raising `NotImplementedError`. Or an `onnx.backend.base.Backend`, which runs on `device`.
        ops: The operators to offer; by default all that ONNX has nodes for.
        dtypes, supports, precision, conventions: A backend's members of those names. Of the layers' activations,
            those that ONNX makes optional are tried only if `supports` names them.
    """
    if hasattr(run, "prepare"):
        run = partial(_on_backend, run, device)
    elif not callable(run):
        raise BackendError(
            f"wrap was given {run!r:.60}; expected a function run(model, inputs), or an ONNX Backend"
        )
    backend, offered = (
        OnnxBackend(run),
        list(MODELS if ops is None else [ops] if isinstance(ops, str) else ops),
    )
    if strange := [op for op in offered if op not in MODELS]:
        raise BackendError(f"ONNX has no node for {strange[0]!r}; {did_you_mean(strange[0], MODELS)}")
    for op, limits in (supports or {}).items():
        backend.supports[op] = backend.supports.get(op, {}) | dict(limits)
    vars(backend).update(dict.fromkeys(MODELS.keys() - offered))
    vars(backend).update(dtypes=dtypes, precision=precision or {}, conventions=conventions or {})
    return backend


def _on_backend(backend: Any, device: str, model: Any, inputs: dict[str, Array]) -> list[Any]:
    if hasattr(backend, "is_compatible") and not backend.is_compatible(model, device):
        raise NotImplementedError(f"the runtime says that it cannot run this {model.graph.name}")
    return list(backend.prepare(model, device).run(list(inputs.values())))
