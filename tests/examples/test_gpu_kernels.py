"""The examples' wiring, against stand-ins that take the libraries' arguments. No GPU kernel runs here."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from lodcheck.backends import load
from lodcheck.conformance import assert_conforms, make_case, run

torch = pytest.importorskip("torch")
FOLDER = Path(__file__).parents[2] / "examples" / "gpu_kernels"


def flash_attn_varlen_func(
    q,
    k,
    v,
    cu_seqlens_q,
    cu_seqlens_k,
    max_seqlen_q,
    max_seqlen_k,
    *,
    softmax_scale,
    causal,
    window_size,
    softcap,
):
    from lodcheck.backends.torch_backend.attention import sequence_attention

    if softcap:
        raise NotImplementedError
    lengths = cu_seqlens_q.diff(), cu_seqlens_k.diff()
    assert cu_seqlens_q.dtype == torch.int32 and (max_seqlen_q, max_seqlen_k) == tuple(map(max, lengths))
    window = [None if s < 0 else s for s in window_size]
    # The library writes zeros for a sequence without keys. PyTorch's own 0 x the sum of q can overflow.
    q = q * (lengths[1] > 0).repeat_interleave(lengths[0])[:, None, None]
    return sequence_attention(q, k, v, *lengths, causal, softmax_scale, window)


def varlen_attn_2_11(query, key, value, cu_seq_q, cu_seq_k, max_q, max_k, *, scale, window_size):
    return varlen_attn(query, key, value, cu_seq_q, cu_seq_k, max_q, max_k, scale, window_size)


def varlen_attn(query, key, value, cu_seq_q, cu_seq_k, max_q, max_k, scale, window_size, enable_gqa=False):
    assert enable_gqa or query.shape[1] == key.shape[1]
    options = {"softmax_scale": scale, "causal": False, "window_size": window_size, "softcap": 0}
    return flash_attn_varlen_func(query, key, value, cu_seq_q, cu_seq_k, max_q, max_k, **options)


def require_channels_last(batch):
    assert batch.stride(1) == 1 and batch.stride(0) % 8 == batch.stride(2) % 8 == 0, batch.stride()


class ChecksItsUpstream(torch.autograd.Function):
    """As causal-conv1d does: it copies the gradient only if its channels are apart."""

    @staticmethod
    def forward(ctx, out):
        return out.clone()

    @staticmethod
    def backward(ctx, d_out):
        require_channels_last(d_out if d_out.stride(1) == 1 else d_out.mT.contiguous().mT)
        return d_out


def causal_conv1d_fn(x, weight, bias=None, seq_idx=None, activation=None):
    require_channels_last(x)
    assert seq_idx.dtype == torch.int32 and activation in (None, "silu")
    lengths, wide = (
        torch.bincount(seq_idx[0]).tolist(),
        [None if t is None else t.float() for t in (weight[:, None], bias)],
    )
    parts = [
        torch.nn.functional.pad(part.float(), (weight.shape[1], 0)) for part in x.split(lengths or [0], 2)
    ]
    out = torch.cat([torch.conv1d(part, *wide, groups=len(weight))[..., 1:] for part in parts], 2)
    return ChecksItsUpstream.apply((torch.nn.functional.silu(out) if activation else out).to(x.dtype))


@pytest.fixture
def on_the_cpu(monkeypatch, tmp_path):
    def loaded(example, module, function):
        monkeypatch.setitem(sys.modules, module, SimpleNamespace(**{function.__name__: function}))
        (tmp_path / "k.py").write_text((FOLDER / f"{example}.py").read_text().replace('"cuda"', '"cpu"'))
        return load(f"{tmp_path / 'k.py'}:backend")

    return loaded


def passes(backend):
    results = run(backend, checks="output", profile="quick", cases_dir=None).results
    return {result.status for result in results} == {"pass", "unsupported"}


@pytest.mark.parametrize(
    ("example", "module", "function"),
    [
        ("flash_attention", "flash_attn", flash_attn_varlen_func),
        ("causal_convolution", "causal_conv1d", causal_conv1d_fn),
    ],
)
def test_an_example_passes_with_a_stand_in(example, module, function, on_the_cpu):
    assert passes(on_the_cpu(example, module, function))


@pytest.mark.parametrize("lengths", [[1], [0, 1, 0], [2, 3]], ids=str)
def test_the_convolution_gets_its_strides_even_for_one_row(on_the_cpu, lengths):
    backend = on_the_cpu("causal_convolution", "causal_conv1d", causal_conv1d_fn)
    case = make_case("sequence_causal_conv", "float32", lengths, D=8, W=2, upstream="out")
    assert_conforms(backend, case, checks=["gradient", "layout"])


@pytest.mark.parametrize(("kernel", "groups_heads"), [(varlen_attn, True), (varlen_attn_2_11, False)])
def test_torch_cudas_flash_attention_passes_with_a_stand_in(monkeypatch, kernel, groups_heads):
    from lodcheck.backends.torch_backend import attention, wrap

    monkeypatch.setattr(pytest.importorskip("torch.nn.attention.varlen"), "varlen_attn", kernel)
    limits = {"sequence_attention": attention.FLASH_LIMITS}
    backend = wrap(sequence_attention=attention.flash_attention, dtypes=["float16"], supports=limits)
    (result,) = run(
        backend, ops="sequence_attention", checks="output", profile="quick", cases_dir=None
    ).results
    assert result.status == "pass"
    assert any("no grouped heads" in reason for reason in result.reasons) != groups_heads
    with pytest.raises(NotImplementedError, match="no sequence"):
        attention.flash_attention(*torch.zeros(3, 0, 1, 8), *torch.zeros(2, 1))


@pytest.mark.skipif(not importlib.util.find_spec("fla"), reason="fla-core is not installed")
def test_the_recurrent_delta_rule_is_right_in_tritons_interpreter():
    program = f"""
from lodcheck.conformance import assert_conforms, make_case
given = dict(has_log_decay=True, has_beta=True, has_h0=True)
case = make_case("linear_attention", "float16", [3, 0, 2], H=2, K=5, V=3, **given)
assert_conforms({f"{FOLDER / 'gated_delta_rule.py'}:recurrent"!r}, case, checks="output", timeout=120)
"""
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)


@pytest.mark.skipif(not importlib.util.find_spec("fla"), reason="fla-core is not installed")
def test_the_chunked_delta_rule_is_not_tuned_and_declines_what_its_library_refuses():
    program = f"""
import fla.utils, pytest, triton
from lodcheck.backends import load
from lodcheck.conformance import make_case

vars(fla.utils).update(IS_NVIDIA_HOPPER=True, TRITON_ABOVE_3_4_0=True, TRITON_ABOVE_3_7_1=False)
backend = load({f"{FOLDER / 'gated_delta_rule.py'}:chunked"!r})
case = make_case("linear_attention", "bfloat16", [3], has_log_decay=True, has_beta=True)
with pytest.raises(NotImplementedError, match="needs Triton 3.7.1"):
    backend.linear_attention_vjp(**case.arguments)

from fla.ops.common.chunk_o import chunk_bwd_kernel_dqkwg as tuner
while not isinstance(tuner, triton.runtime.Autotuner):
    tuner = tuner.fn
assert len(tuner.configs) > 1 == len(tuner.prune_configs({{}}))
"""
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)
