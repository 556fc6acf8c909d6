"""Pooling, the activations, and the sequence and dense operators."""

import ml_dtypes
import numpy as np
import pytest

from lodcheck import reference
from lodcheck.backends.cupy_backend.backend import KernelBackend
from lodcheck.reference import LoDTensor
from lodcheck.reference.pool_op import POOL_TYPES
from tests.backends.cupy_backend.cases import (
    DTYPES,
    assert_matches_reference,
    moved,
    normal,
    ragged,
    recurrent,
)

ACTIVATIONS = ("identity", "sigmoid", "tanh", "relu")
LATER_ACTIVATIONS = ("gelu", "silu", "softplus", "softsign", "relu6", "elu", "leaky_relu", "hard_sigmoid")
every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


@pytest.fixture
def backend(device):
    return KernelBackend(device)


def calls(dtype, lengths, width):
    """A call of each operator, on rows of this width."""
    rows, count = sum(lengths), len(lengths)
    x, table = ragged(lengths, width, dtype=dtype), normal(5, width, dtype=dtype)
    random = np.random.default_rng(0)
    repeats = ragged(random.integers(0, 4, count).tolist(), 1, dtype=dtype)
    padded = normal(count, max(lengths, default=0) + 1, width, dtype=dtype)
    yield from ((op, {"x": x}) for op in (*ACTIVATIONS, "softmax", "sequence_reverse", "sequence_pad"))
    yield from ((op, {"x": x}) for op in LATER_ACTIVATIONS)
    yield from (("sequence_pool", {"x": x, "pool_type": kind, "pad_value": -2.5}) for kind in POOL_TYPES)
    yield "sequence_softmax", {"x": ragged(lengths, 1, dtype=dtype)}
    yield "sequence_expand", {"x": x, "y": repeats}
    yield "sequence_expand", {"x": normal(count, width, dtype=dtype), "y": repeats}
    yield "sequence_pad", {"x": x, "pad_value": 1.5, "padded_length": padded.shape[1]}
    yield "sequence_unpad", {"padded": padded, "lengths": np.array(lengths, np.int32)}
    yield "embedding", {"ids": x.with_data(random.integers(0, 4, (rows, 1), np.uint8)), "table": table}
    yield "fc", {"x": x, "weight": normal(width, 3, dtype=dtype), "bias": normal(3, dtype=dtype)}
    yield "fc", {"x": x.data, "weight": normal(width, 1, dtype=dtype)}
    for op in ("add", "multiply"):
        yield op, {"x": x, "y": normal(rows, width, dtype=dtype, seed=1)}
        yield op, {"x": x, "y": normal(1, width, dtype=dtype)}
    if width:
        probabilities = random.uniform(0.1, 1, (rows, width)).astype(dtype)
        yield "cross_entropy", {"x": probabilities, "label": random.integers(0, width, rows)}


@every_dtype
@pytest.mark.parametrize("width", [0, 1, 7, 24])
@pytest.mark.parametrize("lengths", [[], [0, 0], [1], [0, 3, 9, 0, 0, 65, 1, 0]], ids=str)
def test_every_operator(backend, dtype, lengths, width):
    for op, arguments in calls(dtype, lengths, width):
        assert_matches_reference(backend, op, arguments)


def test_every_operator_that_it_has_is_tested(backend):
    operators = {op for op in reference.SIGNATURES if hasattr(backend, op)}
    recurrent_ones = {"lstm", "gru", "lstm_layer", "gru_layer"}  # see test_recurrences and test_emulated_gpu
    assert operators == {op for op, _ in calls("float32", [1], 1)} | recurrent_ones


@pytest.mark.parametrize("dtype", [DTYPES[0], DTYPES[3]], ids=str)
@pytest.mark.parametrize("pool_type", POOL_TYPES)
def test_long_nested_sequences_pool_in_chunks(backend, dtype, pool_type):
    data = np.round(normal(4097 + 64 + 200, 2, 4, dtype=dtype, scale=2))  # with many tied maxima
    x = LoDTensor.from_lengths(data, [[1, 0, 4], [4097, 0, 64, 200, 0]])
    assert_matches_reference(backend, "sequence_pool", {"x": x, "pool_type": pool_type})


def test_long_and_large_softmax(backend):
    x = ragged([3000, 0, 2, 700])
    assert_matches_reference(backend, "sequence_softmax", {"x": x.with_data(x.data * 3 + 900)})
    assert_matches_reference(backend, "softmax", {"x": normal(2, 3, 130)})


@every_dtype
@pytest.mark.parametrize("length", [3, 200])
def test_max_keeps_nan_and_minus_infinity(backend, dtype, length):
    x = ragged([length, 2], 4, dtype=dtype)
    x.data[0, 0] = x.data[length - 1, 1] = np.nan
    x.data[:length, 2] = -np.inf
    with np.errstate(invalid="ignore"):
        assert_matches_reference(backend, "sequence_pool", {"x": x, "pool_type": "max"})


@every_dtype
@pytest.mark.parametrize("op", ACTIVATIONS)
def test_activations_keep_their_digits_in_the_tails(backend, dtype, op):
    sizes = np.array([0, 1e-4, 0.3, 5, 17, 40, 1000, 60000, np.inf, np.nan])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    grads = {"out": np.ones_like(x)}
    actual = getattr(backend, op)(x), getattr(backend, f"{op}_grad")(grads, x)["x"]
    with np.errstate(invalid="ignore"):
        expected = getattr(reference, op)(x), getattr(reference, f"{op}_grad")(grads, x)["x"]
    tolerance = {8: 2e-15, 4: 1e-6, 2: 1e-2}[dtype.itemsize]
    np.testing.assert_allclose(np.array(actual, np.float64), np.array(expected, np.float64), rtol=tolerance)


@pytest.mark.parametrize("dtype", DTYPES[2:], ids=str)
def test_16_bit_results_round_as_numpy_does(backend, dtype):
    x = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        for factor in (1, 1.5, 0.3):
            y = np.full(x.shape, factor, dtype)
            expected = reference.multiply(x, y).astype(np.float32)
            # A denormal product is flushed before it can round up to the least normal value.
            normal_floats = ~(np.minimum(abs(expected), abs(x.astype(np.float32))) <= 2.0**-126)
            actual = backend.multiply(x, y).astype(np.float32)
            np.testing.assert_array_equal(actual[normal_floats], expected[normal_floats])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_denormals_are_flushed_only_in_float32_arithmetic(backend, dtype):
    least = np.full((1, 1), ml_dtypes.finfo(dtype).smallest_normal, dtype)
    half, four = np.full_like(least, 0.5), np.full_like(least, 4)
    result, denormal = backend.multiply(least, half), least * half
    assert denormal.item() > 0  # the caller's own arithmetic is as it was
    kept = dtype.name in ("float64", "float16")  # a float16 denormal is a normal float32
    assert result.item() == kept * denormal.item()
    assert backend.multiply(denormal, four).item() == kept * 2 * least.item()
    assert np.isposinf(backend.cross_entropy(denormal, [0]).item()) != kept
    assert backend.sequence_reverse(LoDTensor(denormal, [[0, 1]])).data.item() == denormal.item()


def test_strided_and_misaligned_views_on_the_device(backend):
    values = normal(6, 8)
    for view in (
        backend.to_device(np.repeat(values, 2, axis=1))[:, ::2],
        backend.to_device(values.T).T,
        backend.to_device(np.append(values[0, 0], values))[1:].reshape(6, 8),
    ):
        out = backend.sequence_pool(LoDTensor(view, [[0, 2, 6]]), pool_type="max")
        assert backend.device.owns(out)
        np.testing.assert_array_equal(backend.to_host(out), [values[:2].max(axis=0), values[2:].max(axis=0)])
        np.testing.assert_array_equal(backend.to_host(backend.relu(view)), np.maximum(values, 0))


def test_host_inputs_give_host_results(backend):
    out = backend.sequence_pool(LoDTensor([1, 2, 5], [[0, 2, 2, 3]]), pool_type="SUM", pad_value=-1)
    assert (type(out), out.dtype, out.tolist()) == (np.ndarray, np.float64, [3, -1, 5])
    assert backend.relu(-2.0).shape == ()


@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        ("lstm", recurrent("lstm", [2], 3) | {"h0": normal(2, 3)}),
        ("lstm", recurrent("lstm", [2], 3) | {"weight": normal(3, 12, dtype=np.float64)}),
        ("lstm", recurrent("lstm", [2], 3) | {"weight": None}),
        ("lstm", recurrent("lstm", [2], 3) | {"x": [[0.0] * 12]}),
        ("lstm", recurrent("lstm", [2], 3, cell_activation="swish")),
        ("gru", recurrent("gru", [2], 3, is_reverse=1)),
        ("gru", recurrent("gru", [2], 3, recurrent_bias=normal(3))),
        ("sequence_pool", {"x": ragged([2]), "pool_type": "mean"}),
        ("relu", {"x": np.arange(3)}),
        ("embedding", {"ids": np.array([0, 5]), "table": normal(5, 2)}),
        ("cross_entropy", {"x": normal(1, 2), "label": np.array([-1])}),
        ("sequence_unpad", {"padded": normal(1, 2), "lengths": np.array([3])}),
        ("add", {"x": normal(3, 2), "y": normal(2, 2)}),
    ],
)
def test_bad_arguments_get_the_references_error(backend, op, arguments):
    with pytest.raises((TypeError, ValueError)) as expected:
        getattr(reference, op)(**arguments)
    with pytest.raises(expected.type) as actual:
        getattr(backend, op)(**moved(backend.to_device, arguments))
    assert str(actual.value) == str(expected.value)
