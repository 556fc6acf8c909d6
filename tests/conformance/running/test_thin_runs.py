"""A run that judged too little to tell is no pass, and every report says how far its cases went."""

import json
import subprocess
import sys
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from lodcheck import reference
from lodcheck.conformance import run
from lodcheck.conformance.running import budget
from lodcheck.reports.render.terminal import render_run
from tests.conformance.commands import quick_run, write_backend

pytestmark = [pytest.mark.usefixtures("scratch"), pytest.mark.parametrize("seed", [0, 1])]

AT_MOST = """
def sequence_reverse(x):
    if len(x.data) > ROWS:
        raise NotImplementedError("too many rows")
    return reference.sequence_reverse(x)
"""


def test_a_kernel_that_declines_every_batch_with_a_row_does_not_pass(seed):
    options = f"--check output --profile standard --seed {seed} --json r.json"
    status, output = quick_run(AT_MOST.replace("ROWS", "0"), options)
    (result,) = (each for each in json.loads(Path("r.json").read_text())["results"] if each["cases"])
    assert (status, result["status"]) == (3, "unsupported")
    assert "was not checked" in output and "no case that was judged has a row" in output


def test_nor_does_it_in_pytest(seed):
    write_backend(Path(), "from lodcheck import reference" + AT_MOST.replace("ROWS", "0"))
    arguments = f"'kernels.py', ops='sequence_reverse', dtypes='float32', checks='output', seed={seed}"
    Path("test_it.py").write_text(
        f"from lodcheck.conformance import conformance_tests\ntest_it = conformance_tests({arguments})"
    )
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], capture_output=True, text=True)
    assert "1 failed, 1 skipped" in done.stdout and "takes no case that has a row" in done.stdout


def test_a_budget_that_ends_before_the_gradients_gives_no_pass(monkeypatch, seed):
    ticks = count()
    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=lambda: np.inf if next(ticks) else 0))
    backend = SimpleNamespace(tanh=reference.tanh, tanh_grad=reference.sigmoid_grad, dtypes=("float32",))
    done = run(backend, ops="tanh", budget=1e4, seed=seed, cases_dir=None)
    assert done.exit_status == 3 and "gradient of tanh in float32" in render_run(done)


def test_every_report_gives_the_largest_sizes_that_were_judged(seed):
    source = "supports = {'sequence_reverse': {'width': [3, 19]}}" + AT_MOST.replace("ROWS", "1")
    files = "--markdown r.md --junit r.xml --html r.html"
    status, output = quick_run(source, f"--check output --profile standard --seed {seed} {files}")
    assert status == 0
    for text in (output, *(Path(name).read_text() for name in ("r.md", "r.xml", "r.html"))):
        assert "1 row, " in text and "length 1, D = 19" in text
