"""What follows from an example. No search runs here."""

import numpy as np
import pytest

from lodcheck.conformance import UsageError
from lodcheck.conformance.cases.building import build
from lodcheck.conformance.comparing.declaring import Declaration
from lodcheck.conformance.comparing.inference import Inference
from lodcheck.conformance.comparing.outcome import inferred_in_words
from lodcheck.conformance.comparing.pair import Pair

torch = pytest.importorskip("torch")
F = torch.nn.functional


def declared(reference, *args, kernel=None, shapes=None, vary=True):
    torch.manual_seed(0)
    pair = Pair(kernel or reference, reference, args, None)
    inference = Inference(pair, seconds=1e9)
    return Declaration(pair, inference, inference.infer(shapes, vary))


def words(*args, **options):
    return "\n".join(inferred_in_words(declared(*args, **options)))


def arguments(declaration, lengths=(), regime="normal", **sizes):
    recipe = declaration.recipe(declaration.inferred.base | sizes, lengths).choosing(values=regime)
    values = declaration.translation.in_call(build(declaration.operator, recipe).inputs)
    return declaration.pair.example.call_with(declaration.pair.given_for(values))[0]


def pooled(x, offsets):
    return torch.stack([part.sum(0) for part in x.tensor_split(offsets[1:-1].long())])


def test_the_first_case_is_the_example():
    x, offsets = torch.randn(9, 5), torch.tensor([0, 2, 9], dtype=torch.int32)
    declaration = declared(pooled, x, offsets)
    values = declaration.translation.in_call(build(declaration.operator, declaration.example).inputs)
    given = declaration.pair.given_for(values)
    assert torch.equal(given["x"], x) and torch.equal(given["offsets"], offsets)
    assert given["offsets"].dtype == torch.int32


def test_a_packed_batch_of_one_keeps_its_leading_axis_and_its_states_follow_the_sequences():
    def reference(x, state, offsets):
        return torch.stack([each + state[n] for n, each in enumerate(pooled(x[0], offsets))])

    declaration = declared(reference, torch.randn(1, 12, 5), torch.randn(1, 5), torch.tensor([0, 12]))
    x, state, offsets = arguments(declaration, (2, 0, 4), A=7)
    assert (x.shape, state.shape, offsets.tolist()) == ((1, 6, 7), (3, 7), [0, 2, 2, 6])


def test_a_size_that_equals_the_number_of_sequences_by_chance_stays_a_size():
    def reference(x, taps, offsets):
        return pooled(x, offsets) * taps.sum(1)

    assert "taps: float32 [A, B]" in words(
        reference, torch.randn(9, 5), torch.randn(5, 2), torch.tensor([0, 2, 9])
    )


def test_labels_that_sum_to_a_dimension_are_no_lengths():
    assert "integers below B" in words(F.cross_entropy, torch.randn(4, 8), torch.tensor([6, 1, 0, 1]))


def test_two_sets_of_offsets_keep_their_order_of_lengths():
    def reference(a, b, own, other):
        return pooled(a, own) + pooled(b, other)

    offsets = torch.tensor([0, 2, 5]), torch.tensor([0, 4, 11])
    _, b, own, other = arguments(
        declared(reference, torch.randn(5, 3), torch.randn(11, 3), *offsets), (4, 1, 2)
    )
    assert (other.diff() > own.diff()).all() and len(b) == other[-1]


@pytest.mark.parametrize(("given", "expected"), [(7, 40), (8, 40), (64, 64)])
def test_a_longest_length_that_only_the_kernel_reads_follows_the_batch(given, expected):
    def kernel(x, offsets, most):
        return torch.stack([part[:most].sum(0) for part in x.tensor_split(offsets[1:-1])])

    example = torch.randn(9, 5), torch.tensor([0, 2, 9]), given
    declaration = declared(lambda x, offsets, most: pooled(x, offsets), *example, kernel=kernel)
    assert arguments(declaration, (40, 3))[2] == expected


def test_a_block_size_and_an_axis_stay_as_they_are():
    def kernel(x, dim, block):
        return sum(part.sum(dim) for part in x.split(block, dim))

    declaration = declared(lambda x, dim, block: x.sum(dim), torch.randn(2, 3, 32), 2, 32, kernel=kernel)
    assert arguments(declaration, A=5, C=7)[1:] == (2, 32)


def test_sizes_that_the_reference_refuses_alone_move_together():
    text = words(
        lambda gates, cell: gates.view(len(cell), 4, cell.shape[1]).sum(1) * cell,
        torch.randn(3, 20),
        torch.randn(3, 5),
    )
    assert "gates: float32 [A, 4*C]" in text


def test_sizes_that_the_kernel_declines_are_shown():
    def kernel(x):
        assert x.shape[1] % 8 == 0, "whole vectors only"
        return x + 1

    text = words(lambda x: x + 1, torch.randn(3, 64), kernel=kernel)
    assert "B is a multiple of 8: at 17, the kernel raises AssertionError: whole vectors only" in text


def test_shapes_corrects_the_inference_and_vary_keeps_the_example():
    square = torch.randn(6, 6), torch.randn(6, 6)
    assert "a: float32 [A, A]" in words(lambda a, b: a @ b, *square)
    told = declared(lambda a, b: a @ b, *square, shapes={"a": "M K", "b": "K N"})
    assert [each.shape for each in arguments(told, M=2, K=3, N=4)] == [(2, 3), (3, 4)]
    assert torch.equal(arguments(declared(lambda a, b: a @ b, *square, shapes={"b": "fixed"}))[1], square[1])
    assert "a: float32 [6, 6]" in words(lambda a, b: a @ b, *square, vary=False)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"xs": "A B"}, "did you mean 'x'"),
        ({"x": "A"}, "a word for each axis"),
        ({"x": "A A"}, "A is 2, and that axis has 3"),
        ({"x": "A f(B)"}, "is not made of names"),
        ("A B", "expected a dict"),
    ],
)
def test_wrong_shapes_are_refused(shapes, message):
    with pytest.raises(UsageError, match=message):
        declared(lambda x: x, torch.randn(2, 3), shapes=shapes)


@pytest.mark.parametrize(
    ("make", "strides"),
    [
        (lambda: torch.randn(6, 4).T, (1, 3)),
        (lambda: torch.randn(4, 18)[:, :6], (15, 1)),
        (lambda: torch.randn(4, 12)[:, ::2], (10, 2)),
        (lambda: torch.randn(4, 8)[:, :6], (7, 1)),
        (lambda: torch.randn(6).expand(4, 6), (0, 1)),
    ],
)
def test_strides_follow_the_example(make, strides):
    assert arguments(declared(lambda x: x + 1, make()), A=3, B=5)[0].stride() == strides


@pytest.mark.parametrize(
    ("make", "holds"),
    [
        (lambda x: x.softmax(-1), lambda x: np.allclose(x.sum(-1), 1)),
        (lambda x: x.log_softmax(-1), lambda x: np.allclose(x.exp().sum(-1), 1)),
        (lambda x: F.normalize(x, dim=-1), lambda x: np.allclose(x.norm(dim=-1), 1)),
        (lambda x: F.logsigmoid(x), lambda x: (x <= 0).all()),
        (lambda x: x.sigmoid(), lambda x: ((x >= 0) & (x <= 1)).all()),
        (lambda x: x.tril(), lambda x: torch.equal(x, x.tril())),
        (lambda x: x[:, :4].repeat(1, 2), lambda x: torch.equal(x[:, :6], x[:, 6:])),
        (
            lambda x: torch.full_like(x, -torch.inf).triu(1),
            lambda x: torch.equal(x.isinf(), torch.ones(12, 12).triu(1) > 0),
        ),
        (lambda x: x.flatten().argsort().argsort().view(8, 8) % 8, lambda x: x.max() < 12),
    ],
)
def test_what_a_kernel_may_rely_on_holds_among_harder_values(make, holds):
    declaration = declared(lambda x, other: x + other, torch.randn(8, 8), make(torch.randn(8, 8)))
    assert all(
        holds(arguments(declaration, regime=regime, A=12)[1]) for regime in declaration.operator.regimes
    )


def test_a_permutation_stays_one():
    order = arguments(declared(lambda x, order: x[order], torch.randn(9, 3), torch.randperm(9)), A=20)[1]
    assert sorted(order.tolist()) == list(range(20))
