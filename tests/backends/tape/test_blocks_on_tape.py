"""The blocks are differentiable in what is passed to them and in what they close over."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from lodcheck import reference as ops
from lodcheck.backends.tape import Tape, check_gradients
from tests.reference.calls import ragged


def test_a_closed_over_matrix_is_not_split_in_a_batch_of_its_size():
    matrix, rows = np.random.default_rng(0).standard_normal((2, 20, 20))
    chosen = rows[:, 0] > 0

    def function(p):
        return ops.if_else(chosen, lambda x: [x @ p["matrix"]], lambda x: [x], rows)[0].sum()

    gradient = Tape().run(function, {"matrix": matrix}).gradients()["matrix"]
    assert_allclose(gradient, rows[chosen].T @ np.ones((chosen.sum(), 20)), atol=1e-12)


@pytest.mark.parametrize(("condition", "up", "down"), [([True, True], 3, 0), ([False, False], 0, 3)])
def test_the_parameters_of_a_block_that_is_not_called_get_zeros(condition, up, down):
    def function(p):
        return ops.if_else(condition, lambda x: [x * p["up"]], lambda x: [x * p["down"]], [1.0, 2.0])[0].sum()

    assert Tape().run(function, {"up": 1.0, "down": 1.0}).gradients() == {"up": up, "down": down}


@pytest.mark.parametrize("is_reverse", [False, True])
def test_nested_blocks(is_reverse):
    def function(p):
        def step(inputs, memories, statics):
            (x,), (h,), (context,) = inputs, memories, statics
            (h,) = ops.if_else(
                x[:, 0] > 0,
                lambda x, h: [ops.tanh(ops.fc(h, p["weight"]) + x)],
                lambda x, h: [h * ops.sigmoid(x @ p["weight"])],
                x + context,
                h,
            )
            return [h], [h]

        def recur(x, h0, context):
            (hidden,), (last,) = ops.dynamic_rnn(step, [x], [h0], [context], is_reverse=is_reverse)
            return [hidden, last]

        def skip(x, h0, context):
            return [ops.sequence_reverse(x), h0 * context]

        return ops.if_else([True, False, True, True], recur, skip, p["x"], p["h0"], p["context"])

    rng = np.random.default_rng(0)
    point = {"x": ragged(rng, [2, 2, 0, 3], 2), "weight": rng.uniform(-1, 1, (2, 2))}
    point["h0"], point["context"] = rng.uniform(-1, 1, (2, 4, 2))
    assert max(check_gradients(function, point).values()) < 0.1
    assert_allclose(Tape("numpy").run(function, point).outputs[0].data, function(point)[0].data)
