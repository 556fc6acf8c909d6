"""`lodcheck report`, and the same flags on `lodcheck run`."""

import json
from xml.etree import ElementTree

import pytest

from lodcheck.reports import Run
from tests.reports.made_up import BENCHMARK, SAMPLE, WIDE, command, finding, result, saved

FLAGS = ("--html", "out.html", "--markdown", "out.md", "--junit", "out.xml")
RUN = ("run", "kernels.py", "--in-process", "--profile", "quick", "--op", "relu", "--check", "output")
RELU = "import numpy as np\ndtypes = ('float32',)\ndef relu(x):\n    return np.maximum(getattr(x, 'data', x), {})\n"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("runs", "status"),
    [
        ([Run([result()])], 0),
        ([Run([result(finding(known="old"))])], 0),
        ([Run([result()]), Run([result(finding())]), Run([])], 1),
        ([Run([result(declined=1)], strict=True)], 1),
        ([Run([result()]), Run([result(status="unsupported")])], 3),
        ([Run([result()], complete=False)], 3),
        ([Run([])], 3),
    ],
)
def test_exit_status(runs, status, tmp_path):
    files = [saved(run, f"{number}.json") for number, run in enumerate(runs)]
    assert command("report", *files, *FLAGS).exit_code == status
    assert all((tmp_path / name).stat().st_size for name in FLAGS[1::2])


@pytest.mark.parametrize(
    ("new", "status", "words"),
    [
        (Run([result(finding(WIDE))]), 0, "no regression"),
        (Run([result()]), 0, "no regression, 1 fixed"),
        (Run([result(finding(WIDE)), result(finding(), op="gru")]), 1, "1 regression"),
        (Run([result(status="unsupported")]), 1, "1 regression"),
        (Run([result(finding(WIDE))], complete=False), 3, "no regression"),
    ],
)
def test_with_a_baseline_only_a_regression_fails(new, status, words, tmp_path):
    old = saved(Run([result(finding(WIDE))]), "old.json")
    outcome = command("report", saved(new, "new.json"), "--baseline", old, *FLAGS)
    assert outcome.exit_code == status
    for text in (outcome.output, *((tmp_path / name).read_text("utf-8") for name in ("out.html", "out.md"))):
        assert f"Since old.json: {words}" in text
    assert ElementTree.parse("out.xml").find("testsuite[@name='baseline']").get("failures") == str(
        int(status == 1)
    )


@pytest.mark.parametrize("as_baseline", [False, True])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read bad.json"),
        (b"", "bad.json is empty"),
        (b'{"schema": 1, "results": [{"backend": "mi', "bad.json is not JSON, or is cut short"),
        (b"\x89PNG\r\n\x1a\n\xff", "bad.json is not JSON"),
        pytest.param(b"[" * 100_000, "bad.json is not JSON", id="deep"),
        (b'{"name": "package"}', "bad.json is not a lodcheck result file"),
        (b"[1]", "bad.json is not a lodcheck result file"),
        (b'{"schema": 1}', "results is missing"),
        (b'{"schema": 3, "results": []}', "bad.json has schema 3"),
        (b'{"schema": 2, "kind": "lodcheck-benchmark"}', "bad.json has schema 2"),
    ],
)
def test_a_bad_file_gets_one_message_and_nothing_is_written(content, message, as_baseline, tmp_path):
    if content is not None:
        (tmp_path / "bad.json").write_bytes(content)
    outcome = command(
        "report", saved(Run([result()]), "ok.json"), *["--baseline"] * as_baseline, "bad.json", *FLAGS
    )
    assert (outcome.exit_code, outcome.stdout, outcome.stderr.count("\n")) == (2, "", 1)
    assert message in outcome.stderr
    assert not list(tmp_path.glob("out.*"))


def test_a_file_with_only_the_required_keys_renders(tmp_path):
    statuses = ["fail", "crash", "timeout", "known", "pass", "inconclusive", "unsupported"]
    shared = {
        "backend": "b",
        "dtype": "float32",
        "check": "output",
        "cases": 1,
        "declined": 0,
        "inconclusive": 0,
    }
    results = [shared | {"op": f"op_{status}", "status": status} for status in statuses]
    (tmp_path / "bare.json").write_text(json.dumps({"schema": 1, "results": results}))
    outcome = command("report", "bare.json", *FLAGS)
    assert (outcome.exit_code, "b does not conform: 3 failing checks" in outcome.output) == (1, True)
    assert all("op_timeout" in (tmp_path / name).read_text("utf-8") for name in FLAGS[1::2])
    assert command("report", "bare.json", "--baseline", "bare.json").exit_code == 0


@pytest.mark.parametrize("others", [[], [SAMPLE]])
def test_a_benchmark_is_recognised_among_the_inputs(others, tmp_path):
    outcome = command("report", BENCHMARK, *others, *FLAGS)
    for text in (outcome.output, *((tmp_path / name).read_text("utf-8") for name in FLAGS[1::2])):
        assert "torch/packed" in text
    assert 'class="wrong-timing"' in (tmp_path / "out.html").read_text("utf-8")
    assert outcome.exit_code == 1  # one of its results is wrong


def test_an_input_is_never_overwritten(tmp_path):
    before = saved(Run([result()]), tmp_path / "run.json").read_bytes()
    assert command("report", "run.json", "--html", "./run.json").exit_code == 2
    assert (tmp_path / "run.json").read_bytes() == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--baseline", "absent.json"], "cannot read absent.json"),
        (["--baseline", BENCHMARK], "must hold conformance results"),
        (["--baseline", "others.json"], "has no results of kernels.py"),
        (["--baseline", "mine.json", "--json", "mine.json"], "it is also an input, a baseline"),
        (["--html", "."], "it is a folder"),
        (["--html", ""], "is empty"),
        (["--junit", "mine.json/out.xml"], "is not a folder"),
        (["--html", "out", "--markdown", "out"], "another output"),
    ],
)
def test_run_refuses_before_it_loads_the_backend(flags, message):
    saved(Run([result()]), "mine.json")
    saved(Run([result(), result(backend="theirs")]), "others.json")
    outcome = command(*RUN, *flags)  # there is no kernels.py
    assert (outcome.exit_code, message in outcome.stderr) == (2, True)


def test_run_finds_a_regression_and_writes_the_reports(tmp_path):
    (tmp_path / "kernels.py").write_text(RELU.format(0))
    (tmp_path / "leaky.py").write_text(RELU.format(-0.5))
    assert command(*RUN, "--json", "old.json").exit_code == 0
    outcome = command("run", "leaky.py", *RUN[2:], "--json", "new.json", "--baseline", "old.json", *FLAGS)
    assert (outcome.exit_code, "Newly failing:\n- leaky.py relu" in outcome.output) == (1, True)
    page = (tmp_path / "out.html").read_text("utf-8")
    command("report", "new.json", "--baseline", "old.json", "--html", "again.html")
    assert (tmp_path / "again.html").read_text("utf-8") == page


def test_files_are_named_by_no_more_of_their_paths_than_tells_them_apart(tmp_path):
    files = [saved(Run([result()]), tmp_path / folder / "run.json") for folder in ("old", "new")]
    assert "mine (new/run.json) conforms" in command("report", *files, *FLAGS).output
    assert not any(tmp_path.name in (tmp_path / name).read_text("utf-8") for name in FLAGS[1::2])
