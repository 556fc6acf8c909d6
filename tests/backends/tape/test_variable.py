"""Plain numpy on the tape: the same values as without it, and gradients that match finite differences."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from lodcheck import reference as ops
from lodcheck.backends.tape import Tape, Variable, check_gradients, numpy_rules

RNG = np.random.default_rng(0)
POINT = {"a": RNG.uniform(0.5, 2, (2, 3)), "b": RNG.uniform(0.5, 2, 3)}
MASK = np.array([[True, False, True], [False, False, True]])


def in_place(a, b):
    total = a.copy()
    total += b
    total *= total
    return total


def with_a_reused_buffer(a, b):
    factor = np.ones(3)
    first = a * factor
    factor[:] = 5
    return first + b * factor


EXPRESSIONS = {
    "arithmetic": lambda a, b: (1 - a) * b / (2 + a) - 3 / +b + -a,
    "constant on the left": lambda a, b: np.ones((4, 1, 1)) * a + np.float64(2) * b,
    "column broadcast": lambda a, b: a[:, :1] * b,
    "powers": lambda a, b: (a - 1) ** 2 + a**b + 2**b + (a - a) ** 0 + 0**b,
    "abs": lambda a, b: abs(a - b),
    "in place": in_place,
    "reused buffer": with_a_reused_buffer,
    "matrix products": lambda a, b: [a @ b, b @ a.T, b @ b, a.T @ a, np.ones((5, 2)) @ a, a.dot(b)],
    "batched product": lambda a, b: [np.stack([a, 2 * a]) @ a.T, b @ np.stack([a.T, a.T])],
    "slices": lambda a, b: [a[1], a[:, ::-2], a[..., None], b[-1], a[0, 1]],
    "repeated index": lambda a, b: [a[[0, 0, 1]], a[[0, 0], [2, 2]], a[MASK], a[a > 1]],
    "iteration": lambda a, b: [row * b for row in a],
    "reductions": lambda a, b: [
        a.sum(),
        a.sum(0),
        a.mean(axis=-1, keepdims=True),
        np.mean(a),
        np.sum(a, (0, 1)),
    ],
    "extremes": lambda a, b: [a.max(), a.min(axis=0), np.max(a, 1, keepdims=True), np.min(b)],
    "spread": lambda a, b: [np.var(a), np.std(a, axis=1, keepdims=True)],
    "where": lambda a, b: np.where(MASK, a, b) + np.where(a > b, 0, a),
    "clip": lambda a, b: [np.clip(a, 0.8, 1.5), a.clip(max=b), np.clip(a, min=1)],
    "reshape": lambda a, b: [
        a.reshape(3, 2),
        a.T.reshape((-1,)),
        a.ravel(),
        a[None].squeeze(),
        a.transpose(1, 0),
    ],
    "axes": lambda a, b: [np.swapaxes(a, 0, 1), np.moveaxis(np.expand_dims(a, 1), 0, 2), np.copy(a)],
    "moves": lambda a, b: [np.flip(a, 1), np.roll(a, 1), np.repeat(a, [2, 0], axis=0), np.tile(b, (2, 2))],
    "takes": lambda a, b: [np.take(b, [2, 2]), np.take_along_axis(a, a.argmax(1, keepdims=True), 1)],
    "broadcast_to": lambda a, b: np.broadcast_to(b, (4, 3)),
    "joins": lambda a, b: [np.concatenate([a, a, np.ones((2, 1))], 1), np.stack([b, a[0]], axis=-1)],
    "stacks": lambda a, b: [np.vstack([a, b]), np.hstack([b, 1.0, b]), np.column_stack([b, a.T])],
    "splits": lambda a, b: [np.split(a, 3, axis=-1), np.split(b, [1, 1]), np.array_split(b, 2)],
    "constants": lambda a, b: np.zeros_like(a) + np.sign(a) * b + np.ones_like(b),
    "tied maximum": lambda a, b: np.stack([b, b]).max(axis=0),
}
EXPRESSIONS |= {
    function.__name__: lambda a, b, function=function: function(*(a, b)[: function.nin])
    for function in numpy_rules.RULES
    if isinstance(function, np.ufunc)
}


def flat(values):
    return np.concatenate([*map(flat, values)]) if isinstance(values, list) else np.ravel(values)


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_values_and_gradients(name):
    def function(p):
        return EXPRESSIONS[name](**p)

    assert_allclose(flat(Tape().run(function, POINT).outputs), flat(function(POINT)), rtol=1e-14)
    assert max(check_gradients(function, POINT).values()) < 0.1


def test_maximum_with_zero_has_the_slope_of_relu():
    run = Tape().run(lambda p: np.maximum(p["x"], 0).sum(), {"x": [-1, 0, 1]})
    assert run.gradients()["x"].tolist() == [0, 0, 1]


def test_a_gradient_has_the_dtype_of_its_parameter():
    point = {"a": np.ones(2, np.float32), "b": np.ones(2, np.float16), "unused": np.ones(2, np.float32)}
    run = Tape().run(lambda p: (ops.tanh(2 * p["a"]) * np.ones(2) + p["b"].astype(np.float32)).sum(), point)
    assert {name: (g.dtype, g.shape) for name, g in run.gradients().items()} == {
        name: (array.dtype, array.shape) for name, array in point.items()
    }


def test_numpy_stops_the_gradient():
    run = Tape().run(lambda p: (p["x"] * p["x"].numpy()).sum(), {"x": [3.0]})
    assert run.gradients()["x"].tolist() == [3]


def test_a_variable_describes_itself_like_an_array():
    def function(p):
        a = p["a"]
        assert isinstance(a, Variable) and type(a > 1) is np.ndarray and a.sum() > 0
        return repr(a), (len(a), a.ndim, a.size)

    assert Tape().run(function, POINT).outputs == ("Variable(shape=(2, 3), dtype=float64)", (2, 2, 6))


def test_what_depends_on_no_parameter_can_go_anywhere():
    run = Tape().run(lambda p: np.cumsum(ops.relu([1.0, -1.0, 2.0])) @ p["b"], POINT)
    assert run.gradients()["b"].tolist() == [1, 1, 3]


def test_a_long_chain_does_not_exhaust_the_stack():
    def function(p):
        x = p["x"]
        for _ in range(3000):
            x = x + p["x"]
        return x

    assert Tape().run(function, {"x": 1.0}).gradients()["x"] == 3001


def assign(a):
    a[0] = 1


def assign_into_array(a):
    np.zeros((2, 3))[:] = a


def add_into_array(a):
    total = np.zeros((2, 3))
    total += a


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (np.asarray, "would lose its gradient"),
        (lambda a: np.array([a, a]), "would lose its gradient"),
        (lambda a: ops.LoDTensor.from_sequences([a, a]), "would lose its gradient"),
        (assign_into_array, "would lose its gradient"),
        (add_into_array, "write a = a + b"),
        (assign, "a Variable cannot be changed"),
        (np.arcsin, "cannot differentiate numpy.arcsin; it knows absolute, add"),
        (np.linalg.pinv, "cannot differentiate numpy.pinv"),
        (lambda a: np.add(a, a, where=MASK), "takes only a plain call"),
        (np.subtract.reduce, "cannot differentiate numpy.subtract.reduce"),
        (lambda a: np.pad(a, 1, "mean"), "only the modes that copy values"),
        (lambda a: np.pad(a, 1, constant_values=a[0, 0]), "an option of numpy.pad"),
        (lambda a: np.linalg.norm(a, 2), "the only norm of a matrix"),
        (lambda a: np.exp(a, out=2 * a), "instead of passing out="),
        (lambda a: np.dot(a, 2), "numpy.dot takes only vectors and matrices"),
        (lambda a: float(a.sum()), "Variable"),
    ],
)
def test_a_gradient_is_never_lost_silently(function, message):
    with pytest.raises(TypeError, match=re.escape(message)):
        Tape().run(lambda p: function(p["a"]), POINT)
