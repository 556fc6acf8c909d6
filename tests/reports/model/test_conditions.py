from dataclasses import replace

import numpy as np
import pytest

from lodcheck.reports.model.conditions import Condition, Several, describe, storable
from lodcheck.reports.model.run import Counts
from tests.reports.made_up import EMPTY, WIDE, finding


@pytest.mark.parametrize(
    ("condition", "met", "unmet"),
    [
        (Condition("width", (3, 5)), [3, 5], [4, None]),
        (Condition("width", min=3, max=5), [3, 5], [2, 6, "4", None]),
        (Condition("width", min=0), [0], [-1]),
        (Condition("width", multiple_of=4, not_multiple_of=8), [4, 12], [8, 6]),
        (Condition("width", power_of_two=True), [1, 2, 64], [0, 3, 96]),
        (Condition("width", power_of_two=False), [3, 96], [1, 64]),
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


@pytest.mark.parametrize(
    ("made", "words"),
    [
        (
            finding(WIDE, counts=Counts(30, 32, 0, 12)),
            "fails when D is a multiple of 8 (failed 30 of 32 cases inside, 0 of 12 outside)",
        ),
        (finding(counts=Counts(32, 32)), "fails in 32 of 32 cases tried"),
        (finding(counts=Counts(6, 20)), "fails in 6 of 20 cases tried; no condition was found"),
    ],
)
def test_a_claim_comes_with_its_counts(made, words):
    assert made.claim == words


def test_a_file_without_counts_keeps_its_share_and_where_every_case_failed():
    assert replace(finding(WIDE), failing_share=0.3, certain_when=[EMPTY]).support == (
        "failed 30% of the cases inside; failed in every case tried when a sequence is empty"
    )
    assert finding(failing_share=0.9).when == "fails in 90% of the cases tried; no condition was found"


def test_one_element_meets_a_band_and_is_the_one_stored():
    band, features = Condition("some_input", min=8, max=9), {"some_input": Several(np.array([1, 8.5, 20]))}
    assert band.holds(features) and storable(features, [band]) == {"some_input": 8.5}
    assert not band.holds({"some_input": Several(np.array([1, 20, np.nan]))})
