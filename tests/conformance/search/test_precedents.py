"""A fault that was found once is found on every later seed."""

from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from lodcheck.conformance import make_case
from lodcheck.conformance.cases.files import encode_case
from lodcheck.conformance.cli import lodcheck
from lodcheck.reports import load_run

RARE = """
from lodcheck import reference

def sequence_reverse(x):
    out = reference.sequence_reverse(x).data
    return out + (x.data.shape[-1] == 19 and x.data.ndim == 2 and len(x.data) > 0)
"""


def run(seed, *options):
    words = "run rare.py --op sequence_reverse --dtype float32 --check output --in-process --seed"
    done = CliRunner().invoke(lodcheck, [*words.split(), str(seed), *options], catch_exceptions=False)
    assert done.exit_code in (0, 1), done.output
    return load_run(options[-1] if "--json" in options else "lodcheck-results/result.json").results[0]


@pytest.fixture
def missing_seed(tmp_path, monkeypatch):
    """One that does not draw the fault."""
    monkeypatch.chdir(tmp_path)
    Path("rare.py").write_text(RARE)
    return next(seed for seed in range(50) if run(seed, "--json", f"{seed}/r.json").status == "pass")


@pytest.fixture
def found(missing_seed):
    options = "--write-known-failures", "known.toml", "--json"
    return next(f"f{s}/r.json" for s in range(50) if run(s, *options, f"f{s}/r.json").status == "fail")


def test_saved_cases_run_first_and_give_the_same_run_each_time(missing_seed, found):
    first, second = (run(missing_seed, "--json", found) for _ in range(2))
    assert first.status == "fail" and "D is 19" in first.findings[0].explanation
    assert (first.findings, first.cases) == (second.findings, second.cases)


def test_a_baseline_s_cases_run_first_without_its_folder(missing_seed, found):
    Path(found).rename("baseline.json")
    for case in Path(found).parent.glob("*/*"):
        case.unlink()
    assert run(missing_seed, "--baseline", "baseline.json").status == "fail"


def test_an_entry_s_example_keeps_it_from_going_stale(missing_seed, found):
    result = run(missing_seed, "--known-failures", "known.toml")
    assert result.status == "known" and result.known_uses[0].failures


def test_a_file_without_its_recipe_is_run_as_it_is_and_a_broken_one_is_passed_over(missing_seed):
    folder = Path("lodcheck-results/cases")
    folder.mkdir(parents=True)
    (folder / "sequence_reverse-float32-output-0.safetensors").write_text("cut short")
    assert run(missing_seed).status == "pass"

    Path("rare.py").write_text(RARE.partition("(x.data.shape")[0] + "(x.data == 77).any()")
    case = make_case("sequence_reverse", "float32", [2])
    case = case.with_inputs(x=case.first.with_data(np.full((2, 1), 77, "f4")))
    (folder / "sequence_reverse-float32-output-1.safetensors").write_bytes(encode_case(case, "output"))
    (finding,) = run(missing_seed).findings
    assert "x = [77, 77]" in finding.case and "replay(" in finding.reproducer and finding.recipe is None
