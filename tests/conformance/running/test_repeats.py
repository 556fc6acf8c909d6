"""Cases that would only show a fault again are spared, and that hides no other fault."""

from itertools import count
from types import SimpleNamespace

import numpy as np

from lodcheck import reference
from lodcheck.conformance import run
from lodcheck.reference.lod_tensor import like, rows_of
from lodcheck.reports.model.run import INTERMITTENT, OTHER_WRONG_VALUES


def searched(check, op="tanh", **members):
    backend = SimpleNamespace(__name__="k", **members)
    (result,) = run(backend, ops=op, dtypes="float32", checks=check, cases_dir=None).results
    return result


def doubled(x):
    return like(x, 2 * np.tanh(rows_of(x)))


def test_a_settled_fault_is_not_judged_again_and_a_slight_one_is():
    assert searched("output", tanh=doubled).skipped > 0
    assert searched("output", tanh=lambda x: like(x, np.tanh(rows_of(x)) * np.float32(1.0001))).skipped == 0


def test_a_crash_inside_a_settled_fault_is_found():
    def tanh(x):
        assert rows_of(x).shape[-1] < 100
        return doubled(x)

    assert {each.kind for each in searched("output", tanh=tanh).findings} == {"fail", "crash"}


def test_settled_outputs_of_a_vjp_function_leave_its_gradients_judged():
    def tanh_vjp(x):
        return doubled(x), lambda grads: reference.tanh_grad(grads, x)

    result = searched("gradient", tanh=reference.tanh, tanh_vjp=tanh_vjp)
    assert [each.phase for each in result.findings] == ["forward"] and result.skipped == 0


def test_a_failure_that_did_not_repeat_joins_the_varying_fault_that_covers_it():
    calls = count(1)

    def sequence_pool(x, *, pool_type):
        out = reference.sequence_pool(x, pool_type=pool_type)
        if 0 in x.lengths and (call := next(calls)) != 2:
            out[x.lengths == 0] = 2.0 ** (call % 7)
        return out

    supports = {"sequence_pool": {"pool_type": ["sum"], "pad_value": [0.0], "lod_depth": [1]}}
    (finding,) = searched("output", "sequence_pool", sequence_pool=sequence_pool, supports=supports).findings
    assert OTHER_WRONG_VALUES in finding.hints and INTERMITTENT not in finding.hints
