import json

import pytest

from lodcheck.reports.model import benchmark as module
from lodcheck.reports.model.benchmark import Timing, read_benchmark, write_benchmark
from lodcheck.reports.model.files import FileError
from tests.reports.made_up import BENCHMARK, with_timings


@pytest.fixture
def sample():
    return read_benchmark(BENCHMARK)


def test_the_sample_reads_and_is_written_back_the_same(sample, tmp_path):
    assert [(timing.label, timing.status) for timing in sample.comparisons[1].timings] == [
        ("numpy", "correct"),
        ("paddle/operator", "wrong"),
        ("torch/packed", "correct"),
        ("torch/padded", "correct"),
        ("onnxruntime", "unsupported"),
    ]
    write_benchmark(sample, tmp_path / "copy.json")
    assert json.loads((tmp_path / "copy.json").read_text()) == json.loads(BENCHMARK.read_text())


def test_a_bom_and_crlf_do_not_matter(sample, tmp_path):
    (tmp_path / "b.json").write_bytes(b"\xef\xbb\xbf" + BENCHMARK.read_bytes().replace(b"\n", b"\r\n"))
    assert read_benchmark(tmp_path / "b.json") == sample


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: "", "is empty"),
        (lambda text: text[:500], "cut short"),
        (lambda text: '{"schema": 1, "results": []}', "not a benchmark file"),
        (lambda text: text.replace('"schema": 1', '"schema": 2'), "schema 2.*upgrade"),
        (lambda text: text.replace('"wrong"', '"fine"'), r"comparisons\[1\].timings\[1\].status is 'fine'"),
        (lambda text: text.replace('"rows": 68', '"rows": -1'), "rows or bytes is -1"),
        (lambda text: text.replace('"seconds": []', '"seconds": [0]'), "positive, finite"),
        (lambda text: text.replace('"seconds": []', '"seconds": [NaN]'), "positive, finite"),
    ],
)
def test_a_bad_file_gets_its_cause(tmp_path, change, message):
    (tmp_path / "b.json").write_text(change(BENCHMARK.read_text()))
    with pytest.raises(FileError, match=message):
        read_benchmark(tmp_path / "b.json")


def test_the_size_limit(monkeypatch):
    monkeypatch.setattr(module, "SIZE_LIMIT", 100)
    with pytest.raises(FileError, match="larger than the limit"):
        read_benchmark(BENCHMARK)


def test_a_baseline_with_several_forms_is_its_fastest_that_is_right():
    (comparison,) = with_timings(
        Timing("peer", "slow", "correct", seconds=[3.0]),
        Timing("peer", "quick", "correct", seconds=[2.0]),
        Timing("peer", "broken", "wrong", seconds=[1.0]),
    ).comparisons
    assert comparison.baseline("peer").form == "quick"
    assert comparison.ratio(comparison.timings[2], "peer/slow") == 1 / 3
    assert comparison.ratio(comparison.timings[2], "absent") is None
