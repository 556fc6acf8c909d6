"""The documented definition, through every way in."""

import ast
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner
from hypothesis import given, settings

from lodcheck.backends import load
from lodcheck.conformance import UsageError, assert_conforms, make_case, run, strategies
from lodcheck.conformance.cases.files import decode_case, flattened
from lodcheck.conformance.cli import lodcheck
from lodcheck.conformance.exchange.manifest import load_manifest
from lodcheck.conformance.operators import registry
from lodcheck.reference import LoDTensor
from lodcheck.reports import load_run

pytest_plugins = ["pytester"]

ROOT = Path(__file__).parents[4]
EXAMPLE = ROOT / "examples" / "linear_scan"
NARROW = ("--define", "scan.py", "--profile", "quick", "--dtype", "float32")
# Past the first 16 columns, the state is dropped before the fourth step.
FAULT = (
    "        before[rows] = h[running]\n",
    "        h[running, 16:] *= (rows - x.offsets[running] != 3)[:, None]\n        before[rows] = h[running]\n",
)
linear_scan = load(f"{EXAMPLE / 'scan.py'}:linear_scan")


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    (tmp_path / "wrong.py").write_text((EXAMPLE / "my_kernels.py").read_text().replace(*FAULT))
    monkeypatch.chdir(tmp_path)


def command(*words):
    result = CliRunner().invoke(lodcheck, list(map(str, words)), catch_exceptions=False)
    return result.exit_code, " ".join(result.output.split())


def test_the_manual_shows_the_definition_as_it_is():
    definition = ast.dump(ast.parse((EXAMPLE / "scan.py").read_text()))
    shown = (ROOT / "docs/guides/defining.md").read_text().partition("```python\n")[2].partition("```")[0]
    assert ast.dump(ast.parse(shown)) == definition


def test_the_right_kernel_passes_all_seven_checks_on_two_jobs():
    status, output = command("run", "my_kernels.py", *NARROW, "--jobs", 2, "--html", "report.html")
    results = [r for r in load_run("lodcheck-results/result.json").results if r.op == "linear_scan"]
    assert status == 0, output
    assert [result.status for result in results] == ["pass"] * 7
    assert "linear_scan" in Path("report.html").read_text()


def test_the_wrong_kernel_is_explained_replayed_and_known():
    arguments = ("run", "wrong.py", *NARROW, "--check", "output", "--jobs", 1)
    status, output = command(*arguments, "--write-known-failures", "known.toml")
    (finding,) = [f for result in load_run("lodcheck-results/result.json").results for f in result.findings]
    assert status == 1
    assert {(c.feature, c.min) for c in finding.conditions} == {("D", 17), ("max_length", 4)}
    assert "D is at least 17" in output

    assert command(*finding.replay.split()[1:])[0] == 1
    assert command("replay", finding.case_file, "my_kernels.py", "--define", "scan.py")[0] == 0
    status, output = command("replay", finding.case_file, "wrong.py")
    assert status == 2 and "--define FILE" in output
    with pytest.raises(AssertionError, match="hidden at sequence"):
        exec(finding.reproducer, {})
    assert command(*arguments, "--known-failures", "known.toml", "--seed", 1)[0] == 0


def test_python_takes_the_definition_itself():
    narrow = {"profile": "quick", "dtypes": "float64", "checks": "gradient", "cases_dir": None}
    assert run("my_kernels.py", ops=linear_scan, **narrow).exit_status == 0
    with pytest.raises(AssertionError, match="sequence 1, step 3"):
        assert_conforms(load("wrong.py"), make_case(linear_scan, "float32", [2, 5], D=20))


def test_pytest_finds_the_definition_from_the_test_file(pytester):
    shutil.copytree(EXAMPLE, pytester.path / "suite")
    (pytester.path / "suite" / "wrong.py").write_text((EXAMPLE / "my_kernels.py").read_text().replace(*FAULT))
    (pytester.path / "suite" / "test_scan.py").write_text(
        "from lodcheck.conformance import conformance_tests\n"
        "narrow = dict(define='scan.py', ops='linear_scan', dtypes='float32', checks='output', profile='quick')\n"
        "test_right = conformance_tests('my_kernels.py', **narrow)\n"
        "test_wrong = conformance_tests('wrong.py', **narrow)\n"
    )
    pytester.inline_run("suite", "-p", "no:xdist").assertoutcome(passed=3, failed=1)


@pytest.mark.parametrize(("kernel", "status"), [("my_kernels.py", 0), ("wrong.py", 1)])
def test_export_and_verify(kernel, status):
    code, output = command("export", "out", *NARROW, "--check", "output", "--check", "gradient")
    assert code == 0 and "lodcheck verify out --define scan.py" in output
    operators, vjp = registry.load_registry("scan.py"), load(kernel).linear_scan_vjp
    for entry in load_manifest(Path("out")).entries:
        case = decode_case(Path("out", entry.case_file).read_bytes(), entry.case_file, operators).case
        (hidden, last), pullback = vjp(**case.arguments)
        tensors = flattened("output", {"hidden": hidden, "last_hidden": last})
        tensors |= flattened("gradient", pullback(case.grads))
        wanted = {name: tensors[name] for name in entry.wanted}
        safetensors.numpy.save_file(wanted, Path("out", entry.result_file), {"token": entry.token})
    assert command("verify", "out", "--define", "scan.py")[0] == status
    code, output = command("verify", "out")
    assert code == 2 and "--define FILE" in output


@settings(max_examples=15)
@given(strategies.cases(linear_scan, "float32", D=[3, 17]))
def test_a_strategy_gives_cases_that_carry_their_definition(case):
    log_decay = case.inputs["log_decay"].data
    assert ((log_decay >= -8) & (log_decay <= 0)).all()
    assert_conforms(load(str(EXAMPLE / "my_kernels.py")), case)


def test_the_definition_is_the_batched_reference():
    x = LoDTensor.from_lengths(np.array([[1], [2], [3]], np.float32), [[2, 0, 1]])
    halving = x.with_data(np.full((3, 1), np.log(0.5), np.float32))
    hidden, last = linear_scan(x, halving, [2.0], h0=[[4.0], [7.0], [0.0]])
    assert hidden.data.dtype == np.float32 and hidden.lengths.tolist() == [2, 0, 1]
    np.testing.assert_allclose(hidden.data[:, 0], [4, 6, 6], rtol=1e-6)
    np.testing.assert_allclose(last[:, 0], [6, 7, 6], rtol=1e-6)

    gradients = linear_scan.grad({"last_hidden": np.ones((3, 1), np.float32)}, x, halving, [2.0])
    assert list(gradients) == ["x", "log_decay", "gain"]
    np.testing.assert_allclose(gradients["x"][:, 0], [1, 2, 2], rtol=1e-6)
    np.testing.assert_allclose(gradients["gain"], [0.5 + 2 + 3], rtol=1e-6)

    with pytest.raises(ValueError, match="log_decay has other lengths than x"):
        linear_scan(x, LoDTensor.from_lengths(halving.data, [[1, 1, 1]]), [2.0])
    with pytest.raises(ValueError, match=r"h0 has shape \(1, 1\); expected \(3, 1\): N x D"):
        linear_scan(x, halving, [2.0], h0=[[0.0]])


def test_a_definition_cannot_stand_for_its_own_kernel():
    status, output = command("run", "scan.py", *NARROW, "--jobs", 1)
    assert status == 2 and "the definition itself" in output


def test_an_installed_package_brings_its_operators(monkeypatch):
    Path("installed_scan.py").write_text(Path("scan.py").read_text())
    Path("scans-1.dist-info").mkdir()
    Path("scans-1.dist-info/METADATA").write_text("Name: scans\nVersion: 1\n")
    Path("scans-1.dist-info/entry_points.txt").write_text("[lodcheck.operators]\nscans = installed_scan\n")
    with pytest.raises(UsageError, match="unknown operator"):
        make_case("linear_scan", "float32", [2])
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(registry, "_installed", registry._installed.__wrapped__)
    assert_conforms(load("my_kernels.py"), make_case("linear_scan", "float32", [2]))
