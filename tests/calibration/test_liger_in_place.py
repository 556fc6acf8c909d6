"""Liger's kernels that overwrite their inputs pass with `overwrites`, apart from their real faults."""

from pathlib import Path

import pytest

from calibration.real import __main__ as real
from lodcheck.conformance import assert_conforms, make_case, run

pytestmark = pytest.mark.slow
BACKEND, DEFINITIONS = f"{real.HERE}/liger_in_place.py:backend", real.HERE / "liger_definitions.py"


@pytest.fixture(autouse=True)
def liger(monkeypatch, tmp_path_factory):
    pytest.importorskip("triton")
    monkeypatch.syspath_prepend(real.installed("liger-kernel==0.8.7", Path(tmp_path_factory.getbasetemp())))


def test_rms_norm_passes():
    outcome = run(BACKEND, ops="rms_norm", define=DEFINITIONS, profile="quick", jobs=1, cases_dir=None)
    assert outcome.exit_status == 0


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_cross_entropy_fails_only_on_transposed_logits_and_without_rows(dtype):
    def judge(lengths, *checks):
        case = make_case("token_losses", dtype, lengths, V=37, upstream="out", define=DEFINITIONS)
        assert_conforms(BACKEND, case, checks=checks, define=DEFINITIONS)

    judge([3, 0, 5], "output", "gradient", "purity")
    with pytest.raises(AssertionError, match="When logits is in Fortran order: the gradient of logits"):
        judge([3, 0, 5], "layout")
    with pytest.raises(AssertionError, match=r"input\.numel\(\) == 0"):
        judge([0], "output")
