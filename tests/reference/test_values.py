"""Results that can be worked out by hand, and the edges of the float range."""

import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

from lodcheck import reference as ops
from lodcheck.reference import LoDTensor
from tests.reference.calls import ACTIVATIONS, calls, lstm_call, tensors

pytestmark = pytest.mark.filterwarnings("error")
NESTED = LoDTensor.from_lengths([1.0, 2.0, 6.0, -4.0], [[2, 1], [3, 0, 1]])


def lengths_of(x):
    return [np.diff(level).tolist() for level in x.lod]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_activations_over_the_whole_range(dtype):
    top = float(ml_dtypes.finfo(dtype).max)
    x = np.array([-inf, -top, 0, top, inf], dtype)
    expected = {
        "identity": ([-inf, -top, 0, top, inf], [1, 1, 1, 1, 1]),
        "sigmoid": ([0, 0, 0.5, 1, 1], [0, 0, 0.25, 0, 0]),
        "tanh": ([-1, -1, 0, 1, 1], [0, 0, 1, 0, 0]),
        "relu": ([0, 0, 0, top, inf], [0, 0, 0, 1, 1]),
    }
    for name, (values, slopes) in expected.items():
        assert getattr(ops, name)(x).tolist() == values
        assert getattr(ops, f"{name}_grad")({"out": np.ones_like(x)}, x)["x"].tolist() == slopes


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_keep_nan(name):
    assert np.isnan(getattr(ops, name)([nan])).all()


def test_tails_keep_their_digits():
    assert_allclose(ops.sigmoid(-100.0), math.exp(-100), rtol=1e-14)
    assert_allclose(ops.tanh_grad({"out": 1.0}, 30.0)["x"], 1 / math.cosh(30) ** 2, rtol=1e-14)


@pytest.mark.parametrize(
    ("pool_type", "first"),
    [("sum", 9), ("Average", 3), ("SQRT", 9 / math.sqrt(3)), ("max", 6), ("first", 1), ("last", 6)],
)
def test_pooling_keeps_outer_levels(pool_type, first):
    out = ops.sequence_pool(NESTED, pool_type=pool_type, pad_value=7)
    assert (out.data.tolist(), lengths_of(out)) == ([first, 7, -4], [[2, 1]])


def test_max_of_nan_infinity_and_ties():
    x = LoDTensor.from_sequences([[1.0, nan], [nan, 1.0], [-inf, -inf], [2.0, 2.0]])
    assert_array_equal(ops.sequence_pool(x, pool_type="max"), [nan, nan, -inf, 2])
    assert ops.sequence_pool_grad({"out": [0, 0, 0, -1]}, x, pool_type="max")["x"][-2:].tolist() == [-1, 0]


def test_a_long_16_bit_sum_does_not_stall():
    x = LoDTensor(np.ones(1000, ml_dtypes.bfloat16), [[0, 1000]])
    assert ops.sequence_pool(x, pool_type="sum").tolist() == [1000]


def test_softmax_of_huge_and_masked_scores():
    scores = np.array([[-3e38, 3e38, 3e38], [-inf, -900, -900]], np.float32)
    assert ops.softmax(scores).tolist() == [[0, 0.5, 0.5]] * 2
    x = LoDTensor.from_lengths(scores.reshape(6, 1), [[3, 0, 3]])
    assert ops.sequence_softmax(x).data.ravel().tolist() == [0, 0.5, 0.5] * 2
    assert_allclose(ops.softmax(np.log([1.0, 3.0])), [0.25, 0.75])


def test_reversal_stays_inside_the_last_level():
    out = ops.sequence_reverse(NESTED)
    assert (out.data.tolist(), lengths_of(out)) == ([6, 2, 1, -4], lengths_of(NESTED))


def test_expansion_by_either_level():
    y = LoDTensor.from_lengths(np.zeros(5, np.int64), [[3, 0], [2, 3, 0]])
    assert ops.sequence_expand([1.0, 2.0], y, ref_level=0).tolist() == [1, 1, 1]
    out = ops.sequence_expand(NESTED, y)
    assert (out.data.tolist(), lengths_of(out)) == ([1, 2, 6, 1, 2, 6], [[5, 0], [3, 3, 0, 0, 0]])
    assert ops.sequence_expand_grad({}, NESTED, y).keys() == {"x"}  # y holds integers


def test_padding():
    padded, lengths = ops.sequence_pad(NESTED, pad_value=9, padded_length=4)
    assert padded.tolist() == [[1, 2, 6, 9], [9, 9, 9, 9], [-4, 9, 9, 9]]
    assert_array_equal(lengths, np.array([3, 0, 1], np.int64), strict=True)


@settings(max_examples=30)
@given(tensors())
def test_unpad_undoes_pad(x):
    again = ops.sequence_unpad(*ops.sequence_pad(x, pad_value=nan))
    assert_array_equal(again.data, x.data, strict=True)
    assert_array_equal(again.offsets, x.offsets)


def test_dense_operators_keep_the_lod():
    ids = NESTED.with_data(np.array([[1], [0], [1], [1]], np.uint8))
    rows = ops.embedding(ids, [[1.0, 2.0], [3.0, 4.0]])
    rows = ops.add(ops.multiply(ops.fc(rows, [[1, 0], [1, 1]], [1, 0]), [[1, 2]]), [[0, 1]])
    assert rows.data.tolist() == [[8, 9], [4, 5], [8, 9], [8, 9]]
    losses = ops.cross_entropy(ops.softmax(rows), ids)
    assert_allclose(losses.data.ravel(), np.log1p(np.exp([-1, 1, -1, -1])))
    assert lengths_of(losses) == lengths_of(NESTED)


def test_gru_weight_is_packed_by_values_and_not_by_columns():
    w_ur, w_c = ops.unpack_gru_weight(np.arange(12.0).reshape(2, 6))
    assert (w_ur.tolist(), w_c.tolist()) == ([[0, 1, 2, 3], [4, 5, 6, 7]], [[8, 9], [10, 11]])
    assert ops.pack_gru_weight(w_ur, w_c).ravel().tolist() == list(range(12))


def test_last_state():
    assert ops.last_state(NESTED).tolist() == [6, 0, -4]
    assert ops.last_state(NESTED, [7, 8, 9], is_reverse=True).tolist() == [1, 8, -4]


@pytest.mark.parametrize("op", ["lstm", "gru"])
@settings(max_examples=25)
@given(data=st.data())
def test_is_reverse_is_a_forward_pass_over_reversed_sequences(op, data):
    call = data.draw(calls(op))
    call.attributes["is_reverse"] = True
    backward = call.outputs()["hidden"]
    call.attributes["is_reverse"] = False
    forward = call.with_inputs({"x": ops.sequence_reverse(call.inputs["x"])}).outputs()["hidden"]
    assert_array_equal(ops.sequence_reverse(forward).data, backward.data)


def test_a_nan_spoils_only_the_rest_of_its_own_sequence():
    call = lstm_call(np.random.default_rng(0), [2, 3, 1], 2, [], use_peepholes=False, is_reverse=False)
    call.inputs["x"].data[3] = nan
    assert np.isnan(call.outputs()["hidden"].data).all(axis=1).tolist() == [0, 0, 0, 1, 1, 0]
    assert np.isfinite(call.gradients({"hidden": np.ones((6, 2))})["x"][[0, 1, 5]]).all()
