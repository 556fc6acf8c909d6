"""A seeded slice of the detection table and of the search for false alarms."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from calibration.baselines import onnx_style_catches, paddle_style_catches
from calibration.defined import DEFINITIONS, KERNELS
from calibration.defined.faults import FAULTS as DEFINED_FAULTS
from calibration.detection import catching_cell, likeliest_cell
from calibration.edits import KERNEL
from calibration.false_alarms import results_of
from calibration.faults import FAULTS
from calibration.tiled.faults import FAULTS as TILED_FAULTS
from calibration.tiled.variants import VARIANTS as TILED_VARIANTS
from calibration.variants import VARIANTS
from lodcheck.conformance import assert_conforms, make_case, run
from lodcheck.reference import LoDTensor
from lodcheck.reports import load_run


def marked(faults):
    return [pytest.param(each, marks=[pytest.mark.slow] * bool(likeliest_cell(each))) for each in faults]


def is_caught(fault, folder):
    """The order of profiles and cells only saves time."""
    large = likeliest_cell(fault)
    if not large and catching_cell(fault, "quick", 0, folder):
        return True
    return catching_cell(fault, "standard", 0, folder, large)


@pytest.mark.parametrize("fault", marked(FAULTS + TILED_FAULTS), ids=lambda fault: fault.name)
def test_a_planted_fault_is_caught(fault, tmp_path):
    assert is_caught(fault, tmp_path)


@pytest.mark.parametrize(
    ("seed", "variant"),
    [
        pytest.param(n, each, id=each.name, marks=[pytest.mark.slow] * (n not in (5, 10)))
        for n, each in enumerate(VARIANTS)
    ],
)
def test_a_correct_variant_raises_no_alarm(seed, variant):
    results = results_of(variant, seed, "quick")
    judged = sum(result.cases for result in results)
    assert [finding.message for result in results for finding in result.findings] == []
    assert judged > 1000 and sum(result.inconclusive for result in results) < 0.02 * judged


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_chunk_may_erase_a_state_or_its_gradient_by_subtraction(dtype, tmp_path):
    backend = TILED_VARIANTS[2].load(tmp_path)
    for seed in range(5):
        given = {"has_beta": True, "has_h0": True, "upstream": "last_state", "seed": seed}
        assert_conforms(backend, make_case("linear_attention", dtype, [24], **given), checks="gradient")
        assert_conforms(
            backend, make_case("linear_attention", dtype, [22], values="tiny", **given | {"seed": 9083})
        )


@pytest.mark.parametrize("variant", TILED_VARIANTS[1::2], ids=lambda variant: variant.name)
def test_a_tiled_variant_raises_no_alarm(variant):
    results = results_of(variant, 0, "quick")
    assert [finding.message for result in results for finding in result.findings] == []
    assert sum(result.cases for result in results) > 100


@pytest.mark.parametrize("fault", marked(DEFINED_FAULTS), ids=lambda fault: fault.name)
def test_a_planted_fault_of_a_defined_operator_is_caught(fault, tmp_path):
    pytest.importorskip("torch")
    assert is_caught(fault, tmp_path)


@pytest.mark.parametrize("kernels", KERNELS)
def test_the_right_kernels_of_the_defined_operators_raise_no_alarm(kernels):
    pytest.importorskip("torch")
    narrow = {"dtypes": ["float32", "bfloat16"], "checks": ["gradient", "extremes"], "profile": "quick"}
    results = run(KERNELS[kernels], define=DEFINITIONS, in_process=True, cases_dir=None, **narrow).results
    assert [finding.message for result in results for finding in result.findings] == []
    assert len({result.op for result in results if result.cases}) == 9


def test_a_chain_of_log_sums_in_bfloat16_loses_its_gradient_and_fails():
    torch = pytest.importorskip("torch")
    from calibration.defined.torch_kernels import crf_in_the_dtype
    from lodcheck.backends.torch_backend import wrap

    choices = {"C": 33, "values": "ties", "upstream_values": "positive"}
    case = make_case("crf_log_partition", "bfloat16", [0, 128, 4], seed=8324, define=DEFINITIONS, **choices)
    scores, moves = (
        torch.tensor(rows.astype("float32")).bfloat16().requires_grad_()
        for rows in (case.inputs["scores"].data, case.inputs["moves"])
    )
    crf_in_the_dtype(scores, torch.tensor(case.lengths), moves).sum().backward()
    assert scores.grad[0].sum() < 1e-6  # a row's gradient is its labels' probabilities, which add up to 1

    narrow = wrap(dtypes=("bfloat16",), crf_log_partition=crf_in_the_dtype)
    with pytest.raises(AssertionError, match="the gradient of scores"):
        assert_conforms(narrow, case, checks="gradient", define=DEFINITIONS)
    assert_conforms(KERNELS["PyTorch"], case, checks="gradient", define=DEFINITIONS)


@pytest.mark.parametrize("op", sorted({fault.op for fault in FAULTS if fault.original == KERNEL}))
def test_the_baselines_pass_the_unedited_kernel(op, tmp_path):
    with np.errstate(all="ignore"):
        assert not paddle_style_catches(VARIANTS[0].load(tmp_path), op)
        assert not onnx_style_catches(VARIANTS[0].load(tmp_path), op)


def test_a_planted_fault_is_found_alike_where_nothing_of_the_calibration_can_be_seen(tmp_path):
    fault = next(each for each in FAULTS if each.name == "max seeded with 0")
    (tmp_path / "anonymous.py").write_text(fault.source())
    (tmp_path / "calibration.py").write_text("raise SystemExit('the suite imported the calibration')")
    options = "--op sequence_pool --dtype float32 --check output --profile quick --jobs 1 --json result.json"
    command = [sys.executable, "-m", "lodcheck.conformance.cli", "run", "anonymous.py", *options.split()]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 1

    narrow = {"ops": fault.op, "dtypes": "float32", "checks": "output", "profile": "quick"}
    here, there = run(fault.write(tmp_path), cases_dir=None, **narrow), load_run(tmp_path / "result.json")
    found = [[(r.cases, f.message) for r in each.results for f in r.findings] for each in (here, there)]
    assert found[0] == found[1] != []


@pytest.mark.parametrize("spike", [5.0, 8.0, 10.0])
def test_a_log_sum_that_one_row_outweighs_raises_no_alarm(monkeypatch, spike):
    pytest.importorskip("torch")
    # The search's own spikes are so high that no steady error is sought beside them.
    monkeypatch.setattr("lodcheck.conformance.cases.values._SPIKE", spike)
    for seed, lengths in ((9189, [53, 2]), (1, [70]), (2, [3, 40, 9])):
        choices = {"D": 33, "values": "spike", "upstream_values": "zeros"}
        case = make_case("segment_logsumexp", "bfloat16", lengths, seed=seed, define=DEFINITIONS, **choices)
        assert_conforms(KERNELS["PyTorch"], case, checks="gradient", define=DEFINITIONS)


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_thousands_of_like_terms_may_round_one_way(kernels, dtype):
    pytest.importorskip("torch")
    choices = {"D": 3, "V": 3, "mode": "mean", "padding_id": 0, "upstream_values": "positive", "seed": 539}
    case = make_case("weighted_bag", dtype, [2, 1998], define=DEFINITIONS, **choices)
    assert_conforms(KERNELS[kernels], case, checks="gradient", define=DEFINITIONS)


def test_an_infinite_key_may_meet_an_added_mask():
    pytest.importorskip("torch")
    q, k, v = (
        LoDTensor.from_lengths(np.float32(rows)[:, None], [[2, 2]])
        for rows in ([1.5, -0.5, 1, 2], [1, np.inf, 0.5, 1], [1, 2, 3, 4])
    )
    options = {"causal": True, "checks": "output", "define": DEFINITIONS}
    assert_conforms(KERNELS["PyTorch"], "cross_attention", q=q, k=k, v=v, **options)


def test_a_sequence_that_overflows_may_spoil_a_parameters_gradient():
    pytest.importorskip("torch")
    rows = np.random.default_rng(0).normal(size=(202, 17))
    rows[:2] *= 3e35
    x = LoDTensor.from_lengths(rows.astype(ml_dtypes.bfloat16), [[2, *[4] * 50]])
    gain, upstream = np.ones(17, x.data.dtype), np.abs(np.roll(rows[2:], 1)[[*range(200), 0, 1]])
    given = {"x": x, "gain": gain, "grads": {"out": upstream.astype(gain.dtype)}}
    assert_conforms(KERNELS["PyTorch"], "sequence_norm", **given, checks="gradient", define=DEFINITIONS)
