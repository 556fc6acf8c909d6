import pytest

from lodcheck.reports import Run
from lodcheck.reports.model.run import BackendInfo
from lodcheck.reports.model.verdicts import label_of
from tests.reports.made_up import finding, report_of, result


def at(version, *results, **settings):
    return Run(
        list(results or [result()]), [BackendInfo("mine", {"device": "cpu", "v": version})], **settings
    )


@pytest.mark.parametrize(
    ("runs", "labels"),
    [
        ([at("1"), at("2")], ["mine (1)", "mine (2)"]),
        ([at("1"), at("1", seed=5)], ["mine (seed 0)", "mine (seed 5)"]),
        ([at("1"), at("1")], ["mine (run0.json)", "mine (run1.json)"]),
        ([at("1"), at("1", result(op="gru"))], ["mine"]),
        (
            [at("1"), Run([result(backend="other")]), at("2", result(op="gru"))],
            ["mine (1)", "mine (2)", "other"],
        ),
    ],
)
def test_labels_say_what_differs(runs, labels):
    columns = report_of(*runs).columns
    assert [column.label for column in columns] == labels
    assert sum(len(column.results) for column in columns) == len(runs)


@pytest.mark.parametrize(
    ("results", "label"),
    [
        ([result(), result(check="gradient")], "pass"),
        ([result(), result(check="gradient", status="unsupported")], "forward only"),
        ([result(check="numeric_gradient", forward_only=True)], "forward only"),
        ([result(check="gradient"), result(check="scale", forward_only=True)], "pass in part"),
        ([result(), result(check="scale", status="inconclusive")], "pass in part"),
        ([result(declined=1)], "pass in part"),
        ([result(), result(finding(known="old"))], "known"),
        ([result(finding(known="old")), result(status="timeout")], "timeout"),
    ],
)
def test_only_a_whole_pass_reads_pass(results, label):
    assert label_of(results) == label


@pytest.mark.parametrize(
    ("run", "verdict"),
    [
        (Run([result()]), "conforms in what was judged"),
        (Run([result()], complete=False), "was checked only in part"),
        (Run([result()], shard="1/2"), "was checked only in part"),
        (Run([result(status="unsupported")]), "was not checked"),
        (Run([result(finding(known="old"))]), "has only known failures: 1 known failure"),
        (Run([result(finding())], complete=False), "does not conform: 1 finding"),
        (Run([result(status="crash")]), "does not conform: 1 failing check"),
    ],
)
def test_verdicts(run, verdict):
    assert report_of(run).columns[0].verdict == verdict
