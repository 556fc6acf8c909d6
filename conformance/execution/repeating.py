"""A case as the last of many copies of a batch, built and cut beside the backend."""

from typing import Any

import numpy as np

from lodcheck.conformance.execution.adapter import Adapter
from lodcheck.conformance.execution.scenarios import phase_of
from lodcheck.conformance.execution.verdict import Failure, Stop
from lodcheck.conformance.operators.case import Case, Tensors
from lodcheck.reference.lod_tensor import Array, LoDTensor, like, rows_of


def at_the_end(
    adapter: Adapter, case: Case, route: str | None, filler: Tensors, copies: int, blanks: Tensors
) -> Tensors:
    """The case's own results, from a call in which `filler` comes before it so many times.

    `filler` has the inputs that belong to sequences, in the case's shapes. `blanks` has the results that do.
    """
    repeated = {name: _after(value, case.inputs[name], copies) for name, value in filler.items()}
    inputs, phase = adapter.upload(case.inputs | repeated, copy=False), phase_of(route)
    del repeated
    if route is None:
        result = adapter.forward(case, inputs)
    else:  # the filler has no upstream gradient, so a parameter's gradient is the case's
        grads = {name: _after(np.zeros_like(rows), rows, copies) for name, rows in case.grads.items()}
        result = adapter.prepare_backward(case, inputs, route)[1](adapter.upload(grads, copy=False))
    for name in result.keys() & blanks.keys():
        rows, own = rows_of(result[name]), len(rows_of(blanks[name]))
        if (wanted := own * (copies + 1)) != (shape := tuple(np.shape(rows)))[0]:
            message = f"{name} has shape {shape}; expected {wanted} rows"
            raise Stop(Failure("fail", phase, "wrong shape", message, tensors=(name,)))
        result[name] = rows[wanted - own :]
    ends = adapter.download(result, phase)
    return {name: like(blanks.get(name), rows) for name, rows in ends.items()}


def _after(filler: Any, value: Any, copies: int) -> Any:
    rows = _joined(rows_of(filler), rows_of(value), copies)
    if not isinstance(value, LoDTensor):
        return rows
    return LoDTensor.from_lengths(rows, [np.tile(np.diff(level), copies + 1) for level in value.lod])


def _joined(filler: Array, last: Array, copies: int) -> Array:
    rows = np.zeros((copies + 1, *last.shape), last.dtype)
    if filler.any():  # pages that are never written take no memory
        rows[:-1] = filler
    rows[-1] = last
    return rows.reshape((copies + 1) * len(last), *last.shape[1:])
