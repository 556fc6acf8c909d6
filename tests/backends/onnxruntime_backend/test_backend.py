import numpy as np
import pytest

from lodcheck import backends, reference
from lodcheck.conformance import NotJudged, assert_conforms, make_case
from lodcheck.reference import LoDTensor
from tests.backends.framework_cases import assert_agrees, cases, names_except, with_value

# Through the backend, which turns ONNX Runtime's telemetry off first.
runner = pytest.importorskip("lodcheck.backends.onnxruntime_backend.runner")

MODULE = "lodcheck.backends.onnxruntime_backend"
NAMES = names_except("sequence_pool", "sequence_softmax", "sequence_expand", "sequence_pad", "cross_entropy")


@pytest.fixture(scope="module")
def backend():
    return backends.load("onnxruntime")


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float16", 2e-3)])
@pytest.mark.parametrize("name", NAMES)
def test_agrees_with_the_reference(backend, name, dtype, tolerance):
    assert_agrees(backend, name, dtype, tolerance)


@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith(("lstm", "gru"))])
def test_agrees_in_float64(backend, name):
    assert_agrees(backend, name, "float64", 1e-12)


def test_an_empty_sequence_ends_in_zeros_as_it_declares(backend):
    x, weight, h0 = np.ones((2, 3), "f"), np.ones((1, 3), "f"), np.ones((2, 1), "f")
    x = LoDTensor.from_lengths(x, [[0, 2]])
    outputs = backend.gru(x, weight, h0=h0)
    assert outputs["last_hidden"][0] == 0 and backend.conventions == {"empty_last_state": "zeros"}
    np.testing.assert_allclose(outputs["hidden"].data, reference.gru(x, weight, h0=h0).data, 1e-6)
    assert backend.gru(x, weight)["last_hidden"][0] == 0


def test_declines_a_gru_that_negated_weights_cannot_express(backend):
    _, x, arguments = cases("float32")["gru"]
    with pytest.raises(NotImplementedError, match="sigmoid gates"):
        backend.gru(x, **arguments, gate_activation="tanh")


def test_declines_a_value_that_the_identity_projection_would_spread(backend):
    _, x, arguments = cases("float32")["lstm"]
    with pytest.raises(NotImplementedError, match="spread"):
        backend.lstm(with_value(x, (3, 1), np.inf), **arguments)


@pytest.mark.parametrize("name", ["lstm-states", "gru-origin"])
def test_the_lost_nan_stays_visible(backend, name):
    op, x, arguments = cases("float32")[name]
    assert np.isfinite(getattr(backend, op)(with_value(x, 3, np.nan), **arguments)["hidden"].data).all()


def test_a_spec_chooses_the_provider():
    assert backends.load(f"{MODULE}:CPUExecutionProvider").info()["provider"] == "CPUExecutionProvider"


def test_an_absent_provider_is_unavailable():
    with pytest.raises(backends.BackendUnavailable, match=r"no OtherExecutionProvider; it has .*CPU"):
        backends.load(f"{MODULE}:OtherExecutionProvider")


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_does_not_start_is_never_replaced_by_the_cpu(monkeypatch):
    if "CUDAExecutionProvider" in runner.onnxruntime.get_available_providers():
        pytest.skip("this ONNX Runtime has the provider that should be missing")
    monkeypatch.setattr(runner, "check_available", lambda provider: None)
    with pytest.raises(NotImplementedError, match="CUDAExecutionProvider does not run"):
        backends.load(f"{MODULE}:CUDAExecutionProvider").tanh(np.ones(2, "f"))


@pytest.mark.parametrize(
    ("version", "causal", "reason"), [("1.24.1", False, "lengths"), ("1.27.0", True, "starts")]
)
def test_attention_by_an_earlier_specification_is_declined(backend, monkeypatch, version, causal, reason):
    monkeypatch.setattr(runner, "VERSION", version)
    with pytest.raises(NotJudged, match=reason):
        assert_conforms(backend, make_case("sequence_attention", "float32", [2, 3], causal=causal))


def test_a_model_that_is_newer_than_the_runtime_is_declined():
    from lodcheck.backends.onnx_backend.nodes import relu

    model = relu(np.ones(1, "f"))
    model.proto.ir_version = 99
    with pytest.raises(NotImplementedError, match="does not run this Relu"):
        runner.run_model(runner.CPU, (), model.proto, model.inputs)


def test_a_missing_cuda_provider_names_its_package(monkeypatch):
    monkeypatch.setattr(runner.onnxruntime, "get_available_providers", lambda: [runner.CPU])
    with pytest.raises(backends.BackendUnavailable, match="Install onnxruntime-gpu in place of"):
        backends.load(f"{MODULE}:CUDAExecutionProvider")
