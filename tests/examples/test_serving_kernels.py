"""The serving examples. Pallas's kernel runs in its interpreter; the others get stand-ins with their signatures."""

import sys
from types import SimpleNamespace

import pytest

from calibration.serving import kernel
from lodcheck.backends import load
from lodcheck.conformance import assert_conforms, make_case
from tests.examples.test_gpu_kernels import FOLDER, torch


def attend(q, k, v, offsets, table, lengths, causal):
    assert offsets.dtype == table.dtype == torch.int32
    out = torch.empty(q.shape)
    arrays = (
        each.float() if each.is_floating_point() else each for each in (q, k, v, offsets, table, lengths)
    )
    kernel.sequence_attention(*(each.numpy() for each in arrays), causal, None, out.numpy())
    return out.to(q.dtype)


def flash_attn_varlen_func(
    q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, *, causal, block_table
):
    assert k.shape[1] % 256 == 0 and max_seqlen_k == cu_seqlens_k.diff().max()
    return attend(q, k, v, cu_seqlens_q, block_table, cu_seqlens_k.diff(), causal)


class BatchPrefillWithPagedKVCacheWrapper:
    def __init__(self, float_workspace_buffer, kv_layout):
        assert kv_layout == "NHD"

    def plan(
        self,
        qo_indptr,
        indptr,
        indices,
        last_page_len,
        heads,
        groups,
        size,
        page_size,
        *,
        causal,
        q_data_type,
    ):
        assert 1 <= last_page_len.min() <= last_page_len.max() <= page_size
        table = torch.nn.utils.rnn.pad_sequence(indices.split(indptr.diff().tolist()), batch_first=True)
        self.planned = qo_indptr, table, (indptr.diff() - 1) * page_size + last_page_len, causal

    def run(self, q, paged_kv_cache, *, out):
        out.copy_(attend(q, *paged_kv_cache, *self.planned))


def causal_conv1d_fn(
    x, weight, bias, conv_states, query_start_loc, cache_indices, has_initial_state, activation
):
    out, bounds = torch.empty_like(x), query_start_loc.tolist()
    for slot, given, start, end in zip(cache_indices, has_initial_state, bounds, bounds[1:], strict=False):
        if slot:
            rows = torch.cat([conv_states[slot].where(given, 0), x[:, start:end]], 1)
            out[:, start:end] = torch.conv1d(rows, weight[:, None], bias, groups=len(x))
            conv_states[slot] = rows[:, end - start :]
    return torch.nn.functional.silu(out) if activation else out


def attention_case(dtype, **choices):
    return make_case(
        "sequence_attention", dtype, [3, 1], G=2, R=2, V_equals_K=True, keys_lengths="up_to_33", **choices
    )


@pytest.mark.parametrize(
    ("example", "module", "stand_in", "case"),
    [
        (
            "flash_attention_paged",
            "flash_attn",
            flash_attn_varlen_func,
            attention_case("float16", K=8, causal=True),
        ),
        (
            "flashinfer_paged",
            "flashinfer",
            BatchPrefillWithPagedKVCacheWrapper,
            attention_case("bfloat16", K=64),
        ),
        (
            "vllm_convolution",
            "vllm.model_executor.layers.mamba.ops.causal_conv1d",
            causal_conv1d_fn,
            make_case(
                "sequence_causal_conv", "float32", [1, 5], W=4, D=3, has_history=True, zero_states=True
            ),
        ),
    ],
    ids=["flash", "flashinfer", "vllm"],
)
def test_an_example_passes_with_a_stand_in(example, module, stand_in, case, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, module, SimpleNamespace(**{stand_in.__name__: stand_in}))
    (tmp_path / "k.py").write_text((FOLDER / f"{example}.py").read_text().replace('"cuda"', '"cpu"'))
    assert_conforms(load(f"{tmp_path / 'k.py'}:backend"), case, checks=["output", "extremes"])


def test_pallas_is_right_but_for_a_nan_in_a_stale_row():
    pytest.importorskip("jax")
    backend = load(f"{FOLDER / 'pallas_paged_attention.py'}:backend")
    case = attention_case("bfloat16", K=16, page_size=16)
    assert_conforms(backend, case)
    with pytest.raises(AssertionError, match="With NaN in the rows of a last page"):
        assert_conforms(backend, case, checks="extremes")


def test_pallas_takes_no_float64():
    """It demands int32 lengths, and then cannot divide them while JAX has 64-bit types."""
    pytest.importorskip("jax")
    backend = load(f"{FOLDER / 'pallas_paged_attention.py'}:backend")
    backend.dtypes = ["float64"]
    with pytest.raises(AssertionError, match="div requires arguments to have the same dtypes"):
        assert_conforms(backend, attention_case("float64", K=16, page_size=16))
