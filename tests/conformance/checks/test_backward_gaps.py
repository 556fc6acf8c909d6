"""A backward pass that was not judged is counted and shown."""

from types import SimpleNamespace

import numpy as np
import pytest

from lodcheck import reference
from lodcheck.conformance import NotJudged, assert_conforms, make_case, run
from lodcheck.reports.compare.baseline import compare
from lodcheck.reports.render.markdown import render_markdown
from lodcheck.reports.render.page import render_html
from lodcheck.reports.render.terminal import render_run
from tests.conformance.commands import write_backend
from tests.reports.made_up import report_of


def check(op, checks, strict=False, **members):
    selection = {"ops": op, "dtypes": "float32", "checks": checks, "profile": "quick"}
    return run(SimpleNamespace(**members), **selection, strict=strict, cases_dir=None)


def pool_up_to(rows):
    def sequence_pool_grad(grads, x, **rest):
        if len(x.data) > rows:
            raise NotImplementedError("too many rows")
        return reference.sequence_pool_grad(grads, x, **rest)

    return {"sequence_pool": reference.sequence_pool, "sequence_pool_grad": sequence_pool_grad}


def declining(*arguments, **keywords):
    raise NotImplementedError("some day")


def tanh_with(outputs=1, gradient=1):
    def tanh_vjp(x):
        out = reference.tanh(x)
        rows = out.data if isinstance(out, reference.LoDTensor) else out
        return rows * outputs, lambda grads: {"x": reference.tanh_grad(grads, x)["x"] * gradient}

    return tanh_vjp


@pytest.mark.parametrize(("name", "rows"), [("scale", 1000), ("extremes", 8), ("purity", 8), ("layout", 8)])
def test_a_declined_backward_pass_is_counted_and_fails_a_strict_run(name, rows):
    outcome = check("sequence_pool", name, strict=True, **pool_up_to(rows))
    (result,) = outcome.results
    assert result.reasons["backward pass: too many rows"] == result.declined > 0
    assert outcome.exit_status == 1 and "too many rows" in render_run(outcome)


def test_nor_does_one_case_pass_on_its_forward_pass_alone():
    case = make_case("sequence_pool", "float32", [9], upstream="out")
    with pytest.raises(NotJudged, match="backward pass: too many rows"):
        assert_conforms(SimpleNamespace(**pool_up_to(8)), case, checks="extremes")


def test_a_parameter_that_only_the_backward_pass_lacks_is_a_limit_and_a_loss():
    def gru(x, weight, is_reverse=False):
        return reference.gru(x, weight, is_reverse=is_reverse)

    def gru_grad(grads, x, weight):
        return reference.gru_grad(grads, x, weight)

    outcome = check("gru", ["gradient", "purity"], gru=gru, gru_grad=gru_grad)
    assert outcome.backends[0].backward_supports == {"gru": {"is_reverse": [False]}}
    assert not any(result.declined for result in outcome.results)
    for text in (render_run(outcome), render_markdown(report_of(outcome)), render_html(report_of(outcome))):
        assert "in the backward pass, is_reverse is False" in " ".join(text.split())
    before = check("gru", "gradient", gru=gru, gru_grad=reference.gru_grad)
    changes = compare(report_of(before).columns, report_of(outcome).columns).regressions
    assert [change.detail for change in changes] == ["its backward pass now needs that is_reverse is False"]


@pytest.mark.parametrize(
    ("reaction", "symptoms"), [("ctypes.string_at(0)", ["SIGSEGV"]), ("raise KeyError('last_cell')", [])]
)
def test_to_die_of_an_upstream_gradient_is_not_to_decline_it(tmp_path, reaction, symptoms):
    source = f"""
        import ctypes
        from lodcheck import reference
        supports = {{"lstm": {{"width": [1], "lod_depth": [1]}}}}
        def lstm_vjp(x, weight):
            def pullback(grads):
                if "last_cell" in grads:
                    {reaction}
                return reference.lstm_grad(grads, x, weight)
            return reference.lstm(x, weight), pullback
    """
    selection = {"ops": "lstm", "dtypes": "float32", "checks": "gradient", "profile": "quick"}
    (result,) = run(write_backend(tmp_path, source), **selection, cases_dir=None).results
    assert [finding.symptom for finding in result.findings] == symptoms


@pytest.mark.parametrize("name", ["gradient", "numeric_gradient"])
@pytest.mark.parametrize(
    ("op", "members"),
    [
        (
            "fc",
            {
                "fc": lambda x, weight: reference.fc(x, weight),
                "fc_grad": lambda grads, x, weight: {"bias": weight},
            },
        ),
        (
            "embedding",
            {"embedding": reference.embedding, "embedding_grad": lambda *_, **__: {"ids": np.ones(1)}},
        ),
    ],
)
def test_a_gradient_of_nothing_that_has_one_is_not_judged(op, members, name):
    outcome = check(op, name, **members)
    assert (outcome.results[0].cases, outcome.results[0].status, outcome.exit_status) == (0, "unsupported", 3)


@pytest.mark.parametrize("name", ["gradient", "extremes"])
def test_a_route_that_declines_hides_no_other(name):
    members = {"tanh": reference.tanh, "tanh_grad": declining}
    assert check("tanh", name, **members, tanh_vjp=tanh_with(gradient=2)).exit_status == 1
    (result,) = check("tanh", name, **members, tanh_vjp=tanh_with()).results
    assert result.status == "pass" and result.declined and not result.forward_only


def test_extremes_judges_both_routes():
    wrong = lambda grads, x: {"x": grads["out"] + 1}  # noqa: E731
    assert check("tanh", "extremes", tanh_grad=wrong, tanh_vjp=tanh_with()).exit_status == 1


def test_the_outputs_that_come_with_a_pullback_are_judged():
    (result,) = check("tanh", "gradient", tanh=reference.tanh, tanh_vjp=tanh_with(outputs=2)).results
    assert result.findings[0].message.startswith("Through tanh_vjp only: out at")
