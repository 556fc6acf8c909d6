"""Ctrl-C inside one cell's search."""

from itertools import count
from types import SimpleNamespace

import pytest

from lodcheck.conformance.execution.session import InProcessSession
from lodcheck.conformance.running.cells import Interrupted, search
from lodcheck.conformance.running.options import Options
from lodcheck.conformance.search.planning import PROFILES, Cell
from tests.conformance.builtin import OPERATORS


def interrupted(wrong_from, stop_at):
    calls = count(1)

    def identity(x):
        if (call := next(calls)) == stop_at:
            raise KeyboardInterrupt
        return x + 1 if call >= wrong_from else x.copy()

    session = InProcessSession(
        SimpleNamespace(__name__="kernels", identity=identity, few_shapes=False), OPERATORS
    )
    with pytest.raises(Interrupted) as caught:
        search(session, Cell("identity", "float32", "output"), Options(PROFILES["standard"]))
    return caught.value.result


def test_the_cases_judged_so_far_are_kept():
    result = interrupted(wrong_from=99, stop_at=4)
    assert (result.cases, result.findings) == (3, [])


@pytest.mark.parametrize("stop_at", [2, 12], ids=["while it is repeated", "while it is varied"])
def test_the_failure_under_study_is_an_unexplained_finding(stop_at):
    result = interrupted(wrong_from=1, stop_at=stop_at)
    (finding,) = result.findings
    assert (result.status, result.cases, finding.symptom) == ("fail", 1, "wrong values")
    assert not finding.explained and not finding.explanation
