"""Notices a kernel that is slow on a new shape and fast on a known one, as one is that compiles."""

import time

from lodcheck.conformance.cases.building import build
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Stop
from lodcheck.conformance.operators.case import Case

_SLOW, _RATIO = 0.04, 5  # seconds for a tiny case, and how many times its repeat that is
_SHAPES = 3  # in a row, after a first call that may be slow for other reasons


def compiles(session: Session, op: str) -> bool:
    """Whether the kernel compiles for each shape: by the run's option, its declaration, or a few timed calls."""
    told = (session.few_shapes, session.description.few_shapes)
    if op not in session.compiling:
        session.compiling[op] = next((each for each in told if each is not None), None) or (
            told == (None, None) and _is_slow_on_new_shapes(session, op)
        )
    return session.compiling[op]


def _is_slow_on_new_shapes(session: Session, op: str) -> bool:
    operator, support = session.operators[op], session.support(op)
    domain = Domain.of(operator, support.limits)

    def seconds(case: Case) -> float:
        started = time.monotonic()
        session.forward(case)
        return time.monotonic() - started

    try:
        for number in range(1 + _SHAPES):
            sizes = {
                size: values[: number + 1][-1] for size in operator.sizes if (values := domain.axes[size])
            }
            if (choices := domain.simplest(**sizes)) is None:
                return False
            case = build(operator, Recipe(op, support.dtypes[0], (number + 2,), choices))
            first = seconds(case)
            if first < _SLOW or (number and first < _RATIO * seconds(case)):
                return False
    except Stop:  # the search will meet it too
        return False
    return True
