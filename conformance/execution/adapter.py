"""A kernel under test. Whatever it raises or returns becomes a verdict."""

import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from lodcheck.backends import interface
from lodcheck.backends.convert.ragged import LastLevel
from lodcheck.backends.errors import Malformed, did_you_mean, message_of
from lodcheck.conformance.execution.verdict import Declined, Failure, Stop
from lodcheck.conformance.operators.case import Case, Tensors, float_arrays
from lodcheck.reference.lod_tensor import Array, LoDTensor, like, rows_of
from lodcheck.reference.signature import Tensor
from lodcheck.reports.model.run import Phase

TEXT_LIMIT = 2000


class Adapter:
    """Tensors go in and come out on the backend's device, if it has one."""

    def __init__(self, kernel: interface.Kernel) -> None:
        self._kernel, self._backend, self._signature = kernel, kernel.backend, kernel.signature
        self.on_host = self._backend.to_device is None

    def to_device(self, array: Array, copy: bool = True) -> Any:
        """The backend may do anything to it."""
        array = array.copy() if copy else array
        with _guarded("forward", "to_device"):
            return self._backend.to_device(array) if self._backend.to_device else array

    def upload(self, tensors: Tensors, copy: bool = True) -> Tensors:
        with _guarded("forward", "to_device"):
            return {
                name: like(value, self.to_device(rows_of(value), copy)) for name, value in tensors.items()
            }

    def download(self, tensors: Tensors, phase: Phase) -> Tensors:
        """Copies on the host."""
        with _guarded(phase, "to_host"):
            return {name: self._on_host(name, value) for name, value in tensors.items()}

    def forward(self, case: Case, inputs: Tensors) -> Tensors:
        with _guarded("forward", self._kernel.title(self._kernel.forward_route)):
            return self._outputs(self._kernel.forward(inputs | case.attributes))

    def prepare_backward(
        self, case: Case, inputs: Tensors, route: str
    ) -> tuple[Tensors, Callable[[Tensors], Tensors]]:
        """Runs the forward pass, as training would. Returns its outputs and the backward pass."""
        kernel, saved = self._kernel, route == "vjp"

        def backward(grads: Tensors) -> Tensors:
            with _guarded("backward", f"{'the pullback of ' * saved}{kernel.title(route)}"):
                title = f"the backward pass of {self._signature.name}"
                gradients = self._finished(title, pullback(grads), self._signature.inputs)
            wanted = float_arrays(case.inputs)
            if wanted.keys().isdisjoint(gradients):
                raise Stop(Declined(f"{title} returned no gradient of a float input that was given"))
            return {name: value for name, value in gradients.items() if name in wanted}

        with _guarded("forward", kernel.title(route if saved else kernel.forward_route)):
            outputs, pullback = kernel.with_pullback(inputs | case.attributes, route)
            return self._outputs(outputs), backward

    def _outputs(self, outputs: Mapping[str, Any]) -> Tensors:
        return self._finished(self._signature.name, outputs, self._signature.outputs)

    def _finished(self, title: str, result: Mapping[str, Any], tensors: tuple[Tensor, ...]) -> Tensors:
        self._backend.synchronize()
        known = [tensor.name for tensor in tensors]
        for key in result:
            if key not in known:
                raise Malformed(f"{title} returned the key {key!r:.60}; {did_you_mean(str(key), known)}")
        if not result:
            raise Stop(Declined(f"{title} returned an empty dict"))
        return dict(result)

    def _on_host(self, name: str, value: Any) -> Any:
        rows = rows_of(value)
        if self._backend.to_host and not isinstance(rows, np.ndarray | np.generic):
            rows = self._backend.to_host(rows)
        if not isinstance(rows, np.ndarray | np.generic) or rows.dtype.hasobject:
            found = "an array of objects" if isinstance(rows, np.ndarray) else interface.type_of(rows)
            advice = ""
            if hasattr(rows, "shape") and not isinstance(rows, np.ndarray) and not self._backend.to_host:
                advice = (
                    ". For another library's arrays, give the backend a function that converts one, "
                    "such as `def to_host(array): return np.asarray(array)`"
                )
            raise Malformed(f"{name} is {found}; expected a numpy array or a LoDTensor{advice}")
        if isinstance(value, LoDTensor) and rows.shape[:1] != (value.offsets[-1],):
            raise Malformed(f"{name} has shape {rows.shape} on the host, which its LoD does not fit")
        return np.array(rows) if isinstance(value, LastLevel) else like(value, np.array(rows))


@contextmanager
def _guarded(phase: Phase, title: str) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except (Stop, KeyboardInterrupt):
        raise
    except NotImplementedError as error:
        reason = message_of(error)[:200] or f"{title} is not implemented"
        raise Stop(Declined(reason, foreseen=isinstance(error, interface.LacksParameter))) from None
    except Malformed as error:
        raise Stop(Failure("fail", phase, "wrong type", message_of(error))) from None
    except BaseException as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if frame.filename not in (__file__, interface.__file__)]
        log = "".join(traceback.format_list(theirs[-4:]))
        symptom = type(error).__name__
        message = f"{title} raised {symptom}: {message_of(error).strip()[:TEXT_LIMIT]}"
        log, raised = log[-TEXT_LIMIT:].rstrip(), isinstance(error, Exception)
        raise Stop(Failure("crash", phase, symptom, message, log=log, raised=raised)) from None
