"""A finding's severity and identity, on faults whose gravity is plain."""

import json
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest

from lodcheck import reference
from lodcheck.conformance import UsageError, make_case, run
from lodcheck.conformance.explain.severity import is_ordinary
from lodcheck.reference.lod_tensor import like, rows_of
from lodcheck.reports.model.causes import causes
from lodcheck.reports.model.run import Worst
from tests.conformance.commands import here, quick_run

PLAIN = {"rank": [2], "lod_depth": [0]}


def found(op, checks="output", dtypes="float32", limits=PLAIN, profile="quick", seed=0, **functions):
    backend = SimpleNamespace(dtypes=("float32", "float64", "bfloat16"), supports={op: limits}, **functions)
    options = {"dtypes": dtypes, "checks": checks, "profile": profile, "seed": seed, "cases_dir": None}
    return causes(run(backend, ops=op, **options).results)


def clamped_sigmoid(x):
    return reference.sigmoid(np.clip(x, -13, 13))


@pytest.mark.parametrize(
    ("kernel", "options", "rating"),
    [
        ({"tanh": lambda x: np.tanh(x) * 1.01}, {}, "major: 1% too large"),
        ({"tanh": lambda x: np.tanh(x) * 1.0001}, {}, "precision: off in digit"),
        (
            {"tanh": lambda x: (np.tanh(x.astype("f8")) * 0.95).astype(x.dtype)},
            {"dtypes": "bfloat16"},
            "major",
        ),
        ({"tanh": lambda x: np.nan_to_num(np.tanh(x))}, {"checks": "extremes"}, "edge: 0 for NaN"),
        ({"tanh": lambda x: np.tanh(x) / 2}, {"checks": "extremes"}, "major"),
        ({"tanh": lambda x: np.tanh(x, out=x).copy()}, {"checks": "purity"}, "major"),
        ({"tanh": lambda x: np.tanh(x).astype("f8")}, {}, "major"),
        (
            {"sigmoid": clamped_sigmoid},
            {"dtypes": "float64", "checks": ["output", "extremes"]},
            "precision: off",
        ),
    ],
)
def test_severity_is_measured(kernel, options, rating):
    gravest = found(*kernel, **options, **kernel)[0].gravest
    assert gravest.rating.startswith(rating)


@pytest.mark.parametrize(("crashes", "severity"), [(all, "edge"), (any, "major")])
def test_a_batch_may_have_empty_sequences_but_one_without_rows_is_an_edge(crashes, severity):
    def sequence_reverse(x):
        assert not crashes(x.lengths == 0)
        return reference.sequence_reverse(x)

    (cause,) = found("sequence_reverse", limits={}, sequence_reverse=sequence_reverse)
    assert (cause.finding.kind, cause.severity) == ("crash", severity)


def test_finite_differences_are_rated_by_the_gradient_itself():
    def severity(factor):
        def tanh_grad(grads, x):
            return {"x": reference.tanh_grad(grads, x)["x"] * factor}

        return found("tanh", "numeric_gradient", "float64", tanh=reference.tanh, tanh_grad=tanh_grad)[
            0
        ].severity

    assert [severity(1.0001), severity(2)] == ["precision", "major"]


def test_products_that_are_rounded_to_16_bits_before_their_sum_cost_only_precision():
    def multiply_grad(grads, x, y):
        products = (grads["out"] * x).astype("f8")
        return reference.multiply_grad(grads, x, y) | {"y": products.sum(0).reshape(y.shape).astype(y.dtype)}

    kernel = {"multiply": reference.multiply, "multiply_grad": multiply_grad}
    faults = found("multiply", ["gradient", "scale"], "bfloat16", PLAIN | {"y_is_one_row": [True]}, **kernel)
    assert {cause.severity for cause in faults} == {"precision"}


def test_a_steady_error_in_values_that_have_vanished_is_slight():
    def sigmoid(x):
        return reference.sigmoid(x) * np.where(x < -15, 2, 1)

    assert {cause.severity for cause in found("sigmoid", dtypes="float64", sigmoid=sigmoid)} == {"precision"}


def test_a_slight_fault_is_not_major_where_it_overlaps_a_gross_one():
    def sigmoid(x):
        return clamped_sigmoid(x) * (0.5 if x.shape[-1] % 8 == 0 else 1)

    faults = found("sigmoid", dtypes="float64", profile="standard", sigmoid=sigmoid)
    gross = [cause for cause in faults if cause.severity == "major"]
    assert ["multiple of 8" in cause.finding.when for cause in gross] == [True] and len(faults) > 1


def test_a_gross_error_inside_a_slight_faults_conditions_is_never_passed_as_slight():
    def tanh(x):
        return np.tanh(x) * (0.5 if x.shape[-1] > 200 else 1.0001)

    faults = found("tanh", limits=PLAIN | {"width": [1, 2, 3, 256]}, tanh=tanh)
    assert faults[0].severity == "major"


@pytest.mark.parametrize("seed", [0, 1])
def test_two_bands_of_widths_are_two_findings_with_their_own_conditions(seed):
    def softmax(x):
        out = reference.softmax(x)
        width = rows_of(out).shape[-1]
        return like(out, rows_of(out) * (0.5 if 17 <= width <= 32 or 513 <= width <= 1024 else 1))

    faults = found("softmax", ["output", "scale"], profile="standard", seed=seed, softmax=softmax)
    assert [(cause.severity, cause.finding.when) for cause in faults] == [
        ("major", "fails when D is at least 17 and D is at most 32"),
        ("major", "fails when D is at least 513 and D is at most 1024"),
    ]


@pytest.mark.parametrize(("forward", "count"), [(0.5, 1), (1.0001, 2)])
def test_wrong_gradients_belong_to_a_wrong_forward_pass_only_if_it_can_account_for_them(forward, count):
    def tanh_grad(grads, x):
        return {"x": reference.tanh_grad(grads, x)["x"] / 2}

    kernel = {"tanh": lambda x: np.tanh(x) * forward, "tanh_grad": tanh_grad}
    assert len(found("tanh", ["output", "gradient"], **kernel)) == count


def test_a_fault_has_the_same_identity_on_another_seed_and_in_another_dtype():
    def tanh(x):
        return np.tanh(x) * (0.5 if x.shape[-1] % 8 == 0 else 1)

    (one,), (other,) = found("tanh", tanh=tanh), found("tanh", dtypes="float64", seed=1, tanh=tanh)
    assert one.finding.fault == other.finding.fault != ""


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        *(("float32", value, True) for value in (0, 1e-6, 900)),
        *(("float32", value, False) for value in (np.nan, -np.inf, 1e12, 1e-39)),
        ("float16", 1e-6, True),  # one denormal among many
        ("float16", 40000, False),
    ],
)
def test_ordinary_values(dtype, value, expected):
    case = make_case("tanh", dtype, [50], width=8)
    rows_of(case.first)[3, 3] = value
    assert is_ordinary(case) == expected


@pytest.mark.parametrize(
    ("expected", "actual", "words"),
    [
        (2, 2.1, "5% too large"),
        (-1, -1 + 3e-7, "off in digit 7"),
        (1000, 256, "256 for 1000"),
        (0, np.nan, "NaN for 0"),
    ],
)
def test_the_size_of_an_error_in_words(expected, actual, words):
    assert Worst("out", expected, actual).size == words


MILD = """
supports = {op: {"rank": [2], "lod_depth": [0]} for op in ("tanh", "relu", "identity")}
def tanh(x): return np.tanh(x) * FACTOR
def relu(x): return np.fmax(x, 0)
def identity(x): return x.copy()
"""
SELECTION = "--op tanh --op relu --op identity --check output --check extremes"


@pytest.mark.usefixtures("scratch")
def test_fail_on_relaxes_the_exit_status_and_hides_nothing():
    options = f"{SELECTION} --fail-on major --json r.json --junit j.xml --markdown m.md"
    status, output = quick_run(MILD.replace("FACTOR", "1.0001"), options)
    assert status == 0 and "does not conform: 1 edge, 1 precision" in output
    assert "[1] FAIL: relu forward, wrong values (edge: 0 for NaN)" in output and "[2] FAIL: tanh" in output
    assert "Only major findings fail this run." in output and "(edge: 0 for NaN)" in Path("m.md").read_text()
    suite = ElementTree.parse("j.xml").find("testsuite")
    assert (suite.get("failures"), suite.get("skipped")) == ("0", "3")
    assert json.loads(Path("r.json").read_text())["fail_on"] == "major"
    assert [here(f"report r.json {flag}")[0] for flag in ("", "--fail-on edge", "--fail-on precision")] == [
        0,
        1,
        1,
    ]
    status, output = quick_run(
        MILD.replace("FACTOR", "2"), "--op tanh --check output --fail-on major --baseline r.json"
    )
    assert status == 1 and "was precision, and is now major" in output


def test_an_unknown_severity_is_refused_before_any_work():
    with pytest.raises(UsageError, match="unknown severity 'mayor'"):
        run("no such backend", fail_on="mayor")
