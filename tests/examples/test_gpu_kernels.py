"""The examples' wiring, against stand-ins that take the libraries' arguments. No GPU kernel runs here."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from lodcheck.backends import load
from lodcheck.conformance import run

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
    return sequence_attention(
        q, k, v, *lengths, causal, softmax_scale, [None if s < 0 else s for s in window_size]
    )


def varlen_attn(query, key, value, cu_seq_q, cu_seq_k, max_q, max_k, *, scale, window_size, enable_gqa):
    options = {"softmax_scale": scale, "causal": False, "window_size": window_size, "softcap": 0}
    return flash_attn_varlen_func(query, key, value, cu_seq_q, cu_seq_k, max_q, max_k, **options)


def causal_conv1d_fn(x, weight, bias=None, seq_idx=None, activation=None):
    assert x.stride(1) == 1 and seq_idx.dtype == torch.int32 and activation in (None, "silu")
    lengths, wide = (
        torch.bincount(seq_idx[0]).tolist(),
        [None if t is None else t.float() for t in (weight[:, None], bias)],
    )
    parts = [
        torch.nn.functional.pad(part.float(), (weight.shape[1], 0)) for part in x.split(lengths or [0], 2)
    ]
    out = torch.cat([torch.conv1d(part, *wide, groups=len(weight))[..., 1:] for part in parts], 2)
    return (torch.nn.functional.silu(out) if activation else out).to(x.dtype)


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
def test_an_example_passes_with_a_stand_in(example, module, function, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, module, SimpleNamespace(**{function.__name__: function}))
    (tmp_path / "k.py").write_text((FOLDER / f"{example}.py").read_text().replace('"cuda"', '"cpu"'))
    assert passes(load(f"{tmp_path / 'k.py'}:backend"))


def test_torch_cudas_flash_attention_passes_with_a_stand_in(monkeypatch):
    from lodcheck.backends.torch_backend import attention, wrap

    monkeypatch.setattr(pytest.importorskip("torch.nn.attention.varlen"), "varlen_attn", varlen_attn)
    limits = {"sequence_attention": attention.FLASH_LIMITS}
    assert passes(wrap(sequence_attention=attention.flash_attention, dtypes=["float16"], supports=limits))


@pytest.mark.skipif(not importlib.util.find_spec("fla"), reason="fla-core is not installed")
def test_the_recurrent_delta_rule_is_right_in_tritons_interpreter():
    program = f"""
from lodcheck.conformance import assert_conforms, make_case
given = dict(has_log_decay=True, has_beta=True, has_h0=True)
case = make_case("linear_attention", "float16", [3, 0, 2], H=2, K=5, V=3, **given)
assert_conforms({f"{FOLDER / 'gated_delta_rule.py'}:recurrent"!r}, case, checks="output", timeout=120)
"""
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)
