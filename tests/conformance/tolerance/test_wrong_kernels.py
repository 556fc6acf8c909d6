"""Faults that are smaller than the allowance, or that hide where it is wide."""

from types import SimpleNamespace

import numpy as np
import pytest

from calibration.subtle import DEFINITIONS
from calibration.subtle.faults import FAULTS, SmallFault, changing, times
from lodcheck import reference
from lodcheck.backends import numpy_backend
from lodcheck.conformance import NotJudged, PerSequence, Rows, assert_conforms, make_case, operator, run
from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.execution.session import InProcessSession
from lodcheck.conformance.operators.registry import load_registry
from lodcheck.conformance.running.cells import search
from lodcheck.conformance.running.options import Options
from lodcheck.conformance.search.planning import PROFILES, Cell
from lodcheck.reference import LoDTensor
from lodcheck.reports.model.verdicts import case_counts, label_of

OPERATORS = load_registry(DEFINITIONS)
BFLOAT16 = DTYPES["bfloat16"]


def first_finding(fault, profile="standard", dtype="bfloat16", check=None):
    cell = Cell(fault.op, dtype, check or ("output" if fault.phase == "forward" else "gradient"))
    session = InProcessSession(fault.load(dtype), OPERATORS)
    return next(iter(search(session, cell, Options(PROFILES[profile], explain=False)).findings), None)


def failure_of(*arguments, **keywords):
    with pytest.raises(AssertionError) as raised:
        assert_conforms(*arguments, **keywords)
    assert not isinstance(raised.value, NotJudged)
    return str(raised.value)


def outcome(backend, op, checks, **more):
    return run(backend, ops=op, checks=checks, dtypes="float32", profile="quick", cases_dir=None, **more)


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: f"{fault.op}: {fault.name}")
def test_a_small_fault_is_caught_in_bfloat16(fault):
    assert first_finding(fault) or first_finding(fault, check="scale")


def tensors_of(op):
    declared = OPERATORS[op]
    return [(op, "outputs", name) for name in declared.returned] + [
        (op, "gradients", t.name) for t in declared.inputs
    ]


@pytest.mark.parametrize(
    ("op", "kind", "name"),
    [
        each
        for op in (
            *("sequence_attention", "linear_attention", "sequence_causal_conv", "grouped_matmul", "softmax"),
            *("lstm_layer", "gru_layer", "rnn_layer", "mamba_scan"),
        )
        for each in tensors_of(op)
    ],
)
def test_any_one_tensor_that_is_one_and_a_half_percent_off_is_caught(op, kind, name):
    finding = first_finding(SmallFault(op, name, **{kind: times(name, 1.015)}))
    assert name in [flaw.tensor for flaw in finding.flaws] and "too large" in finding.message
    if finding.symptom != "out of range":  # as a probability of 1.015 is, first of all
        assert finding.mismatch.tensor == name and finding.mismatch.steady == pytest.approx(0.015, abs=0.004)


def test_the_same_kernel_without_a_fault_passes():
    assert (
        first_finding(SmallFault("sequence_attention", "right", gradients=times("q", 1.0)), "quick") is None
    )


def test_a_finding_gives_the_size_direction_and_place_of_a_steady_error():
    in_head_1 = times("out", 0.98, lambda rows, _: (np.arange(4) == 1)[:, None])
    case = make_case("sequence_attention", "bfloat16", [20, 9], G=4, K=16, V=16)
    message = failure_of(SmallFault(case.op, "", outputs=in_head_1).load(), case)
    assert (
        "out at place 1 of axis 1 is 2% too small, on average, in this call and in 8 nearby ones" in message
    )


def test_a_whole_run_explains_a_wrong_factor_as_one_major_finding():
    backend = SmallFault("grouped_matmul", "kernel", gradients=times("x", 1.05)).load()
    done = run(backend, ops="grouped_matmul", checks="gradient", profile="quick", cases_dir=None)
    (finding,) = done.results[0].findings
    assert finding.severity == "major" and finding.worst.size.endswith("% too large")
    assert not finding.conditions and not [hint for hint in finding.hints if "sums that are kept" in hint]


def test_gelu_may_not_lose_its_negative_tail():
    kernel = SmallFault(
        "gelu", "", outputs=changing("out", lambda y, given: np.where(given["x"] < -2.5, 0, y))
    )
    assert "expected -0.0149" in failure_of(kernel.load(), "gelu", np.array([-2.515625, 1], BFLOAT16))


def test_a_softmax_may_not_lose_its_tail():
    kernel = next(fault for fault in FAULTS if "2% of the peak" in fault.name).load()
    x = (2 * np.random.default_rng(0).standard_normal((1, 4096))).astype(BFLOAT16)
    assert "off by 12% of its size" in failure_of(kernel, "softmax", x, checks="output")


def test_a_softmaxs_gradient_may_not_sum_over_the_first_columns_alone():
    def softmax_vjp(x):
        p = reference.softmax(x.astype(np.float32))

        def pullback(grads):
            return {
                "x": (p * (grads["out"] - (p * grads["out"])[..., :1024].sum(-1, keepdims=True))).astype(
                    x.dtype
                )
            }

        return p.astype(x.dtype), pullback

    backend = SimpleNamespace(
        softmax_vjp=softmax_vjp, dtypes=["bfloat16"], supports={"softmax": {"lod_depth": [0]}}
    )
    x = np.where(np.arange(2048) == 2000, 12, 0).astype(BFLOAT16)[None]
    assert "actual 0.98" in failure_of(backend, "softmax", x, grads={"out": np.ones_like(x)})
    options = Options(PROFILES["standard"], explain=False)
    assert search(
        InProcessSession(backend, OPERATORS), Cell("softmax", "bfloat16", "scale"), options
    ).findings


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_result_of_all_zeros_never_passes(dtype):
    def lstm(x, **rest):
        return tuple(np.zeros_like(each.data) for each in numpy_backend.lstm(x, **rest))

    backend = SimpleNamespace(lstm=lstm, dtypes=[dtype])
    assert "actual 0" in failure_of(backend, make_case("lstm", dtype, [5, 3], width=8, values="small"))
    with pytest.raises(AssertionError):
        assert_conforms(backend, make_case("lstm", dtype, [5, 3], width=8, values="tiny"))


def test_attention_may_not_turn_a_nan_into_zero():
    def sequence_attention(q, k, v):
        return np.nan_to_num(numpy_backend.sequence_attention(q, k, v).data)

    q, k, v = (LoDTensor.from_lengths(np.float32([[[value]]]), [[1]]) for value in (1, 1, np.nan))
    backend = SimpleNamespace(sequence_attention=sequence_attention)
    assert "expected nan, actual 0" in failure_of(backend, "sequence_attention", q, k, v)
    assert outcome(backend, "sequence_attention", "extremes").exit_status == 1


@pytest.mark.parametrize("edge", [0, 0.5])
def test_an_exact_tie_on_an_input_is_judged(edge):
    @operator(inputs={"x": Rows("D")}, outputs={"out": Rows("D")})
    def step(x):
        return np.where(x > edge, 1 + x, 0)

    right = outcome(
        SimpleNamespace(step=lambda x: np.where(x.data > edge, 1 + x.data, 0)), step, "output", strict=True
    )
    wrong = outcome(SimpleNamespace(step=lambda x: np.where(x.data >= edge, 1 + x.data, 0)), step, "output")
    assert (right.exit_status, wrong.exit_status) == (0, 1)


@pytest.mark.parametrize(
    ("shares", "is_right"), [([1, 0], True), ([0, 1], True), ([0.5, 0.5], True), ([1, 1], False)]
)
def test_the_shares_of_a_defined_maximums_gradient_must_add_up(shares, is_right):
    @operator(inputs={"x": Rows()}, outputs={"out": PerSequence()})
    def peak(x):
        return x.max(initial=-np.inf)

    backend = SimpleNamespace(peak=lambda x: x.data[:1], peak_grad=lambda grads, x: {"x": np.float32(shares)})
    call = backend, peak, LoDTensor.from_lengths(np.float32([1, 1]), [[2]])
    if is_right:
        assert_conforms(*call, grads={"out": [1]})
    else:
        assert "the gradient of x" in failure_of(*call, grads={"out": [1]})


def test_a_check_that_leaves_much_undecided_passes_only_in_part():
    @operator(inputs={"x": Rows("D")}, outputs={"out": Rows("D")})
    def is_kept(x):
        return np.where((x + 1) - 1 >= x, 1.0, 2.0)  # rounding decides

    backend = SimpleNamespace(
        is_kept=lambda x: np.where((x.data + 1) - 1 >= x.data, 1, 2).astype(x.data.dtype)
    )
    done = outcome(backend, is_kept, "output", strict=True)
    assert (label_of(done.results), done.exit_status) == ("pass in part", 1)


def test_values_for_which_anything_is_right_are_counted():
    (result,) = outcome("numpy", "sequence_causal_conv", "extremes", in_process=True).results
    assert 0 < result.undefined < result.values
    assert f"{result.undefined:,} values undefined" in case_counts([result])
