import ml_dtypes
import numpy as np
import pytest

from lodcheck import backends, reference
from lodcheck.reference import LoDTensor
from tests.backends.framework_cases import assert_agrees, cases, with_value

torch = pytest.importorskip("torch")

NAMES = """lstm lstm-states lstm-reverse gru-after gru-after-biases gru-after-reverse
    sequence_pool-sum sequence_pool-average sequence_pool-max sequence_pool-nested
    identity sigmoid tanh relu softmax sequence_expand sequence_pad
    embedding fc fc-no-bias add multiply""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def backend():
    return backends.load("torch")


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float64", 1e-12), ("float32", 1e-5), ("float16", 1e-2), ("bfloat16", 5e-2)]
)
@pytest.mark.parametrize("name", NAMES)
def test_agrees_with_the_reference(backend, name, dtype, tolerance):
    assert_agrees(backend, name, dtype, tolerance)


@pytest.mark.parametrize("name", ["gru", "sequence_pool-sqrt", "sequence_expand-ragged"])
def test_declines_what_pytorch_lacks(backend, name):
    op, x, arguments = cases("float32")[name]
    with pytest.raises(NotImplementedError):
        getattr(backend, op)(x, **arguments)


def test_declines_empty_sequences_that_pytorch_cannot_express(backend):
    x = LoDTensor.from_lengths(np.ones((2, 4)), [[2, 0]])
    with pytest.raises(NotImplementedError, match="empty sequence"):
        backend.lstm(x, np.ones((1, 4)))
    assert backend.sequence_pool(x, pool_type="max")[1].tolist() == [-np.inf] * 4  # its declared convention


def test_declines_an_upstream_gradient_on_cell(backend):
    _, x, arguments = cases("float32")["lstm"]
    outputs, pullback = backend.lstm_vjp(x, **arguments)
    with pytest.raises(NotImplementedError, match="no output cell"):
        pullback({"cell": outputs["hidden"]})


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_declines_a_value_that_the_identity_projection_would_spread(backend, value):
    _, x, arguments = cases("float32")["lstm"]
    with pytest.raises(NotImplementedError, match="spread"):
        backend.lstm(with_value(x, (3, 1), value), **arguments)


@pytest.mark.parametrize(("name", "rows"), [("lstm-states", [3, 4, 5]), ("lstm-reverse", [2, 3])])
def test_a_row_of_nan_reaches_only_the_later_steps_of_its_sequence(backend, name, rows):
    _, x, arguments = cases("float32")[name]
    hidden = backend.lstm(with_value(x, 3, np.nan), **arguments)["hidden"]
    assert hidden.isnan().any(1).nonzero().ravel().tolist() == rows


def test_the_fault_in_the_gradient_of_a_tie_stays_visible(backend):
    _, pullback = backend.sequence_pool_vjp(LoDTensor(np.ones(2), [[0, 2]]), pool_type="max")
    assert pullback({"out": -np.ones(1)})["x"].tolist() == [-1, -1]


def test_the_jagged_softmax_is_right_and_its_wrong_gradient_stays_visible(backend):
    _, x, _ = cases("float64")["sequence_softmax"]
    out, pullback = backend.sequence_softmax_vjp(x)
    np.testing.assert_allclose(out, reference.sequence_softmax(x).data)
    assert pullback({"out": torch.ones_like(out)})["x"].min() > 0.1  # each sum is 1, so 0 is right


def test_the_stalled_sum_stays_visible(backend):
    x = LoDTensor(np.ones(1000, ml_dtypes.bfloat16), [[0, 1000]])
    assert backend.sequence_pool(x, pool_type="sum").item() == 256


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_cuda_is_unavailable_without_a_gpu():
    with pytest.raises(backends.BackendUnavailable, match="finds no GPU"):
        backends.load("torch-cuda")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")
@pytest.mark.parametrize("name", NAMES)
def test_cuda_agrees_with_the_reference(name):
    assert_agrees(backends.load("torch-cuda"), name, "float32", 1e-5)
