"""`lodcheck run`, `replay` and `backends`, end to end."""

import shlex

import pytest

from tests.conformance.commands import lodcheck, results, sum_pool, write_backend

QUICK_POOL = ["--profile", "quick", "--op", "sequence_pool", "--dtype", "float32", "--jobs", "1"]


def test_numpy_conforms_in_everything(tmp_path):
    done = lodcheck(tmp_path, "run", "numpy", "--profile", "quick", "--strict")
    assert done.returncode == 0, done.stdout
    document = results(tmp_path)
    assert document["schema"] == 2 and document["complete"]
    assert {result["status"] for result in document["results"]} == {"pass"}
    assert len({result["dtype"] for result in document["results"]}) == 4
    assert len({result["check"] for result in document["results"]}) == 7


def test_one_forward_function_is_enough(tmp_path):
    done = lodcheck(tmp_path, "run", sum_pool(tmp_path), "--profile", "quick")
    assert done.returncode == 0, done.stdout
    by_check = {r["check"]: r for r in results(tmp_path)["results"] if r["op"] == "sequence_pool"}
    assert by_check["output"]["status"] == "pass" and by_check["output"]["cases"] >= 40
    assert by_check["output"]["declined"] > 0
    assert by_check["gradient"]["status"] == "unsupported"
    assert by_check["numeric_gradient"]["forward_only"]
    assert "forward only" in done.stdout and "only sum so far" in done.stdout


def test_strict_counts_declined_cases(tmp_path):
    assert (
        lodcheck(tmp_path, "run", sum_pool(tmp_path), *QUICK_POOL, "--check", "output", "--strict").returncode
        == 1
    )


@pytest.mark.parametrize("source", ["", "def relu(x):\n    raise NotImplementedError"])
def test_a_backend_that_supports_nothing_exits_3(tmp_path, source):
    done = lodcheck(tmp_path, "run", write_backend(tmp_path, source), "--profile", "quick", "--jobs", "1")
    assert done.returncode == 3
    assert "was not checked" in done.stdout


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        ("def relu(x:\n", [], "SyntaxError"),
        (
            "import not_installed_anywhere",
            [],
            "No module named 'not_installed_anywhere' (kernels.py, line 1)",
        ),
        ("import os; os.abort()", [], "died on import: SIGABRT"),
        ("def lstm(x, weight, h_0=None): ...", [], "'h_0', which lstm does not have; did you mean 'h0'?"),
        ("", ["numpyy"], "did you mean 'numpy'?"),
        ("", ["missing.py"], "missing.py does not exist"),
        ("", ["--op", "ltsm"], "unknown operator 'ltsm'; did you mean 'lstm'?"),
        ("", ["--dtype", "float33"], "unknown dtype 'float33'"),
        ("", ["--shard", "3/2"], "expected I/N"),
        ("", ["--json", "."], "it is a folder"),
    ],
)
def test_wrong_usage_exits_2_with_one_message(tmp_path, source, arguments, message):
    done = lodcheck(tmp_path, "run", write_backend(tmp_path, source), *arguments, "--jobs", "1")
    assert done.returncode == 2
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1 and not done.stdout


def test_a_failure_is_located_saved_replayed_and_reproduced(tmp_path):
    backend = sum_pool(
        tmp_path, result="out + (x.lengths == 3).reshape(-1, *[1] * (out.ndim - 1)).astype(out.dtype)"
    )
    done = lodcheck(tmp_path, "run", backend, *QUICK_POOL, "--check", "output")
    assert done.returncode == 1
    finding = results(tmp_path)["results"][0]["findings"][0]
    assert finding["lengths"] == [3]
    assert "out at sequence 0, unit 0: expected" in done.stdout and "times the" in done.stdout
    assert finding["mismatch"]["error"] == pytest.approx(1, abs=1e-5)

    assert finding["replay"] in done.stdout
    assert lodcheck(tmp_path, *shlex.split(finding["replay"])[1:]).returncode == 1
    assert lodcheck(tmp_path, "replay", finding["case_file"], "numpy", "--in-process").returncode == 0
    assert (
        lodcheck(tmp_path, "replay", finding["case_file"], write_backend(tmp_path, "", "none.py")).returncode
        == 3
    )
    with pytest.raises(AssertionError, match="out at sequence 0"):
        exec(finding["reproducer"], {})


def test_backends_lists_what_is_missing_and_why(tmp_path):
    done = lodcheck(tmp_path, "backends")
    rows = {line.split()[0]: line.split()[1] for line in done.stdout.splitlines()[2:] if line[:1].strip()}
    assert done.returncode == 0
    assert rows["numpy"] == rows["reference"] == "available"
    assert {"paddle", "torch", "onnxruntime", "cupy", "cupy-emulated"} <= rows.keys()
