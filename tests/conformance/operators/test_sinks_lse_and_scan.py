"""Who is held to sinks and lse, their conventions, and the hints for these and for Mamba-2's scan."""

from types import SimpleNamespace

import numpy as np
import pytest

from lodcheck import reference
from lodcheck.backends import numpy_backend
from lodcheck.conformance import assert_conforms, make_case, run

ATTENTION, SCAN = "sequence_attention", "state_space_scan"
SMALL = {ATTENTION: {"G": 1, "R": 2, "K": 2, "V": 2, "window": [None], "softcap": [None], "scale": [None]}}


def with_lse(change=lambda lse: lse, **members):
    def sequence_attention(q, k, v, causal, sinks):
        out, lse = reference.attention_with_lse(q, k, v, causal=causal, sinks=sinks)
        return {"out": out, "lse": change(lse.data)}

    return SimpleNamespace(sequence_attention=sequence_attention, **members)


def quickly(backend, op, check="output"):
    (result,) = run(backend, ops=op, checks=check, dtypes="float32", profile="quick", cases_dir=None).results
    return result


def test_a_kernel_of_the_first_release_gets_no_sinks_and_no_gradient_of_lse():
    def sequence_attention(q, k, v, **attributes):
        assert attributes.keys() == {"causal", "scale", "window", "softcap"}
        return reference.sequence_attention(q, k, v, **attributes)

    def sequence_attention_grad(grads, q, k, v, **attributes):
        (d_out,) = grads.values()
        return reference.sequence_attention_grad({"out": d_out}, q, k, v, **attributes)

    functions = {"sequence_attention": sequence_attention, "sequence_attention_grad": sequence_attention_grad}
    result = quickly(SimpleNamespace(supports=SMALL, **functions), ATTENTION, "gradient")
    assert (result.status, result.declined, result.unsupported) == ("pass", 0, [])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("has_sinks", [False, True])
def test_the_numpy_backend_has_sinks_and_lse(dtype, has_sinks):
    choices = {
        "G": 2,
        "R": 2,
        "K": 3,
        "V": 4,
        "causal": True,
        "keys_lengths": "shorter",
        "has_sinks": has_sinks,
    }
    for upstream in ("lse", "all"):
        case = make_case(ATTENTION, dtype, [70, 0, 3], upstream=upstream, **choices)
        assert_conforms(numpy_backend, case, checks=["output", "gradient"])


@pytest.mark.parametrize(
    ("change", "convention"),
    [
        (lambda lse: lse / lse.dtype.type(np.log(2)), {"lse_base": "2"}),
        (lambda lse: np.where(np.isneginf(lse), -lse, lse), {"empty_lse": "inf"}),
    ],
    ids=["base 2", "inf"],
)
def test_another_convention_for_lse_is_named_and_can_be_declared(change, convention):
    (finding, *_) = quickly(with_lse(change, supports=SMALL), ATTENTION).findings
    assert f"conventions = {convention}" in " ".join(finding.hints)
    assert quickly(with_lse(change, supports=SMALL, conventions=convention), ATTENTION).status == "pass"


def test_a_gradient_of_lse_in_base_2_is_judged_in_that_base():
    def sequence_attention_grad(grads, q, k, v, causal, sinks):
        natural = grads | {"lse": grads["lse"] / np.log(2)}
        return reference.sequence_attention_grad(natural, q, k, v, causal=causal, sinks=sinks)

    backend = with_lse(lambda lse: lse / np.log(2), sequence_attention_grad=sequence_attention_grad)
    case = make_case(ATTENTION, "float64", [3, 2], K=2, V=2, has_sinks=True, upstream="all")
    with pytest.raises(AssertionError):
        assert_conforms(backend, case, checks="gradient")
    backend.conventions = {"lse_base": "2"}
    assert_conforms(backend, case)


def groups_in_turn(x, dt, rate, b, c):
    groups = np.arange(x.data.shape[1]) % b.data.shape[1]
    return reference.state_space_scan(x, dt, rate, *(each.with_data(each.data[:, groups]) for each in (b, c)))


def state_before_the_last_chunk(x, dt, rate, b, c):
    chunked = np.concatenate([np.arange(n) < (n - 1) // 16 * 16 for n in x.lengths])
    earlier = dt.with_data(np.where(chunked[:, None], dt.data, 0))
    return reference.state_space_scan(x, dt, rate, b, c)[0], reference.state_space_scan(
        x, earlier, rate, b, c
    )[1]


@pytest.mark.parametrize(
    ("kernel", "said"),
    [
        (groups_in_turn, "the groups taken in turn"),
        (state_before_the_last_chunk, "the state of the wrong chunk"),
    ],
)
def test_a_usual_mistake_in_the_scan_is_named(kernel, said):
    backend = SimpleNamespace(state_space_scan=kernel, supports={SCAN: {"G": 2, "R": 2, "P": 2, "S": 2}})
    assert said in " ".join(quickly(backend, SCAN).findings[0].hints)
