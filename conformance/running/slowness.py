"""Tells a hang from a kernel whose time only grows faster than its case, as a quadratic one's does."""

import math
import time

from lodcheck.conformance.cases.building import build
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.checks.upstream import with_usable_upstream
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Stop
from lodcheck.conformance.explain.extents import extent, resized
from lodcheck.conformance.explain.trials import Trial
from lodcheck.conformance.operators.case import Case

_HALVINGS = 6
_LEAST_GROWTH, _MOST_GROWTH = 1.5, 8  # of a slow kernel's time, as its case doubles


def is_merely_slow(session: Session, domain: Domain, timed_out: Trial) -> bool:
    """Doubles a small part of the case. A slow kernel nears the time limit step by step; a hang comes at once."""
    recipe, failure = timed_out.recipe, timed_out.failure
    name = max(("sequences", "max_length", *domain.operator.sizes), key=lambda each: extent(recipe, each))
    parts = (extent(recipe, name) >> halvings for halvings in range(_HALVINGS, 0, -1))
    near, before = failure.waited / _MOST_GROWTH, math.inf
    for smaller in filter(domain.contains, (resized(recipe, name, part) for part in parts if part)):
        case = build(domain.operator, smaller)
        try:
            seconds = _seconds(session, case, failure.phase)
            if seconds >= near:  # it may have compiled
                seconds = _seconds(session, case, failure.phase)
        except Stop:
            return False
        if seconds >= max(near, _LEAST_GROWTH * before):
            return True
        before = seconds
    return False


def _seconds(session: Session, case: Case, phase: str) -> float:
    started, outputs = time.monotonic(), session.forward(case)
    if phase == "backward":
        usable = with_usable_upstream(session, session.operators[case.op], case, outputs)
        for route in session.support(case.op).routes:
            session.backward(usable, route)
    return time.monotonic() - started
