"""Files of every format, as each release wrote them about files/kernel.py. Never edit or rewrite them."""

import json
import shutil
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import pytest
from click.testing import CliRunner

from lodcheck.conformance.cli import lodcheck
from lodcheck.reports import load_run, save_run
from lodcheck.reports.benchmark import read_benchmark

FILES = Path(__file__).with_name("files")
SELECTION = "--op sequence_pool --op tanh --dtype float32 --check output --check gradient --profile quick"


@pytest.fixture(autouse=True, params=["0e60976", "31979ce"])
def in_a_copy(request, tmp_path, monkeypatch):
    shutil.copytree(FILES / request.param, tmp_path, dirs_exist_ok=True)
    shutil.copy(FILES / "kernel.py", tmp_path)
    for archive in tmp_path.glob("*.tar.gz"):
        shutil.unpack_archive(archive, tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def command(line):
    result = CliRunner().invoke(lodcheck, line.split(), catch_exceptions=False)
    return result.exit_code, " ".join(result.output.split())


def is_within(stored, opened):
    """A later release may add fields."""
    if isinstance(stored, dict):
        return all(key in opened and is_within(value, opened[key]) for key, value in stored.items())
    if isinstance(stored, list):
        return len(stored) == len(opened) and all(map(is_within, stored, opened))
    return stored == opened or stored == str(opened)  # "nan"


def stored(name):
    document = json.loads(Path(name).read_text())
    return {key: value for key, value in document.items() if key not in ("schema", "kind")}


def test_a_result_file_opens_whole_and_reads_as_it_did():
    run = load_run("result.json")
    assert is_within(stored("result.json"), asdict(run))
    save_run(run, "again.json")
    assert load_run("again.json") == run
    status, output = command("report result.json --html a.html --markdown a.md --junit a.xml")
    assert status == 1
    assert "pool_type is max" in output
    assert "D is 2, 4, 8" in output


def test_shards_merge_into_the_whole_run():
    assert command("report shard-1.json shard-2.json --json merged.json")[0] == 1
    merged, whole = load_run("merged.json"), load_run("result.json")
    assert merged.complete
    assert [(r.op, r.check, r.status) for r in merged.results] == [
        (r.op, r.check, r.status) for r in whole.results
    ]


def test_a_result_file_is_a_baseline():
    status, output = command(f"run kernel.py {SELECTION} --jobs 1 --baseline result.json")
    assert status == 0, output


def test_a_benchmark_file_opens_whole():
    assert is_within(stored("benchmark.json"), asdict(read_benchmark("benchmark.json")))
    status, output = command("report benchmark.json")
    assert status == 0 and "sequence_pool" in output


def test_cases_fail_where_they_failed_and_pass_on_the_reference():
    cases = sorted(Path("lodcheck-cases").iterdir())
    assert len(cases) == 2
    for case in cases:
        assert command(f"replay {case} kernel.py --in-process")[0] == 1
        assert command(f"replay {case} reference --in-process")[0] == 0


def test_known_failures_cover_their_faults():
    status, output = command(f"run kernel.py {SELECTION} --jobs 1 --known-failures known.toml")
    assert status == 0, output
    assert [r.status for r in load_run("lodcheck-results/result.json").results].count("known") == 2


def test_every_case_of_each_export_is_verified():
    for folder in {Path("export"), *(each.parent for each in Path().glob("*/manifest.txt"))}:
        if "onnx" in folder.name and not find_spec("onnx"):
            continue
        status, output = command(f"verify {folder}")
        assert status == 0, output
        results = load_run("lodcheck-results/result.json").results
        assert sum(r.cases + r.inconclusive for r in results) == (folder / "manifest.txt").read_text().count(
            "\ncase "
        )
