"""The CUDA kernels under the whole suite, on the host."""

import shutil

import pytest

from tests.conformance.builtin import OPERATORS
from tests.conformance.commands import lodcheck, results

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="cupy-emulated needs g++")
LACKING = (
    "state_space_scan",
    "rnn_layer",
    "sequence_attention",
    "linear_attention",
    "sequence_causal_conv",
    "grouped_matmul",
)
RECURRENT = ["--op", "lstm", "--op", "gru", "--op", "stacked_lstm"]


@pytest.mark.parametrize(
    ("backend", "selection"),
    [
        ("cupy-emulated", []),
        *(
            pytest.param(f"cupy-emulated-{path}", RECURRENT, marks=pytest.mark.slow)
            for path in ("stepwise", "persistent")
        ),
    ],
)
def test_quick_profile_passes(tmp_path, backend, selection):
    done = lodcheck(
        tmp_path, "run", backend, "--profile", "quick", "--jobs", "1", "--timeout", "300", *selection
    )
    assert done.returncode == 0, done.stdout
    found = [result for result in results(tmp_path)["results"] if result["op"] not in LACKING]
    assert {(result["status"], result["declined"]) for result in found} == {("pass", 0)}
    gradients = {(result["op"], result["dtype"]) for result in found if result["check"] == "gradient"}
    assert len(gradients) == 4 * (3 if selection else len(OPERATORS) - len(LACKING))
