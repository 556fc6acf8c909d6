"""Ordinary search finds the frameworks' real faults, each with its conditions."""

import importlib.util
import platform
import re
from pathlib import Path

import pytest

from lodcheck.conformance import run
from lodcheck.reports.model.causes import causes
from lodcheck.reports.model.conditions import describe
from tests.conformance.commands import lodcheck, write_backend

KNOWN = Path(__file__).parents[3] / "examples/known_failures"
pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="the faults are those of x86-64 builds"
)


def need(framework):
    # Looked up and not imported: the frameworks run in worker processes.
    if importlib.util.find_spec(framework) is None:
        pytest.skip(f"{framework} is not installed")


def found(backend, op, dtype, checks, cases_dir=None):
    need(backend)
    outcome = run(backend, ops=op, dtypes=dtype, checks=checks, jobs=1, cases_dir=cases_dir)
    assert outcome.exit_status == 1
    return {describe(cause.finding.conditions): cause.finding for cause in causes(outcome.results)}


@pytest.mark.slow
def test_paddles_three_lstm_gradient_faults_are_told_apart_beside_its_crash(tmp_path):
    findings = found("paddle", "lstm", "float32", "gradient", tmp_path)
    assert findings["when every sequence is empty"].symptom == "SIGFPE"
    for conditions in ("in float32 when D is a multiple of 8", "when cell has an upstream gradient"):
        finding = findings[conditions]
        assert (finding.kind, finding.phase) == ("fail", "backward")
        assert len(finding.lengths) <= 3 and sum(finding.lengths) <= 4
        assert lodcheck(tmp_path, "replay", finding.case_file, "paddle").returncode == 1
    # The third reads stale memory, so which of its cases fail varies from run to run.
    third = [each for each in findings.values() if each.features["has_h0"] and each.features["has_empty"]]
    assert third and (third[0].kind, third[0].phase) == ("fail", "backward")


@pytest.mark.slow
def test_paddles_clamped_sigmoid():
    findings = found("paddle", "lstm", "float64", "output")
    assert any("the largest input of a sigmoid is at least 13" in conditions for conditions in findings)


def test_paddles_pooling_is_blamed_only_for_its_crash_and_its_nan():
    findings = found("paddle", "sequence_pool", "float32", ["output", "gradient", "extremes"])
    crash = findings.pop("when there are fewer rows than sequences")
    assert (crash.kind, crash.severity) == ("crash", "major")
    assert [finding.severity for finding in findings.values()] == ["edge"]
    (conditions,) = findings
    assert conditions == "when a column starts with a number and holds a NaN and pool_type is max"


def test_paddles_sequence_softmax_overflows():
    assert all(
        "input" in conditions for conditions in found("paddle", "sequence_softmax", "float32", "extremes")
    )


def test_pytorchs_tied_maxima_and_16_bit_sums():
    (tie,) = found("torch", "sequence_pool", "float32", "gradient")
    assert "a maximum or minimum is tied" in tie
    assert all(
        "bfloat16" in conditions for conditions in found("torch", "sequence_pool", "bfloat16", "output")
    )


@pytest.mark.parametrize("op", ["lstm", "gru"])
def test_onnx_runtime_loses_a_nan(op):
    findings = found("onnxruntime", op, "float32", "extremes")
    assert any("nan" in conditions.lower() for conditions in findings)
    # Its softplus overflows too.
    assert all(re.search("nan|softplus", conditions.lower()) for conditions in findings)


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_onnx_runtimes_gelu_loses_digits_in_float64_alone_and_its_nan_is_another_finding(seed):
    need("onnxruntime")
    options = {"checks": ["output", "extremes"], "profile": "quick", "jobs": 1, "cases_dir": None}
    *edges, digits = causes(
        run("onnxruntime", ops="gelu", dtypes=["float64", "float16"], seed=seed, **options).results
    )
    assert {cause.severity for cause in edges} == {"edge"} and digits.severity == "precision"
    assert "in float64" in digits.finding.when and "float16" not in digits.finding.when


@pytest.mark.parametrize(
    "backend",
    [
        "onnxruntime",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("paddle", "torch", "openvino", "jax")),
    ],
)
def test_with_its_known_failures_a_framework_exits_0(backend):
    need(backend)
    outcome = run(backend, profile="quick", jobs=1, known_failures=KNOWN / f"{backend}.toml", cases_dir=None)
    assert [cause.finding.message for cause in causes(outcome.results) if cause.finding.known is None] == []
    assert outcome.exit_status == 0 and any(result.status == "known" for result in outcome.results)


@pytest.mark.parametrize(
    ("backend", "op", "argument", "check"),
    [
        ("paddle", "lstm", "is_reverse=False", "gradient"),
        ("torch", "sequence_pool", "pool_type='sum'", "gradient"),
        ("onnxruntime", "lstm", "is_reverse=False", "extremes"),
    ],
)
def test_a_new_fault_in_an_operator_with_known_failures_exits_1(tmp_path, backend, op, argument, check):
    need(backend)
    source = f"""
        import functools
        from lodcheck.backends import load

        class Spoilt:
            def __init__(self):
                self.real = load({backend!r})

            def __getattr__(self, name):
                member = getattr(self.real, name)
                if name.removesuffix('_grad').removesuffix('_vjp') != {op!r}:
                    return member
                return functools.wraps(member)(lambda *args, **kwargs: member(*args, **kwargs | dict({argument})))
    """
    options = {"ops": op, "dtypes": "float32", "checks": check, "profile": "quick", "cases_dir": None}
    outcome = run(
        write_backend(tmp_path, source) + ":Spoilt", known_failures=KNOWN / f"{backend}.toml", **options
    )
    assert outcome.exit_status == 1 and outcome.results[0].status == "fail"
