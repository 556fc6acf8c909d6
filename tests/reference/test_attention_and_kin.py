"""Attention, linear attention, the causal convolution and the grouped product, beside other implementations."""

import numpy as np
import pytest

from lodcheck import reference
from lodcheck.backends.interface import Backend
from lodcheck.conformance import make_case
from lodcheck.reference import LoDTensor
from lodcheck.reference.lod_tensor import rows_of


def assert_as_in(backend, case, leave_out=(), tolerance=1e-10):
    given = {name: value for name, value in case.arguments.items() if name not in leave_out}
    theirs = Backend(backend).kernel(reference.SIGNATURES[case.op])
    ours = Backend(reference).kernel(reference.SIGNATURES[case.op])
    host = theirs.backend.to_host or np.asarray
    (found, pullback), (expected, right) = (
        kernel.with_pullback(given) if case.grads else (kernel.forward(given), None)
        for kernel in (theirs, ours)
    )
    pairs = [(found, expected)] + ([(pullback(case.grads), right(case.grads))] if case.grads else [])
    for found, expected in pairs:
        assert found.keys() == expected.keys()
        for name in expected:
            np.testing.assert_allclose(host(rows_of(found[name])), rows_of(expected[name]), 0, tolerance)


@pytest.mark.parametrize("keys", ["same", "longer", "shorter", "some_empty"])
@pytest.mark.parametrize(
    ("causal", "window"), [(False, None), (True, None), (False, (2, 1)), (True, (3, None))]
)
def test_attention_matches_pytorch(keys, causal, window):
    pytest.importorskip("torch")
    choices = {"G": 2, "R": 3, "K": 5, "V": 4, "keys_lengths": keys, "causal": causal, "window": window}
    assert_as_in("torch", make_case("sequence_attention", "float64", [7, 0, 1, 4], upstream="out", **choices))


def test_the_softcap_matches_onnx_runtime():
    pytest.importorskip("onnxruntime")
    choices = {"G": 2, "R": 2, "K": 5, "V": 4, "softcap": 2.0, "causal": True, "keys_lengths": "longer"}
    assert_as_in("onnxruntime", make_case("sequence_attention", "float32", [7, 4], **choices), tolerance=1e-5)


@pytest.mark.parametrize("dilation", [1, 3])
def test_the_convolution_matches_pytorch_and_onnx_runtime(dilation):
    pytest.importorskip("torch"), pytest.importorskip("onnxruntime")
    choices = {
        "W": 4,
        "D": 3,
        "has_bias": True,
        "has_history": True,
        "dilation": dilation,
        "activation": "silu",
    }
    assert_as_in("torch", make_case("sequence_causal_conv", "float64", [12, 0, 2], upstream="all", **choices))
    assert_as_in(
        "onnxruntime", make_case("sequence_causal_conv", "float32", [12, 2], **choices), tolerance=1e-5
    )


@pytest.mark.parametrize(
    "decay", [{}, {"has_log_decay": True}, {"has_log_decay": True, "log_decay_by_K": True}]
)
@pytest.mark.parametrize("beta", [False, True])
def test_linear_attention_matches_the_chunked_form_and_onnx_runtime(decay, beta):
    choices = {"H": 2, "K": 5, "V": 3, "has_h0": True, "has_beta": beta, **decay}
    assert_as_in("numpy", make_case("linear_attention", "float64", [70, 0, 2], upstream="all", **choices))
    pytest.importorskip("onnxruntime")
    assert_as_in("onnxruntime", make_case("linear_attention", "float32", [9, 2], **choices), tolerance=2e-5)


def test_the_grouped_product_matches_jax():
    pytest.importorskip("jax"), pytest.importorskip("flax")
    assert_as_in("jax", make_case("grouped_matmul", "float64", [3, 0, 2], K=4, M=5, upstream="out"))


def rows(*shape, lengths=(2, 1)):
    return LoDTensor.from_lengths(np.ones((sum(lengths), *shape)), [lengths])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: reference.sequence_attention(rows(3, 2), rows(2, 2), rows(2, 2)),
            r"q has shape .* T x G\*R x K",
        ),
        (lambda: reference.sequence_attention(rows(2), rows(1, 2), rows(1, 2)), r"q has shape \(3, 2\)"),
        (
            lambda: reference.sequence_attention(rows(1, 2), *[rows(1, 2, lengths=[3])] * 2),
            "k has 1 sequences",
        ),
        (lambda: reference.sequence_attention(*[rows(1, 2)] * 3, window=(-1, 0)), "None for no bound"),
        (lambda: reference.sequence_attention(*[rows(1, 2)] * 3, softcap=0), "None for no cap"),
        (lambda: reference.linear_attention(*[rows(1, 2)] * 3, log_decay=rows(1, 3)), "T x H or T x H x K"),
        (
            lambda: reference.linear_attention(*[rows(1, 2)] * 3, beta=rows(1, lengths=[1, 2])),
            "other lengths than q",
        ),
        (
            lambda: reference.sequence_causal_conv(rows(2), np.ones((3, 2)), history=np.ones((2, 1, 2))),
            "history has",
        ),
        (lambda: reference.sequence_causal_conv(rows(2), np.ones((3, 2)), dilation=0), "dilation is 0"),
        (lambda: reference.grouped_matmul(rows(2), np.ones((3, 2, 1))), "N x K x M"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
