"""Each direction of each conversion is checked against the framework's own layer."""

import numpy as np
import pytest

from lodcheck import reference
from lodcheck.backends import convert
from lodcheck.backends.convert import GruWeights, LstmWeights
from lodcheck.reference import LoDTensor

K, D = 5, 3


def normal(*shape):
    return np.random.default_rng(shape).normal(scale=0.5, size=shape).astype(np.float32)


X = LoDTensor.from_lengths(normal(7, K), [[2, 4, 1]])


def hidden_of(weights, x=X, **attributes):
    if isinstance(weights, LstmWeights):
        return reference.lstm(weights.project(x), **weights.arguments, **attributes)[0].data
    return reference.gru(weights.project(x), **weights.arguments, **attributes).data


def lstm_weights(bias_blocks):
    return LstmWeights(
        normal(K, 4 * D), normal(D, 4 * D), normal(1, bias_blocks * D) if bias_blocks else None
    )


def gru_weights(has_bias, origin_mode, reset_after):
    bias, recurrent_bias = normal(3 * D) if has_bias else None, normal(D) if reset_after else None
    return GruWeights(normal(K, 3 * D), normal(D, 3 * D), bias, recurrent_bias, origin_mode, reset_after)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch


def run_torch(module):
    return convert.from_packed(module(convert.to_packed(X))[0]).data.detach().numpy()


def run_onnx(op_type, inputs, **attributes):
    """Y as T x directions x D."""
    runner = pytest.importorskip("lodcheck.backends.onnxruntime_backend.runner")
    padded, lengths = convert.to_padded(X, batch_first=False)
    given = inputs | {"X": padded, "sequence_lens": lengths.astype(np.int32)}
    names = ["X", "W", "R", "B", "sequence_lens", "initial_h", *(["initial_c", "P"] if "P" in inputs else [])]
    from lodcheck.backends.onnx_backend.graph import Graph

    graph, directions = Graph(padded.dtype), len(inputs["W"])
    graph.node(
        op_type, [graph.input(name, given.get(name)) for name in names], ["Y"], hidden_size=D, **attributes
    )
    model = graph.proto({"Y": (len(padded), directions, len(lengths), D)})
    (y,) = runner.run_model(runner.CPU, (), model, graph.inputs)
    return convert.from_padded(y.swapaxes(1, 2), lengths, batch_first=False).data


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(("kind", "weights"), [("LSTM", LstmWeights), ("GRU", GruWeights)])
def test_a_stacked_bidirectional_torch_layer_goes_there_and_back(torch, kind, weights, bias):
    module, copy = (getattr(torch.nn, kind)(K, D, 2, bias=bias, bidirectional=True) for _ in range(2))
    x, state = X, {}
    for layer in range(2):
        halves = []
        for reverse in (False, True):
            half = weights.from_torch(module, layer=layer, reverse=reverse)
            halves.append(hidden_of(half, x, is_reverse=reverse))
            state |= half.to_torch(layer=layer, reverse=reverse)
        x = x.with_data(np.hstack(halves))
    copy.load_state_dict(state)
    assert_close(x.data, run_torch(module))
    assert_close(x.data, run_torch(copy))


@pytest.mark.parametrize("has_bias", [True, False])
def test_a_gru_in_paddles_mode_goes_to_torch(torch, has_bias):
    weights, module = gru_weights(has_bias, origin_mode=False, reset_after=True), torch.nn.GRU(K, D)
    module.load_state_dict(weights.to_torch())
    assert_close(run_torch(module), hidden_of(weights))


@pytest.mark.parametrize("bias_blocks", [0, 4, 7])
def test_lstm_to_onnx(bias_blocks):
    weights = lstm_weights(bias_blocks)
    assert_close(run_onnx("LSTM", weights.to_onnx())[:, 0], hidden_of(weights))


@pytest.mark.parametrize("has_bias", [True, False])
@pytest.mark.parametrize("origin_mode", [True, False])
@pytest.mark.parametrize("reset_after", [True, False])
def test_gru_to_onnx(has_bias, origin_mode, reset_after):
    weights = gru_weights(has_bias, origin_mode, reset_after)
    y = run_onnx("GRU", weights.to_onnx(), linear_before_reset=int(reset_after))
    assert_close(y[:, 0], hidden_of(weights))


@pytest.mark.parametrize("given", ["WR", "WRB", "WRP", "WRBP"])
def test_lstm_from_onnx(given):
    inputs = {
        "W": normal(2, 4 * D, K),
        "R": normal(2, 4 * D, D),
        "B": normal(2, 8 * D),
        "P": normal(2, 3 * D),
    }
    inputs = {name: inputs[name] for name in given}
    y = run_onnx("LSTM", inputs, direction="bidirectional")
    for direction in (0, 1):
        weights = LstmWeights.from_onnx(**inputs, direction=direction)
        assert_close(hidden_of(weights, is_reverse=bool(direction)), y[:, direction])


@pytest.mark.parametrize("linear_before_reset", [0, 1])
def test_gru_from_onnx(linear_before_reset):
    inputs = {"W": normal(1, 3 * D, K), "R": normal(1, 3 * D, D), "B": normal(1, 6 * D)}
    weights = GruWeights.from_onnx(**inputs, linear_before_reset=linear_before_reset)
    assert_close(hidden_of(weights), run_onnx("GRU", inputs, linear_before_reset=linear_before_reset)[:, 0])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: lstm_weights(7).to_torch(), "peephole"),
        (lambda: gru_weights(True, True, reset_after=False).to_torch(), "reset_after is False"),
        (lambda: lstm_weights(5), r"bias has shape \(1, 15\)"),
        (lambda: LstmWeights(normal(4 * D, K), normal(D, 4 * D)), "input_weight has shape"),
        (lambda: GruWeights(normal(K, 3 * D), normal(D, 3 * D), None, normal(D)), "reset_after=False"),
        (lambda: LstmWeights.from_onnx(normal(4 * D, K), normal(4 * D, D)), "W has shape"),
        (lambda: LstmWeights.from_onnx(**lstm_weights(4).to_onnx(), direction=1), "direction 1"),
        (lambda: LstmWeights.from_onnx(**gru_weights(True, True, True).to_onnx()), "R has shape"),
        (lambda: LstmWeights.from_torch({"rnn.weight_ih_l0": 0}), "no parameter 'weight_ih_l0'; found rnn"),
        (lambda: LstmWeights.from_torch({"weight_hr_l0": 0}), "proj_size"),
    ],
)
def test_what_cannot_be_converted_is_named(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()
