import numpy as np
import pytest

from lodcheck.backends.tape import Tape, check_gradients, with_gradient

POINT = {"a": np.array([[2.0, 0.5], [0.3, 1.5]]), "b": np.array([1.0, -2.0])}


def solve_backward(upstream, result, a, b, *, scale=1.0):
    d_b = np.linalg.solve(a.T, upstream)
    return -np.outer(d_b, result), scale * d_b


@with_gradient(solve_backward)
def solve(a, b, *, scale=1.0):
    b *= scale
    return np.linalg.solve(a, b)


def test_a_function_is_differentiated_by_its_own_derivative():
    shares = check_gradients(lambda p: solve(p["a"], p["b"], scale=3.0) * p["b"], POINT)
    assert max(shares.values()) < 0.1


def test_on_plain_arrays_it_is_the_function_itself():
    assert solve(np.eye(2), np.ones(2), scale=2.0).tolist() == [2, 2]


def test_none_stands_for_zeros_and_each_pullback_is_its_own():
    product = with_gradient(lambda d, _, a, b: (None, d * a))(np.multiply)
    run = Tape().run(lambda p: product(p["a"][0], p["b"]), POINT)
    for factor in (1, 2):
        gradients = run.gradients(np.full(2, factor))
        assert not gradients["a"].any() and gradients["b"].tolist() == [2 * factor, 0.5 * factor]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a, b: solve(a, b=b), "by keyword or in a list"),
        (lambda a, b: solve([a[0], a[1]], b), "by keyword or in a list"),
        (with_gradient(lambda d, *_: d)(np.add), "returned nothing for argument 2"),
        (with_gradient(lambda d, *_: (d, d))(np.add), r"returned shape \(2, 2\) for argument 2"),
        (with_gradient(lambda d, *_: d)(lambda a, b: (a, b)), "returned several values"),
    ],
)
def test_a_gradient_is_never_lost_silently(function, message):
    with pytest.raises(TypeError, match=message):
        Tape().run(lambda p: function(p["a"], p["b"]).sum(), POINT).gradients()
