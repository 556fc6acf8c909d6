"""The layers and the later activations, against independent implementations and finite differences."""

import math

import numpy as np
import pytest

from lodcheck import backends, reference
from lodcheck.conformance import assert_conforms, make_case
from lodcheck.reference import LoDTensor
from lodcheck.reference.lod_tensor import like, rows_of

LAYERS = ("lstm_layer", "gru_layer", "rnn_layer")
FULL = {
    "has_bias_ih": True,
    "has_bias_hh": True,
    "has_h0": True,
    "width": 4,
    "input_size": 3,
    "upstream": "all",
}


def stacked(op, dtype, layers, direction, lengths=(3, 1, 4), **choices):
    choices |= {"has_upper_weight_ih": layers > 1, "upper_layers": max(layers - 1, 1), "direction": direction}
    return make_case(op, dtype, lengths, **FULL | ({"has_c0": True} if op == "lstm_layer" else {}) | choices)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("direction", ["forward", "bidirectional"])
@pytest.mark.parametrize("layers", [1, 2, 3])
@pytest.mark.parametrize(
    ("op", "choices"),
    [
        *((op, {}) for op in LAYERS),
        ("lstm_layer", {"has_weight_hr": True, "projection_size": 2}),
        ("rnn_layer", {"activation": "relu"}),
    ],
)
def test_they_match_pytorch(op, choices, layers, direction):
    pytest.importorskip("torch")
    case, torch = stacked(op, "float64", layers, direction, **choices), backends.load("torch")
    taken = {
        name: case.arguments[name] for name in (*case.inputs, "direction", *choices.keys() & {"activation"})
    }
    outputs, pullback = getattr(torch, f"{op}_vjp")(**taken)
    for theirs, ours in zip(outputs, getattr(reference, op)(**taken), strict=True):
        np.testing.assert_allclose(theirs.numpy(), rows_of(ours), 0, 1e-10)
    theirs, ours = pullback(case.grads), getattr(reference, f"{op}_grad")(case.grads, **taken)
    assert theirs.keys() == ours.keys() == case.inputs.keys()
    for name in ours:
        np.testing.assert_allclose(theirs[name].numpy(), ours[name], 0, 1e-10, err_msg=name)


OPTIONS = [
    ("lstm_layer", {"has_peepholes": True}),
    ("lstm_layer", {"input_forget": True, "has_peepholes": True}),
    ("gru_layer", {"reset_after": False}),
    *((op, {"gate_clip": 1.5, "values": "large_state"}) for op in LAYERS),
    (
        "lstm_layer",
        {"gate_activation": "hard_sigmoid", "candidate_activation": "elu", "cell_activation": "softsign"},
    ),
    ("gru_layer", {"gate_activation": "softplus", "activation": "leaky_relu"}),
    ("rnn_layer", {"activation": "identity"}),
]


@pytest.mark.parametrize("direction", ["reverse", "bidirectional"])
@pytest.mark.parametrize(("op", "choices"), OPTIONS)
def test_they_match_onnx_runtime(op, choices, direction):
    pytest.importorskip("onnxruntime")
    assert_conforms(backends.load("onnxruntime"), stacked(op, "float32", 2, direction, **choices))


@pytest.mark.parametrize(
    ("op", "choices"),
    [
        *OPTIONS,
        ("lstm_layer", {"cell_clip": 0.75, "has_peepholes": True}),
        ("rnn_layer", {"activation": "gelu"}),
    ],
)
def test_gradients_match_finite_differences(op, choices):
    case = stacked(op, "float64", 2, "bidirectional", (2, 0, 3), **choices)
    gradients = getattr(reference, f"{op}_grad")(case.grads, **case.arguments)

    def loss(name, step):
        moved = case.arguments | {name: like(case.inputs[name], rows_of(case.inputs[name]) + step)}
        pairs = zip(getattr(reference, op)(**moved), case.grads.values(), strict=True)
        return sum((rows_of(out) * upstream).sum() for out, upstream in pairs)

    for name, gradient in gradients.items():
        step = np.random.default_rng(0).normal(0, 1e-7, gradient.shape)
        assert (loss(name, step) - loss(name, -step)) / 2 == pytest.approx(
            (gradient * step).sum(), 1e-5, 1e-13
        )


def test_cell_clip_bounds_the_state_and_an_empty_sequence_keeps_its_own():
    x, ones = LoDTensor.from_lengths(np.full((5, 1), 9.0), [[5, 0]]), np.ones((1, 4, 1))
    _, last_hidden, last_cell = reference.lstm_layer(x, ones, ones, c0=np.full((2, 1, 1), 7.0), cell_clip=2)
    assert last_cell.ravel().tolist() == [2, 7] and last_hidden[1] == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"direction": "backward"}, "direction is 'backward'; expected one of"),
        ({"direction": "forward"}, r"weight_ih has shape \(2, 16, 3\); expected \(1, 16, 3\)"),
        ({"upper_weight_ih": None}, "upper_weight_ih is missing, and weight_hh holds 2 layer"),
        ({"h0": np.zeros((4, 3, 4))}, r"h0 has shape \(4, 3, 4\); expected \(3, 4, 4\)"),
        ({"weight_hh": np.zeros((16, 4))}, r"weight_hh has shape \(16, 4\); expected \(L·R, 4D, D\)"),
        ({"gate_clip": 0}, "gate_clip is 0; expected a positive number"),
    ],
)
def test_a_wrong_argument_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        reference.lstm_layer(**stacked("lstm_layer", "float64", 2, "bidirectional").arguments | change)


@pytest.mark.parametrize(
    ("op", "attributes", "limits", "slopes"),
    [
        ("gelu", {}, (0, math.inf), (0, 1)),
        ("gelu", {"approximate": True}, (0, math.inf), (0, 1)),
        ("silu", {}, (0, math.inf), (0, 1)),
        ("softplus", {}, (0, math.inf), (0, 1)),
        ("softsign", {}, (-1, 1), (0, 0)),
        ("relu6", {}, (0, 6), (0, 0)),
        ("elu", {"alpha": 0.5}, (-0.5, math.inf), (0, 1)),
        ("leaky_relu", {"alpha": 0.25}, (-math.inf, math.inf), (0.25, 1)),
        ("hard_sigmoid", {"alpha": 1 / 6}, (0, 1), (0, 0)),
    ],
)
def test_an_activation_has_its_limits_and_pytorchs_values(op, attributes, limits, slopes):
    function, gradient = getattr(reference, op), getattr(reference, f"{op}_grad")
    ends, x = np.array([-np.inf, np.inf]), np.linspace(-9, 9, 50)
    assert tuple(function(ends, **attributes)) == limits
    assert tuple(gradient({"out": np.ones(2)}, ends, **attributes)["x"]) == slopes
    assert np.isnan(function(np.array([np.nan]), **attributes))
    pytest.importorskip("torch")
    out, pullback = getattr(backends.load("torch"), f"{op}_vjp")(x, **attributes)
    np.testing.assert_allclose(function(x, **attributes), out.numpy(), 0, 1e-14)
    np.testing.assert_allclose(
        gradient({"out": x}, x, **attributes)["x"], pullback({"out": x})["x"].numpy(), 1e-7, 1e-12
    )


def test_min_pooling():
    x = LoDTensor.from_lengths(np.array([2.0, 1.0, 1.0, 3.0, np.nan]), [[3, 0, 2]])
    np.testing.assert_equal(reference.sequence_pool(x, pool_type="min", pad_value=9), [1, 9, np.nan])
    assert reference.sequence_pool_grad({"out": np.ones(3)}, x, pool_type="min")["x"].tolist() == [
        0,
        1,
        0,
        0,
        1,
    ]
