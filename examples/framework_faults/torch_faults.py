"""Shows each confirmed fault of PyTorch's CPU kernels, without lodcheck."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from verdicts import show


def gradient(function: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor, upstream: float) -> Any:
    x.requires_grad_()
    out = function(x)
    return torch.autograd.grad(out, x, torch.full_like(out, upstream))[0].tolist()


def reduce(x: torch.Tensor, how: str) -> torch.Tensor:
    return torch.segment_reduce(x, how, lengths=torch.tensor([len(x)]))


def jagged_softmax(x: torch.Tensor) -> torch.Tensor:
    nested = torch.nested.nested_tensor_from_jagged(x, torch.tensor([0, len(x)]), max_seqlen=len(x))
    return torch.softmax(nested, dim=1).values()


def grouped_product_gradient() -> float:
    x, ends = torch.ones(1, 8, requires_grad=True), torch.tensor([1], dtype=torch.int32)
    functional.grouped_mm(x, torch.ones(1, 8, 8), offs=ends).sum().backward()
    return float(x.grad[0, 0])


def recurrent_gradient(dtype: torch.dtype) -> float:
    layer = torch.nn.GRU(1, 1, dtype=dtype)
    for parameter in layer.parameters():
        torch.nn.init.constant_(parameter, 0.5)
    layer(torch.nn.utils.rnn.pack_sequence([torch.ones(1000, 1, dtype=dtype)]))[0].data.sum().backward()
    return float(layer.weight_hh_l0.grad[-1])


def allocated_to_unpad(sequences: int) -> int:
    """The bytes that pad_sequence's backward pass allocates, in tens of its upstream gradient."""
    padded = torch.nn.utils.rnn.pad_sequence(list(torch.ones(sequences, 1, requires_grad=True).split(1)))
    upstream = torch.ones_like(padded)
    with torch.profiler.profile(profile_memory=True) as profile:
        padded.backward(upstream)
    allocated = sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())
    return int(allocated // (10 * upstream.nbytes))


def show_attention() -> None:
    attend = functional.scaled_dot_product_attention
    query, none = torch.full((1, 1, 1, 2), 40000, dtype=torch.float16), torch.zeros(1, 1, 0, 2).half()
    show(
        "attention of [40000, 40000] to no keys in float16",
        lambda: attend(query, none, none).tolist(),
        [[[[0, 0]]]],
    )
    angles = torch.arange(100 * 128.0).view(1, 1, 100, 128)
    large, ones = (1000 * angles.sin(), 1000 * angles.square().cos()), torch.ones_like(angles)
    show(
        "attention of 100 queries and keys of up to 1000, the sum of a column of v's gradient",
        lambda: torch.tensor(gradient(lambda v: attend(*large, v), ones, 1))[..., 0].sum().item(),
        100,
    )
    queries, keys = torch.linspace(1e12, 2e12, 32).view(1, 1, -1, 1), torch.tensor([[[[1.1], [-0.7]]]])
    show(
        "attention of queries near 1e12, the sum of their gradients",
        lambda: torch.tensor(gradient(lambda q: attend(q, keys, keys, scale=0.3), queries, 1)).sum().item(),
        0,
    )


def show_activations() -> None:
    def of(function: Callable[..., torch.Tensor], value: float, dtype: Any = torch.float32) -> Any:
        return function(torch.tensor([value], dtype=dtype)).tolist()

    show("gelu of -inf", lambda: of(functional.gelu, -math.inf), 0)
    show(
        "gelu of 3e38, 64 times, the largest",
        lambda: functional.gelu(torch.full((64,), 3e38)).max().item(),
        3e38,
    )
    show("silu of -inf", lambda: of(functional.silu, -math.inf), 0)
    show("softsign of inf", lambda: of(functional.softsign, math.inf), 1)
    show(
        "approximate gelu of 2e19, gradient",
        lambda: gradient(lambda x: functional.gelu(x, approximate="tanh"), torch.tensor([2e19]), 1),
        1,
    )
    show(
        "softplus of 21 in float64",
        lambda: of(functional.softplus, 21, torch.float64),
        21 + math.exp(-21),
        1e-13,
    )
    show(
        "hardsigmoid in float64, gradient",
        lambda: gradient(functional.hardsigmoid, torch.zeros(1, dtype=torch.float64), 1),
        1 / 6,
        1e-13,
    )


if __name__ == "__main__":
    print("PyTorch", torch.__version__)
    show("pad_sequence of 100 sequences, tens of gradients allocated", lambda: allocated_to_unpad(100), 0)
    show(
        "segment_reduce max of [1, 1], sum of the gradient for an upstream of -1",
        lambda: sum(gradient(lambda x: reduce(x, "max"), torch.ones(2), -1)),
        -1,
    )
    for dtype, count in ((torch.bfloat16, 1000), (torch.float16, 3000)):
        ones = torch.ones(count, dtype=dtype)
        show(
            f"segment_reduce sum of {count} ones in {dtype}",
            lambda ones=ones: reduce(ones, "sum").item(),
            count,
        )
    show(
        "segment_reduce mean of [40000, 40000] in float16",
        lambda: reduce(torch.full((2,), 40000, dtype=torch.float16), "mean").item(),
        40000,
    )
    show(
        "repeat_interleave 1000 times in bfloat16, gradient",
        lambda: gradient(
            lambda x: x.repeat_interleave(torch.tensor([1000]), dim=0), torch.ones(1, dtype=torch.bfloat16), 1
        ),
        1000,
    )
    ids, table = torch.zeros(1000, dtype=torch.long), torch.ones(1, 1, dtype=torch.bfloat16)
    show(
        "embedding of one id 1000 times in bfloat16, gradient",
        lambda: gradient(lambda t: torch.nn.functional.embedding(ids, t), table, 1),
        1000,
    )
    show(
        "a GRU over 1000 steps in bfloat16, gradient of weight_hh",
        lambda: recurrent_gradient(torch.bfloat16),
        recurrent_gradient(torch.float64),
        tolerance=0.1,
    )
    rows = torch.tensor([[87.0], [-86.0]], dtype=torch.bfloat16)
    show(
        "[[87], [-86]] times one row in bfloat16, that row's gradient for an upstream of 3",
        lambda: gradient(rows.mul, torch.ones(1, 1, dtype=torch.bfloat16), 3),
        3,
    )
    show(
        "jagged softmax, gradient of its sum", lambda: gradient(jagged_softmax, torch.zeros(2, 1), 1), [0, 0]
    )
    show("jagged softmax of 1-D values, gradient", lambda: gradient(jagged_softmax, torch.zeros(1), 1), 0)
    show("grouped_mm, gradient of its sum", grouped_product_gradient, 8)
    show("jagged softmax of lengths [0]", lambda: jagged_softmax(torch.zeros(0, 1)).tolist(), [])
    show(
        "embedding_bag max of [1, NaN]",
        lambda: functional.embedding_bag(
            torch.tensor([[0, 1]]), torch.tensor([[1], [math.nan]]), mode="max"
        ).tolist(),
        math.nan,
    )
    show_activations()
    show_attention()
