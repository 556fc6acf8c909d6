"""An LSTM and a GRU, written as blocks, against the fused operators."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from lodcheck import reference as ops
from lodcheck.backends.tape import Tape
from tests.reference.calls import calls


def lstm_block(p, use_peepholes, is_reverse, **activations):
    gate, cell, candidate = (
        getattr(ops, activations[f"{k}_activation"]) for k in ("gate", "cell", "candidate")
    )
    width = len(p["weight"])
    bias = p.get("bias", np.zeros((1, 4 * width)))
    p_i, p_f, p_o = np.split(bias[:, 4 * width :], 3, axis=1) if use_peepholes else (0, 0, 0)

    def step(inputs, memories, statics):
        (x,), (h, c) = inputs, memories
        z, i, f, o = np.split(x + h @ p["weight"] + bias[:, : 4 * width], 4, axis=1)
        c = gate(f + p_f * c) * c + gate(i + p_i * c) * candidate(z)
        h = gate(o + p_o * c) * cell(c)
        return [h, c], [h, c]

    zeros = np.zeros((len(p["x"].lengths), width))
    initial = [p.get("h0", zeros), p.get("c0", zeros)]
    rows, last = ops.dynamic_rnn(step, [p["x"]], initial, is_reverse=is_reverse)
    return dict(zip(["hidden", "cell", "last_hidden", "last_cell"], rows + last, strict=True))


def gru_block(p, origin_mode, reset_after, is_reverse, gate_activation, activation):
    gate, activation, width = getattr(ops, gate_activation), getattr(ops, activation), len(p["weight"])
    w_ur, w_c = (part.reshape(width, -1) for part in np.split(p["weight"].ravel(), [2 * width * width]))

    def step(inputs, memories, statics):
        g, (h,) = inputs[0] + p.get("bias", 0), memories
        u, r = np.split(gate(g[:, : 2 * width] + h @ w_ur), 2, axis=1)
        recurrent = r * (h @ w_c + p.get("recurrent_bias", 0)) if reset_after else (r * h) @ w_c
        c = activation(g[:, 2 * width :] + recurrent)
        h = u * h + (1 - u) * c if origin_mode else (1 - u) * h + u * c
        return [h], [h]

    initial = p.get("h0", np.zeros((len(p["x"].lengths), width)))
    (hidden,), (last,) = ops.dynamic_rnn(step, [p["x"]], [initial], is_reverse=is_reverse)
    return {"hidden": hidden, "last_hidden": last}


def assert_close(actual, expected):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        found = actual[name]
        if isinstance(value, ops.LoDTensor):
            assert found.offsets.tolist() == value.offsets.tolist()
            found, value = found.data, value.data
        # Unbounded gates let values grow; up to 1 the bound is absolute.
        allowance = 1e-12 * max(1, np.abs(value).max(initial=0))
        assert_allclose(found, value, rtol=0, atol=allowance, strict=True, err_msg=name)


@pytest.mark.parametrize(("op", "block"), [("lstm", lstm_block), ("gru", gru_block)])
@settings(max_examples=120)
@given(data=st.data(), backend=st.sampled_from(["reference", "numpy"]))
def test_a_block_matches_the_fused_operator(op, block, data, backend):
    call = data.draw(calls(op))
    assert_close(block(call.inputs, **call.attributes), call.outputs())
    run = Tape(backend).run(block, call.inputs, **call.attributes)
    assert_close(run.outputs, call.outputs())
    assert_close(run.gradients(call.upstream()), call.gradients(call.upstream()))
