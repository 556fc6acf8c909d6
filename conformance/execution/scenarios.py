"""Sequences of calls that run beside the backend, since they need its own buffers.

Each takes an adapter and a case, and returns host arrays. `route` is None for the forward pass.
"""

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from lodcheck.backends.interface import LEFT_OUT
from lodcheck.backends.storage import BLOCK_TABLE, GRADS, SLOTS
from lodcheck.conformance.execution.adapter import Adapter
from lodcheck.conformance.execution.layouts import FAR, Layout
from lodcheck.conformance.execution.verdict import Stop
from lodcheck.conformance.operators.case import Case, Tensors, differs
from lodcheck.reference.lod_tensor import LoDTensor, rows_of
from lodcheck.reports.model.run import Phase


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
    """A forward pass, and then its backward pass if the `needed` outputs were returned."""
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


def in_layouts(
    adapter: Adapter, case: Case, route: str | None, layouts: Mapping[str, Layout], scenario: Any, *more: Any
) -> Any:
    """Another scenario, with these layouts for its arrays; see `Adapter.layouts`."""
    adapter.layouts = layouts
    return scenario(adapter, case, route, *more)


def at_far_pages(adapter: Adapter, case: Case, _: None) -> Tensors:
    """A call whose pages and slots lie past element 2^31 of their arrays."""
    storage, host, far, skipped = adapter.storage, dict(case.inputs), {}, {}
    for index, names in ((BLOCK_TABLE, storage.pages), (SLOTS, storage.pools)):
        if not (arrays := {name: host.pop(name) for name in names if name in host}):
            continue
        # Entries of one element get only half as far, since an index is an int32.
        start = math.ceil(FAR / max(2, *(math.prod(array.shape[1:]) for array in arrays.values())))
        is_skipped = (host[index] == storage.padding_slot) & (index == SLOTS)
        host[index] = np.where(is_skipped, host[index], host[index] + start).astype(np.int32)
        for name, array in arrays.items():
            far[name], skipped[name] = adapter.memory.place_far(array, start), start
    result = adapter.forward(case, adapter.upload(host) | far)
    pools = {output: result[output][skipped[name] :] for name, output in storage.pools.items()}
    return adapter.download(result | pools, "forward")


def without_attribute(adapter: Adapter, case: Case, route: str | None, name: str) -> Tensors:
    return once(adapter, case.with_attributes(**{name: LEFT_OUT}), route)


def available_layouts(adapter: Adapter, *_: Any) -> set[Layout]:
    return adapter.memory.layouts()


def own_defaults(adapter: Adapter, *_: Any) -> dict[str | None, tuple[str, ...]]:
    return adapter.own_defaults()


QUESTIONS = (available_layouts, own_defaults)  # these never call the kernel


@dataclass(frozen=True)
class History:
    """One pass, repeated among other calls. The results are by the case that they belong to."""

    RESULTS: ClassVar = ("first", "first_read_later", "repeated", "interleaved", "pulled_again")
    CHANGED_RESULTS: ClassVar = ("changed", "changed_in_place")
    REGROUPED_RESULTS: ClassVar = ("regrouped", "regrouped_in_place")

    first: Tensors
    # Those that the first call changed without leave, in the kernel's own form: padding and offsets count.
    overwritten_inputs: tuple[str, ...]
    overwritten_grads: tuple[str, ...]
    first_read_later: Tensors  # the first result's own buffers, after the other calls
    repeated: Tensors
    interleaved: Tensors | None  # forward A, forward B, backward A
    pulled_again: Tensors | None  # by a pullback that has been called before, unless it refuses
    changed: Tensors  # in fresh buffers, right after the first call
    changed_in_place: Tensors  # in the buffers of the call before it, if they can be written
    regrouped: Tensors | None  # in fresh buffers, after calls of other sizes
    regrouped_in_place: Tensors | None  # as `changed_in_place`, and right after that
    regrouped_stop: Stop | None  # what ended that call instead


def among_other_calls(
    adapter: Adapter, case: Case, route: str | None, changed: Case, regrouped: list[Case], others: list[Case]
) -> History:
    """Repeats a call among others. `changed` has the case's shapes and other values, and `others` have other sizes.

    `regrouped` holds at most one case, which has the values of `changed` under other offsets.
    """
    phase = phase_of(route)
    inputs, grads = adapter.upload(case.inputs), _upstream(adapter, case, route)
    # As the device has them: JAX, for one, narrows integers.
    writable = adapter.storage.writable
    inputs_before = adapter.download({name: inputs[name] for name in inputs if name not in writable}, phase)
    grads_before = {} if GRADS in writable else adapter.download(grads, phase)
    result = _run(adapter, case, route, inputs, grads)
    first = adapter.download(result, phase)
    overwritten_inputs = (
        *_differing(adapter, inputs_before, inputs),
        *_overwritten_lods(adapter, case, inputs),
    )
    overwritten_grads = _differing(adapter, grads_before, grads)

    changed_result, regrouped_result = once(adapter, changed, route), None
    # Another size comes before and after the regrouped case, so that nothing kept for its shapes reaches or leaves it.
    for other in [*others[:1], *regrouped, *others[-1:]] if regrouped else others:
        with suppress(Stop):  # a fault on another case is for that case to show
            own = once(adapter, other, route)
            regrouped_result = own if other in regrouped else regrouped_result
    first_read_later = adapter.download(result, phase)

    interleaved = pulled_again = None
    if route is not None:
        _, backward = adapter.prepare_backward(case, adapter.upload(case.inputs), route)
        adapter.prepare_backward(changed, adapter.upload(changed.inputs), route)
        for other in regrouped:
            with suppress(Stop):
                adapter.prepare_backward(other, adapter.upload(other.inputs), route)
        interleaved = adapter.download(backward(adapter.upload(case.grads)), phase)
    if route == "vjp":
        with suppress(Stop):  # it may free what it saved, if it says so
            backward(adapter.upload(changed.grads))
            pulled_again = adapter.download(backward(adapter.upload(case.grads)), phase)

    inputs, grads = adapter.upload(case.inputs), _upstream(adapter, case, route)
    repeated = adapter.download(_run(adapter, case, route, inputs, grads), phase)

    def in_the_same_buffers(other: Case) -> Tensors:
        fresh = adapter.upload(other.inputs), _upstream(adapter, other, route)
        adapter.reuses_lod_parts = _overwrite(inputs, fresh[0]) and _overwrite(grads, fresh[1])
        buffers = (inputs, grads) if adapter.reuses_lod_parts else fresh
        return adapter.download(_run(adapter, other, route, *buffers), phase)

    changed_in_place, regrouped_in_place, stop = in_the_same_buffers(changed), None, None
    try:
        regrouped_in_place = regrouped_result and in_the_same_buffers(regrouped[0])
    except Stop as error:
        stop = error
    return History(
        first,
        overwritten_inputs,
        overwritten_grads,
        first_read_later,
        repeated,
        interleaved,
        pulled_again,
        changed_result,
        changed_in_place,
        regrouped_result,
        regrouped_in_place,
        stop,
    )


def _differing(adapter: Adapter, before: Tensors, on_device: Tensors) -> tuple[str, ...]:
    after = adapter.download({name: on_device[name] for name in before}, "forward")
    return tuple(name for name in before if differs(before[name], after[name]))


def _overwritten_lods(adapter: Adapter, case: Case, inputs: Tensors) -> list[str]:
    parts = adapter.download({name: own for name, (_, own) in adapter.lod_parts.items()}, "forward")
    return [name for name in parts if not np.array_equal(adapter.lod_parts[name][0], parts[name])] + [
        f"the offsets of {name}"
        for name, value in case.inputs.items()
        if isinstance(value, LoDTensor) and not all(map(np.array_equal, value.lod, inputs[name].lod))
    ]


def _run(adapter: Adapter, case: Case, route: str | None, inputs: Tensors, grads: Tensors) -> Tensors:
    if route is None:
        return adapter.forward(case, inputs)
    return adapter.prepare_backward(case, inputs, route)[1](grads)


def _upstream(adapter: Adapter, case: Case, route: str | None) -> Tensors:
    return adapter.upload(case.grads if route else {})


def _overwrite(buffers: Tensors, values: Tensors) -> bool:
    """Writes new values into the buffers. False if those cannot take them, as when they are immutable."""
    if _shapes(buffers) != _shapes(values):
        return False
    try:
        for name, buffer in buffers.items():
            rows_of(buffer)[...] = rows_of(values[name])
    except (TypeError, ValueError):
        return False
    for name, buffer in buffers.items():
        for own, level in (
            zip(buffer.lod, values[name].lod, strict=True) if isinstance(buffer, LoDTensor) else ()
        ):
            own.flags.writeable = True
            own[...] = level
            own.flags.writeable = False
    return True


def _shapes(tensors: Tensors) -> dict[str, list[Any]]:
    return {
        name: [tuple(rows_of(value).shape), *map(len, value.lod if isinstance(value, LoDTensor) else ())]
        for name, value in tensors.items()
    }
