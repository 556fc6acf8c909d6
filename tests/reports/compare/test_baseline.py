import bisect
from random import Random

import pytest

from lodcheck.reports import FileError, Run, load_run
from lodcheck.reports.compare.baseline import compare
from lodcheck.reports.compare.drift import chance_of_excess
from lodcheck.reports.model.conditions import Condition
from lodcheck.reports.model.run import SHARE_EDGES, Accuracy, BackendInfo, Selection
from tests.reports.made_up import EMPTY, SAMPLE, WIDE, finding, report_of, result

FAILS = result(finding(WIDE))
ON_EMPTY = finding(EMPTY, width=1, has_empty=True)


def changes(old, new, seed=0):
    old, new = (run if isinstance(run, Run) else Run(run) for run in (old, new))
    new.seed = seed
    return compare(report_of(old).columns, report_of(new).columns).changes


def kinds(old, new, seed=0):
    return [change.kind for change in changes(old, new, seed)]


def from_width(least):
    return result(finding(Condition("width", min=least), width=least))


def declaring(results=None, **fields):
    return Run(results or [result(coverage={"width": {"3": 50, "16": 50}})], [BackendInfo("mine", **fields)])


def with_errors(shares, **fields):
    accuracy = Accuracy(worst=max(shares))
    for share in shares:
        accuracy.histogram[bisect.bisect_left(SHARE_EDGES, share)] += 1
    return result(accuracy=accuracy, cases=len(shares), **fields)


def drawn(random, cases, scale=1):
    return [min(1, scale * random.lognormvariate(-4.5, 1.2)) for _ in range(cases)]


@pytest.mark.parametrize("seed", [0, 1])
def test_a_real_run_has_not_changed_since_itself(seed):
    assert changes(load_run(SAMPLE), load_run(SAMPLE), seed) == []


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([result()], [FAILS]),
        ([result(op="gru")], [FAILS]),
        ([result()], [result(status="crash")]),
        ([FAILS], [result(finding(WIDE), ON_EMPTY)]),
        ([FAILS], [result(finding(WIDE), finding(WIDE, kind="crash", symptom="SIGSEGV"))]),
        ([FAILS], [result(finding(width=1))]),
        ([from_width(65)], [from_width(2)]),
        ([result(finding(WIDE, Condition("dtype", ("float32",))))], [result(finding(WIDE, dtype="float64"))]),
        ([result(finding(), check="layout")], [result(finding(), check="layout"), result(finding())]),
        ([result(finding(phase="backward"), check="gradient")], [result(finding(), check="gradient")]),
    ],
)
def test_newly_failing(old, new, seed):
    assert kinds(old, new, seed) == ["newly failing"]


def test_the_new_cause_in_a_failing_check_is_the_one_named():
    (change,) = changes([FAILS], [result(finding(WIDE), ON_EMPTY)])
    assert change.detail == "forward, wrong values: fails when a sequence is empty (output in float32)"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([FAILS, result(check="purity")], [FAILS, result(finding(WIDE), check="purity")]),
        ([from_width(40)], [from_width(33)]),
    ],
)
def test_an_old_fault_may_show_a_little_more_only_under_another_seed(old, new):
    assert (kinds(old, new, seed=1), kinds(old, new)) == ([], ["newly failing"])


@pytest.mark.parametrize("package", ["hypothesis", "numpy", "lodcheck"])
def test_under_another_version_the_same_seed_draws_other_cases(package):
    old = [FAILS, result(check="purity"), with_errors([0.01] * 50, op="gru")]
    new = [FAILS, result(finding(WIDE), check="purity"), with_errors([0.01] * 49 + [0.5], op="gru")]
    old, same, other = (
        report_of(Run(results, versions={package: version})).columns
        for results, version in ((old, "6.140"), (new, "6.140"), (new, "6.178"))
    )
    assert [change.kind for change in compare(old, same).changes] == ["newly failing", "less accurate"]
    assert compare(old, other).changes == []
    assert f"another version of {package}, and so other cases" in compare(old, other).notes[0]


def test_a_value_that_always_passed_and_now_fails_is_new_though_the_finding_is_the_same():
    old, new = (
        [result(finding(), coverage={"pool_type": {"max": 20, "sum": 20}}, failures={"pool_type": failures})]
        for failures in ({"max": 20}, {"max": 20, "sum": 20})
    )
    assert (kinds(old, old), kinds(new, old), kinds(old, new, seed=1)) == ([], [], ["newly failing"])


def test_on_the_same_cases_any_more_declined_is_a_loss():
    old, new = ([result(declined=count, reasons={"rare": count})] for count in (1, 3))
    assert (kinds(old, new), kinds(old, new, seed=1)) == (["no longer supported"], [])


def test_declined_backward_passes_are_not_new_beside_a_file_that_did_not_count_them():
    new = [result(declined=50, reasons={"backward pass: too long": 50})]
    selection = Selection(["lstm"], ["float32"], ["output"])
    assert kinds([result()], new) == []
    assert kinds(Run([result()], selection=selection), new) == ["no longer supported"]


def test_known_failures_are_neither_new_nor_fixed():
    known = result(finding(WIDE, known="a vector path"))
    assert kinds([FAILS], [known]) == kinds([known], [FAILS]) == kinds([result()], [known]) == []


def test_fixed():
    assert kinds([FAILS], [result()]) == kinds([result(status="fail")], [result()]) == ["fixed"]
    assert kinds([result(finding(WIDE), ON_EMPTY)], [FAILS]) == ["fixed"]


def test_what_is_hidden_declined_or_not_run_is_not_fixed():
    assert kinds([FAILS], [result(finding(kind="crash", symptom="SIGSEGV"))]) == ["newly failing"]
    assert kinds([FAILS], [result(declined=30, reasons={"wide": 30})]) == ["no longer supported"]
    assert kinds([FAILS, result(op="gru")], [result(op="gru")]) == []


@pytest.mark.parametrize(
    ("old", "new", "detail"),
    [
        ([result()], [result(status="unsupported")], "output now unsupported, in float32"),
        ([result()], [result(status="inconclusive", inconclusive=9)], "output now inconclusive, in float32"),
        ([result()], [result(unsupported=["cell"])], "no longer returns cell, in float32"),
        ([result(check="purity")], [result(check="purity", forward_only=True)], "gradients no longer judged"),
        ([result()], [result(declined=25, reasons={"only sum": 25})], "now declines more cases (only sum)"),
        (declaring(), declaring(supports={"lstm": {"width": [16]}}), "now declares that D is 16"),
        (declaring(), declaring(supports={"lstm": {"empty_sequences": [False]}}), "no sequence is empty"),
        (declaring(dtypes=["float32"]), declaring([result(dtype="float64")], dtypes=["float64"]), "float32"),
    ],
)
def test_no_longer_supported(old, new, detail):
    (change,) = changes(old, new, seed=1)
    assert (change.kind, detail in change.detail) == ("no longer supported", True)


def test_the_luck_of_the_draw_is_not_lost_support():
    assert kinds([result()], [result(declined=2, reasons={"rare": 2})], seed=1) == []
    assert kinds([result(cases=1, declined=1)], [result(status="unsupported", declined=2)], seed=1) == []


def test_another_seed_or_profile_is_not_less_accurate():
    random = Random(0)
    for _ in range(300):
        old, new = (with_errors(drawn(random, random.choice([3, 40, 500]))) for _ in range(2))
        assert kinds([old], [new], seed=1) == []


def test_larger_errors_are_less_accurate_under_any_seed():
    random = Random(0)
    old = [with_errors(drawn(random, 400))]
    assert kinds(old, [with_errors(drawn(random, 400, scale=4))], seed=1) == ["less accurate"]
    assert kinds(old, [with_errors(drawn(random, 370) + [0.9] * 30)], seed=1) == ["less accurate"]
    assert kinds(old, [with_errors(drawn(random, 400, scale=0.25))], seed=1) == []


def test_on_the_same_cases_one_much_larger_error_is_enough():
    old, new = [with_errors([0.01] * 50)], [with_errors([0.01] * 49 + [0.5])]
    assert (kinds(old, new), kinds(old, new, seed=1)) == (["less accurate"], [])


def test_newly_supported_cases_may_round_more():
    old = with_errors([0] * 100, declined=100, reasons={"only max": 100})
    assert kinds([old], [with_errors([0] * 50 + [0.1] * 50)], seed=1) == []


def test_declaring_a_lower_precision_is_less_accurate():
    assert kinds(declaring(), declaring(precision={"float32": "tf32"})) == ["less accurate"]
    assert kinds(declaring(precision={"float32": "tf32"}), declaring()) == []


def test_fishers_test_on_the_tea_tasting_table():
    assert chance_of_excess(0, 4, 4, 4) == pytest.approx(1 / 70)
    assert chance_of_excess(1, 4, 3, 4) == pytest.approx(17 / 70)


def test_backends_are_matched_by_name_unless_there_is_only_one():
    assert kinds([FAILS], [result(backend="renamed")]) == ["fixed"]
    assert kinds([FAILS], [FAILS, result(finding(WIDE), backend="added")]) == ["newly failing"]
    with pytest.raises(FileError, match="has no results of third"):
        changes([FAILS, result(backend="second")], [result(backend="third")])
