"""`lodcheck compare`."""

import json
from textwrap import dedent

import pytest
from click.testing import CliRunner

from lodcheck.conformance.cli import lodcheck

FUNCTIONS = """
    import ctypes, time
    import numpy as np

    def naive(x, by):
        return x.sum(1) * by

    def right(x, by):
        print("chatter")
        return x @ np.full(x.shape[1], by, x.dtype)

    def wrong(x, by):
        return x[:, 1:].sum(1) * by

    def dies(x, by):
        return ctypes.string_at(8)

    def hangs(x, by, calls=[]):
        calls.append(time.sleep(100 * len(calls)))
        return naive(x, by)

    def declines(x, by):
        raise NotImplementedError("not yet")

    def example():
        return (np.random.randn(3, 5).astype("float32"),), {"by": 2.0}
"""
PROBLEM = """
    import torch

    class Model(torch.nn.Module):
        def __init__(self, width):
            super().__init__()
            self.linear = torch.nn.Linear(width, 3)

        def forward(self, x):
            return self.linear(x.abs())

    def get_inputs():
        return [torch.rand(1, 8).repeat(500_000, 1)]

    def get_init_inputs():
        return [8]
"""
SOLUTION = """
    import torch

    class ModelNew(torch.nn.Module):
        def __init__(self, width):
            super().__init__()
            self.w, self.b = torch.nn.Parameter(torch.zeros(3, width)), torch.nn.Parameter(torch.zeros(3))

        def forward(self, x):
            return {} @ self.w.T + self.b
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = {
        "f": FUNCTIONS,
        "problem": PROBLEM,
        "good": SOLUTION.format("x.abs()"),
        "bad": SOLUTION.format("x"),
    }
    for name, text in texts.items():
        (tmp_path / f"{name}.py").write_text(dedent(text))
    (tmp_path / "broken.py").write_text("def ModelNew(:")


def compare(*words, lines=None):
    return CliRunner().invoke(lodcheck, ["compare", "--budget", "0.2", *words], input=lines)


def test_one_pair_is_told_in_words():
    done = compare("f.py:wrong", "f.py:naive", "f.py:example", "--shape", "x=T D")
    assert done.exit_code == 1
    assert "are not close!" in done.output and "x: float32 [T, D]" in done.output


def test_each_of_many_pairs_gets_a_json_line_whatever_happens_to_the_others():
    kernels = ("dies", "hangs", "rigth", "declines", "wrong", "right")
    lines = "\ufeff# kernels\r\n\r\n" + "".join(
        f"f.py:{name} f.py:naive f.py:example\r\n" for name in kernels
    )
    done = compare("--pairs", "-", "--timeout", "1", lines=lines)
    dies, hangs, misspelt, declines, wrong, right = map(json.loads, done.stdout.splitlines())
    assert done.exit_code == 1
    assert dies["findings"][0]["symptom"] == "SIGSEGV" and "in dies" in dies["findings"][0]["log"]
    assert hangs["findings"][0]["kind"] == "timeout" and hangs["findings"][0]["case"].startswith("x [")
    assert misspelt["status"] == "error" and "did you mean 'right'" in misspelt["message"]
    assert (declines["status"], declines["ok"]) == ("not judged", False) and "not yet" in declines["message"]
    assert wrong["findings"][0]["mismatch"]["tensor"] == "out" and wrong["schema"] == 1
    assert right["ok"] and right["pair"][0] == "f.py:right"


def test_a_kernelbench_solution_gets_its_problems_weights_and_inputs_of_both_signs():
    pytest.importorskip("torch")
    assert compare("good.py", "problem.py").exit_code == 0
    assert compare("problem.py", "bad.py", "--budget", "100").exit_code == 1  # it ends at the first finding


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "give KERNEL REFERENCE"),
        (("f.py:right", "f.py:naive"), "give three"),
        (("nowhere.py:a", "f.py:naive", "f.py:example"), "no such .py file"),
        (("broken.py", "problem.py"), "broken.py does not import: SyntaxError"),
        (("f.py:right", "f.py:naive", "f.py:naive"), "f.py:naive raises TypeError"),
        (("--pairs", "-"), "names no pair"),
    ],
)
def test_wrong_usage_is_named(words, message):
    done = compare(*words)
    assert done.exit_code == 2 and message in done.output and "Traceback" not in done.output
