"""The tape against backends of every shape that the adapter interface allows."""

import doctest
import importlib
import pkgutil
import re
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from lodcheck import reference as ops
from lodcheck.backends import BackendError, tape
from lodcheck.backends.tape import Tape, check_gradients, stacked_lstm
from lodcheck.reference.lod_tensor import like, rows_of
from tests.reference.calls import OPERATORS, calls, lstm_call

X = {"x": np.array([0.5, -1.0])}
LSTM = lstm_call(np.random.default_rng(0), [2, 0, 3], 2, ["h0"], use_peepholes=False, is_reverse=False)


class Boxed:
    """An array that numpy cannot read."""

    def __init__(self, array):
        self.array, self.shape, self.dtype = array, array.shape, f"boxed {array.dtype}"

    def __len__(self):
        return self.shape[0]


class BoxedBackend:
    """The reference on a device. It takes only boxed arrays, returns no LoD, and counts transfers."""

    __name__ = "boxed"

    def __init__(self):
        self.uploads = self.downloads = 0
        self.busy = False

    def synchronize(self):
        self.busy = False

    def to_device(self, array):
        self.uploads += 1
        return Boxed(array)

    def to_host(self, boxed):
        assert not self.busy
        self.downloads += 1
        return boxed.array

    def __getattr__(self, name):
        function = getattr(ops, name)

        def unbox(value):
            if isinstance(value, dict):
                return {key: unbox(item) for key, item in value.items()}
            return like(value, rows_of(value).array) if hasattr(rows_of(value), "shape") else value

        def call(*args, **kwargs):
            self.busy = True
            result = function(*map(unbox, args), **unbox(kwargs))
            if isinstance(result, dict):
                return {key: Boxed(item) for key, item in result.items()}
            return (
                [Boxed(rows_of(x)) for x in result] if isinstance(result, tuple) else Boxed(rows_of(result))
            )

        return call if callable(function) else function


def tanh_sum(p):
    return ops.tanh(p["x"]).sum()


@pytest.mark.parametrize("op", OPERATORS)
@settings(max_examples=12)
@given(data=st.data(), backend=st.sampled_from([BoxedBackend(), "numpy"]))
def test_every_operator_gives_the_references_results(op, data, backend):
    call = data.draw(calls(op))

    def function(floats):
        return call.with_inputs(floats).outputs()

    run, upstream = Tape(backend).run(function, call.floats), call.upstream()
    for name, expected in call.outputs().items():
        assert repr(getattr(run.outputs[name], "lod", None)) == repr(getattr(expected, "lod", None))
        assert_allclose(rows_of(run.outputs[name]), rows_of(expected), atol=1e-12, strict=True)
    gradients = run.gradients(upstream)
    for name, expected in call.gradients(upstream).items():
        assert_allclose(gradients[name], expected, atol=1e-12, strict=True)


def test_pad_and_unpad_compose_on_a_device():
    def function(p):
        padded, lengths = ops.sequence_pad(p["x"])
        return ops.sequence_unpad(padded * padded, lengths), lengths

    assert check_gradients(function, {"x": LSTM.inputs["x"]}, tape=Tape(BoxedBackend()))["x"] < 1


def test_the_model_stays_on_the_device():
    backend = BoxedBackend()
    device_tape = Tape(backend)
    parameters = stacked_lstm.initial_parameters(vocabulary_size=5, embedding_size=3, hidden_size=2, layers=2)
    batch = (parameters, ops.LoDTensor.from_sequences([[1, 4], [2]]), np.array([0, 1]))
    placed, backend.uploads = device_tape.to_device(batch), 0
    gradients = device_tape.run(stacked_lstm.forward, *placed).gradients(on_device=True)
    assert (backend.uploads, backend.downloads) == (1, 0)  # the loss's own gradient, 1
    for name, expected in Tape().run(stacked_lstm.forward, *batch).gradients().items():
        assert_allclose(gradients[name].array, expected, strict=True)


def test_gradients_are_the_backends_own():
    doubling = SimpleNamespace(tanh=ops.tanh, tanh_grad=lambda grads, x: {"x": 2 * grads["out"]})
    saving = SimpleNamespace(tanh_vjp=lambda x: (np.tanh(x), lambda grads: {"x": 3 * grads["out"]}))
    assert Tape(doubling).run(tanh_sum, X).gradients()["x"].tolist() == [2, 2]
    assert Tape(saving).run(tanh_sum, X).gradients()["x"].tolist() == [3, 3]


def test_the_result_says_what_was_borrowed():
    def function(p):
        return ops.sigmoid(ops.tanh(ops.relu(p["x"]))).sum()

    run = Tape("numpy", borrow={"tanh": BoxedBackend(), "fc": "reference"}).run(function, X)
    assert run.backends == {"relu": "numpy", "tanh": "boxed", "sigmoid": "numpy"}
    assert run.borrowed == {"tanh": "boxed"}
    assert repr(run) == "Run(numpy: relu, sigmoid; borrowed from boxed: tanh)"
    assert_allclose(run.gradients()["x"], Tape().run(function, X).gradients()["x"])


def test_a_partial_backend_works_until_its_gap_is_used():
    def lstm(x, weight, h0, c0):
        return {"hidden": ops.lstm(x, weight, h0=h0, c0=c0)[0]}

    def function(p, output, **attributes):
        return dict(zip(("hidden", "cell"), ops.lstm(**p, **attributes), strict=True))[output].data.sum()

    partial = Tape(SimpleNamespace(lstm=lstm))
    run = partial.run(function, LSTM.inputs, "hidden", is_reverse=False)
    assert run.loss == LSTM.outputs()["hidden"].data.sum()
    with pytest.raises(NotImplementedError, match="has no lstm_grad; take lstm from another backend"):
        run.gradients()
    with pytest.raises(NotImplementedError, match="has no output cell of lstm"):
        partial.run(function, LSTM.inputs, "cell")
    with pytest.raises(NotImplementedError, match="has no parameter is_reverse in lstm"):
        partial.run(function, LSTM.inputs, "hidden", is_reverse=True)


@pytest.mark.parametrize(
    ("key", "enough", "too_little", "found"),
    [
        ("width", range(1, 3), lambda width: width % 8 == 0, "2"),
        ("h0", [True], [False], "True"),
        ("bias", False, True, "False"),
        ("gate_activation", "Sigmoid", ["tanh"], "'sigmoid'"),
        ("empty_sequences", [False, True], [False], "True"),
        ("lod_depth", [1], [2], "1"),
        ("dtype", ["float64"], ["float32"], "'float64'"),
    ],
)
def test_a_kernel_is_not_called_outside_its_declared_domain(key, enough, too_little, found):
    def run(allowed):
        backend = SimpleNamespace(lstm=ops.lstm, supports={"lstm": {key: allowed}})
        return Tape(backend).run(lambda p: ops.lstm(**p), LSTM.inputs)

    assert run(enough).outputs[0].data.shape == (5, 2)
    with pytest.raises(NotImplementedError, match=f"has no lstm with {key}={found};"):
        run(too_little)


@pytest.mark.parametrize(
    ("members", "error", "message"),
    [
        ({}, NotImplementedError, "has no tanh; take tanh from another backend"),
        ({"tanh": ops.tanh, "dtypes": ["float32"]}, NotImplementedError, "has no float64 tanh"),
        ({"tanh": ops.tanh, "tanh_grad": lambda g, x: {}}, NotImplementedError, "no gradient of tanh for x"),
        (
            {"tanh": lambda x: x[:1]},
            BackendError,
            "returned out from tanh as float64 of shape (1,); expected",
        ),
        ({"tanh": lambda x: x.astype("f")}, BackendError, "as float32 of shape (2,); expected float64"),
        (
            {"tanh": ops.tanh, "tanh_grad": lambda g, x: {"x": 1.0}},
            BackendError,
            "the gradient of x from tanh",
        ),
    ],
)
def test_a_backends_gaps_and_faults_are_named(members, error, message):
    with pytest.raises(error, match=re.escape(message)):
        Tape(SimpleNamespace(**members)).run(tanh_sum, X).gradients()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Tape(borrow={"embeding": "numpy"}), "did you mean 'embedding'?"),
        (lambda: Tape(borrow={"fc": SimpleNamespace()}), "which does not have it"),
        (lambda: Tape().run(tanh_sum, [1.0]), "parameters is of type list; expected a dict"),
        (lambda: Tape().run(tanh_sum, {"x": np.arange(2)}), "parameters['x'] has dtype int64"),
        (lambda: Tape().run(lambda p: Tape().run(tanh_sum, p), X), "tapes do not nest"),
        (lambda: Tape().run(lambda p: ops.tanh(p["x"], scale=2), X), "tanh() got an unexpected keyword"),
        (lambda: Tape().run(lambda p: p["x"], X).gradients(), "shape (2,) first; expected a loss"),
        (lambda: Tape().run(lambda p: None, X).loss, "returned no array first"),
        (lambda: Tape().run(lambda p: p["x"], X).gradients([1.0]), "upstream has shape (1,); expected (2,)"),
        (lambda: Tape().run(lambda p: p, X).gradients({"y": 1}), "expected a dict with keys among ['x']"),
        (lambda: Tape().run(lambda p: [p["x"]], X).gradients(np.ones(2)), "expected a list of 1 items"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        call()


def test_gradients_can_be_taken_again_and_share_no_memory():
    run = Tape().run(lambda p: (p["x"] + p["y"], p["x"]), X | {"y": [1.0, 2.0]})
    first = run.gradients([[1, 2], None])
    first["x"] *= 10
    assert first["y"].tolist() == [1, 2]
    assert run.gradients([[1, 2], [1, 1]])["x"].tolist() == [2, 3]


def test_the_reference_is_itself_after_a_failed_run_and_in_other_threads():
    def function(p):
        with ThreadPoolExecutor(1) as pool:
            assert type(pool.submit(ops.tanh, [1.0]).result()) is np.ndarray
        raise KeyError

    with pytest.raises(KeyError):
        Tape().run(function, X)
    assert type(ops.tanh([1.0])) is np.ndarray


@pytest.mark.parametrize("module", [module.name for module in pkgutil.iter_modules(tape.__path__)])
def test_docstring_examples(module):
    assert doctest.testmod(importlib.import_module(f"lodcheck.backends.tape.{module}")).failed == 0
