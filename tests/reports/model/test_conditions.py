from dataclasses import replace

import numpy as np
import pytest

from lodcheck.reports.model.conditions import Condition, Several, describe, storable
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
        ([Condition("heads", min=4)], "when heads is at least 4"),
        ([Condition("sigmoid_input_max", min=13)], "when the largest input of a sigmoid is at least 13"),
        ([Condition("exp_input_min", max=-80)], "when the smallest input of an exp is at most -80"),
        (
            [Condition("tanh_input_abs_max", min=9)],
            "when the largest magnitude of a tanh's input is at least 9",
        ),
        ([Condition("relu_gets_nan", (True,))], "when a NaN reaches a relu"),
        ([Condition("keys_max_length", min=65)], "when the longest sequence's length in keys is at least 65"),
        ([Condition("old_keys_rows", max=3)], "when the number of rows in old_keys is at most 3"),
        ([Condition("keys_has_empty", (True,))], "when a sequence is empty in keys"),
        ([Condition("keys_all_empty", (False,))], "when there is at least one row in keys"),
        ([Condition("keys_longer", (True,))], "when a sequence is longer in keys than in the first LoD"),
        ([Condition("keys_shorter", (False,))], "when no sequence is shorter in keys than in the first LoD"),
        ([Condition("longer", (True,))], "when longer is True"),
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


def test_when_leaves_out_what_passes():
    assert finding(WIDE, passes=["at D = 7"]).when == "fails when D is a multiple of 8"


def test_a_small_minimum_of_any_size_only_gives_room():
    assert Condition("heads", min=3).only_gives_room
    assert not Condition("heads", min=4).only_gives_room
    assert not Condition("heads", min=2, max=3).only_gives_room


@pytest.mark.parametrize(
    ("made", "share", "words"),
    [
        (finding(WIDE), 0.9, "mostly fails when D is a multiple of 8"),
        (finding(WIDE), 0.3, "sometimes fails when D is a multiple of 8"),
        (finding(), 0.9, "fails in most variations tried"),
        (finding(explained=False), 0.3, "fails in some cases; the conditions were not found"),
    ],
)
def test_a_finding_says_how_often_fresh_cases_failed(made, share, words):
    assert replace(made, failing_share=share).when == words


def test_one_element_meets_a_band_and_is_the_one_stored():
    band, features = Condition("some_input", min=8, max=9), {"some_input": Several(np.array([1, 8.5, 20]))}
    assert band.holds(features) and storable(features, [band]) == {"some_input": 8.5}
    assert not band.holds({"some_input": Several(np.array([1, 20, np.nan]))})
