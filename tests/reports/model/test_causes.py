from dataclasses import replace

import pytest

from lodcheck.reports import load_run
from lodcheck.reports.model.causes import causes
from lodcheck.reports.model.conditions import Condition, all_hold
from lodcheck.reports.model.run import INTERMITTENT, NAN_IN_THE_PADDING, NEEDS_CONTIGUOUS, Flaw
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
    grouped = [each for cause in causes(results) for _, each in cause.members]
    assert sorted(map(id, grouped)) == sorted(id(each) for checked in results for each in checked.findings)


@pytest.mark.parametrize(("mistake", "count"), [("gates swapped", 1), ("bias dropped", 2), (None, 2)])
def test_findings_of_one_known_mistake_are_one_cause(mistake, count):
    other = result(finding(EMPTY, width=1, has_empty=True, mistake=mistake), check="gradient")
    assert len(causes([result(finding(WIDE, mistake="gates swapped")), other])) == count


def clamped(threshold, *more, phase="forward", **features):
    made = finding(Condition("sigmoid_input_max", min=threshold), *more, phase=phase)
    return replace(made, features=features, passes=["in float32"] * bool(more))


def test_a_backward_finding_is_not_folded_into_a_forward_one_that_denies_it():
    forward = clamped(13, Condition("dtype", ("float64",)), dtype="float64", sigmoid_input_max=20.0)
    backward = clamped(15, phase="backward", dtype="float32", sigmoid_input_max=30.0)
    found = causes([result(forward, dtype="float64"), result(backward, check="gradient")])
    assert [cause.finding for cause in found] == [forward, backward]


def test_a_cause_whose_conditions_are_widened_is_still_certain_within_the_first():
    one = replace(clamped(13, sigmoid_input_max=20.0), failing_share=1.0)
    (cause,) = causes([result(one), result(clamped(11, sigmoid_input_max=12.0), dtype="float64")])
    assert cause.finding.conditions != one.conditions == cause.finding.certain_when


def test_a_cause_never_says_that_one_of_its_cells_passes():
    one = clamped(13, Condition("dtype", ("float64",)), dtype="float64", sigmoid_input_max=20.0)
    other = clamped(11, Condition("dtype", ("float32",)), dtype="float32", sigmoid_input_max=12.0)
    (cause,) = causes([result(one, dtype="float64"), result(other)])
    assert all(all_hold(cause.finding.conditions, each.features) for each in (one, other))
    assert "passes" not in cause.finding.explanation and cause.members[0][1] is one


@pytest.mark.parametrize(("hints", "count"), [([INTERMITTENT], 1), ([], 2)])
def test_a_fault_that_strikes_at_random_is_one_cause_whatever_the_symptom(hints, count):
    plain, strided = (
        replace(finding(explained=False, symptom=symptom), hints=hints)
        for symptom in ("wrong values", NEEDS_CONTIGUOUS)
    )
    assert len(causes([result(plain), result(strided, check="layout")])) == count


@pytest.mark.parametrize(("hints", "count"), [(["It reads the padding: ..."], 1), ([], 2)])
def test_a_kernel_that_reads_the_padding_reads_its_nan_too(hints, count):
    with_nan = result(finding(WIDE, symptom=NAN_IN_THE_PADDING), check="extremes")
    assert len(causes([result(replace(finding(WIDE), hints=hints)), with_nan])) == count


@pytest.mark.parametrize(("tensor", "count"), [("weight", 1), ("x", 2)])
def test_an_input_that_is_misread_in_both_passes_is_one_cause(tensor, count):
    both = [
        replace(
            finding(WIDE, phase=phase, symptom=NEEDS_CONTIGUOUS),
            flaws=[Flaw("fail", phase, NEEDS_CONTIGUOUS, name)],
        )
        for phase, name in (("forward", "weight"), ("backward", tensor))
    ]
    assert len(causes([result(each, check="layout") for each in both])) == count
