"""Conventions, values that a backend has to ask for, and what an earlier backend may have beside its kernels."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import find, settings

from lodcheck import reference
from lodcheck.backends import BackendError, numpy_backend
from lodcheck.conformance import assert_conforms, make_case, run, strategies
from tests.conformance.commands import quick_run

QUICK = {"profile": "quick", "dtypes": "float32", "cases_dir": None}
SEGMENT_MAX = """
supports = {"sequence_pool": {"pool_type": ["sum", "max", "min"]}}

def sequence_pool_vjp(x, *, pool_type):
    pad = {"max": EMPTY, "min": -EMPTY}.get(pool_type, 0)
    out = reference.sequence_pool(x, pool_type=pool_type, pad_value=pad)
    return out, lambda grads: reference.sequence_pool_grad(grads, x, pool_type=pool_type)
"""


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("empty", "value", "other"), [("-np.inf", "-inf", "lowest"), ("np.finfo('f').min", "lowest", "-inf")]
)
def test_an_empty_maximum_is_a_convention(empty, value, other):
    source, line = f"EMPTY = {empty}\n{SEGMENT_MAX}", f"conventions = {{'empty_maximum': '{value}'}}"
    status, text = quick_run(source, "--op sequence_pool --check output")
    assert status == 1 and f"declare it: {line}" in text
    status, text = quick_run(f"{line}\n{source}", "--op sequence_pool")
    assert status == 0 and f"Judged by its declared conventions: empty_maximum = {value}." in text
    assert quick_run(f"{line.replace(value, other)}\n{source}", "--op sequence_pool --check output")[0] == 1


def ending_in_zeros(x, **arguments):
    outputs, pullback = numpy_backend.gru_layer_vjp(x, **arguments)
    filled = (x.lengths > 0)[:, None, None]
    masked = lambda grads: grads | {"last_hidden": grads["last_hidden"] * filled}  # noqa: E731
    return (outputs[0], outputs[1] * filled), lambda grads: pullback(masked(grads))


def test_an_empty_sequences_last_state_is_a_convention():
    case = make_case("gru_layer", "float32", [2, 0], has_h0=True, upstream="all")
    declared = {"conventions": {"empty_last_state": "zeros"}}
    assert_conforms(
        SimpleNamespace(gru_layer_vjp=ending_in_zeros, **declared),
        case,
        checks=["extremes", "numeric_gradient"],
    )
    for members in ({"gru_layer_vjp": ending_in_zeros}, {"gru_layer": reference.gru_layer, **declared}):
        with pytest.raises(AssertionError, match="last_hidden at sequence 1"):
            assert_conforms(SimpleNamespace(**members), case)


def test_what_gate_clip_bounds_is_a_convention():
    def lstm_layer(x, gate_clip, **arguments):
        tanh = reference.Activation(lambda c: np.tanh(c.clip(-gate_clip, gate_clip)), np.ones_like)
        return reference.lstm_layer(x, gate_clip=gate_clip, **arguments | {"cell_activation": tanh})

    case = make_case("lstm_layer", "float32", [2], gate_clip=1.5, has_c0=True, values="large_state", width=3)
    assert_conforms(SimpleNamespace(lstm_layer=lstm_layer, conventions={"gate_clip": "gates_and_cell"}), case)
    with pytest.raises(AssertionError, match="hidden"):
        assert_conforms(SimpleNamespace(lstm_layer=lstm_layer), case)


@pytest.mark.parametrize(
    ("conventions", "message"),
    [
        ({"empty_max": "-inf"}, "did you mean 'empty_maximum'"),
        ({"empty_last_state": "zero"}, "did you mean 'zeros'"),
    ],
)
def test_an_unknown_convention_is_named(conventions, message):
    with pytest.raises(BackendError, match=message):
        run(SimpleNamespace(tanh=np.tanh, conventions=conventions), **QUICK)


def earlier_backend(**members):
    pools = {name: name for name in ("sum", "average", "sqrt", "max", "first", "last")}
    activations = {name: name for name in ("identity", "sigmoid", "tanh", "relu")}

    def gru(x, *, gate_activation, activation, **others):
        return reference.gru(
            x, gate_activation=activations[gate_activation], activation=activations[activation], **others
        )

    def sequence_pool(x, *, pool_type, pad_value):
        return reference.sequence_pool(x, pool_type=pools[pool_type], pad_value=pad_value)

    return SimpleNamespace(**members | {"gru": gru, "sequence_pool": sequence_pool})


@pytest.mark.parametrize("declares", [False, True])
def test_a_kernel_gets_every_value_that_it_has_not_ruled_out(declares):
    usual = ["identity", "sigmoid", "tanh", "relu"]
    supports = {
        "gru": {"gate_activation": usual, "activation": usual},
        "sequence_pool": {"pool_type": lambda kind: kind != "min"},
    }
    backend = earlier_backend(supports=supports if declares else {})
    outcome = run(backend, ops=["gru", "sequence_pool"], checks="output", **QUICK)
    assert {result.status for result in outcome.results} == {"pass" if declares else "crash"}


def test_a_function_with_an_operators_name_needs_its_parameters():
    status, text = quick_run("def lstm_layer(x, rows):\n    pass", "--op lstm_layer")
    assert status == 2 and "has the parameter 'rows'" in text


def test_a_strategy_draws_the_values_that_are_named():
    named = strategies.cases("gru", activation=["tanh", "gelu"])
    assert find(named, lambda case: case.attributes["activation"] == "gelu", settings=settings(database=None))


def test_a_parameter_of_its_own_is_left_alone_and_named():
    status, text = quick_run(
        "def tanh(x, block_size=128):\n    return np.tanh(x)", "--op tanh --check output"
    )
    assert (
        status == 0 and "the parameter block_size of tanh, which was never used: it keeps its default" in text
    )


@pytest.mark.parametrize(("parameter", "meant"), [("reverse=False", "is_reverse"), ("h_0=None", "h0")])
def test_a_near_miss_is_not(parameter, meant):
    status, text = quick_run(f"def gru(x, weight, {parameter}):\n    pass", "--op gru")
    assert status == 2 and f"did you mean '{meant}'?" in text


def test_another_librarys_array_says_how_to_declare_to_host():
    backend = SimpleNamespace(tanh=lambda x: SimpleNamespace(shape=x.shape))
    with pytest.raises(AssertionError, match=r"def to_host\(array\)"):
        assert_conforms(backend, "tanh", np.ones(2))
