import math
import re

import pytest

from lodcheck.reports import Run
from lodcheck.reports.model.conditions import Condition
from lodcheck.reports.model.encoding import RecordError, from_json, to_json
from lodcheck.reports.model.run import Accuracy, Finding, Mismatch
from tests.reports.made_up import every_verdict, hostile_run


@pytest.mark.parametrize("run", [every_verdict(), hostile_run()])
def test_round_trip(run):
    assert from_json(Run, to_json(run)) == run


def test_non_finite_numbers_become_text_and_come_back():
    stored = to_json(Mismatch("x", [], None, None, [], -math.inf, math.nan, math.inf, 1.0, 1, 1))
    assert (stored["expected"], stored["actual"], stored["error"]) == ("-inf", "nan", "inf")
    back = from_json(Mismatch, stored)
    assert (back.expected, back.error) == (-math.inf, math.inf)
    assert math.isnan(back.actual)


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
        (Accuracy, {"by_length": {"4": None}}, "by_length.4 is None; expected a number"),
        (Finding, {"kind": "odd"}, "kind is 'odd'; expected one of fail, crash, timeout"),
        (Run, {"results": {}}, "results is {}; expected a list"),
    ],
)
def test_a_wrong_value_is_named_with_its_place(kind, value, message):
    with pytest.raises(RecordError, match=re.escape(message)):
        from_json(kind, value)
