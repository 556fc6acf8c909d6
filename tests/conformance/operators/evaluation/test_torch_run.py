"""PyTorch definitions: float64 whatever they ask for, and noise of the right size in every operation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from lodcheck.conformance.operators.evaluation import DefinitionError, evaluate
from tests.conformance.operators.evaluation.judging import CONFIRMING, Judge, allowed, noise_for

torch = pytest.importorskip("torch")
F = torch.nn.functional

TABLE = torch.eye(4)
X = {"x": np.random.default_rng(0).standard_normal((5, 4))}


class Upcasting(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.float() * 1

    @staticmethod
    def backward(ctx, d):
        return d.float() * 1


def through_a_buffer(x):
    out = torch.zeros(x.shape, dtype=torch.float32)
    out[:] = x
    return out


@pytest.mark.parametrize(
    "definition",
    [
        lambda x: x.float().to(x.dtype),
        lambda x: x.to(torch.float32).half(),
        lambda x: x.to(dtype=torch.bfloat16).type(torch.FloatTensor),
        lambda x: x[None].sum(0, dtype=torch.float32),
        lambda x: x @ TABLE @ torch.eye(4),
        lambda x: x * torch.tensor([0.1], dtype=torch.float32) * 10,
        lambda x: Upcasting.apply(x),
        lambda x: x.mul_(2) / 2,
        lambda x: x[torch.arange(5) ** 1],
        through_a_buffer,
    ],
)
@pytest.mark.parametrize("noisy", [False, True])
def test_nothing_is_lowered_to_float32(definition, noisy):
    done = evaluate(
        definition, "torch", X, {}, differentiate=["x"], noise=noise_for("float64") if noisy else None
    )
    assert_allclose(done.outputs[0], X["x"], rtol=1e-13, strict=True)
    assert_allclose(done.pullback([X["x"]])["x"], X["x"], rtol=1e-13)
    assert torch.get_default_dtype() is torch.float32


def in_place(x):
    out = x.new_zeros(x.shape)
    for t in range(len(x)):
        out[t] += x[t].sigmoid().add(1).log_()
        out[t, :2].mul_(3)
    return out.unsqueeze_(0).relu_()


def by_complex_numbers(x):
    angles = torch.outer(torch.arange(len(x)).float(), torch.tensor([1.0, 0.1]))
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    turned = torch.view_as_complex(wide.reshape(-1, 2, 2)) * torch.polar(torch.ones_like(angles), angles)
    return torch.view_as_real(turned).flatten(1).to(x.dtype)


OPERATIONS = {
    "softmax": lambda x: (x.softmax(0), x.log_softmax(1), x.logsumexp(0), x.logcumsumexp(0)),
    "norms": lambda x: (
        F.layer_norm(x, (4,)),
        F.rms_norm(x, (4,), eps=1e-5),
        F.normalize(x),
        x.var(1),
        x.norm(dim=1),
    ),
    "group norm": lambda x: F.group_norm(x, 1),
    "attention": lambda x: F.scaled_dot_product_attention(*[x[None, None]] * 3, is_causal=True),
    "conv": lambda x: F.conv1d(F.pad(x.T[None], (2, 0)), x.new_tensor([[[0.5, -1, 0.25]]] * 4), groups=4),
    "scans": lambda x: (x.cumsum(0), x.cumprod(0), x.cummax(0).values, x.prod(1)),
    "activations": lambda x: (
        F.gelu(x),
        F.silu(x),
        F.softplus(x),
        F.elu(x),
        F.logsigmoid(x),
        F.glu(x),
        F.mish(x),
    ),
    "kinks": lambda x: (
        F.leaky_relu(x),
        F.hardtanh(x),
        x.clamp(-1, 1),
        x.abs(),
        x.sort(0).values,
        x.topk(2).values,
    ),
    "scatters": lambda x: x.new_zeros(2, 4).index_add(0, torch.arange(len(x)) % 2, x)[
        torch.tensor([0, 0, 1])
    ],
    "products": lambda x: (torch.einsum("td,sd->ts", x, x), x @ x.sum(0), F.linear(x, x, x[:, 0])),
    "powers": lambda x: (2**x, x**2, (x * x + 1) ** -0.5, 1 - x, 1 / (1 + torch.exp(-x))),
    "loss": lambda x: F.cross_entropy(x, torch.arange(len(x)) % 4, reduction="none"),
    "in place": in_place,
    "complex": by_complex_numbers,
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_noise_covers_pytorchs_own_rounding_and_little_more(name):
    for dtype in ("float32", "float16"):
        judge = Judge(OPERATIONS[name], "torch", X, dtype)
        assert judge.error(judge.run_torch(OPERATIONS[name])) < allowed(dtype) * 0.75
        if dtype == "float32":
            for key, unit in judge.units().items():
                assert unit < 1e-5 * np.abs(judge.expected[key]).max()


@pytest.mark.parametrize(
    "name", [name for name in OPERATIONS if name not in ("group norm", "conv", "complex")]
)
@pytest.mark.filterwarnings("ignore:var")
def test_an_empty_sequence_takes_noise(name):
    for changes in CONFIRMING[-3:]:
        inputs, noise = {"x": X["x"][:0]}, noise_for("float32", **changes)
        done = evaluate(OPERATIONS[name], "torch", inputs, {}, differentiate=["x"], noise=noise)
        assert done.pullback([np.ones(out.shape) for out in done.outputs])["x"].shape == (0, 4)


def test_a_fault_names_the_authors_line_and_leaves_pytorch_as_it_was():
    def definition(x):
        return x.numpy()

    with pytest.raises(DefinitionError) as caught:
        evaluate(definition, "torch", X, {}, differentiate=["x"], noise=noise_for("float32"))
    assert caught.value.line == definition.__code__.co_firstlineno + 1
    assert "PyTorch's functions" in caught.value.remedy
    assert torch.ones(1).float().dtype is torch.float32 and torch.backends.cuda.flash_sdp_enabled()


def test_a_write_that_autograd_cannot_follow_has_a_remedy():
    done = evaluate(lambda x: x.exp().mul_(2), "torch", X, {}, differentiate=["x"])
    with pytest.raises(DefinitionError, match="instead of a"):
        done.pullback([X["x"]])


def test_work_counts_elements_and_steps():
    small, large = (
        evaluate(lambda x: (x @ x.T).exp(), "torch", {"x": np.ones((n, 4))}, {}, count_work=True)
        for n in (256, 512)
    )
    assert round(large.work / small.work) == 4 and large.steps == small.steps > 0
