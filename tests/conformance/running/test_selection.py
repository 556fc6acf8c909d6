"""What was asked for and not checked is not exit 0."""

import json
from pathlib import Path

import pytest

from lodcheck.reports import load_run
from tests.conformance.commands import here, quick_run

pytestmark = pytest.mark.usefixtures("scratch")

RELU = "relu = reference.relu\n"
DECLINING = RELU + "def tanh(x): raise NotImplementedError"
SCAN = Path(__file__).parents[3] / "examples" / "linear_scan" / "scan.py"


@pytest.mark.parametrize(
    ("source", "options", "missed"),
    [
        (RELU, "--op lstm", "op lstm"),
        (DECLINING, "--op tanh", "op tanh"),
        (RELU, f"--define {SCAN} --op linear_scan", "op linear_scan"),
        (RELU, "--dtype float32 --dtype float16", "dtype float16"),
        (RELU, "--check gradient", "check gradient"),
        (RELU, "--op lstm --shard 1/1", "op lstm"),
    ],
)
def test_a_name_that_was_not_checked_exits_3(source, options, missed):
    status, output = quick_run(source, f"--op relu --check output {options} --json r.json --junit r.xml")
    assert status == 3 and "conforms" not in output
    for text in (output, Path("r.xml").read_text()):
        assert f"NOT CHECKED on k.py, though asked for by name: {missed}." in text
    assert here("report r.json")[0] == here("report r.json --baseline r.json")[0] == 3


def test_shards_leave_that_to_their_merge():
    for part in "12":
        quick_run(
            RELU, f"--op relu --op lstm --check output --check gradient --shard {part}/2 --json {part}.json"
        )
    status, output = here("report 1.json 2.json")
    assert status == 3 and "by name: op lstm, check gradient." in output


def test_a_backend_without_any_dtype_is_not_hidden_by_another():
    Path("none.py").write_text("dtypes = ()")
    assert quick_run(RELU, "none.py --op relu --check output")[0] == 3


@pytest.mark.parametrize(
    ("source", "more", "difference"),
    [
        (RELU, "--op tanh", "--op"),
        (RELU, "--check purity", "--check"),
        (RELU + "dtypes += ('float64',)", "", "the dtypes"),
    ],
)
def test_shards_of_different_runs_are_refused(source, more, difference):
    quick_run(source, f"--op relu --check output {more} --shard 1/2 --json 1.json")
    quick_run(RELU, "--op relu --check output --shard 2/2 --json 2.json")
    status, output = here("report 1.json 2.json")
    assert status == 2 and f"are shards of different runs. They differ in {difference}" in output


def test_strict_expects_the_operators_that_a_backend_has_and_those_that_are_named():
    strict = f"--define {SCAN} --check output --strict"
    status, output = quick_run(RELU, f"{strict} --json r.json")
    assert (status, here("report r.json")[0]) == (0, 0) and "linear_scan" in output
    assert quick_run(RELU, f"{strict} --op relu --op linear_scan")[0] == 1
    assert quick_run(DECLINING, strict)[0] == 1


def test_a_file_with_every_key_opens_whole():
    path = Path(__file__).parents[2] / "reports" / "result_v1_selection.json"
    run, stored = load_run(path), json.loads(path.read_text())
    assert vars(run.selection) == stored["selection"] and run.selection.named == ["op", "check"]
    assert run.backends[0].unknown == {"relu_backward": "did you mean 'relu_grad'?"}
    assert [flaw.tensor for r in run.results for f in r.findings for flaw in f.flaws] == ["out"]
    assert run.unchecked == {"k.py": [("op", "lstm")]}
