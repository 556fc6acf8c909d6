import pytest

from lodcheck.reports import load_run
from lodcheck.reports.model.causes import causes
from tests.reports.made_up import EMPTY, SAMPLE, WIDE, finding, result


def test_one_fault_in_many_checks_is_one_cause_with_its_clearest_finding():
    clearest = finding(WIDE)
    (cause,) = causes(
        [
            result(finding(width=256, explained=False), check="scale"),
            result(finding(WIDE, phase="backward"), check="gradient"),
            result(clearest),
            result(finding(WIDE, dtype="float16"), dtype="float16"),
        ]
    )
    assert cause.finding is clearest
    assert cause.seen_in == {"output": ["float32", "float16"], "gradient": ["float32"], "scale": ["float32"]}


@pytest.mark.parametrize(
    "other",
    [
        result(finding(EMPTY, width=1, has_empty=True), check="gradient"),
        result(finding(WIDE, kind="crash", symptom="SIGFPE"), check="gradient"),
        result(finding(WIDE), op="gru"),
        result(finding(WIDE), backend="theirs"),
    ],
)
def test_other_faults_stay_apart(other):
    assert len(causes([result(finding(WIDE)), other])) == 2


def test_a_known_failure_never_absorbs_a_new_one_and_comes_last():
    found = causes([result(finding(WIDE, known="old")), result(finding(WIDE), check="layout")])
    assert [cause.finding.known for cause in found] == [None, "old"]


def test_every_finding_of_a_real_run_is_in_exactly_one_cause():
    results = load_run(SAMPLE).results
    grouped = [each for c in causes(results) for each in (c.finding, *(found for _, found in c.repeats))]
    assert sorted(map(id, grouped)) == sorted(id(each) for checked in results for each in checked.findings)


@pytest.mark.parametrize(("mistake", "count"), [("gates swapped", 1), ("bias dropped", 2), (None, 2)])
def test_findings_of_one_known_mistake_are_one_cause(mistake, count):
    other = result(finding(EMPTY, width=1, has_empty=True, mistake=mistake), check="gradient")
    assert len(causes([result(finding(WIDE, mistake="gates swapped")), other])) == count
