"""Kernels with their naive references and an example each. The inference was developed beside the first ten."""

from itertools import pairwise

import torch
import torch.nn.functional as F

PAIRS = {}  # by name: whether the kernel is right, and a function that gives the arguments of `compare`
HALF = torch.bfloat16


def pair(is_right):
    def register(make):
        PAIRS[make.__name__] = is_right, make
        return make

    return register


def normal(*shape, dtype=torch.float32, grad=True, spread=1.0):
    generator = torch.Generator().manual_seed(sum(shape) + normal.calls)
    normal.calls += 1
    return (spread * torch.randn(*shape, generator=generator)).to(dtype).requires_grad_(grad)


def made(name):
    normal.calls = 0
    torch.manual_seed(0)
    return PAIRS[name][1]()


def spans(offsets):
    return list(pairwise(offsets.tolist()))


def rms_norm(x, weight, eps):
    return (x.float() / (x.float().pow(2).mean(-1, keepdim=True) + eps).sqrt() * weight).to(x.dtype)


def attention(q, k, v, cu_seqlens, gain=1.0):
    parts = []
    for start, end in spans(cu_seqlens):
        scores = (
            torch.einsum("thd,shd->hts", q[start:end].float(), k[start:end].float()) * q.shape[-1] ** -0.5
        )
        future = torch.ones(end - start, end - start, dtype=torch.bool).triu(1)
        weights = (gain * scores).masked_fill(future, -torch.inf).softmax(-1)
        parts.append(torch.einsum("hts,shd->thd", weights, v[start:end].float()))
    return torch.cat(parts).to(q.dtype)


def scan(x, decay, cu_seqlens):
    rows = []
    for start, end in spans(cu_seqlens):
        state = torch.zeros(x.shape[1])
        for step in range(start, end):
            state = decay[step] * state + x[step]
            rows.append(state)
    return torch.stack(rows)


def segment_mean(x, lengths):
    return torch.stack([part.sum(0) / max(len(part), 1) for part in x.split(lengths.tolist())])


@pair(is_right=True)
def fused_rms_norm():
    def kernel(x, weight, eps):
        return F.rms_norm(x.float(), x.shape[-1:], weight, eps).to(x.dtype)

    return kernel, rms_norm, (normal(4, 10, 64, dtype=HALF), normal(64)), {"eps": 1e-6}


@pair(is_right=False)
def rms_norm_over_whole_blocks():
    def kernel(x, weight, eps):
        padded = F.pad(x, (0, -x.shape[-1] % 32))
        return x * (padded.pow(2).mean(-1, keepdim=True) + eps).rsqrt() * weight

    return kernel, rms_norm, (normal(8, 64), normal(64)), {"eps": 1e-6}


@pair(is_right=True)
def masked_attention():
    def kernel(q, k, v, cu_seqlens):
        owner = torch.bucketize(torch.arange(len(q)), cu_seqlens[1:], right=True)
        visible = (owner[:, None] == owner).tril()
        return F.scaled_dot_product_attention(*(t.transpose(0, 1) for t in (q, k, v)), visible).transpose(
            0, 1
        )

    tensors = [normal(40, 2, 16, dtype=HALF) for _ in range(3)]
    return kernel, attention, (*tensors, torch.tensor([0, 7, 30, 40], dtype=torch.int32))


@pair(is_right=False)
def attention_with_scores_3_percent_off():
    tensors = [normal(96, 2, 32, dtype=HALF) for _ in range(3)]
    return (lambda *given: attention(*given, gain=1.03)), attention, (*tensors, torch.tensor([0, 30, 96]))


@pair(is_right=True)
def scan_by_doubling():
    def kernel(x, decay, cu_seqlens):
        first = torch.isin(torch.arange(len(x)), cu_seqlens)
        decay, step = decay * ~first[:, None], 1
        while step < len(x):
            x = x + decay * F.pad(x[:-step], (0, 0, step, 0))
            decay, step = decay * F.pad(decay[:-step], (0, 0, step, 0)), 2 * step
        return x

    decay = normal(30, 8, grad=False).sigmoid().requires_grad_()
    return kernel, scan, (normal(30, 8), decay, torch.tensor([0, 4, 19, 30]))


@pair(is_right=False)
def mean_that_divides_by_an_empty_length():
    def kernel(x, lengths):
        owner = torch.arange(len(lengths)).repeat_interleave(lengths)
        return x.new_zeros(len(lengths), x.shape[1]).index_add(0, owner, x) / lengths[:, None]

    return kernel, segment_mean, (normal(20, 6), torch.tensor([5, 12, 3]))


@pair(is_right=True)
def fused_cross_entropy():
    def naive(logits, labels):
        kept = labels != -100
        picked = logits.gather(1, labels.clamp(min=0)[:, None])[:, 0]
        return ((logits.logsumexp(1) - picked) * kept).sum() / kept.sum()

    labels = torch.tensor([3, 49, -100, 7, 7, 21, 0, 33, -100, 12, 40, 5])
    return F.cross_entropy, naive, (normal(12, 50), labels)


@pair(is_right=False)
def swiglu_with_a_term_missing_from_its_gradient():
    def kernel(x):
        gate, up = x.float().chunk(2, -1)
        return (gate * gate.sigmoid().detach() * up).to(x.dtype)

    def naive(x):
        gate, up = x.chunk(2, -1)
        return F.silu(gate) * up

    return kernel, naive, (normal(16, 128, dtype=HALF),)


@pair(is_right=True)
def module_with_its_own_layer_norm():
    class Fused(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.norm = torch.nn.Linear(24, 32), torch.nn.LayerNorm(32)

        def forward(self, x):
            y = x @ self.linear.weight.T + self.linear.bias
            y = y - y.mean(-1, keepdim=True)
            return y * (y.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * self.norm.weight + self.norm.bias

    return Fused(), torch.nn.Sequential(torch.nn.Linear(24, 32), torch.nn.LayerNorm(32)), (normal(5, 24),)


@pair(is_right=False)
def softmax_without_its_maximum():
    def kernel(x):
        return x.exp() / x.exp().sum(-1, keepdim=True)

    return kernel, (lambda x: x.softmax(-1)), (torch.rand(16, 128),)


# These ten were written after the inference was settled.


@pair(is_right=True)
def chunked_gated_attention():
    def naive(q, k, v, g, initial_state, cu_seqlens):
        rows, states = [], []
        for n, (start, end) in enumerate(spans(cu_seqlens)):
            state = initial_state[n]
            for t in range(start, end):
                state = g[0, t].exp()[:, None, None] * state + k[0, t, :, :, None] * v[0, t, :, None]
                rows.append(torch.einsum("hk,hkv->hv", q[0, t], state))
            states.append(state)
        return torch.stack(rows)[None], torch.stack(states)

    def kernel(q, k, v, g, initial_state, cu_seqlens):
        rows, states = [], []
        for state, (start, end) in zip(initial_state, spans(cu_seqlens), strict=True):
            for first in range(start, end, 8):
                qs, ks, vs, gs = (
                    each[0, first : min(first + 8, end)].transpose(0, 1) for each in (q, k, v, g)
                )
                total = gs.cumsum(1)
                decay = (total[:, :, None] - total[:, None]).tril().exp().tril()
                rows.append(
                    (((qs @ ks.mT) * decay) @ vs + (qs * total.exp()[..., None]) @ state).transpose(0, 1)
                )
                state = total[:, -1].exp()[:, None, None] * state + (ks * decay[:, -1, :, None]).mT @ vs
            states.append(state)
        return torch.cat(rows)[None], torch.stack(states)

    gate = F.logsigmoid(normal(1, 37, 2, grad=False) + 2).requires_grad_()
    tensors = normal(1, 37, 2, 8), normal(1, 37, 2, 8), normal(1, 37, 2, 12), gate, normal(3, 2, 8, 12)
    return kernel, naive, (*tensors, torch.tensor([0, 11, 30, 37]))


@pair(is_right=False)
def convolution_that_reads_across_short_sequences():
    def naive(x, taps, cu_seqlens):
        width = taps.shape[1]
        parts = [F.pad(x[start:end], (0, 0, width - 1, 0)) for start, end in spans(cu_seqlens)]
        return torch.cat(
            [sum(p[i : len(p) - width + 1 + i] * taps[:, i] for i in range(width)) for p in parts]
        )

    def kernel(x, taps, cu_seqlens):
        owner = torch.bucketize(torch.arange(len(x)), cu_seqlens[1:], right=True)
        total = x * taps[:, -1]
        for back in range(1, taps.shape[1]):
            source = torch.arange(len(x)) - back
            is_own = (source >= 0) & (owner[source.clamp(min=0)] != owner - 1)
            total = total + x[source.clamp(min=0)] * is_own[:, None] * taps[:, -1 - back]
        return total

    return kernel, naive, (normal(50, 16), normal(16, 4), torch.tensor([0, 20, 28, 50]))


@pair(is_right=True)
def online_softmax_over_grouped_heads():
    def naive(q, k, v):
        k, v = (each.repeat_interleave(q.shape[1] // each.shape[1], 1) for each in (k, v))
        return ((q.float() @ k.float().mT / q.shape[-1] ** 0.5).softmax(-1) @ v.float()).to(q.dtype)

    def kernel(q, k, v):
        grouped = q.unflatten(1, (k.shape[1], -1)).float()
        peak, total, out = torch.tensor(-torch.inf), 0, 0
        for keys, values in zip(k.split(16, 2), v.split(16, 2), strict=True):
            scores = grouped @ keys[:, :, None].float().mT * q.shape[-1] ** -0.5
            new = torch.maximum(peak, scores.detach().amax(-1, keepdim=True))
            weights, fade, peak = (scores - new).exp(), (peak - new).exp(), new
            total = total * fade + weights.sum(-1, keepdim=True)
            out = out * fade + weights.to(q.dtype).float() @ values[:, :, None].float()
        return (out / total).flatten(1, 2).to(q.dtype)

    return (
        kernel,
        naive,
        (normal(3, 4, 24, 32, dtype=HALF), *(normal(3, 2, 40, 32, dtype=HALF) for _ in range(2))),
    )


@pair(is_right=False)
def product_that_accumulates_in_bfloat16():
    def kernel(a, b):
        total = a.new_zeros(len(a), b.shape[1])
        for column, row in zip(a.T, b, strict=True):
            total = total + column[:, None] * row
        return total

    return (
        kernel,
        torch.matmul,
        (normal(16, 1024, dtype=HALF, grad=False), normal(1024, 24, dtype=HALF, grad=False)),
    )


@pair(is_right=True)
def rotation_by_half_of_its_tables():
    def naive(x, cos, sin, positions):
        low, high = x.chunk(2, -1)
        return x * cos[positions, None] + torch.cat([-high, low], -1) * sin[positions, None]

    def kernel(x, cos, sin, positions):
        half = x.shape[-1] // 2
        c, s = (each[positions, None, :half].float() for each in (cos, sin))
        low, high = x[..., :half].float(), x[..., half:].float()
        return torch.cat([low * c - high * s, high * c + low * s], -1).to(x.dtype)

    angles = torch.outer(torch.arange(48.0), 1e4 ** -torch.linspace(0, 1, 8)).repeat(1, 2)
    tables = angles.cos().to(HALF), angles.sin().to(HALF)
    return kernel, naive, (normal(20, 3, 16, dtype=HALF), *tables, torch.randint(48, (20,)))


@pair(is_right=False)
def segment_maximum_that_starts_at_zero():
    def naive(x, offsets):
        return torch.stack([x[start:end].amax(0) for start, end in spans(offsets)])

    def kernel(x, offsets):
        owner = torch.arange(len(offsets) - 1).repeat_interleave(offsets.diff())
        return x.new_zeros(len(offsets) - 1, x.shape[1]).scatter_reduce(
            0, owner[:, None].expand_as(x), x, "amax"
        )

    return kernel, naive, (torch.rand(64, 12).to(HALF), torch.tensor([0, 16, 40, 64]))


@pair(is_right=True)
def experts_by_sorted_rows():
    def naive(x, experts, counts):
        return torch.cat([rows @ experts[n] for n, rows in enumerate(x.split(counts.tolist()))])

    def kernel(x, experts, counts):
        return torch.bmm(x[:, None].float(), experts.float().repeat_interleave(counts, 0))[:, 0].to(x.dtype)

    return (
        kernel,
        naive,
        (normal(30, 16, dtype=HALF), normal(4, 16, 24, dtype=HALF, spread=0.25), torch.tensor([9, 0, 14, 7])),
    )


@pair(is_right=False)
def embedding_whose_gradient_overwrites_repeats():
    class Lookup(torch.autograd.Function):
        @staticmethod
        def forward(context, ids, table):
            context.save_for_backward(ids, table)
            return table[ids]

        @staticmethod
        def backward(context, upstream):
            ids, table = context.saved_tensors
            return None, torch.zeros_like(table).index_put_((ids,), upstream)

    return Lookup.apply, F.embedding, (torch.tensor([[5, 81, 17], [64, 2, 99]]), normal(100, 8))


@pair(is_right=True)
def mean_of_a_padded_batch():
    def naive(x, lengths):
        return torch.stack([rows[:length].mean(0) for rows, length in zip(x, lengths.tolist(), strict=True)])

    def kernel(x, lengths):
        inside = torch.arange(x.shape[1]) < lengths[:, None]
        return torch.where(inside[..., None], x, 0).sum(1) / lengths[:, None]

    return kernel, naive, (normal(5, 12, 7), torch.tensor([12, 3, 7, 7, 1]))


@pair(is_right=False)
def layer_norm_with_epsilon_outside_the_root():
    def kernel(x, weight, bias):
        centred = x - x.mean(-1, keepdim=True)
        return centred / (centred.square().mean(-1, keepdim=True).sqrt() + 1e-5) * weight + bias

    def naive(x, weight, bias):
        return F.layer_norm(x, x.shape[-1:], weight, bias, 1e-5)

    return (
        kernel,
        naive,
        (normal(2, 9, 48), torch.ones(48, requires_grad=True), torch.zeros(48, requires_grad=True)),
    )
