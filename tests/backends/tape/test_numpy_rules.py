"""Every rule gives numpy's own values and the gradients of finite differences, for any number of rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from lodcheck.backends.tape import Tape, check_gradients, erf
from lodcheck.backends.tape.composed import COMPOSED
from lodcheck.backends.tape.numpy_rules import RULES
from lodcheck.backends.tape.variable import Variable

# x has any number of rows of 3; w is 3 x 3.
EXPRESSIONS = {
    "einsum explicit": lambda x, w: [np.einsum("td,de->et", x, w), np.einsum("td, sd -> ts", x, x)],
    "einsum implicit": lambda x, w: [np.einsum("td,db", x, w), np.einsum("td,td", x, x), np.einsum("ba", x)],
    "einsum ellipsis": lambda x, w: [
        np.einsum("...d,de->...e", x[None], w),
        np.einsum("...d,...d", x[:, None], w),
        np.einsum("t...->...", x),
    ],
    "einsum of three": lambda x, w: np.einsum("td,de,se->ts", x, w, x, optimize=True),
    "einsum repeated": lambda x, w: [np.einsum("ii", w), np.einsum("ii->i", w), np.einsum("ti,ii->t", x, w)],
    "einsum broadcast": lambda x, w: [np.einsum("td,td->t", x, w[:1]), np.einsum("td,ef->t", x, w)],
    "einsum scalar": lambda x, w: np.einsum(",td->td", w[0, 0], x),
    "cumsum": lambda x, w: [np.cumsum(x, 0), x.cumsum(axis=-1), np.cumsum(x), np.add.accumulate(x)],
    "cumprod": lambda x, w: [np.cumprod(x, 0), (x * [1, 0, 1]).cumprod(1), np.multiply.accumulate(x)],
    "prod": lambda x, w: [np.prod(x), x.prod(0), np.prod(x * [1, 0, 1], -1, keepdims=True, initial=2)],
    "logaddexp": lambda x, w: [
        np.logaddexp.reduce(x, axis=1, keepdims=True),
        np.logaddexp.reduce(x, initial=0.5),
        np.logaddexp.accumulate(x),
        np.logaddexp.accumulate(x, axis=1),
        np.exp(np.logaddexp.accumulate(np.where([False, False, True], x, -np.inf), axis=1)),
    ],
    "running extremes": lambda x, w: [np.maximum.accumulate(x), np.minimum.accumulate(x, axis=1)],
    "initial": lambda x, w: [
        x.max(0, initial=0.1),
        np.amax(x, axis=1),
        np.amin(x, initial=0.0),
        np.max(x, 1, where=np.array([True, False, True]), initial=-9),
        np.sum(x, 0, initial=1.0, where=np.array([True, False, True])),
    ],
    "ufunc reductions": lambda x, w: [
        *(np.add.reduce(x), np.multiply.reduce(x, 1), np.maximum.reduce(x, 1), np.minimum.reduce(w))
    ],
    "moments": lambda x, w: [x.var(1, ddof=1), np.std(x, 1, correction=1), w.std(), x.mean(1, np.float64)],
    "average": lambda x, w: [np.average(w, 1), np.average(x, 1, weights=w[0] ** 2)],
    "pad": lambda x, w: [
        np.pad(x, ((2, 0), (0, 0))),
        np.pad(x, 1, constant_values=3.0),
        *(np.pad(x, ((0, 0), (2, 4)), mode) for mode in ("edge", "reflect", "symmetric", "wrap")),
    ],
    "triangles": lambda x, w: [np.tril(x @ x.T), np.triu(x, 1), np.tril(x, k=-1)],
    "diagonals": lambda x, w: [np.diag(x), np.diag(x[:, 0], 1), x.diagonal(1), np.trace(x), w.trace(-1)],
    "flips": lambda x, w: [np.flip(x, 0), np.flipud(x), np.fliplr(x), x.mT, np.matrix_transpose(x)],
    "repeats": lambda x, w: [x.repeat(2, axis=0), np.tile(x, 2), np.roll(x, 1, 0), x.take([2, 2], axis=1)],
    "shapes": lambda x, w: [
        *(x.flatten(), x.ravel("F"), np.ravel(x.T, "K"), x.reshape(3, -1, order="F"), x.swapaxes(0, 1)),
        *(np.atleast_2d(x[:, 0]), np.atleast_1d(x.sum()), np.delete(x, 1, 1), np.append(x, w, 0)),
    ],
    "norm": lambda x, w: [
        np.linalg.norm(x),
        np.linalg.norm(x * 0, axis=1),
        np.linalg.vector_norm(x, axis=0),
        *(np.linalg.norm(x, order, 1, True) for order in (None, 0, 1, 2, 3, np.inf, -np.inf)),
    ],
    "outer": lambda x, w: [
        *(
            np.outer(x[:, 0], w),
            np.subtract.outer(x, w[0]),
            np.add.outer([1, 2], x),
            np.multiply.outer(x, 2.0),
        )
    ],
    "tensordot": lambda x, w: [
        *(np.tensordot(x, w, 1), np.tensordot(x, x), np.tensordot(x, x, (0, 0)), np.tensordot(x, w, 0)),
        *(
            np.tensordot(x[None], x.T, ([2, 1], [0, 1])),
            np.inner(x, w),
            np.vecdot(x, w[0]),
            np.dot(x[None], w),
        ),
    ],
    "matmul": lambda x, w: [x @ w, x.T @ x, x[:, 0] @ x, x @ w[0]],
    "diff": lambda x, w: [np.diff(x, axis=0), np.diff(x, 2), np.diff(x, axis=0, prepend=0, append=w[:1])],
    "sort": lambda x, w: [np.sort(x, 0), np.sort(x), np.sort(x, axis=None), x[x[:, 0].argsort()]],
    "index arrays": lambda x, w: [w[np.arange(len(x)) % 2], x[np.arange(len(x)), x.argmax(1)], x[[]]],
    "full_like": lambda x, w: [np.full_like(x, 2.0) * x, np.full_like(x, w[0, 0])],
    "windows": lambda x, w: np.lib.stride_tricks.sliding_window_view(np.pad(x, ((2, 0), (0, 0))), 2, axis=0),
    "erf": lambda x, w: erf(x),
    "nan_to_num": lambda x, w: np.nan_to_num(np.where(x > 0, x, np.nan), nan=2.0),
    "clip": lambda x, w: [x.clip(-0.5, 0.5), np.clip(x, w[0], None), np.astype(x, np.float64)],
    "by keyword": lambda x, w: np.sum(a=x, axis=0),
    "splits and joins": lambda x, w: [np.split(x, [1], 0), np.concatenate([x, w]), np.stack([x, x], -1)],
}


def flat(values):
    return [a for value in values for a in flat(value)] if isinstance(values, list) else [values]


@pytest.mark.parametrize("rows", [0, 1, 5])
@pytest.mark.parametrize("name", EXPRESSIONS)
def test_values_and_gradients(name, rows):
    random = np.random.default_rng(rows)
    point = {"x": random.standard_normal((rows, 3)), "w": random.standard_normal((3, 3))}

    def function(p):
        return [*flat(EXPRESSIONS[name](**p)), p["w"]]  # never all empty

    for ours, numpys in zip(Tape().run(function, point).outputs, function(point), strict=True):
        assert_allclose(ours, numpys, rtol=1e-12, atol=1e-14, strict=True)
    assert max(check_gradients(function, point).values()) < 0.1


def test_every_function_that_the_tape_knows_is_tested(monkeypatch):
    from tests.backends.tape import test_variable

    called, call = set(), Variable._call
    monkeypatch.setattr(Variable, "_call", lambda self, f, *rest: called.add(f) or call(self, f, *rest))
    for expression in EXPRESSIONS.values():
        Tape().run(lambda p, f=expression: f(**p), {"x": np.ones((2, 3)), "w": np.ones((3, 3))})
    for expression in test_variable.EXPRESSIONS.values():
        Tape().run(lambda p, f=expression: f(**p), test_variable.POINT)
    untested = {f.__name__ for f in {*RULES, *COMPOSED} - called if not isinstance(f, np.ufunc)}
    assert untested == {"erf", "sigmoid"}  # which numpy does not dispatch


def test_a_large_einsum_is_planned_to_the_same_result():
    x = np.random.default_rng(0).standard_normal((40, 30))
    run = Tape().run(lambda p: np.einsum("td,sd,se->te", p["x"], x, x).sum(), {"x": x})
    assert_allclose(run.gradients()["x"], np.ones((40, 30)) @ x.T @ x)


def test_erf_keeps_the_dtype_and_takes_numbers():
    assert erf(np.ones(2, np.float32)).dtype == np.float32
    assert erf(1) == pytest.approx(0.8427007929497149)
