"""Runs a scenario in the batch form of the kernel, so that the checks see only rows."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lodcheck.backends.batches import Arrangement, BatchForm
from lodcheck.backends.errors import Malformed, Misplaced
from lodcheck.backends.storage import PAGE_SIZE, USUAL_PAGE_SIZE
from lodcheck.backends.storing import StoredArrangement
from lodcheck.conformance.cases.domain import Limits
from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.execution.scenarios import History, Training, phase_of
from lodcheck.conformance.execution.verdict import Declined, Failure, Stop
from lodcheck.conformance.operators.case import Case, Tensors, elements_of, float_arrays
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reference.lod_tensor import LoDTensor
from lodcheck.reports.model.run import IN_THE_PADDING

_MOST_CACHED = 2**25  # values in the pages of one call. Many short sequences in large pages are mostly junk.


def with_page_size(limits: Limits, case: Case) -> Case:
    """A case that was not made for pages takes the usual size, if the kernel has that."""
    allowed = limits.get(PAGE_SIZE) or (USUAL_PAGE_SIZE,)
    usual = USUAL_PAGE_SIZE if PAGE_SIZE in case.choices or USUAL_PAGE_SIZE in allowed else allowed[0]
    return replace(case, choices={PAGE_SIZE: usual, **case.choices})


def arrangement_of(operator: Operator, form: BatchForm, case: Case) -> Arrangement:
    """How the kernel's form stores this case. Raises `Stop` if its pages would be too many."""
    if not form.storage.changes_arguments:
        return Arrangement(operator, form, case.arguments, case.padding)
    page_size: Any = case.choices.get(PAGE_SIZE, USUAL_PAGE_SIZE)
    dtype_of = partial(operator.dtype_of, dtype=DTYPES[case.dtype])
    stored = StoredArrangement(operator, form, case.arguments, case.padding, dtype_of, page_size)
    if stored.cached_values > max(_MOST_CACHED, 4 * elements_of(case)):
        raise Stop(Declined(f"its pages would hold over {_MOST_CACHED:,} values", foreseen=True))
    return stored


def arranged(operator: Operator, form: BatchForm, case: Case) -> Case:
    """A case's inputs and upstream gradients as the kernel gets them, offsets and lengths among the inputs."""
    arrangement = arrangement_of(operator, form, case)
    arguments = arrangement.arguments()
    inputs = {name: value for name, value in arguments.items() if isinstance(value, np.ndarray | LoDTensor)}
    attributes = {name: value for name, value in arguments.items() if name not in inputs}
    return replace(case, inputs=inputs, attributes=attributes, grads=arrangement.upstream(case.grads))


def for_each_case(change: Callable[[Case], Case], value: Any) -> Any:
    """A scenario's argument, with every case in it changed."""
    if isinstance(value, list):
        return [for_each_case(change, each) for each in value]
    return change(value) if isinstance(value, Case) else value


def in_form(
    operator: Operator, form: BatchForm, run: Callable[..., Any], case: Case, route: str | None, *more: Any
) -> Any:
    first, *others = for_each_case(partial(arranged, operator, form), [case, *more])
    result = run(first, route, *others)
    arrangement = arrangement_of(operator, form, case)
    if isinstance(result, History):
        return _restored_history(partial(arrangement_of, operator, form), result, case, route, *more[:2])
    if isinstance(result, Training):
        outputs = _restored(arrangement, case, None, result.outputs)
        try:
            gradients = result.gradients and _restored(arrangement, case, route, result.gradients)
        except Stop as stop:
            return Training(outputs, {}, stop)
        return Training(outputs, gradients, result.stop)
    return _restored(arrangement, case, route, result)


def _restored_history(
    arrange: Callable[[Case], Arrangement],
    history: History,
    case: Case,
    route: str | None,
    changed: Case,
    regrouped: list[Case],
) -> History:
    """Each case has its own lengths, table and slots."""

    def restored(own: Case, names: tuple[str, ...]) -> dict[str, Any]:
        arrangement, results = arrange(own), {name: getattr(history, name) for name in names}
        return {
            name: result and _restored(arrangement, own, route, result, judges_padding=False)
            for name, result in results.items()
        }

    results = restored(case, History.RESULTS) | restored(changed, History.CHANGED_RESULTS)
    results |= dict.fromkeys(History.REGROUPED_RESULTS)
    for other in regrouped:
        with suppress(Stop):  # a fault on another case is for that case to show
            results |= restored(other, History.REGROUPED_RESULTS)
    return replace(history, **results)


def _restored(
    arrangement: Arrangement, case: Case, route: str | None, result: Tensors, judges_padding: bool = True
) -> Any:
    try:
        restored = arrangement.outputs(result) if route is None else arrangement.inputs(result)
        if route is not None and judges_padding:
            _require_zero_padding(arrangement, case, result, restored)
        return restored
    except Misplaced as error:
        raise Stop(Failure("fail", "forward", error.symptom, str(error), tensors=(error.tensor,))) from None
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
