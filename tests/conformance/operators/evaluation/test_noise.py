"""The noise covers what correct kernels do, and leaves wrong ones outside."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from lodcheck.conformance.operators.evaluation import evaluate
from tests.conformance.operators.evaluation.judging import DTYPES, FIRST, Judge, allowed, noise_for

try:
    import torch

    from tests.conformance.operators.evaluation.specimens import SPECIMENS, inputs_for
except ModuleNotFoundError:
    torch, SPECIMENS = None, {}

needs_torch = pytest.mark.skipif(torch is None, reason="torch is not installed")
LIBRARIES = ["numpy", pytest.param("torch", marks=needs_torch)]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def module(library):
    return np if library == "numpy" else torch


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("name", SPECIMENS)
def test_right_kernels_pass_and_a_slightly_wrong_one_fails(name, library, dtype):
    specimen, definition = SPECIMENS[name], getattr(SPECIMENS[name], library)
    for length, width, scale in ((1, 2, 1.0), (2, 16, 4.0), (7, 5, 1.0)):
        judge = Judge(definition, library, inputs_for(name, length, width, 1, scale), dtype)
        judge.passes_extremes = name != "attention"  # as the engine finds
        for kernel in (specimen.torch, specimen.other):
            results = judge.run_torch(kernel)
            assert judge.error(results, FIRST) < 2 or judge.error(results) < allowed(dtype) / 2
    if dtype != "bfloat16":  # whose allowance is some 10% of the values
        assert judge.error(judge.run_torch(specimen.wrong, widen=True)) > allowed(dtype)


@pytest.mark.parametrize("bias", [0, 1])
@pytest.mark.parametrize("library", LIBRARIES)
def test_moving_values_adds_no_noise_and_zeros_and_infinities_stay(library, bias):
    xp = module(library)

    def definition(x):
        moved = xp.stack([*xp.concatenate([x, x])[: len(x)].T.T])
        return x, xp.where(x > 9, x, moved) + 0 * xp.ones_like(x), xp.tanh(x) * x * 3

    x = np.array([[0.3, 0.0, np.inf], [-1.7, 0.0, 2.2]])
    given, moved, computed = evaluate(
        definition, library, {"x": x}, {}, noise=noise_for("float16", bias=bias)
    ).outputs
    assert_array_equal(moved, given)
    assert given[0, 0] != 0.3 and computed[0, 1:].tolist() == [0, np.inf]


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    "x", [np.abs(normal(65_000)), np.full(65_000, 0.1), normal(65_000), np.sort(normal(65_000))]
)
def test_a_sequential_sum_passes(library, x):
    judge = Judge(
        lambda x, gain: (x.sum(0), x.cumsum(0), x * gain), library, {"x": x, "gain": np.ones(1)}, "float32"
    )
    running = np.cumsum(x.astype(np.float32))
    assert judge.error({0: running[-1], 1: running}) < 32
    assert judge.error({0: running[-1] + 0.01 * np.abs(x).sum()}) > 32


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_sum_behind_a_broadcast_passes_in_sequence_but_not_without_a_row(library):
    inputs = {"x": normal(65_000), "gain": np.ones(1)}
    judge = Judge(lambda x, gain: x * gain, library, inputs, "float32")
    terms = (judge.upstream[0] * judge.inputs["x"]).astype(np.float32)
    total = np.cumsum(terms)[-1]
    assert judge.error({"gain": total}) < 8 and judge.error({"gain": total - 1}) > 32


@pytest.mark.parametrize("library", LIBRARIES)
def test_angles_made_of_constants_are_rounded_but_not_to_16_bits(library):
    xp, frequencies = module(library), np.array([0.9, 0.3, 0.01])

    def definition(x):
        return x * xp.cos(xp.arange(len(x))[:, None] * xp.asarray(frequencies))

    def kernel(x, dtype):
        angles = (np.arange(len(x))[:, None].astype(dtype) * frequencies.astype(dtype)).astype(np.float32)
        return {0: x * np.cos(angles)}

    judge = Judge(definition, library, {"x": normal(5000, 3)}, "float32")
    assert judge.error(kernel(judge.inputs["x"], np.float32)) < 4
    judge = Judge(definition, library, {"x": normal(500, 3)}, "float16")
    assert judge.error(kernel(judge.inputs["x"], np.float16)) > 4


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_decay_raised_to_a_distance_may_be_rounded_first(library):
    judge = Judge(
        lambda x: x * 0.9997 ** module(library).arange(len(x)), library, {"x": np.ones(5000)}, "float32"
    )
    assert judge.error({0: np.float32(0.9997) ** np.arange(5000, dtype=np.float32)}) < 4


@pytest.mark.parametrize("library", LIBRARIES)
def test_masks_and_indices_made_of_floats_do_not_move(library):
    xp = module(library)

    def definition(x):
        steps = xp.floor(xp.arange(len(x)) / 2 * 1.0)
        return xp.where(xp.tril(xp.ones_like(x @ x.T)) > 0, x @ x.T, 0.0) * (steps[:, None] >= steps)

    judge = Judge(definition, library, {"x": normal(6, 3)}, "float32")
    assert max(judge.units().values()) < 1e-5


@pytest.mark.parametrize("library", LIBRARIES)
def test_leaving_the_range_matters_only_where_it_changes_the_result(library):
    xp = module(library)

    def unit(definition, x, dtype="float32"):
        judge = Judge(definition, library, {"x": np.array(x)}, dtype)
        return max(
            unit / max(np.abs(judge.expected[key]).max(), key == "x") for key, unit in judge.units().items()
        )

    assert unit(lambda x: x / xp.sqrt((x * x).sum()), [1e30, 2e30]) > 0.5
    assert unit(lambda x: x / xp.sqrt((x * x).sum()), [1e-30, 2e-30]) > 0.5
    assert unit(lambda x: x / xp.sqrt((x * x).sum()), [1e10, 2e10]) < 1e-5
    assert unit(lambda x: 1 / (1 + xp.exp(-x)), [-100.0, 100.0, 1.0]) < 1e-5
    assert unit(lambda x: (x * 1e-3).sum(), [0.01] * 100, "float16") < 0.02  # denormals are kept


@pytest.mark.parametrize("library", LIBRARIES)
def test_noise_does_not_leave_a_functions_domain(library):
    xp = module(library)
    inputs = {"x": np.linspace(-30, 30, 64)}
    for definition in (
        lambda x: xp.sqrt(1 - xp.exp(-xp.exp(x)) ** 2),
        lambda x: xp.log1p(-(xp.tanh(x) ** 2)),
    ):
        assert not np.isnan(
            evaluate(definition, library, inputs, {}, noise=noise_for("float32")).outputs[0]
        ).any()


KINKS = {
    "maximum": lambda xp, a, b: xp.maximum(a, b),
    "minimum": lambda xp, a, b: xp.minimum(a, b),
    "where": lambda xp, a, b: xp.where(a >= b, a, b),
    "abs": lambda xp, a, b: abs(a - b),
    "clip": lambda xp, a, b: xp.clip(a - b, 0, 1),
    "relu": lambda xp, a, b: np.maximum(a - b, 0) if xp is not torch else torch.relu(a - b),
    "leaky": lambda xp, a, b: (
        np.where(a - b > 0, a - b, 0) if xp is not torch else torch.nn.functional.leaky_relu(a - b)
    ),
    "amax": lambda xp, a, b: xp.amax(xp.stack([a, b]), 0),
    "min": lambda xp, a, b: xp.concatenate([a, b]).min(),
    "argmax": lambda xp, a, b: xp.concatenate([a, b])[xp.concatenate([a, b]).argmax()],
    "sort": lambda xp, a, b: (np.sort if xp is not torch else torch.msort)(xp.concatenate([a, b]))[0],
}


@pytest.mark.parametrize("name", KINKS)
@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    ("a", "b", "is_near"),
    [(0, 0, True), (3, 3, True), (3, 3.000003, True), (3.000003, 3, True), (3, 3.001, False)],
)
def test_leaning_runs_take_both_sides_of_a_near_tie(name, library, a, b, is_near):
    inputs, slopes = {"a": np.full(1, float(a)), "b": np.full(1, float(b))}, []
    for bias in (-1, 1):
        done = evaluate(
            lambda a, b: KINKS[name](module(library), a, b),
            library,
            inputs,
            {},
            differentiate=["a"],
            noise=noise_for("float32", bias=bias),
        )
        slopes.append(done.pullback([np.ones(done.outputs[0].shape)])["a"].item())
    assert (abs(slopes[0] - slopes[1]) > 0.4) == is_near
