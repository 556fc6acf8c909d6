"""The adapter interface: signatures, declared limits, partial results, device hooks."""

from types import SimpleNamespace

import numpy as np
import pytest

from lodcheck import reference
from lodcheck.backends import BackendError
from lodcheck.conformance import run
from lodcheck.reference import LoDTensor
from lodcheck.reports.render.terminal import render_run


def check(op, checks, **members):
    outcome = run(
        SimpleNamespace(**members), ops=op, dtypes="float32", checks=checks, profile="quick", cases_dir=None
    )
    return outcome, outcome.results[0]


@pytest.mark.parametrize(
    ("spoil", "symptom", "message"),
    [
        (lambda h: h.data[:, :-1], "wrong shape", "hidden has shape (1, 0); expected (1, 1)"),
        (lambda h: h.data.astype("float64"), "wrong dtype", "hidden has dtype float64; expected float32"),
        (lambda h: h.data.astype(object), "wrong type", "an array of objects"),
        (lambda h: h.data.astype(str), "wrong dtype", "expected float32"),
        (lambda h: h.data.tolist(), "wrong type", "hidden is a list of 1"),
        (lambda h: None, "wrong type", "hidden is None"),
        (lambda h: {"hiden": h}, "wrong type", "did you mean 'hidden'?"),
        (lambda h: LoDTensor(h.data, [[0, 0, len(h.data)]]), "wrong LoD", "expected [[0, 1]]"),
    ],
)
def test_a_malformed_result_is_a_finding(spoil, symptom, message):
    outcome, result = check("gru", "output", gru=lambda x, **rest: spoil(reference.gru(x, **rest)))
    assert outcome.exit_status == 1
    assert result.findings[0].symptom == symptom and message in result.findings[0].message


@pytest.mark.parametrize("name", ["gradient", "numeric_gradient", "purity", "layout", "extremes", "scale"])
@pytest.mark.parametrize(
    "junk", [lambda x: x.data[:, :0], lambda x: x.data.astype(str), lambda x: np.float32(1)]
)
def test_no_check_is_brought_down_by_a_malformed_result(name, junk):
    members = {"gru": lambda x, weight: junk(x), "gru_grad": lambda grads, x, weight: {"x": junk(x)}}
    _, result = check("gru", name, **members)
    assert result.status == "fail" or name in ("purity", "layout")


def test_a_parameter_missing_from_the_signature_stays_at_its_default():
    outcome, result = check("lstm", "output", lstm=lambda x, weight, bias: reference.lstm(x, weight, bias))
    assert (result.status, result.declined) == ("pass", 0)
    assert result.coverage["is_reverse"].keys() == result.coverage["has_h0"].keys() == {"False"}
    assert result.coverage["has_bias"].keys() == {"False", "True"}
    assert outcome.backends[0].supports["lstm"]["gate_activation"] == ["sigmoid"]


@pytest.mark.parametrize("name", ["output", "gradient", "purity", "extremes", "scale"])
def test_cases_are_drawn_inside_declared_limits(name):
    def inside(x, weight, h0, **rest):
        assert len(weight) % 40 == 0 and h0 is not None and x.lengths.all() and len(x.lod) == 1
        return {"x": x, "weight": weight, "h0": h0, **rest}

    limits = {"width": lambda d: d % 40 == 0, "h0": [True], "empty_sequences": False, "lod_depth": [1]}
    _, result = check(
        "gru",
        name,
        gru=lambda x, **rest: reference.gru(**inside(x, **rest)),
        gru_grad=lambda grads, x, **rest: reference.gru_grad(grads, **inside(x, **rest)),
        supports={"gru": limits},
    )
    assert (result.status, result.declined) == ("pass", 0)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"dtypes": ["float23"]}, "did you mean 'float32'"),
        ({"supports": {"gru": {"widht": [8]}}}, "did you mean 'width'"),
        ({"supports": {"gru": {"activation": ["tan"]}}}, "did you mean 'tanh'"),
        ({"precision": {"float32": "tf23"}}, "did you mean 'tf32'"),
        ({"sequence_pool": lambda x: x}, "lacks the parameter 'pool_type'"),
        ({"gru_grad": lambda x: x}, "must take grads, x by position"),
    ],
)
def test_a_wrong_declaration_is_a_usage_error(members, message):
    with pytest.raises(BackendError, match=message):
        check("gru", "output", gru=reference.gru, **members)


def test_what_it_does_not_return_is_unsupported_and_never_a_plain_pass():
    def lstm(x, weight):
        hidden, cell = reference.lstm(x, weight)
        return {"hidden": hidden, "last_cell": reference.last_state(cell)}

    def lstm_grad(grads, x, weight):
        assert "cell" not in grads
        return {"x": reference.lstm_grad(grads, x, weight)["x"]}

    outcome, _ = check("lstm", ["output", "gradient"], lstm=lstm, lstm_grad=lstm_grad)
    assert [result.unsupported for result in outcome.results] == [["cell"], ["the gradient of weight"]]
    assert outcome.exit_status == 0 and "pass in part" in render_run(outcome)


def test_ignoring_a_derived_upstream_gradient_is_unsupported_but_getting_it_wrong_fails():
    def gru_grad(factor):
        return lambda grads, x, weight: reference.gru_grad(
            {name: rows * np.float32(factor if name == "last_hidden" else 1) for name, rows in grads.items()},
            x,
            weight,
        )

    _, ignored = check("gru", "gradient", gru=reference.gru, gru_grad=gru_grad(0))
    _, doubled = check("gru", "gradient", gru=reference.gru, gru_grad=gru_grad(2))
    assert ignored.status == "pass" and "no upstream gradient on last_hidden" in ignored.reasons
    assert "last_hidden has an upstream gradient" in doubled.findings[0].explanation


def test_both_routes_to_a_gradient_are_judged():
    _, result = check(
        "tanh",
        "gradient",
        tanh=reference.tanh,
        tanh_grad=reference.tanh_grad,
        tanh_vjp=lambda x: (reference.tanh(x), lambda grads: {"x": grads["out"]}),
    )
    assert result.findings[0].message.startswith("Through tanh_vjp only")


class OnDevice:
    def __init__(self, array):
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, index):
        return OnDevice(self.array[index])

    def __setitem__(self, index, other):
        self.array[index] = other.array

    def swapaxes(self, first, second):
        return OnDevice(self.array.swapaxes(first, second))


def test_device_hooks_let_purity_and_layout_see_the_kernel():
    def in_place_and_blind_to_strides(x):
        result = np.maximum(x.array.ravel(order="K"), 0).reshape(x.shape)
        x.array[...] = result
        return OnDevice(result)

    hooks = {"to_device": OnDevice, "to_host": lambda array: array.array}
    outcome, _ = check("relu", ["output", "purity", "layout"], relu=in_place_and_blind_to_strides, **hooks)
    assert [result.status for result in outcome.results] == ["pass", "fail", "fail"]
    assert outcome.results[1].findings[0].message == "the call changed x"
    assert outcome.results[2].findings[0].message.startswith("When x is in Fortran order")


def test_a_crashs_log_has_the_line_that_caused_it():
    def launch(x):
        return x.missing_attribute

    def relu(x):
        try:
            return launch(x)
        except AttributeError as error:
            raise RuntimeError("the launch failed") from error

    (finding,) = check("relu", "output", relu=relu)[1].findings
    assert "Caused by AttributeError" in finding.log and "x.missing_attribute" in finding.log
