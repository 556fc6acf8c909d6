"""Attention's sinks and lse, and Mamba-2's scan, beside other implementations."""

import numpy as np
import pytest

from lodcheck import reference
from lodcheck.conformance import make_case
from lodcheck.reference import LoDTensor
from lodcheck.reference.lod_tensor import rows_of


def assert_as_in_pytorch(torch, case, ours, one_sequence):
    """`one_sequence` gets a sequence's number and its part of the tensors, and returns its outputs in order."""
    leaves = {name: torch.tensor(rows_of(value), requires_grad=True) for name, value in case.inputs.items()}
    parts = []
    for n in range(len(case.lengths)):
        ragged = {name: value.offsets for name, value in case.inputs.items() if isinstance(value, LoDTensor)}
        parts.append(
            one_sequence(n, **leaves | {name: leaves[name][o[n] : o[n + 1]] for name, o in ragged.items()})
        )
    theirs = [torch.cat(each) for each in zip(*parts, strict=True)]
    for found, expected in zip(ours(**case.arguments), theirs, strict=True):
        np.testing.assert_allclose(rows_of(found), expected.detach(), 0, 1e-10)
    torch.autograd.backward(theirs, [torch.tensor(each) for each in case.grads.values()])
    gradients = getattr(reference, f"{case.op}_grad")(case.grads, **case.arguments)
    assert gradients.keys() == leaves.keys()
    for name, leaf in leaves.items():
        np.testing.assert_allclose(gradients[name], leaf.grad, 0, 1e-10)


@pytest.mark.parametrize(
    ("keys", "has_sinks"), [("longer", False), ("longer", True), ("shorter", True), ("some_empty", True)]
)
@pytest.mark.parametrize("softcap", [None, 2.0])
def test_sinks_and_lse_match_pytorch(keys, has_sinks, softcap):
    torch = pytest.importorskip("torch")

    def attention(n, q, k, v, sinks=None):
        k, v = (each.repeat_interleave(3, 1) for each in (k, v))
        scores = torch.einsum("qhk,thk->qht", q, k) / 5**0.5
        scores = softcap * (scores / softcap).tanh() if softcap else scores
        seen = torch.ones(len(q), len(k), dtype=torch.bool).tril(len(k) - len(q))
        scores = scores.masked_fill(~seen[:, None], -torch.inf)
        if has_sinks:
            scores = torch.cat([scores, sinks.expand(len(q), -1)[..., None]], -1)
        return torch.einsum("qht,thv->qhv", scores.softmax(-1)[..., : len(k)], v), scores.logsumexp(-1)

    choices = {"G": 2, "R": 3, "K": 5, "V": 4, "causal": True, "softcap": softcap, "has_sinks": has_sinks}
    case = make_case(
        "sequence_attention", "float64", [7, 0, 1, 4], keys_lengths=keys, upstream="all", **choices
    )
    assert_as_in_pytorch(torch, case, reference.attention_with_lse, attention)


def test_two_halves_of_the_keys_merge_into_the_whole():
    case = make_case(
        "sequence_attention",
        "float64",
        [3, 2, 1],
        G=2,
        R=2,
        K=4,
        V=3,
        keys_lengths="up_to_17",
        has_sinks=True,
    )

    def half(name, second):
        rows = [np.split(each, [len(each) // 2])[second] for each in case.inputs[name].sequences()]
        return LoDTensor.from_lengths(np.concatenate(rows), [list(map(len, rows))])

    q, sinks = case.inputs["q"], case.inputs["sinks"]
    halves = [
        reference.attention_with_lse(q, half("k", n), half("v", n), sinks=sinks if n else None)
        for n in (0, 1)
    ]
    lse = np.logaddexp(*(own.data for _, own in halves))
    merged = sum(np.exp(own.data - lse)[..., None] * out.data for out, own in halves)
    for found, expected in zip((merged, lse), reference.attention_with_lse(**case.arguments), strict=True):
        np.testing.assert_allclose(found, expected.data, 0, 1e-12)


def test_a_query_that_sees_nothing_has_an_lse_of_minus_infinity():
    case = make_case("sequence_attention", "float32", [2], keys_lengths="all_empty")
    assert np.isneginf(reference.attention_with_lse(**case.arguments)[1].data).all()


@pytest.mark.parametrize("softplus", [False, True])
def test_the_scan_matches_the_mamba_2_of_transformers(softplus, monkeypatch):
    torch = pytest.importorskip("torch")
    mamba = pytest.importorskip("transformers.models.mamba2.modeling_mamba2")
    monkeypatch.setattr(torch.Tensor, "float", torch.Tensor.double)  # it works in float32 otherwise

    def scan(n, x, dt, rate, b, c, skip, dt_bias, h0):
        given = {"D": skip, "dt_bias": dt_bias, "initial_states": h0[n, None], "dt_softplus": softplus}
        out, last = mamba.mamba2_chunk_scan(
            x[None], dt[None], rate, b[None], c[None], 4, return_final_states=True, **given
        )
        return out[0], last

    choices = {"G": 2, "R": 3, "P": 4, "S": 5, "has_skip": True, "has_dt_bias": True, "has_h0": True}
    case = make_case("state_space_scan", "float64", [9, 1, 4], softplus=softplus, upstream="all", **choices)
    assert_as_in_pytorch(torch, case, reference.state_space_scan, scan)
