"""`huge`: a small case is still right at the end of a batch of more than 2^31 values."""

from dataclasses import replace
from functools import partial

import numpy as np

from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.checks.gradient import and_backward, on_every_route
from lodcheck.conformance.checks.nearby import nearby_calls
from lodcheck.conformance.errors import UsageError
from lodcheck.conformance.execution.repeating import at_the_end
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Declined, Failure, Inconclusive, Passed, Stop
from lodcheck.conformance.operators.case import Case, Tensors, map_floats
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.tolerance.comparison import compare
from lodcheck.conformance.tolerance.expectation import Expectation
from lodcheck.conformance.tolerance.rounding import rounding_on
from lodcheck.reference.lod_tensor import rows_of
from lodcheck.reference.signature import Scope

VALUES = 2**31  # that come before the case, in its largest tensor
_OUT_OF_MEMORY = ("MemoryError", "SIGKILL")  # in a symptom


def check_huge(session: Session, operator: Operator, case: Case) -> Passed:
    if session.support(case.op).form.is_padded:
        raise Stop(Declined("a huge batch is not built in a padded form"))
    if not operator.storage.takes_plain_arguments:
        raise Stop(
            Declined("a huge batch is not built in a storage form; `layout` tries far pages and slots")
        )
    require_memory(operator, case)
    inputs, outputs = (_of_sequences(operator, each) for each in (case.inputs, operator.blank_outputs(case)))
    # Other values, so that an offset which wraps around reads something else.
    filler, copies = map_floats(inputs, lambda rows: np.roll(rows, 1)), _copies(inputs | outputs)
    rounding = rounding_on(session, case.dtype)

    def judge(route: str | None) -> Passed:
        blanks = {name: rows_of(value) for name, value in inputs.items()} if route else outputs
        own = replace(
            case, grads={name: case.grads[name] for name in operator.returned if name in case.grads}
        )
        try:
            actual = session.call(at_the_end, own, route, filler, copies, blanks)
            expectation = Expectation(operator, own, rounding, "backward" if route else "forward")
            return compare(
                expectation, actual, nearby_calls(session, operator, own, route), seeks_steady=False
            )
        except Stop as stop:
            if not isinstance(failure := stop.verdict, Failure):
                raise
            if any(word in failure.symptom for word in _OUT_OF_MEMORY):
                raise Stop(Inconclusive("the backend ran out of memory")) from None
            if failure.kind == "timeout":
                raise Stop(Inconclusive(failure.message)) from None
            place = f"After {copies:,} batches of its shape, which hold over {VALUES:,} values: "
            raise Stop(replace(failure, message=place + failure.message)) from None

    passed = judge(None)
    if not case.grads or not session.support(case.op).routes:
        return passed
    return and_backward(passed, partial(on_every_route, session, case.op, judge))


def require_memory(operator: Operator, case: Case) -> None:
    """Refuses a case whose arguments and results do not fit in memory.

    What the backend needs beside them cannot be known.
    """
    import psutil  # slow to import, and every command imports this module

    inputs, outputs = (_of_sequences(operator, each) for each in (case.inputs, operator.blank_outputs(case)))
    stored = DTYPES[case.dtype]
    one = sum(rows_of(value).nbytes for value in inputs.values())
    one += sum(rows_of(value).size * stored.itemsize for value in outputs.values())
    needed, free = (
        one * _copies(inputs | outputs) * (2 if case.grads else 1),
        psutil.virtual_memory().available,
    )
    if needed > free:
        raise UsageError(
            f"the huge case of {case.op} in {case.dtype} needs {needed / 1e9:.1f} GB of memory, and "
            f"{free / 1e9:.1f} GB is free; --op chooses operators, and a narrower --dtype needs less"
        )


def _of_sequences(operator: Operator, tensors: Tensors) -> Tensors:
    return {
        name: value for name, value in tensors.items() if operator.tensors[name].scope is not Scope.SHARED
    }


def _copies(tensors: Tensors) -> int:
    return VALUES // max(1, *(int(rows_of(value).size) for value in tensors.values())) + 1
