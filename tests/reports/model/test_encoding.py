import math
import re

import numpy as np
import pytest

from lodcheck.reports import Run
from lodcheck.reports.model.conditions import Condition
from lodcheck.reports.model.encoding import RecordError, from_json, to_json
from lodcheck.reports.model.run import Accuracy, ErrorMap, Finding, Mismatch
from tests.reports.made_up import every_verdict, finding, hostile_run, result


@pytest.mark.parametrize("run", [every_verdict(), hostile_run()])
def test_round_trip(run):
    assert from_json(Run, to_json(run)) == run


def test_non_finite_numbers_become_text_and_come_back():
    stored = to_json(Mismatch("x", [], None, None, [], -math.inf, math.nan, math.inf, 1.0, 1, 1))
    assert (stored["expected"], stored["actual"], stored["error"]) == ("-inf", "nan", "inf")
    back = from_json(Mismatch, stored)
    assert (back.expected, back.error) == (-math.inf, math.inf)
    assert math.isnan(back.actual)


def test_nan_is_a_number_only_where_a_number_is_expected():
    errors = ErrorMap("nan", [[0.5, math.inf], [-math.inf, 2.0]])
    found = finding(Condition("inf", ("nan",), max=math.inf), error_map=errors, features={"values": "inf"})
    run = Run([result(), result(found), result(found, accuracy=Accuracy(by_length={"4": math.inf}))])
    stored = to_json(run)
    assert from_json(Run, stored) == run
    assert stored == to_json(run)


def test_numpy_scalars_are_stored_as_plain_ones():
    assert to_json(Condition("a", min=np.float64("inf"), max=np.float64(2)))["min"] == "inf"


def test_unknown_keys_are_ignored_and_integers_serve_as_numbers():
    accuracy = from_json(Accuracy, {"worst": 1, "by_length": {"2": 0}, "later": []})
    assert accuracy == Accuracy(worst=1.0, by_length={"2": 0.0})
    assert type(accuracy.by_length["2"]) is float


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        (Condition, {}, "feature is missing"),
        (Condition, {"feature": "a", "multiple_of": True}, "multiple_of is True; expected an integer"),
        (Condition, {"feature": "a", "one_of": [1, []]}, "one_of[1] is []; expected a single value"),
        (Accuracy, {"histogram": [1, "2"]}, "histogram[1] is '2'; expected an integer"),
        (Accuracy, {"by_length": {"4": None}}, "by_length holds a wrong value: Expected `float`, got `null`"),
        (Finding, {"kind": "odd"}, "kind is 'odd': Invalid enum value"),
        (Finding, {"kind": "\ud800"}, "'\\ud800' is not valid Unicode"),
        (Accuracy, {"worst": "1.5"}, "worst is '1.5'; expected a number"),
        (Run, {"results": {}}, "results is {}; expected a list"),
    ],
)
def test_a_wrong_value_is_named_with_its_place(kind, value, message):
    with pytest.raises(RecordError, match=re.escape(message)):
        from_json(kind, value)
