from dataclasses import replace

import pytest

from lodcheck import conformance, reference
from lodcheck.reports import Run, load_run
from lodcheck.reports.model.run import BackendInfo, KnownUse
from tests.reports.made_up import command, finding, result, saved


def shard(part, op, *findings, version="1", **settings):
    return Run([result(*findings, op=op)], [BackendInfo("mine", {"v": version})], shard=part, **settings)


@pytest.fixture
def merge(tmp_path):
    def merge(*runs, flags=("--json", tmp_path / "merged.json")):
        return command("report", *(saved(run, tmp_path / f"{n}.json") for n, run in enumerate(runs)), *flags)

    return merge


def test_real_shards_merge_into_the_unsplit_run(merge, tmp_path):
    selection = {"ops": ["relu", "tanh"], "dtypes": ["float32", "float64"], "checks": ["purity", "layout"]}
    whole, *parts = (
        conformance.run(reference, **selection, profile="quick", shard=part, cases_dir=None)
        for part in (None, "3/3", "1/3", "2/3")
    )
    assert merge(*parts).exit_code == 0

    def untimed(run):
        return replace(run, seconds=0, created="", results=[replace(each, seconds=0) for each in run.results])

    assert all(0 < len(part.results) < len(whole.results) for part in parts)
    assert untimed(load_run(tmp_path / "merged.json")) == untimed(whole)


def test_a_missing_shard_is_named_and_never_passes(merge, tmp_path):
    merged = merge(shard("1/4", "lstm"), shard("3/4", "gru"))
    assert merged.exit_code == 3
    assert "Missing shards: 2/4 and 4/4." in merged.output
    assert "conforms" not in merged.output
    again = command("report", tmp_path / "merged.json")
    assert (again.exit_code, "INCOMPLETE" in again.output) == (3, True)


def test_a_failure_counts_even_if_shards_are_missing(merge):
    assert merge(shard("1/2", "lstm", finding())).exit_code == 1


def test_an_interrupted_shard_is_named(merge):
    merged = merge(shard("1/2", "lstm"), shard("2/2", "gru", complete=False))
    assert (merged.exit_code, "Shard 2/2 (1.json) was interrupted." in merged.output) == (3, True)


@pytest.mark.parametrize(
    ("runs", "message"),
    [
        ([shard("1/2", "lstm"), shard("1/2", "lstm")], "shard 1/2 is repeated: it is in 0.json and 1.json"),
        ([shard("1/2", "lstm"), shard("2/2", "lstm")], "not shards of one run"),
        ([shard("1/2", "lstm"), shard("2/2", "gru", seed=1)], "these files hold 2"),
        ([shard("1/2", "lstm"), shard("2/3", "gru")], "these files hold 2"),
    ],
)
def test_what_is_not_one_run_is_refused(merge, runs, message, tmp_path):
    merged = merge(*runs)
    assert (merged.exit_code, message in merged.stderr) == (2, True)
    assert not (tmp_path / "merged.json").exists()


def test_the_shards_of_two_versions_stand_side_by_side(merge):
    runs = [shard(part, op, version=v) for part, op in (("1/2", "lstm"), ("2/2", "gru")) for v in "12"]
    merged = merge(*runs, flags=())
    assert merged.exit_code == 0
    assert all(f"mine ({v}) conforms in what was judged (200 cases" in merged.output for v in "12")


def test_differing_machines_are_all_kept(merge, tmp_path):
    merged = merge(shard("1/2", "lstm"), shard("2/2", "gru", version="2"))
    assert "The shards differ" in merged.output
    assert load_run(tmp_path / "merged.json").backends[0].info == {"v": "1 / 2"}


def test_an_entry_is_stale_only_if_it_fails_in_no_shard(merge):
    first, second = shard("1/2", "lstm"), shard("2/2", "gru")
    first.results[0].known_uses = [KnownUse(1, "old", cases=5)]
    assert "Stale: known failure 1" in merge(first, second).output
    assert "Stale" not in merge(first).output
    second.results[0].known_uses = [KnownUse(1, "old", cases=5, failures=1)]
    assert "Stale" not in merge(first, second).output
