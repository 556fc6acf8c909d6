"""Checks of a single case: a user's own inputs, a case made to order, or a saved one."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lodcheck.backends.convert.tensors import as_array, is_tensor
from lodcheck.backends.errors import did_you_mean
from lodcheck.backends.storage import PAGE_SIZE
from lodcheck.conformance.cases.building import build, upstream_gradients
from lodcheck.conformance.cases.choices import recipe_of
from lodcheck.conformance.cases.files import check_arguments, load_case
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.cases.values import Values
from lodcheck.conformance.checks import CHECKS
from lodcheck.conformance.errors import UsageError, chosen
from lodcheck.conformance.execution.isolation import DEFAULT_TIMEOUT, open_session
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Declined, Failure, Passed, Verdict
from lodcheck.conformance.explain.reproducer import case_in_words
from lodcheck.conformance.operators.case import Case, float_arrays, map_floats
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.operators.registry import load_registry
from lodcheck.conformance.operators.supervision import definitions_within
from lodcheck.reference.arguments import is_float
from lodcheck.reference.lod_tensor import LoDTensor, has_own_dtype, like, rows_of
from lodcheck.reference.signature import EMPTY_SEQUENCES
from lodcheck.reports.model.files import FileError, PathLike
from lodcheck.reports.model.run import BACKWARD_DECLINED
from lodcheck.reports.render.terminal import printable


class NotJudged(AssertionError):
    """The backend declined the case, or rounding alone could explain any result. That is not a pass."""


def make_case(
    op: Any, dtype: DTypeLike, lengths: Iterable[int], *, seed: int = 0, define: Any = None, **choices: Any
) -> Case:
    """A case with random values, as the search makes them.

    `choices` are the operator's attributes and sizes, `has_<optional input>`, `lod_depth`, `rank`, `values`,
    `upstream` (an output's name, or "all") and `upstream_values`. Each defaults to its simplest.
    `op` is a name or a definition, and `define` is as for `run`.
    """
    operator = load_registry(define, [op]).named(op)
    return operator.for_user(build(operator, recipe_of(operator, dtype, lengths, seed, **choices)))


def assert_conforms(
    backend: Any,
    op: Any,
    /,
    *inputs: Any,
    grads: Mapping[str, Any] | None = None,
    checks: str | Iterable[str] | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    define: Any = None,
    **arguments: Any,
) -> None:
    """Assert that a backend gets one call right, within that call's own allowance.

    Args:
        backend: A name or path, which is run in a worker process, or a module or object, which is run here.
        op: An operator's name or definition; or a whole `Case`, with no further arguments.
        inputs, arguments: As for the reference's function, in arrays or PyTorch tensors.
        grads: Upstream gradients by output name; by default random ones on every output.
        checks: By default "output", and "gradient" if the backend has a backward pass.
        timeout: Seconds that one call of the backend may take, in a worker process.
        define: As for `run`.

    Raises `AssertionError` on a failure, and its subclass `NotJudged` if the case was declined or inconclusive.
    """
    __tracebackhide__ = True
    operators = load_registry(define, [op.definition if isinstance(op, Case) else op])
    if isinstance(op, Case):
        if inputs or arguments:
            raise UsageError(
                "a Case holds all its arguments: change them with with_inputs and with_attributes"
            )
        case = _own_case(
            operators.named(op.op), (), op.arguments, (op.grads or None) if grads is None else grads
        )
        if PAGE_SIZE in op.choices:
            case = replace(
                case, choices=operators[case.op].choices_of(case) | {PAGE_SIZE: op.choices[PAGE_SIZE]}
            )
    else:
        case = _own_case(operators.named(op), inputs, arguments, grads)
    with definitions_within(timeout), open_session(backend, operators, timeout) as session:
        backward = case.grads and (session.support(case.op).routes or grads is not None)
        default = ["output", "gradient"] if backward else ["output"]
        for check in chosen("check", checks or default, CHECKS):
            _require_pass(session, case, check, judge_case(session, case, check))


def replay(
    case_file: PathLike,
    backend: Any,
    *,
    timeout: float = DEFAULT_TIMEOUT,
    in_process: bool = False,
    define: Any = None,
) -> None:
    """Run a saved case's check again, on any backend. Raises as `assert_conforms` does.

    A case file holds no code, so a case of your own operator needs `define`, as for `run`.
    """
    __tracebackhide__ = True
    operators = load_registry(define)
    case, check, _ = load_case(case_file, operators)
    if check not in CHECKS:
        raise FileError(
            f"{case_file} is not a valid case: it names the unknown check {check!r}; {did_you_mean(check, CHECKS)}"
        )
    with definitions_within(timeout), open_session(backend, operators, timeout, in_process) as session:
        _require_pass(session, case, check, judge_case(session, case, check))


def judge_case(session: Session, case: Case, check: str) -> Verdict:
    if case.dtype not in session.support(case.op).dtypes:
        return Declined(f"it does not have {case.op} in {case.dtype}")
    if not CHECKS[check].forward and not session.operators[case.op].differentiable:
        return Declined(f"{case.op} has no gradient")
    if case.dtype not in CHECKS[check].dtypes:
        return Declined(f"{check} does not apply to {case.dtype}")
    operator, limits = session.operators[case.op], session.support(case.op).limits
    facts = operator.choices_of(case) | ({EMPTY_SEQUENCES: True} if 0 in case.lengths else {})
    for axis, value in facts.items():
        # Limits list the values that the search draws. Others, such as a user's own number, may be fine.
        drawn = axis in (*operator.sizes, EMPTY_SEQUENCES) or value in operator.axes.get(axis, ())
        if drawn and value not in limits.get(axis, (value,)):
            return Declined(f"it does not support {axis}={value!r}")
    return CHECKS[check].judge(session, case)


def _require_pass(session: Session, case: Case, check: str, verdict: Verdict) -> None:
    __tracebackhide__ = True
    if isinstance(verdict, Passed):
        if not verdict.declined:
            return
        verdict = Declined(BACKWARD_DECLINED + verdict.declined)
    title = f"{check} of {case.op} on {session.name} ({case_in_words(session.operators[case.op], case)})"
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


def _on_the_host(value: Any) -> Any:
    """A PyTorch tensor as an array, and a jagged nested one as a LoDTensor."""
    if is_tensor(value) and value.is_nested:
        parts = [as_array(part) for part in value.unbind()]
        return LoDTensor.from_lengths(np.concatenate(parts), [list(map(len, parts))])
    return like(value, as_array(rows_of(value))) if is_tensor(rows_of(value)) else value


def _is_lower_case(operator: Operator, attribute: str) -> bool:
    return all(str(value).islower() for value in operator.axes[attribute] if isinstance(value, str))


def _own_case(
    operator: Operator, inputs: Any, arguments: dict[str, Any], grads: Mapping[str, Any] | None
) -> Case:
    given = {name: _on_the_host(value) for name, value in _bound(operator, inputs, arguments).items()}
    if not isinstance(grads, Mapping | None):
        example = f"{{{operator.returned[0]!r}: ...}}"
        raise TypeError(f"grads is of type {type(grads).__name__}; expected a dict by output name: {example}")
    tensors = {
        tensor.name: given[tensor.name] for tensor in operator.inputs if given.get(tensor.name) is not None
    }
    attributes = {
        name: value.lower() if isinstance(value, str) and _is_lower_case(operator, name) else value
        for name, value in given.items()
        if name not in operator.tensors
    }
    for name in operator.activations:
        if not isinstance(attributes.get(name, ""), str):
            raise TypeError(f"{name} is {attributes[name]!r}; backends take only the name of an activation")
    with np.errstate(all="ignore"):
        result = operator.forward(**given)  # names any wrong argument, and settles the dtype
    results = result if isinstance(result, tuple) else (result,)
    typed = [*results, *(value for value in tensors.values() if has_own_dtype(value))]
    dtype = next((own for each in typed if is_float(own := rows_of(each).dtype)), np.dtype(np.float32))

    def as_input(name: str, value: Any) -> Any:
        rows, listed = (
            np.asarray(rows_of(value)),
            np.int64 if operator.tensors[name].integer else dtype,
        )
        return like(value, rows if has_own_dtype(value) else rows.astype(listed))

    case = Case(
        operator.name, dtype.name, {name: as_input(name, v) for name, v in tensors.items()}, attributes
    )
    if grads is None:
        values = Values(Recipe(case.op, case.dtype, (), {"upstream": "all"}))
        with np.errstate(all="ignore"):
            return replace(
                case, grads=map_floats(upstream_gradients(operator, case, values), lambda g: g.astype(dtype))
            )
    case = replace(
        case, grads=float_arrays({name: as_array(rows_of(g)).astype(dtype) for name, g in grads.items()})
    )
    check_arguments(operator, case)
    return case
