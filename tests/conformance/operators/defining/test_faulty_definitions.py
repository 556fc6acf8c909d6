"""A definition's fault is exit 2 with its line and a remedy, and never a finding against the kernel."""

from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from lodcheck.conformance import PerSequence, Rows, Shared, UsageError, operator
from lodcheck.conformance.cli import lodcheck

HEADER = """import numpy as np
from lodcheck.conformance import *

@operator(inputs={"x": Rows("D")}, outputs={"out": Rows("D")})
"""
KERNEL = """import numpy as np
def double(x): return np.stack([2 * row for row in x.data])
def double_grad(grads, x): return {"x": 2 * grads["out"]}
"""


def refusal(source, *options):
    Path("kernel.py").write_text(KERNEL)
    Path("mine.py").write_text(source)
    words = ["run", "kernel.py", "--define", "mine.py", "--profile", "quick", "--dtype", "float32"]
    result = CliRunner().invoke(lodcheck, [*words, *(options or ("--jobs", "1"))], catch_exceptions=False)
    assert result.exit_code == 2 and "FAIL" not in result.output and "CRASH" not in result.output
    return " ".join(result.output.split())


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("body", "line", "words"),
    [
        ("return np.stack([2 * row for row in x])", 6, ["ValueError", "empty sequence", "x of shape (0, "]),
        ("return x.sum(axis=0)", 5, ["out with shape (3,)", "(length, D)", "no axis for the batch"]),
        ("return x, x", 5, ["2 arrays", "declares 1"]),
        ("return np.cbrt(x)", 6, ["cbrt", "with_gradient"]),
        ("return np.log(x)", 5, ["NaN", "within="]),
        ("return x + np.random.default_rng().random()", 5, ["called again"]),
        ("pass", 5, ["returned None"]),
    ],
)
def test_a_fault_in_the_function(body, line, words):
    message = refusal(f"{HEADER}def double(x):\n    {body}\n")
    assert f"mine.py, line {line}: " in message and all(word in message for word in words), message


def test_it_arrives_from_a_search_process_too():
    message = refusal(f"{HEADER}def double(x):\n    return x[0] * x\n", "--jobs", "2")
    assert "mine.py, line 6: The definition raised IndexError" in message


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (f"{HEADER}def relu(x):\n    return x\n", "mine.py, line 5: relu is the name of a built-in operator"),
        ("import numpy\n", "holds no operator"),
        ("import numpy\n1 / 0\n", "does not import: ZeroDivisionError: division by zero (mine.py, line 2)"),
        (f"{HEADER}def double(x): return x\n{HEADER}def Double(x): return x\n", "defined twice"),
    ],
)
def test_a_fault_in_the_file(source, words):
    assert words in refusal(source)


X, OUT = {"x": Rows("D")}, {"out": Rows("D")}


@pytest.mark.parametrize(
    ("declaration", "words"),
    [
        ({"inputs": {"xx": Rows("D")}}, "did you mean 'x'"),
        ({"inputs": {"x": Shared("D")}}, "no input is ragged"),
        ({"inputs": {"x": Rows("D/2")}}, "names, whole numbers"),
        ({"inputs": {"x": Rows("__import__('os')")}}, "names, whole numbers"),
        ({"inputs": {"x": Rows("H*D")}}, "does not follow from the shapes"),
        ({"inputs": {"x": Rows("D-3")}}, "negative dimension"),
        ({"inputs": {"x": Rows("D", within=(1, 0))}}, "(lowest, highest)"),
        ({"inputs": {"x": Rows("D", integer=True)}}, "need a range"),
        ({"inputs": {"x": Rows("D", integer=True, within=(0, 5))}}, "could not know the dtype"),
        ({"inputs": {"x": Rows("seed")}, "outputs": {"out": Rows("seed")}}, "already means something"),
        ({"outputs": X}, "both an input and an output"),
        ({"outputs": {"out": Shared("D")}}, "only one sequence"),
        ({"outputs": {"out": PerSequence("E")}}, "could not know it"),
        ({"outputs": {"out": Rows("D", lod="keys")}}, "No input has the lod 'keys'"),
        ({"outputs": [Rows("D")]}, "Give a dict"),
        ({"attributes": {"scal": [1.0]}}, "did you mean 'scale'"),
        ({"attributes": {"scale": [np.ones(2)]}}, "numbers other than NaN"),
        ({"sizes": {"d": [1]}}, "did you mean 'D'"),
        ({"sizes": {"D": []}}, "allows nothing"),
        ({"library": "jax"}, '"numpy" or "torch"'),
    ],
)
def test_a_fault_in_the_declaration(declaration, words):
    def mine(x, *, scale=1.0):
        return scale * x

    with pytest.raises(UsageError, match=r"test_faulty_definitions.py, line \d+: ") as raised:
        operator(**{"inputs": X, "outputs": OUT} | declaration)(mine)
    assert words in str(raised.value)
