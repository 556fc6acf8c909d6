"""One call gives both passes, with the verdicts that two calls would give."""

from types import SimpleNamespace

import pytest

from lodcheck import reference
from lodcheck.conformance import assert_conforms, make_case, run
from tests.conformance.commands import write_backend

TANH = """
import os
from lodcheck import reference

def tanh_vjp(x):
    wide = x.shape[-1] > 4
    {forward}

    def pullback(grads):
        {backward}
        return reference.tanh_grad(grads, x)

    return {out}, pullback
"""


def test_the_forward_pass_runs_once_for_both_passes():
    calls = []

    def tanh_vjp(x):
        calls.append(x)
        return reference.tanh(x), lambda grads: reference.tanh_grad(grads, x)

    backend = SimpleNamespace(tanh_vjp=tanh_vjp, few_shapes=False)
    assert_conforms(backend, make_case("tanh", "float32", [3], upstream="out"), checks="scale")
    assert len(calls) == 1


def test_no_upstream_gradient_is_given_for_an_output_that_was_not_returned():
    given = set()

    def lstm_vjp(x, weight):
        def pullback(grads):
            given.update(name for name in grads if not name.startswith("last_"))
            return reference.lstm_grad(grads, x, weight)

        return {"hidden": reference.lstm(x, weight)[0]}, pullback

    selection = {"ops": "lstm", "dtypes": "float32", "checks": "gradient", "profile": "quick"}
    (result,) = run(SimpleNamespace(lstm_vjp=lstm_vjp), **selection, cases_dir=None).results
    assert result.status == "pass" and given == {"hidden"}


@pytest.mark.parametrize(
    ("fault", "phase", "symptom"),
    [
        ({"forward": "wide and os.abort()"}, "forward", "SIGABRT"),
        ({"backward": "wide and os.abort()"}, "backward", "SIGABRT"),
        ({"backward": "assert not wide"}, "backward", "AssertionError"),
        (
            {"backward": "wide and os.abort()", "out": "reference.tanh(x) / (1 + wide)"},
            "forward",
            "wrong values",
        ),
    ],
)
def test_a_failure_is_put_in_the_first_pass_that_has_one(tmp_path, fault, phase, symptom):
    source = TANH.format(**{"forward": "", "backward": "", "out": "reference.tanh(x)"} | fault)
    selection = {"ops": "tanh", "dtypes": "float32", "checks": "scale", "profile": "quick"}
    (result,) = run(write_backend(tmp_path, source), **selection, cases_dir=None).results
    assert result.findings[0].signature == (phase, symptom)
