"""What `evaluate` returns, and how it reports a definition's faults."""

import gc
import inspect
import pickle
import subprocess
import sys

import numpy as np
import pytest

from lodcheck.backends.tape import with_gradient
from lodcheck.conformance.operators.evaluation import DefinitionError, evaluate

X = {"x": np.array([[1.0, 2.0], [3.0, 4.0]])}


def test_outputs_and_upstream_gradients_come_in_the_same_container():
    def definition(x, unused, ids, *, scale):
        return {"scaled": scale * x[ids], "where": x.argmax(0), "total": x.sum()}

    inputs = X | {"unused": np.ones(3), "ids": np.array([1, 1])}
    done = evaluate(definition, "numpy", inputs, {"scale": 2}, differentiate=["x", "unused"])
    assert {name: type(out) for name, out in done.outputs.items()} == dict.fromkeys(done.outputs, np.ndarray)
    assert done.outputs["where"].tolist() == [1, 1] and done.outputs["total"] == 10
    gradients = done.pullback({"scaled": np.ones((2, 2)), "total": None})
    assert gradients["x"].tolist() == [[0, 0], [4, 4]] and gradients["unused"].tolist() == [0, 0, 0]
    with pytest.raises(ValueError, match="has shape"):
        done.pullback({"scaled": np.ones(2)})
    with pytest.raises(ValueError, match="has the items"):
        done.pullback({"other": np.ones(2)})


def test_work_tells_a_quadratic_definition_from_a_linear_one():
    def growth(definition):
        small, large = (
            evaluate(definition, "numpy", {"x": np.ones((n, 4))}, {}, count_work=True) for n in (256, 512)
        )
        return round(large.work / small.work), round(large.steps / small.steps)

    assert growth(lambda x: np.stack([2 * row for row in x])) == (2, 2)
    assert growth(lambda x: np.exp(x @ x.T) @ x) == (4, 1)
    assert evaluate(lambda x: x, "numpy", X, {}).work is None


def helper(x):
    return np.linalg.pinv(x)  # here


def without_a_derivative(x):
    return 2 * helper(x)


def on_an_empty_sequence(x):
    return x.max(0)  # here


def into_a_plain_array(x):
    out = (x > 0) * 1.0
    out[0, 0] = x[0, 0]  # here
    return out


def narrowing(x):
    return x.astype(np.float32)  # here


def forgets_to_return(x):  # here
    x.sum()


def takes_another_name(y):  # here
    return y


def exits(x):
    sys.exit(3)  # here


def broken_derivative(upstream, result, x):
    return upstream[7]  # here


@pytest.mark.parametrize(
    ("definition", "culprit", "rows", "problem", "remedy"),
    [
        (without_a_derivative, helper, 2, "The tape cannot differentiate numpy.pinv.", "with_gradient"),
        (
            on_an_empty_sequence,
            None,
            0,
            "The definition raised ValueError: zero-size array",
            "empty sequence",
        ),
        (into_a_plain_array, None, 2, "would lose its gradient", "np.stack"),
        (narrowing, None, 2, "narrowed to float32", "float64"),
        (forgets_to_return, None, 2, "returned None as output 1", "Return an array"),
        (takes_another_name, None, 2, "unexpected keyword argument 'x'", ""),
        (exits, None, 2, "raised SystemExit: 3.", ""),
    ],
)
def test_a_fault_names_the_authors_line(definition, culprit, rows, problem, remedy):
    with pytest.raises(DefinitionError) as caught:
        evaluate(definition, "numpy", {"x": X["x"][:rows]}, {}, differentiate=["x"])
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.file, error.line) == (__file__, marked_line(culprit or definition))
    assert problem in error.problem and remedy in error.remedy
    assert gc.isenabled()


def test_a_fault_in_the_backward_pass_does_too():
    done = evaluate(
        lambda x: with_gradient(broken_derivative)(np.exp)(x), "numpy", X, {}, differentiate=["x"]
    )
    with pytest.raises(DefinitionError, match="IndexError") as caught:
        done.pullback([X["x"]])
    assert caught.value.line == marked_line(broken_derivative)


def test_a_narrowed_output_is_refused_on_plain_arrays_too():
    with pytest.raises(DefinitionError, match="returned output 1 as float32"):
        evaluate(narrowing, "numpy", X, {})


def test_a_numpy_definition_does_not_import_torch():
    program = (
        "import sys; from lodcheck.conformance.operators.evaluation import evaluate;"
        "evaluate(lambda: 1.0, 'numpy', {}, {}, count_work=True); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def marked_line(function):
    lines, first = inspect.getsourcelines(function)
    return first + next(k for k, line in enumerate(lines) if line.endswith("# here\n"))
