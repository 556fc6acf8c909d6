import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import pytest

# Imported here, as pytester forgets every module that an inner run imports, and numpy cannot load twice.
from lodcheck.conformance import UsageError, conformance_tests
from lodcheck.conformance.checks import Check
from lodcheck.conformance.execution.verdict import Inconclusive

pytest_plugins = "pytester"

TOY_PACKAGE = Path(__file__).parents[3] / "examples" / "toy_package"
RIGHT = """
import numpy as np
dtypes = ("float32",)
def relu(x):
    return np.maximum(x, 0)
"""
WRONG_AT_EIGHT = RIGHT.replace("(x, 0)", "(x, 0) + (x.ndim > 1 and x.shape[-1] % 8 == 0)")
KNOWN = '[[known]]\nreason = "the vector path"\nop = "relu"\nwhen.width = { multiple_of = 8 }\n'
ONLY_OUTPUT = "dtypes='float32', checks='output'"


@pytest.fixture
def project(pytester):
    """Writes a backend and its test file in a subfolder, and returns a function that runs pytest on them."""

    def write(backend, arguments=ONLY_OUTPUT, ops="relu"):
        test = f"""
            from lodcheck.conformance import conformance_tests
            test_kernels = conformance_tests("kernels.py", ops={ops!r}, profile="quick", {arguments})
        """
        pytester.makepyfile(**{"suite/kernels": backend, "suite/test_suite": test})
        return lambda *options: pytester.runpytest_inprocess("-p", "no:xdist", "--strict-markers", *options)

    return write


def test_ids_name_the_operator_dtype_and_check_without_loading_the_backend(project):
    run = project("raise SystemExit", "dtypes=['float32', 'float16'], checks=['output', 'numeric_gradient']")
    assert [line.partition("::")[2] for line in run("--collect-only", "-q").outlines if "::" in line] == [
        "test_kernels[is-checked]",
        "test_kernels[relu-float32-output]",
        "test_kernels[relu-float32-numeric_gradient]",
        "test_kernels[relu-float16-output]",
    ]


def test_what_was_not_judged_is_skipped_and_a_forward_only_pass_says_so(project, pytester):
    run = project(RIGHT, "checks=['output', 'gradient', 'extremes']", ops=["relu", "tanh"])
    result = run("-v", "-rs", "-k", "float32 or float64", "--junitxml=junit.xml")
    result.assert_outcomes(passed=2, skipped=10, deselected=13)
    result.stdout.fnmatch_lines(["*relu-float32-extremes] PASSED (forward only)*"])
    for reason in ("no backward pass was judged", "does not declare float64", "does not have this operator"):
        assert reason in result.stdout.str()
    tests = {
        each.get("name"): each for each in ElementTree.parse(pytester.path / "junit.xml").iter("testcase")
    }
    properties = tests["test_kernels[relu-float32-extremes]"].iter("property")
    assert {each.get("name"): each.get("value") for each in properties}["lodcheck_status"] == "forward only"
    assert tests["test_kernels[relu-float32-gradient]"].find("skipped") is not None


def test_strict_fails_what_would_be_skipped(project):
    result = project(RIGHT, "dtypes='float32', checks=['output', 'gradient']")("--lodcheck-strict")
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(["Strict run: no backward pass was judged"])


def test_strict_does_not_expect_an_operator_that_nobody_named(project):
    scan = TOY_PACKAGE.with_name("linear_scan") / "scan.py"
    run = project(RIGHT, f"{ONLY_OUTPUT}, strict=True, define={str(scan)!r}", ops=None)
    outcomes = run("-k", "(relu and not relu6 and not leaky) or linear_scan or tanh").parseoutcomes()
    assert [outcomes.get(each) for each in ("passed", "skipped", "failed")] == [1, 2, None]


def test_an_operator_that_is_named_and_missing_fails_and_its_misspelling_is_shown(project):
    result = project(f"{RIGHT}def lsmt(x): ...", ops=["relu", "lstm"])()
    result.assert_outcomes(passed=1, skipped=1, failed=1)
    result.stdout.fnmatch_lines(["NOT CHECKED on *, though asked for by name: op lstm."])
    result.stdout.fnmatch_lines(["*has lsmt, which was never used: did you mean 'lstm'?"])


def test_a_failure_shows_the_whole_finding_and_stops_under_x(project, pytester):
    run = project(WRONG_AT_EIGHT, "dtypes='float32', checks=['output', 'extremes'], seed=3")
    result = run("-x", "--lodcheck-profile=standard", "--lodcheck-seed=0")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(
        [
            "FAIL: relu forward, wrong values (major: *)",
            "*When:*D is a multiple of 8*",
            "*Replay: lodcheck replay *",
            "assert_conforms(*",
            "*(--lodcheck-profile=standard --lodcheck-seed=0)",
        ]
    )
    assert len(list(pytester.path.glob("lodcheck-results/cases/*.safetensors"))) == 1


def test_a_finding_that_is_milder_than_fail_on_is_an_xfail_and_is_listed(project):
    run = project(RIGHT.replace("maximum", "fmax"), "dtypes='float32', checks='extremes', fail_on='major'")
    result = run()
    result.assert_outcomes(passed=1, xfailed=1)
    result.stdout.fnmatch_lines(
        ["Too mild to fail *: relu forward, wrong values (edge: 0 for NaN) in float32 *"]
    )
    run("--lodcheck-fail-on=edge").assert_outcomes(passed=1, failed=1)
    assert run("--lodcheck-fail-on=grave").ret == pytest.ExitCode.USAGE_ERROR
    project(RIGHT.replace("0)", "1)"), f"{ONLY_OUTPUT}, fail_on='major'")().assert_outcomes(
        passed=1, failed=1
    )


def test_a_known_failure_is_an_xfail_and_the_option_replaces_the_file(project, pytester):
    run = project(WRONG_AT_EIGHT, f"{ONLY_OUTPUT}, known_failures='known.toml'")
    pytester.makefile(".toml", **{"suite/known": KNOWN, "other": KNOWN.replace("relu", "tanh")})
    options = "-rx", "-k", "output", "--lodcheck-profile=standard"
    result = run(*options)
    result.assert_outcomes(xfailed=1)
    assert result.ret == 0 and "the vector path" in result.stdout.str() and "Stale" not in result.stdout.str()
    run(*options, "--lodcheck-known-failures=other.toml").assert_outcomes(failed=1)


def test_an_entry_that_no_longer_fails_is_reported(project, pytester):
    pytester.makefile(".toml", known=KNOWN)
    result = project(RIGHT)("--lodcheck-known-failures=known.toml", "--lodcheck-profile=standard")
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["Stale: known failure 1 of *known.toml (the vector path) passed all *"])


@pytest.mark.parametrize("backend", ["", "def relu(x):\n    raise NotImplementedError('some day')"])
def test_a_backend_that_supports_nothing_is_not_green(project, backend):
    run = project(backend)
    result = run()
    result.assert_outcomes(failed=1, skipped=1)
    result.stdout.fnmatch_lines(["Nothing was checked: *kernels.py supports none of the selected*"])
    assert run("-k", "relu").ret == pytest.ExitCode.NO_TESTS_COLLECTED


def test_an_inconclusive_check_is_skipped(project, monkeypatch):
    monkeypatch.setattr(Check, "judge", lambda *_: Inconclusive("too near a kink"))
    result = project(RIGHT)("-rs", "-k", "relu", "--lodcheck-in-process")
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(["*inconclusive: too near a kink"])


def test_a_backend_that_does_not_import_fails_once(project):
    result = project("import no_such_library")()
    result.assert_outcomes(failed=1, skipped=1)
    result.stdout.fnmatch_lines(["*does not import*no_such_library*"])


@pytest.mark.parametrize("ending", ["os.abort()", "os.kill(PYTEST, signal.SIGINT); time.sleep(60)"])
def test_one_worker_serves_all_tests_and_is_closed_after_a_crash_or_ctrl_c(project, pytester, ending):
    log = pytester.path / "imports"
    project(
        f"{RIGHT}\nimport os, signal, time\nPYTEST = os.getppid()\n"
        f"with open({str(log)!r}, 'a') as log: print(os.getpid(), file=log)\n"
        f"def identity(x): {ending}",
        ops=["relu", "identity"],
    )
    ran = pytester.inline_run("-p", "no:xdist", "-k", "output", no_reraise_ctrlc=True)
    crashes = "abort" in ending
    ran.assertoutcome(passed=1, failed=int(crashes))
    assert ran.ret == (pytest.ExitCode.TESTS_FAILED if crashes else pytest.ExitCode.INTERRUPTED)
    (worker,) = map(int, log.read_text().split())
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)


@pytest.mark.parametrize(
    ("option", "message"),
    [("--lodcheck-profile=quik", "did you mean 'quick'"), ("--lodcheck-known-failures=no.toml", "no.toml")],
)
def test_a_bad_option_is_one_usage_error(project, option, message):
    result = project(RIGHT)(option)
    assert result.ret == pytest.ExitCode.USAGE_ERROR and message in result.stderr.str()


@pytest.mark.parametrize("arguments", [{"ops": "lsmt"}, {"profile": "fast"}, {"timeout": 0}])
def test_a_bad_argument_is_refused_at_once(arguments):
    with pytest.raises(UsageError):
        conformance_tests("numpy", **arguments)


def test_unused_it_imports_nothing_heavy_and_prints_nothing(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # other plug-ins may import what they like
    pytester.makepyfile("""
        import sys
        def test_modules():
            assert not {"numpy", "hypothesis"} & set(sys.modules)
            assert max(sys.modules, key=lambda name: (name.startswith("lodcheck"), name)).endswith("pytest_plugin")
            assert sum(name.startswith("lodcheck") for name in sys.modules) == 5
    """)
    result = pytester.runpytest_subprocess("-p", "lodcheck.conformance.pytest_plugin", "-q")
    result.assert_outcomes(passed=1)
    assert len([line for line in result.outlines if line]) == 2 and not result.errlines


def test_the_toy_package_registers_a_backend_and_runs_under_xdist(pytester, monkeypatch):
    if missing := [name for name in ("xdist", "pip", "setuptools") if not find_spec(name)]:
        pytest.skip(f"needs {', '.join(missing)}")
    source, site = shutil.copytree(TOY_PACKAGE, pytester.path / "toy"), pytester.path / "site"
    install = [
        "install",
        "--quiet",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--target",
        site,
        source,
    ]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(site), os.environ.get("PYTHONPATH", "")]))
    with (source / "tests" / "known-failures.toml").open("a") as known:
        known.write('[[known]]\nreason = "mended"\nop = "sequence_pool"\nwhen.pool_type = "sum"\n')
    result = pytester.runpytest_subprocess(source, "-n", "2", "-k", "output or purity or is-checked")
    assert result.ret == 0
    result.assert_outcomes(passed=2, xfailed=1, skipped=6)
    result.stdout.fnmatch_lines(["Stale: known failure 2 of * (mended) *"])
