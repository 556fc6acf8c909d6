"""Right kernels that round at other steps than the reference does are not blamed."""

from types import SimpleNamespace

import numpy as np
import pytest

from calibration import variants
from calibration.defined import DEFINITIONS, KERNELS
from calibration.tiled.variants import VARIANTS
from lodcheck import reference
from lodcheck.conformance import Rows, assert_conforms, make_case, operator
from lodcheck.conformance.assertions import judge_case
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.checks import GRADIENT
from lodcheck.conformance.execution.session import InProcessSession
from lodcheck.conformance.execution.verdict import Failure, Passed
from lodcheck.conformance.explain.trials import Trial
from lodcheck.conformance.operators.registry import load_registry
from lodcheck.conformance.running.cells import search
from lodcheck.conformance.running.options import Options
from lodcheck.conformance.running.tally import Tally
from lodcheck.conformance.search.planning import PROFILES, Cell
from lodcheck.reference import LoDTensor
from lodcheck.reports.model.verdicts import case_counts
from tests.conformance.builtin import OPERATORS

ROWS = {"inputs": {"x": Rows("D")}, "outputs": {"out": Rows("D")}}


def variant(name, folder):
    return next(each for each in VARIANTS if each.name.startswith(name)).load(folder)


def right_kernel(name):
    pytest.importorskip("torch")
    if "transformers" in name:
        pytest.importorskip("transformers")
    from calibration.subtle.right import RIGHT

    return next(each for each in RIGHT if each.name == name).load()


@pytest.mark.parametrize(
    ("name", "op", "dtype", "lengths", "choices"),
    [
        (
            *("linear attention in chunks", "linear_attention", "float64", [1]),
            {"H": 3, "K": 2, "V": 3585, "has_log_decay": True, "upstream": "last_state", "seed": 626},
        ),
        (
            *("attention in tiles", "sequence_attention", "float32", [1, 2]),
            {"G": 3, "R": 3, "V": 6656, "causal": True, "keys_lengths": "shorter", "seed": 435},
        ),
        (
            *("linear attention with 16-bit", "linear_attention", "float32", [1]),
            {"H": 3, "K": 3, "V": 2048, "has_beta": True, "has_log_decay": True, "scale": 0.3, "seed": 306},
        ),
    ],
)
def test_a_gradient_that_cancels_over_thousands_of_columns_raises_no_alarm(
    name, op, dtype, lengths, choices, tmp_path
):
    case = make_case(op, dtype, lengths, **{"upstream": "all"} | choices)
    assert_conforms(variant(name, tmp_path), case, checks=["gradient", "scale", "purity", "layout"])


def test_a_chunked_delta_rule_may_lose_the_digits_of_what_it_erases(tmp_path):
    """With one key column the state's gradient nearly cancels. Some of these cases are beyond the allowance."""
    session = InProcessSession(variant("linear attention with 16-bit", tmp_path), OPERATORS)
    choices = {"has_beta": True, "has_h0": True, "upstream": "last_state", "values": "large"}
    cases = (make_case("linear_attention", "float32", [40], seed=seed, **choices) for seed in range(12))
    verdicts = [judge_case(session, case, "gradient") for case in cases]
    erased = make_case(
        "linear_attention", "float32", [17, 2], has_beta=True, has_h0=True, values="mixed", seed=7563
    )
    verdicts.append(judge_case(session, erased, "output"))
    assert [each for each in verdicts if not isinstance(each, Passed)] == []


@pytest.mark.parametrize(
    ("lengths", "choices"),
    [([1], {"upstream": "last_state"}), ([2], {"upstream": "last_state"}), ([1, 4], {"values": "large"})],
)
def test_a_chunked_scan_with_fast_decay_is_not_blamed(lengths, choices):
    backend = right_kernel("transformers' chunked Mamba-2 scan")
    from calibration.subtle.definitions import mamba_scan

    for seed in range(8):
        case = make_case(
            mamba_scan, "float32", lengths, has_h0=True, seed=seed, **{"upstream": "all"} | choices
        )
        dt = case.inputs["dt"].with_data(np.float32(1.9) - case.inputs["dt"].data / 10)
        assert_conforms(backend, case.with_inputs(dt=dt, rate=np.float32([-14])))


def test_scatter_passes_as_accuracy_until_it_costs_half_of_the_digits():
    @operator(**ROWS)
    def variance(x):
        return (x - x.mean(1, keepdims=True)) ** 2

    def in_one_pass(x):
        mean = x.data.mean(1, keepdims=True)
        return x.data * x.data - 2 * x.data * mean + mean * mean

    session = InProcessSession(SimpleNamespace(variance=in_one_pass), load_registry(None, [variance]))
    case = make_case(variance, "float32", [3], D=8)
    near, far = (
        judge_case(session, case.with_inputs(x=case.first.with_data(case.first.data + offset)), "output")
        for offset in (300, 1100)
    )
    assert "It is unstable" in far.message
    tally = Tally("kernel", variance.declaration, Cell("variance", "float32", "output"), ())
    tally.add(Trial(variance.declaration, Recipe("variance", "float32", (3,), {}), case, near))
    assert tally.result.accuracy.scatter > 1 and case_counts([tally.finish()]).endswith("1 passed as scatter")


SIGMOIDS = {
    "a quotient": lambda x: 1 / (1 + np.exp(-x)),
    "a power": lambda x: (1 + np.exp(-x)) ** -1,
    "tanh": lambda x: (1 + np.tanh(x / 2)) / 2,
}


def through_tanh(x):
    return (1 + np.tanh(x / 2)) / 2


def naive_slope(x):
    return np.exp(-x) / (1 + np.exp(-x)) ** 2


@pytest.mark.parametrize("spelling", SIGMOIDS)
@pytest.mark.parametrize(
    ("function", "slope", "statuses"),
    [
        (through_tanh, None, "pass pass"),
        (SIGMOIDS["a quotient"], None, "pass pass"),
        (lambda x: through_tanh(np.clip(x, -8, 8)), None, "fail fail"),
        (through_tanh, naive_slope, "pass fail"),
    ],
    ids=["from tanh", "from exp", "clamped", "a slope that overflows"],
)
def test_three_spellings_of_a_definition_give_the_same_verdicts(spelling, function, slope, statuses):
    @operator(**ROWS)
    def gate(x):
        return SIGMOIDS[spelling](x)

    def gate_grad(grads, x):
        return {"x": grads["out"] * (slope(x.data) if slope else function(x.data) * (1 - function(x.data)))}

    backend = SimpleNamespace(gate=lambda x: function(x.data), gate_grad=gate_grad)
    session = InProcessSession(backend, load_registry(None, [gate]))
    options = Options(PROFILES["standard" if slope else "quick"], explain=False)
    *plain, extremes = (
        search(session, Cell("gate", "float32", check), options).status
        for check in ("output", "gradient", "extremes")
    )
    # Past 709 the gradient of a spelling with exp is NaN itself, so `extremes` may judge less by it.
    assert " ".join(plain) == statuses and extremes in plain


@pytest.mark.parametrize("detached", [False, True])
def test_fused_attention_passes_where_its_softmax_is_saturated(detached):
    torch = pytest.importorskip("torch")
    from lodcheck.backends.torch_backend import wrap

    @operator(inputs=dict.fromkeys("qkv", Rows("D")), outputs={"out": Rows("D")}, library="torch")
    def attend(q, k, v):
        scores = q @ k.T / q.shape[1] ** 0.5
        peak = scores.amax(1, keepdim=True)
        weights = (scores - (peak.detach() if detached else peak)).exp()
        return weights / weights.sum(1, keepdim=True) @ v if len(q) else v

    def fused(q, k, v):
        return torch.nn.functional.scaled_dot_product_attention(*(each[None, None] for each in (q, k, v)))[
            0, 0
        ]

    session = InProcessSession(wrap(attend=fused, dtypes=["bfloat16"]), load_registry(None, [attend]))
    cases = (make_case(attend, "bfloat16", [2], D=16, upstream="out", seed=seed) for seed in range(20))
    steep = (
        case.with_inputs(**{n: x.with_data(x.data * 4) for n, x in case.inputs.items()}) for case in cases
    )
    verdicts = [type(judge_case(session, case, "gradient")) for case in steep]
    assert Failure not in verdicts and Passed in verdicts  # the rest are too near a tie to be judged


def test_a_logsumexp_may_make_its_weights_from_a_stored_result():
    pytest.importorskip("torch")
    from calibration.defined import definitions, torch_kernels

    x = LoDTensor.from_lengths(np.float16([[32.0], [27.75]]), [[2]])
    assert_conforms(torch_kernels.backend, definitions.segment_logsumexp, x)


def test_a_softmax_may_lose_a_tiny_weights_gradient_beside_a_sequence_of_large_values():
    def sequence_attention_grad(grads, q, k, v, *, scale):
        d_q = []
        upstream = q.with_data(grads["out"]).sequences()
        for queries, keys, values, d_out in zip(*(t.sequences() for t in (q, k, v)), upstream, strict=True):
            queries, keys, values, d_out = (rows[:, 0] for rows in (queries, keys, values, d_out))
            weights = np.exp((scores := scale * queries @ keys.T) - scores.max(axis=1, keepdims=True))
            weights /= weights.sum(axis=1, keepdims=True)
            terms = weights * (d_out @ values.T)
            d_q.append((terms - weights * terms.sum(axis=1, keepdims=True)) @ keys * scale)
        return {"q": np.concatenate(d_q)[:, None]}

    backend = SimpleNamespace(
        sequence_attention=reference.sequence_attention, sequence_attention_grad=sequence_attention_grad
    )
    session = InProcessSession(backend, OPERATORS)
    choices = {"K": 16, "V": 16, "scale": 0.25, "values": "mixed", "upstream": "out"}
    cases = (
        make_case("sequence_attention", "float32", [20] * 24, seed=seed, **choices) for seed in range(16)
    )
    verdicts = [type(GRADIENT.judge(session, case)) for case in cases]
    assert Failure not in verdicts and Passed in verdicts  # in the rest, some gradient is all rounding


def test_a_product_may_be_stored_before_its_bias_is_added():
    backend = right_kernel("eager fc")
    for seed in range(20):
        assert_conforms(backend, make_case("fc", "bfloat16", [40], output_width=17, has_bias=True, seed=seed))


def test_a_compiled_function_gets_its_gradients_judged(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "compiled.py").write_text(
        "import torch\nfrom lodcheck.backends.torch_backend import wrap\n"
        "compiled = torch.compile(lambda x: x.softmax(-1), dynamic=True)\n"
        "backend = wrap(softmax=lambda x: compiled(x))\n"
    )
    case = make_case("softmax", "float32", [5], width=9)
    assert_conforms(f"{tmp_path}/compiled.py:backend", case, checks=["gradient", "purity"], timeout=300)


def test_a_clamp_may_let_a_denormal_through_and_nothing_larger():
    def clamp(reach):
        return SimpleNamespace(relu6=lambda x: np.where(x < -reach, 0, np.minimum(x, 6)).astype(x.dtype))

    assert_conforms(clamp(1.1e-38), "relu6", np.float32([-2e-39, 1]))
    with pytest.raises(AssertionError, match=r"outside \[0, 6\]"):
        assert_conforms(clamp(1e-30), "relu6", np.float32([-2e-38, 1]))


def test_a_kernel_that_rounds_every_step_may_keep_some_of_those_errors():
    choices = {
        "direction": "bidirectional",
        "width": 19,
        "input_size": 5,
        "projection_size": 17,
        "lod_depth": 2,
    }
    choices |= dict.fromkeys(["has_h0", "has_c0", "has_bias_ih", "has_weight_hr"], True)
    choices |= {"values": "memory", "upstream": "last_hidden", "upstream_values": "large"}
    assert_conforms(
        right_kernel("PyTorch's LSTM"), make_case("lstm_layer", "float16", [127, 3], seed=1628, **choices)
    )


def test_gates_that_stay_open_may_absorb_a_little_at_every_step():
    choices = {
        "width": 16,
        "input_size": 17,
        "upper_layers": 2,
        "values": "memory",
        "upstream": "last_hidden",
    }
    choices |= dict.fromkeys(["has_h0", "has_bias_ih", "has_bias_hh", "has_upper_weight_ih"], True)
    assert_conforms(
        right_kernel("PyTorch's GRU"),
        make_case("gru_layer", "bfloat16", [31, 3, 3, 1, 31], seed=3032, **choices),
    )


def test_chance_ties_do_not_get_a_case_near_a_tie_judged_again():
    choices = {
        "G": 3,
        "R": 4,
        "K": 33,
        "V": 7,
        "keys_lengths": "longer",
        "values": "mixed",
        "upstream": "out",
    }
    case = make_case("sequence_attention", "bfloat16", [0, 1, 15, 15, 2, 15], seed=9311, **choices)
    session = InProcessSession(right_kernel("eager attention"), OPERATORS)
    assert not isinstance(judge_case(session, case, "gradient"), Failure)


def test_a_gradient_may_be_nan_where_the_plain_forward_pass_overflows():
    choices = {"G": 2, "R": 2, "K": 31, "V": 31, "causal": True, "keys_lengths": "longer", "values": "limit"}
    case = make_case(
        "sequence_attention", "float16", [3, 3], upstream="out", upstream_values="zeros", seed=8750, **choices
    )
    session = InProcessSession(right_kernel("eager attention"), OPERATORS)
    assert not isinstance(judge_case(session, case, "extremes"), Failure)


def test_a_large_stored_exponent_may_absorb_a_small_weight(tmp_path):
    choices = {"G": 3, "K": 4, "V": 2, "keys_lengths": "shorter", "upstream": "out", "values": "mixed"}
    case = make_case("sequence_attention", "float32", [5, 6, 6, 12, 12], seed=1085, **choices)
    assert_conforms(variant("attention in tiles", tmp_path), case)


def test_scatter_of_a_few_last_places_raises_no_alarm(tmp_path):
    lengths = [0, 6, 5, 4, 2, 2, 3, 0, 2, 1, 1, 1, 1, 0, 1, 1]
    choices = {"keys_lengths": "other", "V": 65, "K": 2, "R": 2, "causal": True, "values": "offset"}
    case = make_case(
        "sequence_attention",
        "float64",
        lengths,
        seed=5261,
        upstream="all",
        upstream_values="large",
        **choices,
    )
    assert_conforms(VARIANTS[-1].load(tmp_path), case, checks="gradient")


def test_a_gradient_that_cancels_beside_a_large_offset_raises_no_alarm():
    choices = {"K": 7, "V": 16, "keys_lengths": "up_to_129", "causal": True, "upstream_values": "large"}
    case = make_case(
        "cross_attention", "float64", [1] * 63, seed=4873, values="offset", define=DEFINITIONS, **choices
    )
    assert_conforms(KERNELS["numpy"], case, checks="gradient", define=DEFINITIONS)


def test_flushed_denormals_among_exact_values_are_no_steady_error(tmp_path):
    flushing = next(each for each in variants.VARIANTS if each.name == "flushed denormals")
    case = make_case(
        "sequence_pool", "float16", [1] * 408, pool_type="max", upstream="out", width=3, seed=894
    )
    assert (np.abs(case.grads["out"]) < np.finfo(np.float16).smallest_normal).any()
    assert_conforms(flushing.load(tmp_path), case, checks="gradient")
