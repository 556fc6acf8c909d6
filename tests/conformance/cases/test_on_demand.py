"""Features from inside an operator cost a run of the reference."""

from dataclasses import replace

from lodcheck.conformance import make_case
from lodcheck.conformance.cases.features import features_of
from lodcheck.reports.model.conditions import Condition, storable
from tests.conformance.builtin import OPERATORS

SATURATED = Condition("sigmoid_input_max", min=13)


def test_they_are_measured_once_and_only_if_asked_for():
    calls = []
    counting = replace(
        OPERATORS["gru"], measure=lambda case: calls.append(case) or OPERATORS["gru"].measure(case)
    )
    features = features_of(counting, make_case("gru", "float32", [3], values="large", width=8))
    assert features["rows"] == 3 and not features["has_nan"] and not calls
    assert SATURATED.holds(features) and "tanh_input_min" in dict(features) and len(calls) == 1
    assert "relu_input_max" not in features


def test_a_long_case_has_them_if_it_failed_and_a_condition_names_one():
    case = make_case("gru", "float32", [4001], values="large")
    passed, failed = (features_of(OPERATORS["gru"], case, has_failed) for has_failed in (False, True))
    assert not SATURATED.holds(passed) and SATURATED.holds(failed)
    assert SATURATED.holds(storable(failed, [SATURATED])) and not SATURATED.holds(storable(failed, []))
