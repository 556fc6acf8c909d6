import pytest

from lodcheck.reports.model.conditions import Condition, describe
from tests.reports.made_up import EMPTY, WIDE, finding


@pytest.mark.parametrize(
    ("condition", "met", "unmet"),
    [
        (Condition("width", (3, 5)), [3, 5], [4, None]),
        (Condition("width", min=3, max=5), [3, 5], [2, 6, "4", None]),
        (Condition("width", min=0), [0], [-1]),
        (Condition("width", multiple_of=4, not_multiple_of=8), [4, 12], [8, 6]),
    ],
)
def test_every_part_must_hold(condition, met, unmet):
    assert all(condition.holds({"width": value}) for value in met)
    assert not any(condition.holds({"width": value}) for value in unmet)
    assert not condition.holds({})


@pytest.mark.parametrize(
    ("conditions", "words"),
    [
        ([WIDE, Condition("dtype", ("float32",))], "in float32 when D is a multiple of 8"),
        ([EMPTY, Condition("has_h0", (False,))], "when a sequence is empty and h0 is omitted"),
        ([Condition("pool_type", ("sum", "max", "last"))], "when pool_type is sum, max or last"),
        ([Condition("width", min=2, max=9)], "when D is at least 2 and at most 9"),
    ],
)
def test_in_words(conditions, words):
    assert describe(conditions) == words


def test_a_finding_claims_only_what_was_tried():
    assert (
        finding(WIDE, passes=["at D = 7"]).explanation == "fails when D is a multiple of 8; passes at D = 7"
    )
    assert finding(kind="crash").explanation == "crashes in every variation tried"
    assert finding(explained=False).explanation == ""
