"""The verdict on single results."""

from dataclasses import replace

import numpy as np
import pytest

from lodcheck import reference
from lodcheck.conformance import Case, make_case
from lodcheck.conformance.checks.output import compare_outputs
from lodcheck.conformance.execution.session import InProcessSession
from lodcheck.conformance.execution.verdict import Stop
from lodcheck.conformance.tolerance.comparison import compare
from lodcheck.conformance.tolerance.expectation import Expectation
from lodcheck.conformance.tolerance.rounding import rounding_of
from lodcheck.reference import LoDTensor
from tests.conformance.builtin import OPERATORS


def verdict(case, actual, phase="forward"):
    try:
        with np.errstate(all="ignore"):
            compare(Expectation(OPERATORS[case.op], case, rounding_of(case.dtype), phase), actual)
    except Stop as stop:
        return type(stop.verdict).__name__
    return "Passed"


def pool(values, lengths, pool_type, dtype="float32", upstream=None):
    x = LoDTensor.from_lengths(np.array(values, dtype), [lengths])
    grads = {} if upstream is None else {"out": np.array(upstream, dtype)}
    return Case("sequence_pool", dtype, {"x": x}, {"pool_type": pool_type}, grads)


def out(*values):
    return {"out": np.array(values, "float32")}


def test_a_selection_is_exact():
    case = pool([1, 3], [2], "max")
    assert verdict(case, out(3)) == "Passed"
    assert verdict(case, out(np.nextafter(np.float32(3), np.float32(4)))) == "Failure"


def test_a_sum_passes_in_any_order_and_has_no_floor():
    cancelling = pool([1e8, 1.5, -1e8], [3], "sum")
    assert verdict(cancelling, out(8)) == verdict(cancelling, out(1.5)) == "Passed"
    assert verdict(cancelling, out(0)) == "Inconclusive"  # nothing but zeros is never a pass
    assert verdict(pool([1e-20, 1e-20], [2], "sum"), out(1e-20)) == "Failure"


def test_an_overflow_that_some_order_of_the_terms_explains_is_inconclusive():
    overflowing = pool([3e38, 3e38, -3e38, 1], [3, 1], "sum")
    assert verdict(overflowing, out(3e38, 1)) == "Passed"
    assert verdict(overflowing, out(np.inf, 1)) == "Inconclusive"
    assert verdict(overflowing, out(np.inf, 2)) == "Failure"
    assert verdict(pool([3e38, -3e38, 1], [2, 1], "sum"), out(np.inf, 1)) == "Failure"
    assert verdict(pool([1e38, 1e38, -1e38, 1], [3, 1], "sum"), out(np.inf, 1)) == "Failure"


@pytest.mark.parametrize("pairs", [1, 100])
@pytest.mark.parametrize(
    ("actual", "expected"), [(0.0, "Passed"), (np.nan, "Inconclusive"), (1e308, "Inconclusive")]
)
def test_magnitudes_that_overflow_float64_itself_pass_no_wrong_sum(pairs, actual, expected):
    case = pool([[1e308, 1], [-1e308, -1]] * pairs, [2 * pairs], "sum", "float64")
    assert verdict(case, {"out": np.array([[actual, 0]])}) == expected


def test_a_long_sum_of_integers_may_not_lose_one_row():
    case = pool(np.ones(65_537), [65_537], "sum")
    assert (verdict(case, out(65_537)), verdict(case, out(65_536))) == ("Passed", "Failure")


@pytest.mark.parametrize(
    ("gradient", "expected"),
    [
        ([-1, 0, 0], "Passed"),
        ([0, 0, -1], "Passed"),
        ([-0.25, 0, -0.75], "Passed"),
        ([-1, 0, -1], "Failure"),
        ([-2, 0, 1], "Failure"),
        ([-0.5, -0.5, 0], "Failure"),
    ],
)
def test_tied_maxima_may_share_a_gradient(gradient, expected):
    case = pool([2, 1, 2], [3], "max", upstream=[-1])
    assert verdict(case, {"x": np.array(gradient, "float32")}, "backward") == expected


def test_a_large_sequence_does_not_hide_a_small_one():
    case = make_case("lstm", "float32", [3, 3], width=4, upstream="hidden")
    case.grads["hidden"][:3] *= 1e4
    gradients = reference.lstm_grad(case.grads, **case.arguments)
    assert verdict(case, gradients, "backward") == "Passed"
    gradients["x"][3:] *= 1.001
    assert verdict(case, gradients, "backward") == "Failure"


@pytest.mark.parametrize(
    ("values", "pool_type", "actual", "expected"),
    [
        ([1, np.nan, 5], "max", [np.nan, 5], "Passed"),
        ([1, np.nan, 5], "max", [1, 5], "Failure"),
        ([1, np.nan, 5], "max", [np.nan, np.nan], "Failure"),
        ([-np.inf, -np.inf, 5], "max", [-3e38, 5], "Failure"),
        ([np.inf, -np.inf, 5], "sum", [7, 5], "Passed"),
        ([3e38, 3e38, 5], "sum", [np.nan, 5], "Passed"),
        ([3e38, 3e38, 5], "sum", [np.inf, 6], "Failure"),
        ([1e-40, 1e-40, -0.0], "first", [0, 0], "Passed"),
    ],
)
def test_non_finite_values_follow_the_table(values, pool_type, actual, expected):
    assert verdict(pool(values, [2, 1], pool_type), out(*actual)) == expected


def test_a_nan_frees_its_own_sequences_gradients_and_the_parameters():
    case = make_case("gru", "float32", [2, 2], width=3, upstream="hidden")
    case.first.data[1, 0] = np.nan
    gradients = reference.gru_grad(case.grads, **case.arguments)
    gradients["x"][:2] = gradients["weight"][:] = 7
    assert verdict(case, gradients, "backward") == "Passed"
    gradients["x"][3, 0] = np.nan
    assert verdict(case, gradients, "backward") == "Failure"


def test_chaos_is_inconclusive_as_a_whole_and_judged_a_step_at_a_time():
    case = make_case("gru", "float32", [300], width=32)
    case = case.with_inputs(weight=case.inputs["weight"] * 20)
    hidden = reference.gru(**case.arguments)
    assert verdict(case, {"hidden": hidden}) == "Inconclusive"
    arguments = InProcessSession(reference, OPERATORS), OPERATORS["gru"], case
    assert compare_outputs(*arguments, {"hidden": hidden}).share < 1
    hidden.data[200, 5] += 1e-3
    with pytest.raises(Stop) as stop:
        compare_outputs(*arguments, {"hidden": hidden})
    assert stop.value.verdict.mismatch.step in (200, 201)


def test_a_relu_within_rounding_of_its_kink_is_not_blamed():
    case = make_case("gru", "float32", [1], activation="relu", has_bias=True, upstream="hidden")
    case.inputs["bias"][0, 2], case.first.data[0, 2] = 1, -1 + 2**-23
    flipped = replace(case, inputs=case.inputs | {"bias": case.inputs["bias"] * np.float32(1 - 2**-22)})
    gradients = reference.gru_grad(case.grads, **flipped.arguments)
    assert gradients["x"][0, 2] == 0 != reference.gru_grad(case.grads, **case.arguments)["x"][0, 2]
    assert verdict(case, gradients, "backward") == "Inconclusive"


def test_a_case_with_nothing_to_judge_is_no_pass():
    assert verdict(pool([np.inf, -np.inf], [2], "sum"), out(0)) == "Inconclusive"


def test_relu_may_take_a_denormal_for_zero_and_nothing_larger():
    case = Case("relu", "float32", {"x": np.array([1e-40, 1e-37], "float32")}, {}, out(1, 1))
    for gradient, expected in (([1, 1], "Passed"), ([0, 1], "Passed"), ([0, 0], "Failure")):
        assert verdict(case, {"x": np.array(gradient, "float32")}, "backward") == expected
