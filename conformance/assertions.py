"""Checks of a single case: a user's own inputs, a case made to order, or a saved one."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lodcheck.backends.errors import did_you_mean
from lodcheck.conformance.cases.building import build, upstream_gradients
from lodcheck.conformance.cases.choices import checked_choice, dtype_name, operator_named, whole_number
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.files import check_arguments, load_case
from lodcheck.conformance.cases.values import Values
from lodcheck.conformance.checks import CHECKS
from lodcheck.conformance.errors import UsageError, chosen
from lodcheck.conformance.execution.isolation import DEFAULT_TIMEOUT, open_session
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Declined, Failure, Passed, Verdict
from lodcheck.conformance.explain.reproducer import case_in_words
from lodcheck.conformance.operators.builtin import OPERATORS
from lodcheck.conformance.operators.case import Case, Recipe, float_arrays, map_floats
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reference.lod_tensor import has_own_dtype, like, rows_of
from lodcheck.reports.model.files import PathLike
from lodcheck.reports.render.terminal import printable


class NotJudged(AssertionError):
    """The backend declined the case, or rounding alone could explain any result. That is not a pass."""


def make_case(op: str, dtype: DTypeLike, lengths: Iterable[int], *, seed: int = 0, **choices: Any) -> Case:
    """A case with random values, as the search makes them.

    `choices` are the operator's attributes and `width`, `has_<optional input>`, `lod_depth`, `rank`, `values`,
    `upstream` (an output's name, or "all") and `upstream_values`. Each defaults to its simplest.

    >>> make_case("sequence_pool", "float32", [2, 0, 3], width=4, pool_type="max").first
    LoDTensor(shape=(5, 4), dtype=float32, lengths=[[2, 0, 3]])
    """
    operator, dtype, seed = operator_named(op), dtype_name(dtype), whole_number("seed", seed)
    choices = {axis: checked_choice(operator, axis, value) for axis, value in choices.items()}
    batch = tuple(whole_number("a length", each) for each in lengths) if isinstance(lengths, Iterable) else ()
    if not batch:
        raise UsageError(f"lengths is {lengths!r}; expected a list with each sequence's number of rows")
    completed = Domain.of(operator, {}).simplest(**choices) or {}
    for axis, value in choices.items():
        if completed.get(axis) != value:
            raise UsageError(f"{axis}={value!r} does not go with the other choices")
    return build(operator, Recipe(operator.name, dtype, batch, completed, seed))


def assert_conforms(
    backend: Any,
    op: str | Case,
    /,
    *inputs: Any,
    grads: Mapping[str, Any] | None = None,
    checks: str | Iterable[str] | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    **arguments: Any,
) -> None:
    """Assert that a backend gets one call right, within that call's own allowance.

        assert_conforms("numpy", "lstm", x, weight, bias, is_reverse=True)

    Args:
        backend: A name or path, which is run in a worker process, or a module or object, which is run here.
        op: An operator's name; or a whole `Case`, with no further arguments.
        inputs, arguments: As for the reference's function.
        grads: Upstream gradients by output name; by default random ones on every output.
        checks: By default "output", and "gradient" if the backend has a backward pass.
        timeout: Seconds that one call of the backend may take, in a worker process.

    Raises `AssertionError` on a failure, and its subclass `NotJudged` if the case was declined or inconclusive.
    """
    __tracebackhide__ = True
    if isinstance(op, Case):
        if inputs or arguments:
            raise UsageError(
                "a Case holds all its arguments: change them with with_inputs and with_attributes"
            )
        case = _own_case(
            operator_named(op.op), (), op.arguments, (op.grads or None) if grads is None else grads
        )
    else:
        case = _own_case(operator_named(op), inputs, arguments, grads)
    with open_session(backend, timeout) as session:
        backward = case.grads and (session.support(case.op).routes or grads is not None)
        default = ["output", "gradient"] if backward else ["output"]
        for check in chosen("check", checks or default, CHECKS):
            _require_pass(session, case, check, judge_case(session, case, check))


def replay(
    case_file: PathLike, backend: Any, *, timeout: float = DEFAULT_TIMEOUT, in_process: bool = False
) -> None:
    """Run a saved case's check again, on any backend. Raises as `assert_conforms` does."""
    __tracebackhide__ = True
    case, check = load_case(case_file)
    with open_session(backend, timeout, in_process) as session:
        _require_pass(session, case, check, judge_case(session, case, check))


def judge_case(session: Session, case: Case, check: str) -> Verdict:
    if case.dtype not in session.support(case.op).dtypes:
        return Declined(f"it does not have {case.op} in {case.dtype}")
    if case.dtype not in CHECKS[check].dtypes:
        return Declined(f"{check} does not apply to {case.dtype}")
    limits = session.support(case.op).limits
    facts = OPERATORS[case.op].choices_of(case) | ({"empty_sequences": True} if 0 in case.lengths else {})
    for axis, value in facts.items():
        # Limits list the values that the search draws. Others, such as a user's own pad_value, may be fine.
        drawn = axis in ("width", "empty_sequences") or value in OPERATORS[case.op].axes.get(axis, ())
        if drawn and value not in limits.get(axis, (value,)):
            return Declined(f"it does not support {axis}={value!r}")
    return CHECKS[check].judge(session, case)


def _require_pass(session: Session, case: Case, check: str, verdict: Verdict) -> None:
    __tracebackhide__ = True
    if isinstance(verdict, Passed):
        return
    title = f"{check} of {case.op} on {session.name} ({case_in_words(case)})"
    if isinstance(verdict, Failure):
        raise AssertionError(
            printable(f"{verdict.kind.upper()}: {title}\n{verdict.message}\n{verdict.log}".rstrip())
        )
    word = "declined" if isinstance(verdict, Declined) else "inconclusive"
    raise NotJudged(printable(f"{word}: {title}\n{verdict.reason}"))


def _bound(operator: Operator, inputs: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """The call's arguments by name. The reference names any that are missing."""
    names = [tensor.name for tensor in operator.inputs]
    if len(inputs) > len(names):
        raise TypeError(f"{operator.name} takes only {', '.join(names)} by position")
    given = dict(zip(names, inputs, strict=False))
    for name in arguments:
        if name in given:
            raise TypeError(f"{name} is given twice")
        if name not in (known := [*names, *operator.attributes]):
            raise TypeError(f"{operator.name} has no argument {name!r}; {did_you_mean(name, known)}")
    return given | arguments


def _own_case(
    operator: Operator, inputs: Any, arguments: dict[str, Any], grads: Mapping[str, Any] | None
) -> Case:
    given = _bound(operator, inputs, arguments)
    if not isinstance(grads, Mapping | None):
        example = f"{{{operator.returned[0]!r}: ...}}"
        raise TypeError(f"grads is of type {type(grads).__name__}; expected a dict by output name: {example}")
    tensors = {
        tensor.name: given[tensor.name] for tensor in operator.inputs if given.get(tensor.name) is not None
    }
    attributes = {
        name: value.lower() if isinstance(value, str) else value
        for name, value in given.items()
        if name not in operator.tensors
    }
    for name in operator.activations:
        if not isinstance(attributes.get(name, ""), str):
            raise TypeError(f"{name} is {attributes[name]!r}; backends take only the name of an activation")
    with np.errstate(all="ignore"):
        result = operator.forward(**given)  # names any wrong argument, and settles the dtype
    dtype = rows_of(result[0] if isinstance(result, tuple) else result).dtype

    def as_array(name: str, value: Any) -> Any:
        rows, listed = (
            np.asarray(rows_of(value)),
            dtype if operator.tensors[name].differentiable else np.int64,
        )
        return like(value, rows if has_own_dtype(value) else rows.astype(listed))

    case = Case(
        operator.name, dtype.name, {name: as_array(name, v) for name, v in tensors.items()}, attributes
    )
    if grads is None:
        values = Values(Recipe(case.op, case.dtype, (), {"upstream": "all"}))
        with np.errstate(all="ignore"):
            return replace(
                case, grads=map_floats(upstream_gradients(operator, case, values), lambda g: g.astype(dtype))
            )
    case = replace(
        case, grads=float_arrays({name: np.asarray(rows_of(g), dtype) for name, g in grads.items()})
    )
    check_arguments(case)
    return case
