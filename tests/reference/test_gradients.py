"""Every analytic gradient against element-wise central differences."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lodcheck import reference
from lodcheck.reference.lod_tensor import rows_of
from tests.reference.calls import (
    ACTIVATIONS,
    OPERATORS,
    POOL_TYPES,
    Call,
    calls,
    generators,
    gru_call,
    lstm_call,
    tensors,
)

STEP = 1e-6
FLAGS = (False, True)
# Small, since there are a thousand combinations; but always with a step that follows another.
recurring_lengths = st.sampled_from([[2], [1, 2], [2, 0], [0, 3], [2, 1]])


def assert_matches_differences(call):
    upstream = call.upstream()
    gradients = call.gradients(upstream)
    assert gradients.keys() == call.floats.keys()

    def objective():
        return sum(np.vdot(upstream[name], rows_of(out)) for name, out in call.outputs().items())

    for name, value in call.floats.items():
        array = rows_of(value)
        expected = np.empty_like(array)
        for index, center in np.ndenumerate(array):
            array[index] = center + STEP
            ahead = objective()
            array[index] = center - STEP
            expected[index] = (ahead - objective()) / (2 * STEP)
            array[index] = center
        allowance = 1e-7 * max(1, np.abs(expected).max(initial=0))
        np.testing.assert_allclose(
            gradients[name], expected, rtol=0, atol=allowance, strict=True, err_msg=f"{name} of {call}"
        )


@pytest.mark.parametrize("op", OPERATORS)
@settings(max_examples=25)
@given(data=st.data())
def test_every_operator(op, data):
    assert_matches_differences(data.draw(calls(op)))


@pytest.mark.parametrize("is_reverse", FLAGS)
@pytest.mark.parametrize("state", [[], ["h0"]], ids=["no state", "h0 and c0"])
@pytest.mark.parametrize("bias", ["no bias", "bias", "peepholes"])
@settings(max_examples=2)
@given(data=st.data())
def test_every_lstm_combination(bias, state, is_reverse, data):
    for gate, cell, candidate in product(ACTIVATIONS, repeat=3):
        call = lstm_call(
            *data.draw(st.tuples(generators, recurring_lengths, st.integers(1, 2))),
            optional=[bias, *state],
            use_peepholes=bias == "peepholes",
            is_reverse=is_reverse,
            gate_activation=gate,
            cell_activation=cell,
            candidate_activation=candidate,
        )
        assert_matches_differences(call)


@pytest.mark.parametrize("is_reverse", FLAGS)
@pytest.mark.parametrize("origin_mode", FLAGS)
@pytest.mark.parametrize("reset", ["before", "after", "recurrent_bias"])
@settings(max_examples=2)
@given(data=st.data())
def test_every_gru_combination(reset, origin_mode, is_reverse, data):
    for gate, activation, bias, state in product(ACTIVATIONS, ACTIVATIONS, ["", "bias"], ["", "h0"]):
        call = gru_call(
            *data.draw(st.tuples(generators, recurring_lengths, st.integers(1, 2))),
            optional=[bias, state, reset],
            reset_after=reset != "before",
            origin_mode=origin_mode,
            is_reverse=is_reverse,
            gate_activation=gate,
            activation=activation,
        )
        assert_matches_differences(call)


@pytest.mark.parametrize("pool_type", POOL_TYPES)
@settings(max_examples=15)
@given(x=tensors())
def test_every_pool_type(pool_type, x):
    assert_matches_differences(Call("sequence_pool", {"x": x}, {"pool_type": pool_type}))


def test_an_activation_object():
    softsign = reference.Activation(lambda x: x / (1 + abs(x)), lambda x: 1 / (1 + abs(x)) ** 2)
    attributes = {"use_peepholes": True, "is_reverse": False}
    call = lstm_call(np.random.default_rng(0), [2, 3], 2, ["h0"], cell_activation=softsign, **attributes)
    assert_matches_differences(call)
    default = Call("lstm", call.inputs, attributes)
    assert not np.allclose(call.outputs()["hidden"].data, default.outputs()["hidden"].data)


def test_a_wrong_gradient_is_noticed(monkeypatch):
    right = reference.tanh_grad
    monkeypatch.setattr(reference, "tanh_grad", lambda grads, x: {"x": right(grads, x)["x"] * 1.0001})
    with pytest.raises(AssertionError):
        assert_matches_differences(Call("tanh", {"x": np.array([0.3, -0.2])}))
