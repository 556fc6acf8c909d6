"""The Triton example under Triton's interpreter, which is slow, so on few cases.

The kernels run in worker processes: in this one, PyTorch may have imported Triton without its interpreter.
"""

import importlib.util
from pathlib import Path

import pytest

from lodcheck.conformance import assert_conforms, make_case, run

EXAMPLE = Path(__file__).parents[2] / "examples/triton_scan"
KERNELS, DEFINITION = EXAMPLE / "kernels.py", EXAMPLE / "scan.py"

# Added to a copy of the example, to keep a whole search quick.
FEW_ROWS = """
def short_scan(x, gate, offsets, h0=None):
    if len(x) > 4 or len(offsets) > 4:
        raise NotImplementedError("only small batches")
    return gated_scan(x, gate, offsets, h0)

backend = wrap(gated_scan=short_scan)
"""

pytestmark = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ("torch", "triton"))), reason="torch or triton is not installed"
)


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def test_the_kernels_conform_on_a_ragged_batch_with_a_partial_block():
    case = make_case(
        "gated_scan", "float32", [3, 0, 1, 5], D=70, has_h0=True, upstream="all", define=DEFINITION
    )
    assert_conforms(f"{KERNELS}:backend", case, checks=["output", "gradient"])


def test_a_planted_fault_is_found_with_its_conditions(tmp_path):
    broken = tmp_path / "kernels.py"
    right, wrong = "    h = tl.load(state", "    h = 0 * tl.load(state"
    broken.write_text(KERNELS.read_text().replace(right, wrong) + FEW_ROWS)
    cell = {"ops": "gated_scan", "dtypes": "float32", "checks": "output"}
    (result,) = run(f"{broken}:backend", define=DEFINITION, profile="quick", cases_dir=None, **cell).results
    (finding,) = result.findings
    assert finding.when == "fails when h0 is given"
