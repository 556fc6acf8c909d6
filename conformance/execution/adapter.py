"""A kernel under test. Whatever it raises or returns becomes a verdict."""

import inspect
import math
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from lodcheck.backends import interface
from lodcheck.backends.convert.ragged import LastLevel
from lodcheck.backends.errors import Malformed, did_you_mean, message_of
from lodcheck.backends.storing import bits_of, poison
from lodcheck.conformance.execution.verdict import Declined, Failure, Stop
from lodcheck.conformance.operators.case import Case, Tensors, float_arrays
from lodcheck.reference.lod_tensor import Array, LoDTensor, like, rows_of
from lodcheck.reference.signature import Tensor
from lodcheck.reports.model.run import Phase

TEXT_LIMIT = 2000
OUT_OF_BOUNDS = "writes out of bounds"
_GUARD = 256  # elements. A band is a multiple of it, so that the array between two bands stays aligned.


class Adapter:
    """Tensors go in and come out on the backend's device, if it has one."""

    def __init__(self, kernel: interface.Kernel) -> None:
        self._kernel, self._backend, self._signature = kernel, kernel.backend, kernel.signature
        self.on_host = self._backend.to_device is None
        self.storage = kernel.form.storage
        self._banded: deque[tuple[Any, Any]] = deque(
            maxlen=8
        )  # the latest pools and buffers, and their bases

    def to_device(self, array: Array, copy: bool = True) -> Any:
        """The backend may do anything to it."""
        array = array.copy() if copy else array
        with _guarded("forward", "to_device"):
            return self._backend.to_device(array) if self._backend.to_device else array

    def upload(self, tensors: Tensors, copy: bool = True) -> Tensors:
        with _guarded("forward", "to_device"):
            return {
                name: like(value, self._placed(name, rows_of(value), copy)) for name, value in tensors.items()
            }

    def reserved(self, array: Array, start: int) -> Any:
        """A device array that has these entries from `start` on. The memory before them is only reserved."""
        if self._backend.reserve is None or self._backend.has_immutable_arrays:
            raise Stop(Declined("the backend has no function reserve"))
        try:
            whole = self._backend.reserve((start + len(array), *array.shape[1:]), array.dtype)
        except (MemoryError, RuntimeError):
            raise Stop(Declined("the memory cannot be reserved")) from None
        with _guarded("forward", "to_device"):
            whole[start:] = self.to_device(array)
        return whole

    def overwritten_lod_parts(self, route: str | None) -> list[str]:
        """The offsets and lengths that a framework's wrapper made for the latest call, and the kernel changed."""
        function = self._kernel.functions[route or self._kernel.forward_route].call
        parts = vars(function).get("lod_parts", {}) if inspect.isfunction(function) else {}
        after = self.download({name: own for name, (_, own) in parts.items()}, "forward")
        return [name for name, (before, _) in parts.items() if not np.array_equal(before, after[name])]

    def download(self, tensors: Tensors, phase: Phase) -> Tensors:
        """Copies on the host."""
        with _guarded(phase, "to_host"):
            return {name: self._on_host(name, value) for name, value in tensors.items()}

    def forward(self, case: Case, inputs: Tensors) -> Tensors:
        with _guarded("forward", self._kernel.title(self._kernel.forward_route)):
            outputs = self._outputs(self._kernel.forward(inputs | case.attributes))
            for name in self.storage.written.keys() & inputs.keys():
                self._require_whole_bands(name, rows_of(inputs[name]))
            return outputs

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

    def _placed(self, name: str, array: Array, copy: bool) -> Any:
        is_written = name in self.storage.written and not self._backend.has_immutable_arrays
        return self._between_bands(array) if is_written else self.to_device(array, copy)

    def _between_bands(self, array: Array) -> Any:
        """Each band holds at least one entry, so that the index -1 falls into it."""
        band = _GUARD * (math.prod(array.shape[1:]) // _GUARD + 1)
        base = poison((array.size + 2 * band,), array.dtype)
        base[band:-band] = array.reshape(-1)
        base = self.to_device(base, copy=False)
        self._banded.append((base[band:-band].reshape(array.shape), base))
        return self._banded[-1][0]

    def _require_whole_bands(self, name: str, array: Any) -> None:
        for base in (base for view, base in self._banded if view is array):
            band = (len(base) - math.prod(array.shape)) // 2
            for side, values in self.download(
                {"before": base[:band], "after": base[-band:]}, "forward"
            ).items():
                if count := int((bits_of(values) != bits_of(poison((), values.dtype))).sum()):
                    message = f"the call wrote {count:,} values into the memory {side} {name}"
                    if (
                        side == "before"
                        and name in self.storage.pools
                        and (self.storage.padding_slot or 0) < 0
                    ):
                        message += ", where padding_slot leads; expected no write for such a sequence"
                    raise Stop(Failure("fail", "forward", OUT_OF_BOUNDS, message, tensors=(name,)))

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
