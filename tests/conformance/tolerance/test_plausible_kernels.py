"""Kernels that look right, and of which calibration/subtle keeps only a mended or narrowed form.

Where lodcheck blames one, the test also shows the fault by a result that needs no reference.
"""

import math

import numpy as np
import pytest
from ml_dtypes import bfloat16

from lodcheck.backends import load
from lodcheck.conformance import assert_conforms, make_case, run
from lodcheck.reference import LoDTensor

torch = pytest.importorskip("torch")

from calibration.subtle import definitions, eager  # noqa: E402
from calibration.subtle.right import wrapped  # noqa: E402


def statuses(backend, op, **options):
    results = run(backend, ops=op, profile="quick", cases_dir=None, **options).results
    return results, {result.check: result.status for result in results}


def test_the_formula_of_gelu_fails_only_at_the_edges():
    def gelu(x):
        return 0.5 * x * (1 + torch.erf(x / math.sqrt(2)))

    assert gelu(torch.tensor(-math.inf)).isnan()  # the limit is 0
    vast = torch.tensor(7e36, requires_grad=True)
    assert torch.autograd.grad(gelu(vast), vast, torch.tensor(950.0))[0].isnan()  # the slope is 1

    results, by_check = statuses(wrapped("gelu", gelu), "gelu", dtypes="bfloat16")
    assert [check for check, status in by_check.items() if status == "fail"] == ["extremes"]
    assert by_check["output"] == by_check["gradient"] == "pass"
    assert {finding.severity for result in results for finding in result.findings} == {"edge"}


def test_pytorch_adds_the_gradient_of_a_layer_norms_shift_in_16_bits():
    def layer_norm(x, gain, shift):
        return torch.nn.functional.layer_norm(x, gain.shape, gain, shift)

    rows = 1000 * torch.get_num_threads()  # each thread has a sum of its own
    shift = torch.zeros(8, dtype=torch.bfloat16, requires_grad=True)
    layer_norm(torch.randn(rows, 8).bfloat16(), shift.detach() + 1, shift).sum().backward()
    assert shift.grad.max() < rows / 2

    case = make_case(definitions.layer_norm, "bfloat16", [rows], D=8)
    ones = {"out": np.ones((rows, 8), bfloat16)}
    with pytest.raises(AssertionError, match=r"gradients? of shift"):
        assert_conforms(
            wrapped("layer_norm", layer_norm), definitions.layer_norm, **case.arguments, grads=ones
        )


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_attention_may_round_its_prescaled_queries_and_their_gradient(dtype):
    backend = wrapped("sequence_attention", eager.prescaled_attention)
    _, by_check = statuses(backend, "sequence_attention", dtypes=dtype, checks=["gradient", "extremes"])
    assert by_check == {"gradient": "pass", "extremes": "pass"}


@pytest.fixture
def jax_backend():
    pytest.importorskip("flax")
    return load("jax")


def test_flax_moves_the_state_of_an_empty_sequence(jax_backend):
    case = make_case("lstm_layer", "float32", [2, 0], width=4, has_h0=True, has_c0=True, has_bias_hh=True)
    with pytest.raises(AssertionError, match="last_hidden at sequence 1"):
        assert_conforms(jax_backend, case, checks="output")


def attention_inputs(dtype, keys_lengths):
    random = np.random.default_rng(0)
    return [
        LoDTensor.from_lengths(random.standard_normal((sum(lengths), 1, 4)).astype(dtype), [lengths])
        for lengths in ([2, 2], keys_lengths, keys_lengths)
    ]


@pytest.mark.parametrize(
    ("dtype", "keys_lengths", "said"),
    [
        ("float32", [3, 0], "out at sequence 1.*expected 0,"),
        ("float16", [3, 2], "precision"),
        ("float64", [3, 2], "times the allowance"),
    ],
    ids=["a query without keys", "float16 raises", "float64 has float32's digits"],
)
def test_the_faults_of_jax_attention_are_found(jax_backend, dtype, keys_lengths, said):
    with pytest.raises(AssertionError, match=said):
        assert_conforms(
            jax_backend, "sequence_attention", *attention_inputs(dtype, keys_lengths), checks="output"
        )
