"""A layer class, an ONNX runtime or a JAX function becomes a backend in one line."""

import importlib.util
import subprocess
import sys

import numpy as np
import pytest

from lodcheck import backends
from lodcheck.backends import BackendError
from lodcheck.conformance import NotJudged, assert_conforms, make_case, run
from lodcheck.reports.model.causes import causes

QUICK = {"profile": "quick", "dtypes": "float32", "cases_dir": None}
LAYERS = ("lstm_layer", "gru_layer", "rnn_layer")


def test_pytorchs_own_layers_pass():
    torch = pytest.importorskip("torch")
    from lodcheck.backends.torch_backend import wrap_layers

    backend = wrap_layers(lstm=torch.nn.LSTM, gru=torch.nn.GRU, rnn=torch.nn.RNN)
    outcome = run(backend, ops=LAYERS, checks=["output", "gradient"], **QUICK)
    assert [result.status for result in outcome.results] == ["pass"] * 6


def test_a_class_of_ones_own_is_held_to_what_it_takes():
    torch = pytest.importorskip("torch")
    from lodcheck.backends.torch_backend import wrap_layers

    class Forgetful(torch.nn.Module):
        def __init__(self, input_size, hidden_size):
            super().__init__()
            self.inner = torch.nn.GRU(input_size, hidden_size)

        def forward(self, packed, hx=None):
            return self.inner(packed)

    outcome = run(wrap_layers(gru=Forgetful), ops="gru_layer", checks="output", **QUICK)
    assert outcome.backends[0].supports["gru_layer"]["direction"] == ["forward"]
    assert ["h0 ignored" in cause.finding.hints[0] for cause in causes(outcome.results)] == [True]
    with pytest.raises(BackendError, match="expected a class"):
        wrap_layers(gru=torch.nn.GRU(1, 1))


def test_torch_cuda_settings_work_beside_either_interface_and_are_undone():
    torch = pytest.importorskip("torch", minversion="2.9")
    from lodcheck.backends.torch_backend.exactness import full_precision

    rnn, matmul = torch.backends.cudnn.rnn, torch.backends.cuda.matmul
    before = rnn.fp32_precision
    with full_precision(), full_precision():
        assert (rnn.fp32_precision, matmul.allow_bf16_reduced_precision_reduction) == ("ieee", False)
        assert torch.backends.cudnn.conv.fp32_precision == matmul.fp32_precision == "ieee"
    assert (rnn.fp32_precision, matmul.allow_bf16_reduced_precision_reduction) == (before, True)


def test_onnxs_reference_evaluator_ignores_sequence_lens():
    evaluator = pytest.importorskip("onnx.reference").ReferenceEvaluator
    from lodcheck.backends.onnx_backend import wrap

    backend = wrap(lambda model, inputs: evaluator(model).run(None, inputs))
    plain = {
        "direction": ["forward"],
        "upper_weight_ih": [False],
        "gate_clip": [None],
        "activation": ["tanh"],
    }
    backend.supports["gru_layer"] = plain | {"gate_activation": ["sigmoid"]}
    outcome = run(backend, ops="gru_layer", checks="output", **QUICK)
    assert any(
        "the lengths ignored" in hint for cause in causes(outcome.results) for hint in cause.finding.hints
    )


def test_an_onnx_backend_class_and_a_choice_of_operators():
    pytest.importorskip("lodcheck.backends.onnxruntime_backend.runner")
    import onnxruntime.backend

    from lodcheck.backends.onnx_backend import wrap

    backend = wrap(onnxruntime.backend, ops=["lstm_layer"])
    assert_conforms(
        backend, make_case("lstm_layer", "float32", [2, 3], has_h0=True, direction="bidirectional")
    )
    with pytest.raises(NotJudged):
        assert_conforms(backend, "tanh", np.ones(2, "f"))
    with pytest.raises(AssertionError, match="expected a list of the model's outputs: out"):
        assert_conforms(wrap(lambda model, inputs: None), "tanh", np.ones(2, "f"))


@pytest.mark.parametrize("op", LAYERS)
@pytest.mark.parametrize("name", ["paddle", "openvino", "jax"])
def test_a_frameworks_layers(name, op):
    try:
        backend = backends.load(name)
    except backends.BackendUnavailable as error:
        pytest.skip(str(error))
    choices = {"has_bias_ih": True, "has_bias_hh": True, "has_upper_weight_ih": name != "jax", "width": 3}
    # Paddle's gradients are wrong for a bidirectional layer with an initial state.
    for more in ({"has_h0": True}, {"direction": "bidirectional"})[name == "jax" :]:
        assert_conforms(backend, make_case(op, "float32", [2, 3, 1], upstream="all", **choices, **more))


def test_a_custom_vjp_in_jax_is_what_is_checked():
    jax = pytest.importorskip("jax")
    from lodcheck.backends.jax_backend import wrap

    @jax.custom_vjp
    def tanh(x):
        return jax.numpy.tanh(x)

    tanh.defvjp(lambda x: (tanh(x), tanh(x)), lambda y, d_out: (d_out * (1 - y),))
    assert_conforms(wrap(tanh=jax.numpy.tanh), "tanh", np.linspace(-2, 2, 5))
    with pytest.raises(AssertionError, match="the gradient of x"):
        assert_conforms(wrap(tanh=tanh), "tanh", np.linspace(-2, 2, 5))


SIGNAL_AFTER_OPENVINO = """
import gc, signal
import numpy as np
from lodcheck.backends.openvino_backend import OpenVinoBackend

backends = [OpenVinoBackend(), OpenVinoBackend()]
[backend.relu(np.ones((2, 2), np.float32)) for backend in backends]
while backends:  # each would put back the stack that it found, though that has been freed
    del backends[0]
    gc.collect()
signal.signal(signal.SIGINT, lambda *_: print("handled"))
signal.raise_signal(signal.SIGINT)
"""


def test_a_signal_can_be_handled_after_openvino_has_run():
    if importlib.util.find_spec("openvino") is None:
        pytest.skip("openvino is not installed")
    done = subprocess.run([sys.executable, "-c", SIGNAL_AFTER_OPENVINO], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "handled\n")
