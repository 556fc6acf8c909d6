from types import SimpleNamespace

import numpy as np
import pytest

from lodcheck import reference as ops
from lodcheck.backends.tape import Tape, check_gradients, stacked_lstm


def tanh(p):
    return ops.tanh(p["x"])


def with_gradient_times(factor):
    def tanh_grad(grads, x):
        return {"x": ops.tanh_grad(grads, x)["x"] * factor}

    return Tape(SimpleNamespace(tanh=ops.tanh, tanh_grad=tanh_grad))


@pytest.mark.parametrize("factor", [1.0001, np.nan])
def test_a_wrong_element_is_named(factor):
    with pytest.raises(AssertionError, match=r"the gradient of x\[0, 1\] is .* finite differences give"):
        check_gradients(tanh, {"x": [[0.1, 0.2]]}, tape=with_gradient_times(np.array([1, factor])))


def test_one_wrong_element_among_many_is_found():
    factor = np.where(np.arange(1000) == 700, 0, 1.0)
    with pytest.raises(AssertionError, match="the gradient of x along a random direction"):
        check_gradients(tanh, {"x": np.linspace(-1, 1, 1000)}, tape=with_gradient_times(factor))


def test_a_gradient_that_the_function_drops_is_found():
    with pytest.raises(AssertionError, match="the gradient of x is 0 "):
        check_gradients(lambda p: np.array(p["x"].numpy() * 2), {"x": 1.0})


@pytest.mark.parametrize(
    ("function", "x", "error", "message"),
    [
        (tanh, np.ones(2, np.float32), TypeError, "has dtype float32; expected float64"),
        (tanh, np.ones(0), ValueError, "nothing to check"),
        (lambda p: p["x"] > 0, np.ones(2), ValueError, "nothing to check"),
        (tanh, [np.nan], AssertionError, "not finite"),
    ],
)
def test_what_cannot_be_checked_does_not_pass(function, x, error, message):
    with pytest.raises(error, match=message):
        check_gradients(function, {"x": x})


@pytest.mark.parametrize("backend", ["reference", "numpy"])
def test_the_stacked_lstm(backend):
    sizes = {"vocabulary_size": 4, "embedding_size": 3, "hidden_size": 1, "layers": 3}
    parameters = stacked_lstm.initial_parameters(**sizes, dtype=np.float64)
    ids = ops.LoDTensor.from_sequences([[1, 3, 1], [], [0, 2]])
    shares = check_gradients(stacked_lstm.forward, parameters, ids, [1, 0, 0], tape=Tape(backend))
    assert len(shares) == 1 + 3 * 4 + 2 and max(shares.values()) < 0.1


def test_the_stacked_lstm_needs_a_layer():
    with pytest.raises(ValueError, match="layers is 0; expected at least 1"):
        stacked_lstm.initial_parameters(vocabulary_size=4, embedding_size=3, hidden_size=1, layers=0)
