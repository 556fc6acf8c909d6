"""An adapter calls one kernel under test. Whatever it raises or returns becomes a verdict."""

import os
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from lodcheck.backends import interface
from lodcheck.backends.convert.ragged import LastLevel
from lodcheck.backends.errors import Malformed, did_you_mean, message_of
from lodcheck.backends.storage import GRADS
from lodcheck.backends.watching import WATCH, Watch
from lodcheck.conformance.execution.layouts import Layout
from lodcheck.conformance.execution.memory import Memory
from lodcheck.conformance.execution.verdict import Declined, Failure, Stop
from lodcheck.conformance.operators.case import Case, Tensors, float_arrays
from lodcheck.reference.lod_tensor import Array, LoDTensor, _copied, like, rows_of
from lodcheck.reference.signature import Tensor
from lodcheck.reports.model.run import Phase

TEXT_LIMIT = 2000
OUT_OF_BOUNDS = "writes out of bounds"
# In `Adapter.layouts`, these stand for the arrays that are no argument by themselves.
LODS, ALLOCATIONS = "the LoD", "an array that it allocates"
_OWN_FILES = (__file__, interface.__file__, os.path.join("torch_backend", "allocations.py"))
_LACKS_MEMORY = ("memoryerror", "out of memory", "allocate")  # in an error's message


class Adapter:
    """Calls one operator's kernel. Tensors go in and come out on the backend's device, if it has one."""

    def __init__(self, kernel: interface.Kernel) -> None:
        self._kernel, self._backend, self._signature = kernel, kernel.backend, kernel.signature
        self.storage = kernel.form.storage
        self.memory = Memory(
            self._backend, partial(self.to_device, copy=False), partial(self._on_host, "a guard band")
        )
        # These hold for one scenario.
        self.layouts: Mapping[str, Layout] = {}  # of inputs, and of upstream gradients by their output's name
        # The offsets and lengths that a framework's wrapper gave the latest call: on the host, and as it has them.
        self.lod_parts: dict[str, tuple[Array, Any]] = {}
        self.reuses_lod_parts = False

    def reset(self) -> None:
        self.layouts, self.lod_parts, self.reuses_lod_parts = {}, {}, False
        self.memory.forget()

    def own_defaults(self) -> dict[str | None, tuple[str, ...]]:
        """By route, the attributes for which its function may have another default than the operator."""
        functions = self._kernel.functions
        routes = {None: self._kernel.forward_route} | {route: route for route in self._kernel.gradient_routes}
        return {key: functions[route].own_defaults for key, route in routes.items()}

    def to_device(self, array: Array, copy: bool = True) -> Any:
        """A copy for the backend, which may do anything to it."""
        array = array.copy() if copy else array
        with _guarded("forward", "to_device"):
            return self._backend.to_device(array) if self._backend.to_device else array

    def upload(self, tensors: Tensors, copy: bool = True) -> Tensors:
        with _guarded("forward", "to_device"):
            return {name: self._uploaded(name, value, copy) for name, value in tensors.items()}

    def download(self, tensors: Tensors, phase: Phase) -> Tensors:
        """Copies on the host."""
        with _guarded(phase, "to_host"):
            return {name: self._on_host(name, value) for name, value in tensors.items()}

    def forward(self, case: Case, inputs: Tensors) -> Tensors:
        with self._calling("forward", self._kernel.title(self._kernel.forward_route)):
            return self._outputs(self._kernel.forward(inputs | case.attributes))

    def prepare_backward(
        self, case: Case, inputs: Tensors, route: str
    ) -> tuple[Tensors, Callable[[Tensors], Tensors]]:
        """Runs the forward pass, as training would. Returns its outputs and the backward pass."""
        kernel, saved = self._kernel, route == "vjp"

        def backward(grads: Tensors) -> Tensors:
            with self._calling("backward", f"{'the pullback of ' * saved}{kernel.title(route)}"):
                title = f"the backward pass of {self._signature.name}"
                gradients = self._finished(title, pullback(grads), self._signature.inputs)
            wanted = float_arrays(case.inputs)
            if wanted.keys().isdisjoint(gradients):
                raise Stop(Declined(f"{title} returned no gradient of a float input that was given"))
            return {name: value for name, value in gradients.items() if name in wanted}

        with self._calling("forward", kernel.title(route if saved else kernel.forward_route)):
            outputs, pullback = kernel.with_pullback(inputs | case.attributes, route)
            return self._outputs(outputs), backward

    @contextmanager
    def _calling(self, phase: Phase, title: str) -> Iterator[None]:
        """The context of one pass of the kernel."""
        has_bands = ALLOCATIONS in self.layouts and self._backend.share_host_array
        allocation = partial(self.memory.allocate, ALLOCATIONS) if has_bands else None
        token = WATCH.set(Watch(self._lod_part, allocation))
        try:
            with _guarded(phase, title), self.memory.bounded():
                yield
                self._require_no_stray_write(phase)
        except Stop as stop:
            said = (
                stop.verdict.message.lower()
                if isinstance(stop.verdict, Failure) and stop.verdict.raised
                else ""
            )
            if self.memory.has_reserved and any(word in said for word in _LACKS_MEMORY):
                raise Stop(Declined("it copies all the memory that was reserved")) from None
            raise
        finally:
            WATCH.reset(token)

    def _require_no_stray_write(self, phase: Phase) -> None:
        if stray := self.memory.stray_write():
            name, side, count = stray
            title = f"the upstream gradient of {name}" if self._is_upstream(name) else name
            message = f"the call wrote {count:,} value{'s' * (count > 1)} into the memory {side} {title}"
            if side == "before" and name in self.storage.pools and (self.storage.padding_slot or 0) < 0:
                message += ", where padding_slot leads; expected no write for such a sequence"
            raise Stop(Failure("fail", phase, OUT_OF_BOUNDS, message, tensors=(name,)))

    def _is_upstream(self, name: str) -> bool:
        return name not in self.storage.buffers and any(name == each.name for each in self._signature.outputs)

    def _uploaded(self, name: str, value: Any, copy: bool) -> Any:
        rows = self._placed(name, rows_of(value), copy)
        if not isinstance(value, LoDTensor):
            return rows
        # A kernel can write to offsets through their address, so it gets its own.
        is_placed = LODS in self.layouts and not self._backend.to_device
        return _copied(
            rows, tuple(self._placed(LODS, each) if is_placed else each.copy() for each in value.lod)
        )

    def _lod_part(self, name: str, part: Array) -> Any:
        if self.reuses_lod_parts and name in self.lod_parts and self.lod_parts[name][0].shape == part.shape:
            own = self.lod_parts[name][1]
            own[...] = self.to_device(part)
        else:
            own = self._placed(LODS, part)
        self.lod_parts[name] = part, own
        return own

    def _placed(self, name: str, array: Array, copy: bool = True) -> Any:
        """What the kernel writes its results into always has guard bands."""
        has_bands = name in self.storage.written and not self._backend.has_immutable_arrays
        if not (layout := self.layouts.get(name, Layout.BETWEEN_NUMBERS if has_bands else None)):
            return self.to_device(array, copy)
        writable = self.storage.writable
        is_written = name in writable or (GRADS in writable and self._is_upstream(name))
        number = list(self._signature.tensors).index(name) if name in self._signature.tensors else 0
        return self.memory.place(name, array, layout, number, is_written)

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
        symptom = type(error).__name__
        message = f"{title} raised {symptom}: {message_of(error).strip()[:TEXT_LIMIT]}"
        log, raised = _log_of(error)[-TEXT_LIMIT:].rstrip(), isinstance(error, Exception)
        raise Stop(Failure("crash", phase, symptom, message, log=log, raised=raised)) from None


def _log_of(error: BaseException) -> str:
    """An error's innermost frames, and those of its cause: Triton's interpreter has the kernel's line there."""

    def innermost(own: BaseException, count: int) -> str:
        frames = traceback.extract_tb(own.__traceback__)
        theirs = [frame for frame in frames if not frame.filename.endswith(_OWN_FILES)]
        return "".join(traceback.format_list(theirs[-count:]))

    if (cause := error.__cause__) is None:
        return innermost(error, 4)
    said = f"Caused by {type(cause).__name__}: {message_of(cause).strip()[:200]}"
    return f"{innermost(error, 2)}{said}\n{innermost(cause, 3)}"
