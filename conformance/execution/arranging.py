"""Runs a scenario in the batch form of the kernel, so that the checks see only rows."""

from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np

from lodcheck.backends.batches import Arrangement, BatchForm
from lodcheck.backends.errors import Malformed
from lodcheck.conformance.execution.scenarios import History, Training, phase_of
from lodcheck.conformance.execution.verdict import Failure, Stop
from lodcheck.conformance.operators.case import Case, Tensors, float_arrays
from lodcheck.reference.signature import Signature
from lodcheck.reports.model.run import IN_THE_PADDING


def arranged(signature: Signature, form: BatchForm, case: Case) -> Case:
    """Its inputs and upstream gradients as the kernel gets them, offsets and lengths among the inputs."""
    arrangement = Arrangement(signature, form, case.arguments, case.padding)
    arguments = arrangement.arguments()
    inputs = {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}
    attributes = {name: value for name, value in arguments.items() if name not in inputs}
    return replace(case, inputs=inputs, attributes=attributes, grads=arrangement.upstream(case.grads))


def for_each_case(change: Callable[[Case], Case], value: Any) -> Any:
    """A scenario's argument, with every case in it changed."""
    if isinstance(value, list):
        return [for_each_case(change, each) for each in value]
    return change(value) if isinstance(value, Case) else value


def in_form(
    signature: Signature, form: BatchForm, run: Callable[..., Any], case: Case, route: str | None, *more: Any
) -> Any:
    first, *others = for_each_case(partial(arranged, signature, form), [case, *more])
    result = run(first, route, *others)
    arrangement = Arrangement(signature, form, case.arguments, case.padding)
    if isinstance(result, Training):
        outputs = _restored(arrangement, case, None, result.outputs)
        try:
            gradients = result.gradients and _restored(arrangement, case, route, result.gradients)
        except Stop as stop:
            return Training(outputs, {}, stop)
        return Training(outputs, gradients, result.stop)
    return _restored(arrangement, case, route, result)


def _restored(arrangement: Arrangement, case: Case, route: str | None, result: Any) -> Any:
    restore = arrangement.outputs if route is None else arrangement.inputs
    try:
        if not isinstance(result, History):
            restored = restore(result)
            if route is not None:
                _require_zero_padding(arrangement, case, result, restored)
            return restored
        special = {"inputs_after": arrangement.inputs, "grads_after": arrangement.outputs}
        parts = {part.name: getattr(result, part.name) for part in fields(result)}
        return History(**{name: own and special.get(name, restore)(own) for name, own in parts.items()})
    except Malformed as error:
        message = f"the gradient of {error}" if route else str(error)
        raise Stop(Failure("fail", phase_of(route), "wrong shape", message)) from None


def _require_zero_padding(arrangement: Arrangement, case: Case, gradients: Tensors, rows: Tensors) -> None:
    """Unless something is not finite: 0 times that is NaN, wherever it is multiplied."""
    if not all(np.isfinite(each).all() for own in (case.inputs, rows) for each in float_arrays(own).values()):
        return
    for name, padding in sorted(arrangement.paddings(gradients), key=lambda pair: pair[0]):
        if len(wrong := np.argwhere(padding != 0)):
            message = (
                f"the gradient of {name} is {float(padding[tuple(wrong[0])]):.6g} at index {wrong[0].tolist()}, "
                f"which is padding; expected 0. {len(wrong):,} values of the padding are not 0."
            )
            raise Stop(Failure("fail", "backward", IN_THE_PADDING, message, tensors=(name,)))
