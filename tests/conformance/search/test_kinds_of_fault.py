"""Kinds of fault from public reports, each modelled as a change to a right kernel."""

from types import SimpleNamespace

import numpy as np
import pytest

from lodcheck import reference
from lodcheck.conformance import run
from lodcheck.reference.lod_tensor import like, rows_of


def findings(op, check, **functions):
    backend = SimpleNamespace(__name__="kernels", **functions)
    (result,) = run(backend, ops=op, checks=check, dtypes="float32", cases_dir=None).results
    assert result.cases
    return result.findings


@pytest.mark.parametrize("second_call", ["reads the overwritten values", "refuses", "is right"])
def test_a_pullback_is_called_twice(second_call):
    def tanh_vjp(x):
        saved, calls = np.tanh(x), []

        def pullback(grads):
            if calls and second_call == "refuses":
                raise RuntimeError("the saved values are gone")
            calls.append(1)
            slope = saved if second_call.startswith("reads") else saved.copy()
            slope[...] = 1 - slope**2
            return {"x": grads["out"] * slope}

        return np.tanh(x), pullback

    found = findings("tanh", "purity", tanh_vjp=tanh_vjp)
    assert bool(found) == second_call.startswith("reads")
    assert all("same pullback is called again" in finding.message for finding in found)


def test_a_row_at_the_lowest_value_is_a_uniform_distribution():
    def softmax(x):
        rows = rows_of(x)
        masked = (rows == np.finfo(rows.dtype).min).all(axis=-1, keepdims=True)
        return like(x, np.where(masked, 0, rows_of(reference.softmax(x))))

    assert "actual 0" in findings("softmax", "extremes", softmax=softmax)[0].message


@pytest.mark.parametrize("op", ["softmax", "sequence_softmax"])
def test_the_gradient_beside_minus_infinity_is_judged(op):
    def gradient(grads, x):
        return {"x": getattr(reference, f"{op}_grad")(grads, x)["x"] + 0 * rows_of(x)}

    found = findings(op, "extremes", **{op: getattr(reference, op), f"{op}_grad": gradient})
    assert found[0].phase == "backward" and "actual nan" in found[0].message
