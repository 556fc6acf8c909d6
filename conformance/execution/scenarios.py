"""Sequences of calls that run beside the backend, since they need its own buffers.

Each takes an adapter and a case, and returns host arrays. `route` is None for the forward pass.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from lodcheck.backends.storage import GRADS
from lodcheck.conformance.execution.adapter import Adapter
from lodcheck.conformance.execution.verdict import Declined, Stop
from lodcheck.conformance.operators.case import Case, Tensors, differs
from lodcheck.reference.lod_tensor import Array, like, rows_of
from lodcheck.reports.model.run import Phase

STRIDED, SLICED, FORTRAN, READ_ONLY = "strided", "a slice of wider rows", "in Fortran order", "read-only"


def phase_of(route: str | None) -> Phase:
    return "forward" if route is None else "backward"


def once(adapter: Adapter, case: Case, route: str | None) -> Tensors:
    result = _run(adapter, case, route, adapter.upload(case.inputs), _upstream(adapter, case, route))
    return adapter.download(result, phase_of(route))


class Training(NamedTuple):
    outputs: Tensors  # of the forward pass that the route begins with
    gradients: Tensors  # none if the backward pass stopped, or was not run
    stop: Stop | None = None  # of the backward pass; the outputs still count


def training_step(adapter: Adapter, case: Case, route: str, needed: Collection[str] = ()) -> Training:
    """The backward pass is run only if the `needed` outputs were returned."""
    outputs, backward = adapter.prepare_backward(case, adapter.upload(case.inputs), route)
    outputs = adapter.download(outputs, "forward")
    if not outputs.keys() >= set(needed):
        return Training(outputs, {})
    try:
        return Training(outputs, adapter.download(backward(adapter.upload(case.grads)), "backward"))
    except Stop as stop:
        return Training(outputs, {}, stop)


def after_first_part(adapter: Adapter, case: Case, _: None, first: Case, states: dict[str, str]) -> Tensors:
    """The inputs in `states` are the very arrays that the call on `first` returned under those names."""
    inputs, returned = adapter.upload(case.inputs), adapter.forward(first, adapter.upload(first.inputs))
    for name, output in states.items():
        if getattr(returned.get(output), "dtype", None) == getattr(inputs[name], "dtype", ...):
            inputs[name] = returned[output]
    return adapter.download(adapter.forward(case, inputs), "forward")


def in_layout(
    adapter: Adapter, case: Case, route: str | None, layout: str, names: Collection[str]
) -> Tensors:
    """One call in which the named inputs, and upstream gradients by output name, are not plain arrays."""

    def upload(tensors: Tensors, plain: Collection[str]) -> Tensors:
        views = {
            name: like(value, _view(adapter, rows_of(value), layout))
            for name, value in tensors.items()
            if name in names and name not in plain
        }
        return (
            tensors | adapter.upload({name: tensors[name] for name in tensors if name not in views}) | views
        )

    writable = adapter.storage.writable if layout == READ_ONLY else set()
    inputs = upload(case.inputs, {*writable, *adapter.storage.buffers})
    result = _run(
        adapter,
        case,
        route,
        inputs,
        upload(case.grads if route else {}, case.grads if GRADS in writable else ()),
    )
    return adapter.download(result, phase_of(route))


@dataclass(frozen=True)
class History:
    """One pass, repeated among other calls."""

    RESULTS: ClassVar = ("first", "first_read_later", "repeated", "interleaved", "pulled_again")
    CHANGED_RESULTS: ClassVar = ("changed", "changed_in_place")

    first: Tensors
    # Those that the first call changed without leave, in the kernel's own form: padding and offsets count.
    overwritten_inputs: tuple[str, ...]
    overwritten_grads: tuple[str, ...]
    first_read_later: Tensors  # the first result's own buffers, after the other calls
    repeated: Tensors
    interleaved: Tensors | None  # forward A, forward B, backward A
    pulled_again: Tensors | None  # by a pullback that has been called before, unless it refuses
    changed: Tensors  # the changed case, in fresh buffers
    changed_in_place: Tensors | None  # the changed case, written into the buffers of an earlier call


def among_other_calls(
    adapter: Adapter, case: Case, route: str | None, changed: Case, others: list[Case]
) -> History:
    """`changed` has the case's shapes and other values. `others` have other sizes."""
    phase = phase_of(route)
    inputs, grads = adapter.upload(case.inputs), _upstream(adapter, case, route)
    # As the device has them: JAX, for one, narrows integers.
    writable = adapter.storage.writable
    inputs_before = adapter.download({name: inputs[name] for name in inputs if name not in writable}, phase)
    grads_before = {} if GRADS in writable else adapter.download(grads, phase)
    result = _run(adapter, case, route, inputs, grads)
    first = adapter.download(result, phase)
    overwritten_inputs = (*_differing(adapter, inputs_before, inputs), *adapter.overwritten_lod_parts(route))
    overwritten_grads = _differing(adapter, grads_before, grads)

    changed_result = once(adapter, changed, route)
    for other in others:
        with suppress(Stop):  # a fault on another case is for that case to show
            once(adapter, other, route)
    first_read_later, repeated = adapter.download(result, phase), once(adapter, case, route)

    interleaved = pulled_again = None
    if route is not None:
        _, backward = adapter.prepare_backward(case, adapter.upload(case.inputs), route)
        adapter.prepare_backward(changed, adapter.upload(changed.inputs), route)
        interleaved = adapter.download(backward(adapter.upload(case.grads)), phase)
    if route == "vjp":
        with suppress(Stop):  # it may free what it saved, if it says so
            backward(adapter.upload(changed.grads))
            pulled_again = adapter.download(backward(adapter.upload(case.grads)), phase)

    if writable:  # what the first call left there need not be a valid input
        inputs, grads = adapter.upload(case.inputs), _upstream(adapter, case, route)
    _run(adapter, case, route, inputs, grads)
    in_place = None
    if _overwrite(inputs, adapter.upload(changed.inputs)) and _overwrite(
        grads, _upstream(adapter, changed, route)
    ):
        in_place = adapter.download(_run(adapter, changed, route, inputs, grads), phase)
    return History(
        first,
        overwritten_inputs,
        overwritten_grads,
        first_read_later,
        repeated,
        interleaved,
        pulled_again,
        changed_result,
        in_place,
    )


def _differing(adapter: Adapter, before: Tensors, on_device: Tensors) -> tuple[str, ...]:
    after = adapter.download({name: on_device[name] for name in before}, "forward")
    return tuple(name for name in before if differs(before[name], after[name]))


def _run(adapter: Adapter, case: Case, route: str | None, inputs: Tensors, grads: Tensors) -> Tensors:
    if route is None:
        return adapter.forward(case, inputs)
    return adapter.prepare_backward(case, inputs, route)[1](grads)


def _upstream(adapter: Adapter, case: Case, route: str | None) -> Tensors:
    return adapter.upload(case.grads if route else {})


def _overwrite(buffers: Tensors, values: Tensors) -> bool:
    try:
        for name, buffer in buffers.items():
            rows_of(buffer)[...] = rows_of(values[name])
    except (TypeError, ValueError):  # immutable arrays, as in JAX
        return False
    return True


def _view(adapter: Adapter, array: Array, layout: str) -> Any:
    if array.ndim == 0:
        return adapter.to_device(array)
    if layout == READ_ONLY:
        view = adapter.to_device(array)
        if adapter.on_host:
            view.flags.writeable = False
        return view
    if layout == FORTRAN:
        return _on_device(adapter, array.swapaxes(0, -1), lambda base: base.swapaxes(0, -1))
    size = array.shape[-1]
    columns = slice(0, 2 * size, 2) if layout == STRIDED else slice(1, size + 1)
    base = np.full(
        (*array.shape[:-1], 2 * size + 1), np.nan if "float" in array.dtype.name else 0, array.dtype
    )
    base[..., columns] = array
    return _on_device(adapter, base, lambda base: base[..., columns])


def _on_device(adapter: Adapter, base: Array, view: Callable[[Any], Any]) -> Any:
    try:
        return view(adapter.to_device(base))
    except (TypeError, AttributeError, NotImplementedError):
        raise Stop(Declined("the device's arrays have no views")) from None
