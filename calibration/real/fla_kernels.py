"""fla-core's kernels, each with a naive version and an example. Releases differ, so each imports its own."""

from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F


def _normal(*shape: int) -> Any:
    return torch.randn(*shape, requires_grad=True)


def convolution(x: Any, weight: Any, history: Any, cu_seqlens: Any) -> Any:
    """Its state has W columns. The oldest is never read and gets no gradient, so the history is the other W - 1."""
    import fla.modules.convolution as own

    state = F.pad(history, (1, 0))
    rows, state = own.causal_conv1d(
        x, weight, initial_state=state, output_final_state=True, cu_seqlens=cu_seqlens
    )
    return rows, state[..., 1:]


def convolution_naive(x: Any, weight: Any, history: Any, cu_seqlens: Any) -> Any:
    assert history.shape[2] == weight.shape[1] - 1
    rows, histories = [], []
    for n, (start, end) in enumerate(pairwise(cu_seqlens.tolist())):
        whole = torch.cat([history[n].T, x[0, start:end]])
        rows.append(sum(whole[tap : tap + end - start] * weight[:, tap] for tap in range(weight.shape[1])))
        histories.append(whole[end - start :].T)
    return torch.cat(rows)[None], torch.stack(histories)


def convolution_example() -> Any:
    return _normal(1, 30, 8), _normal(8, 4), _normal(2, 8, 3), torch.tensor([0, 9, 30])


def delta_rule(q: Any, k: Any, v: Any, g: Any, beta: Any, state: Any, cu_seqlens: Any) -> Any:
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    return chunk_gated_delta_rule(
        q, k, v, g, beta, initial_state=state, output_final_state=True, cu_seqlens=cu_seqlens
    )


def delta_rule_naive(q: Any, k: Any, v: Any, g: Any, beta: Any, state: Any, cu_seqlens: Any) -> Any:
    rows, states = [], []
    for n, (start, end) in enumerate(pairwise(cu_seqlens.tolist())):
        memory = state[n]
        for t in range(start, end):
            memory = memory * g[0, t].exp()[:, None, None]
            news = beta[0, t, :, None] * (v[0, t] - torch.einsum("hk,hkv->hv", k[0, t], memory))
            memory = memory + k[0, t, :, :, None] * news[:, None]
            rows.append(torch.einsum("hk,hkv->hv", q[0, t], memory) * q.shape[-1] ** -0.5)
        states.append(memory)
    return torch.stack(rows)[None], torch.stack(states)


def delta_rule_example() -> Any:
    k, g, beta = F.normalize(torch.randn(1, 75, 1, 16), dim=-1), torch.randn(1, 75, 1), torch.rand(1, 75, 1)
    k, g, beta = (each.requires_grad_() for each in (k, F.logsigmoid(g + 2), beta))
    return (
        _normal(1, 75, 1, 16),
        k,
        _normal(1, 75, 1, 24),
        g,
        beta,
        _normal(2, 1, 16, 24),
        torch.tensor([0, 5, 75]),
    )


def normalised_attention(q: Any, k: Any, v: Any) -> Any:
    """Both releases raise on the default scale, so it is given."""
    from fla.ops.linear_attn import fused_recurrent_linear_attn

    return fused_recurrent_linear_attn(q, k, v, q.shape[-1] ** -0.5, normalize=True)[0]


def normalised_attention_naive(q: Any, k: Any, v: Any) -> Any:
    scores = torch.einsum("bthk,bshk->bhts", q * q.shape[-1] ** -0.5, k).tril()
    return torch.einsum("bhts,bshv->bthv", scores / (scores.sum(-1, keepdim=True) + 1e-10), v)


def normalised_attention_example() -> Any:
    q, k = (F.softmax(torch.randn(1, 6, 2, 8), -1).requires_grad_() for _ in range(2))
    return q, k, _normal(1, 6, 2, 4)


def cumulative_sum(g: Any, cu_seqlens: Any) -> Any:
    from fla.ops.utils import chunk_global_cumsum

    return chunk_global_cumsum(g, cu_seqlens=cu_seqlens)


def cumulative_sum_naive(g: Any, cu_seqlens: Any) -> Any:
    return torch.cat([g[:, start:end].cumsum(1) for start, end in pairwise(cu_seqlens.tolist())], 1)


def cumulative_sum_example() -> Any:
    return torch.randn(1, 50, 3), torch.tensor([0, 7, 50])


def l2_norm(x: Any) -> Any:
    from fla.modules.l2norm import l2norm

    return l2norm(x, 1e-6)


def l2_norm_naive(x: Any) -> Any:
    return x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt()


def l2_norm_example() -> Any:
    return (_normal(6, 32),)
