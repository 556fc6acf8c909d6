from copy import deepcopy
from dataclasses import replace

import pytest

from lodcheck.reports import Run, load_run
from lodcheck.reports.model.causes import causes
from lodcheck.reports.model.conditions import Condition
from lodcheck.reports.model.identity import named_by_claim
from lodcheck.reports.model.run import INTERMITTENT, NEEDS_CONTIGUOUS
from lodcheck.reports.render.terminal import render_run
from tests.reports.made_up import EMPTY, SAMPLE, WIDE, finding, result


def test_findings_of_one_identity_are_one_cause_with_the_clearest_first():
    clearest = finding(WIDE, fault="a")
    (cause,) = causes(
        [
            result(finding(width=256, explained=False, fault="a"), check="scale"),
            result(finding(WIDE, phase="backward", fault="a"), check="gradient"),
            result(clearest),
            result(finding(WIDE, dtype="float16", fault="a"), dtype="float16"),
        ]
    )
    assert cause.finding is clearest
    assert cause.seen_in == {"output": ["float32", "float16"], "gradient": ["float32"], "scale": ["float32"]}


@pytest.mark.parametrize(
    "other",
    [
        result(finding(EMPTY, width=1, has_empty=True), check="gradient"),
        result(finding(WIDE, kind="crash", symptom="SIGFPE"), check="gradient"),
        result(finding(WIDE, fault="another"), check="scale"),
        result(finding(WIDE), op="gru"),
        result(finding(WIDE), backend="theirs"),
    ],
)
def test_other_faults_stay_apart(other):
    assert len(causes([result(finding(WIDE)), other])) == 2


def test_the_gravest_come_first_and_a_cause_is_as_grave_as_its_gravest_finding():
    rated = [("a", "precision"), ("b", "edge"), ("c", "precision"), ("c", "major")]
    found = causes(result(finding(fault=fault, severity=own), check=own + fault) for fault, own in rated)
    assert [(cause.identity, cause.severity) for cause in found] == [
        ("c", "major"),
        ("b", "edge"),
        ("a", "precision"),
    ]


def test_a_known_failure_never_absorbs_a_new_one_and_comes_last():
    found = causes([result(finding(WIDE, known="old")), result(finding(WIDE), check="layout")])
    assert [cause.finding.known for cause in found] == [None, "old"]


def test_every_finding_of_a_real_run_is_in_exactly_one_cause():
    results = load_run(SAMPLE).results
    grouped = [each for cause in causes(results) for _, each in cause.members]
    assert sorted(map(id, grouped)) == sorted(id(each) for checked in results for each in checked.findings)


@pytest.mark.parametrize(("mistake", "count"), [("gates swapped", 1), ("bias dropped", 2), (None, 2)])
def test_findings_of_one_known_mistake_are_one_cause(mistake, count):
    other = result(finding(EMPTY, width=1, has_empty=True, mistake=mistake), check="gradient")
    assert len(causes([result(finding(WIDE, mistake="gates swapped")), other])) == count


def test_two_bands_of_a_size_are_two_faults():
    low, high = (finding(Condition("width", min=a, max=b), width=a) for a, b in ((17, 32), (513, 1024)))
    assert [cause.finding for cause in causes([result(low), result(high, check="scale")])] == [low, high]


def test_thresholds_that_differ_by_the_luck_of_the_draw_are_one_fault_and_each_claim_stands_as_it_was_made():
    one, other, far = (finding(Condition("sigmoid_input_max", min=least)) for least in (13, 13.1, 88.7))
    run = Run([result(one), result(other, dtype="float64"), result(far, check="scale")])
    before, text = deepcopy(run), " ".join(render_run(run).split())
    assert [len(cause.members) for cause in causes(run.results)] == [2, 1] and run == before
    assert f"When: {one.when} Also: {other.when}, by output in float64" in text


@pytest.mark.parametrize(("hints", "count"), [([INTERMITTENT], 1), ([], 2)])
def test_a_fault_that_strikes_at_random_has_one_name_whatever_the_symptom(hints, count):
    both = (replace(finding(symptom=symptom), hints=hints) for symptom in ("wrong values", NEEDS_CONTIGUOUS))
    assert len(set(map(named_by_claim, both))) == count


def test_a_name_never_changes_since_links_and_baselines_hold_it():
    assert named_by_claim(finding(WIDE, EMPTY)) == named_by_claim(finding(EMPTY, WIDE)) == "8e01b86d"
