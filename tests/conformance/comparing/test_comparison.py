"""`compare` and `assert_matches`, as a user calls them."""

import numpy as np
import pytest

from lodcheck.conformance import NotJudged, UsageError, assert_matches, compare

torch = pytest.importorskip("torch")
from tests.conformance.comparing.pairs import PAIRS, made  # noqa: E402

# The example is judged however short the budget is, so these verdicts do not depend on the machine.
ONLY_THE_EXAMPLE = {"budget": 0.01}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.slow
@pytest.mark.parametrize("name", PAIRS)
def test_a_pair_gets_its_verdict_with_nothing_declared(name):
    assert compare(*made(name)).status == ("pass" if PAIRS[name][0] else "fail")


@pytest.mark.parametrize("name", [name for name, (is_right, _) in PAIRS.items() if is_right])
def test_no_right_kernel_is_blamed_on_its_example(name):
    assert compare(*made(name), **ONLY_THE_EXAMPLE).ok


def test_a_failure_reads_like_assert_close_and_carries_its_smallest_call(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def kernel(x):
        return x[:, :32].sum(1)

    with pytest.raises(
        AssertionError, match=r"(?s)not close!.*Mismatched elements: 1 / 1.*at index \(0,\)"
    ) as caught:
        assert_matches(kernel, lambda x: x.sum(1), (torch.randn(4, 32),), budget=60)
    (finding,) = caught.value.findings
    assert finding.when == "fails when B is at least 33"
    assert finding.args[0].shape == (1, 33) and kernel(*finding.args) != finding.args[0].sum()
    assert "x: float32 [A, B]" in str(caught.value) and not list(tmp_path.iterdir())


def test_arguments_and_results_may_be_nested():
    def reference(x, state, *, options):
        return {"y": x * state[0] + options["shift"], "more": [None, (state[1].sum(), x.argmax())]}

    def kernel(x, state, *, options):
        return reference(x, state, options=options) | {"more": [None, (state[1].mean(), x.argmax())]}

    example = (
        (torch.randn(3), [torch.randn(3), torch.randn(5)]),
        {"options": {"shift": torch.randn(3), "mode": "a"}},
    )
    assert compare(reference, reference, *example, **ONLY_THE_EXAMPLE).ok
    (finding,) = compare(kernel, reference, *example, **ONLY_THE_EXAMPLE).findings
    assert finding.mismatch.tensor == "out['more'][1][0]" and finding.kwargs["options"]["mode"] == "a"


def test_numpy_arrays_need_no_pytorch_tensor():
    x = np.random.default_rng(0).standard_normal((5, 7)).astype(np.float32)

    def reference(x):
        total = np.zeros(len(x), x.dtype)
        for column in x.T:
            total += np.exp(column)
        return np.log(total)

    assert compare(lambda x: np.logaddexp.reduce(x, 1), reference, (x,), budget=1).ok
    assert compare(lambda x: x.max(1), reference, (x,), **ONLY_THE_EXAMPLE).status == "fail"


def test_a_modules_parameters_get_gradients_and_stay_as_they_were():
    class Kernel(torch.nn.Linear):
        def forward(self, x):
            return x @ self.weight.T + self.bias.detach()

    kernel, reference = Kernel(4, 3), torch.nn.Linear(4, 3)
    before = kernel.weight.clone()
    (finding,) = compare(kernel, reference, (torch.randn(2, 4),), **ONLY_THE_EXAMPLE).findings
    assert (finding.phase, finding.mismatch.tensor) == ("backward", "self.bias")
    assert set(finding.parameters) == {"weight", "bias"} and finding.grads["out"].shape[1] == 3
    assert torch.equal(kernel.weight, before) and reference.weight.grad is None
    with torch.no_grad():
        assert compare(kernel, reference, (torch.randn(2, 4),), **ONLY_THE_EXAMPLE).ok


def scatter(cache, rows, slots):
    cache[slots] = rows


def scatter_and_nudge(cache, rows, slots):
    cache *= 1 + 2**-23
    cache[slots] = rows


@pytest.mark.parametrize(
    ("kernel", "symptom"),
    [
        (lambda cache, rows, slots: cache.index_copy_(0, slots, rows) is None or None, None),
        (lambda cache, rows, slots: None, "wrong values"),
        (scatter_and_nudge, "changes an input"),
        (
            lambda cache, rows, slots: scatter(cache, rows, slots) or rows.zero_() is None or None,
            "changes an input",
        ),
    ],
)
def test_a_kernel_has_to_write_where_the_reference_does(kernel, symptom):
    cache = torch.randn(10, 4)
    before = cache.clone()
    result = compare(kernel, scatter, (cache, torch.randn(3, 4), torch.tensor([7, 0, 9])), budget=0.5)
    assert [finding.symptom for finding in result.findings] == [symptom] * bool(symptom)
    assert result.ok == (not symptom) and torch.equal(cache, before)


@pytest.mark.parametrize(
    ("kernel", "symptom"),
    [
        (lambda x: x.float() * 2, "wrong dtype"),
        (lambda x: x[0] * 2, "wrong shape"),
        (lambda x: (x * 2, x), "wrong type"),
        (lambda x: x[9], "IndexError"),
    ],
)
def test_a_result_of_another_form_is_a_finding(kernel, symptom):
    result = compare(kernel, lambda x: x * 2, (torch.randn(3, 4).bfloat16(),), **ONLY_THE_EXAMPLE)
    assert [finding.symptom for finding in result.findings] == [symptom]


def test_a_kernel_may_keep_the_dtype_that_the_reference_widens():
    assert compare(
        lambda x: x.exp(), lambda x: x.float().exp(), (torch.randn(3, 4).bfloat16(),), **ONLY_THE_EXAMPLE
    ).ok


def test_a_kernel_is_not_blamed_for_what_its_reference_does_in_the_same_dtype():
    def reference(x):
        return x.half().float()

    assert compare(reference, reference, (torch.randn(8, 8),), **ONLY_THE_EXAMPLE).ok


def test_ties_may_be_ordered_either_way():
    x = torch.tensor([[1.0, 1.0, 0.5, 0.25]])
    result = compare(lambda x: 3 - x.flip(1).argmax(1), lambda x: x.argmax(1), (x,), vary=False, budget=1)
    assert not result.findings


@pytest.mark.parametrize(("columns", "status"), [(None, "pass"), (-1, "fail")])
def test_a_buffer_for_the_result_may_hold_anything(columns, status):
    def kernel(x, out):
        out[:, :columns] = x[:, :columns] * 2

    def reference(x, out):
        out.copy_(x + x)

    assert (
        compare(kernel, reference, (torch.randn(3, 4), torch.full((3, 4), torch.nan)), budget=0.5).status
        == status
    )


def test_a_mask_gets_no_empty_row_that_the_example_lacks():
    def kernel(scores, mask):
        return scores.masked_fill(~mask, -torch.inf).softmax(-1)

    example = torch.randn(2, 4), torch.tensor([[False, True, True, False], [False, False, False, True]])
    assert compare(
        kernel, lambda scores, mask: scores.masked_fill(~mask, -1e9).softmax(-1), example, budget=1
    ).ok


def test_a_gate_may_have_its_logarithm_taken():
    assert compare(
        lambda g: g.log().cumsum(0).exp(), lambda g: g.cumprod(0), (torch.rand(6, 3),), budget=2
    ).ok


def test_a_kernel_without_its_gradients_is_not_ok():
    with pytest.raises(NotJudged, match=r"torch\.no_grad"):
        assert_matches(
            lambda x: x.detach() * 2, lambda x: x * 2, (torch.randn(3, requires_grad=True),), budget=0.1
        )


def test_a_huge_example_is_tried_small_first():
    def kernel(a, b):
        assert a.numel() < 1e6
        return (a @ b).relu()

    square = torch.randn(1, 1).expand(4096, 4096), torch.randn(2048, 4096).T
    result = compare(kernel, lambda a, b: a @ b, square, **ONLY_THE_EXAMPLE)
    assert result.findings[0].symptom == "wrong values" and "too large for the budget" in str(result)


@pytest.mark.parametrize(
    ("reference", "args", "options", "message"),
    [
        (lambda x: x[5], None, {}, r"raises on the example: IndexError.*test_comparison\.py, line"),
        (lambda x: x + torch.rand_like(x), None, {}, "not repeatable"),
        (lambda x: None, None, {}, "returns nothing"),
        (lambda x: "text", None, {}, "out is a str"),
        (lambda x: x[x > 0], (torch.randn(99),), {}, "depend on its values"),
        (lambda x: x, (3,), {}, "no PyTorch tensor or numpy array"),
        (lambda x: x, (torch.ones(2, dtype=torch.complex64),), {}, "has dtype complex64"),
        (lambda x: x, None, {"budget": 0}, "budget is 0"),
        (lambda x: x, None, {"precision": "tf16"}, "unknown precision"),
        (3, None, {}, "expected a function or a module"),
    ],
)
def test_usage_errors_name_their_cause(reference, args, options, message):
    with pytest.raises(UsageError, match=message):
        compare(lambda x: x, reference, args or (torch.randn(3),), **options)
