"""The usual tolerances, each against the float64 reference on the same ordinary bfloat16 cases."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np

from calibration.subtle.right import plain
from lodcheck.conformance.cases.building import build
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.execution.session import InProcessSession, Session
from lodcheck.conformance.operators.case import Case, widened
from lodcheck.conformance.operators.registry import Registry
from lodcheck.reference.lod_tensor import Array, rows_of

_LENGTHS, _WIDTHS, _HEADS = ((33, 5, 17), (70, 64, 1), (130, 9, 40)), (32, 64), 2


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


# Each takes the kernel's tensor, the reference's and the plain 16-bit version's, and says whether it passes.
RULES: dict[str, Callable[[Array, Array, Array], bool]] = {
    "allclose at 0.01": lambda found, right, _: np.allclose(found, right, rtol=0.01, atol=0.01),
    "rms ratio 0.005": lambda found, right, _: _rms(found - right) <= 0.005 * _rms(right),
    "twice the plain error": lambda found, right, usual: bool(
        np.abs(found - right).max() <= 2 * np.abs(usual - right).max()
    ),
}


def failed_rules(backend: Any, op: str, operators: Registry) -> set[str]:
    """Those that some output or gradient of some case breaks."""
    kernel, usual = InProcessSession(backend, operators), InProcessSession(plain(op), operators)
    operator, failed = operators[op], set()
    for case in _cases(op, kernel, usual):
        exact = case.map_floats(widened)
        right = operator.run_forward(exact), operator.run_backward(exact)
        for passes in zip(_results(kernel, case), right, _results(usual, case), strict=True):
            for name in passes[0].keys() & passes[2].keys():
                tensors = [widened(rows_of(each[name])) for each in passes]
                failed |= {rule for rule, passes in RULES.items() if tensors[0].size and not passes(*tensors)}
    return failed


def _results(session: Session, case: Case) -> Any:
    return session.forward(case), session.backward(case, session.support(case.op).routes[0])


def _cases(op: str, kernel: Session, usual: Session) -> Iterator[Case]:
    """With normal values, default attributes and every optional input that both kernels take."""
    operator = kernel.operators[op]
    domain = Domain.of(operator, usual.support(op).backward_limits | kernel.support(op).backward_limits)
    for seed, (lengths, width) in enumerate(product(_LENGTHS, _WIDTHS)):
        wishes: dict[str, Any] = {
            size: width if size in operator.free_sizes else _HEADS for size in operator.sizes
        }
        wishes |= {axis: True for axis in operator.optional_axes if "weight" not in axis}
        choices = (domain.simplest(**wishes) or {}) | {"upstream": "returned"}
        yield build(
            operator, Recipe(op, "bfloat16", lengths if operator.ragged else lengths[:1], choices, seed)
        )
