"""What is timed, and the verdict on it. The worker runs in this process, which keeps these tests quick."""

import importlib.util
from contextlib import closing
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from lodcheck.backends import load
from lodcheck.conformance.bench import affording, worker
from lodcheck.conformance.bench.affording import affordable_sequences
from lodcheck.conformance.bench.built_in import WORKLOADS, BuiltInWorkload
from lodcheck.conformance.bench.checking import Checker
from lodcheck.conformance.bench.process import Process, Refusal
from lodcheck.conformance.operators.registry import built_in

fast = load("numpy")
LENGTHS = (3, 9, 1, 5)
MODEL_SIZES = {"vocabulary_size": 11, "embedding_size": 3, "hidden_size": 5, "layers": 2}


def workload_of(name, lengths=LENGTHS, dtype="float32", width=5):
    return BuiltInWorkload(
        name, dtype, lengths, MODEL_SIZES if name == "stacked_lstm" else {"width": width}, seed=0
    )


@pytest.fixture
def judge(monkeypatch):
    monkeypatch.setattr(worker, "WARM_UP_SECONDS", 1e-9)

    def verdict(backend, name, *, backward=True, borrow=None, **workload):
        inside, chosen = worker.Worker(), workload_of(name, **workload)
        inside.load(backend)
        inside.warm_up("", chosen, backward, 1, borrow or {})
        process = SimpleNamespace(ask=lambda request, *arguments: getattr(inside, request)(*arguments))
        return Checker(chosen, built_in()[chosen.op], backward, everything=False).judge(process)

    return verdict


@pytest.fixture(params=["every row", "some rows"])
def budget(request, monkeypatch):
    if request.param == "some rows":
        monkeypatch.setattr(affording, "MAX_ROWS", 11)


def numpy_with(**functions):
    return SimpleNamespace(**vars(fast) | functions)


def spoiling(gradient, factor=1.1):
    def lstm_vjp(x, **arguments):
        outputs, pullback = fast.lstm_vjp(x, **arguments)
        return (
            outputs,
            lambda grads: (d := pullback(grads)) | {gradient: (d[gradient] * factor).astype(x.data.dtype)},
        )

    return numpy_with(lstm_vjp=lstm_vjp)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("name", WORKLOADS)
def test_a_right_backend_is_correct(judge, budget, name, backward):
    assert judge(fast, name, backward=backward, lengths=(3, 0, 9, 1, 5)) == ("correct", "")


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16"])
def test_other_dtypes(judge, dtype):
    assert judge(fast, "lstm", dtype=dtype) == ("correct", "")


@pytest.mark.parametrize("name", ["lstm", "stacked_lstm"])
@pytest.mark.parametrize("gradient", ["x", "weight", "bias"])
def test_a_wrong_gradient_spoils_only_the_backward_timing(judge, budget, name, gradient):
    status, detail = judge(spoiling(gradient), name)
    assert status == "wrong" and "the gradient of" in detail
    assert judge(spoiling(gradient), name, backward=False) == ("correct", "")


@pytest.mark.parametrize(("name", "dtype"), [("lstm", "bfloat16"), ("stacked_lstm", "float32")])
def test_a_gradient_that_is_two_percent_off_is_wrong(judge, name, dtype):
    assert judge(spoiling("weight", 1.02), name, dtype=dtype, lengths=(30, 9, 1, 25), width=16)[0] == "wrong"


def test_the_call_on_the_whole_batch_is_what_is_checked(judge, budget):
    def gru(x, weight, bias):
        return fast.gru(x, weight, bias, is_reverse=len(x.lengths) == len(LENGTHS))

    assert judge(SimpleNamespace(gru=gru), "gru", backward=False)[0] == "wrong"


def test_a_kernel_that_is_right_only_at_first_is_wrong(judge):
    seen = []

    def sequence_pool(x, pool_type):
        seen.append(len(x.data))
        return fast.sequence_pool(x, pool_type=pool_type) * seen.count(len(x.data))

    assert judge(SimpleNamespace(sequence_pool=sequence_pool), "sequence_pool", backward=False)[0] == "wrong"


def test_a_wrong_shape_is_wrong(judge, budget):
    status, detail = judge(SimpleNamespace(gru=lambda x, **_: x.data), "gru", backward=False)
    assert status == "wrong" and "hidden has shape (18, 15); expected (18, 5)" in detail


def test_leaving_out_a_gradient_is_not_equal_work(judge, budget):
    def gru_grad(grads, x, **arguments):
        return {"x": fast.gru_grad(grads, x, **arguments)["x"]}

    with pytest.raises(Refusal, match="leaves out the gradient of bias"):
        judge(SimpleNamespace(gru=fast.gru, gru_grad=gru_grad), "gru")


def test_a_backend_without_fc_or_vjp_projects_with_its_own_arrays(judge):
    assert judge(SimpleNamespace(lstm=fast.lstm, lstm_grad=fast.lstm_grad), "lstm") == ("correct", "")


def test_arrays_go_to_the_device_once_and_come_back_only_for_the_check(judge):
    class OnDevice(np.ndarray):
        pass

    events = []

    def sequence_pool(x, pool_type):
        events.append("call" if isinstance(x.data, OnDevice) else "call on the host")
        return fast.sequence_pool(x, pool_type=pool_type)

    backend = SimpleNamespace(
        sequence_pool=sequence_pool,
        to_device=lambda array: events.append("up") or array.view(OnDevice),
        to_host=lambda array: events.append("down") or np.asarray(array),
        synchronize=lambda: events.append("wait"),
    )
    assert judge(backend, "sequence_pool", backward=False) == ("correct", "")
    assert events[2:] == ["up", *["wait", "call", "wait"] * 2, "down"]  # after the tiny batch


@pytest.mark.parametrize(
    ("backend", "name", "reason"),
    [
        (SimpleNamespace(gru=fast.gru), "gru", "it has no gru_grad"),
        (
            SimpleNamespace(gru_vjp=lambda x, weight, bias: 0),
            "gru_reset_after",
            "no parameter recurrent_bias",
        ),
        (numpy_with(dtypes=("float64",)), "lstm", "it has no float32"),
        (numpy_with(supports={"lstm": {"width": lambda width: width % 8 == 0}}), "lstm", "width=5"),
        (numpy_with(supports={"lstm": {"h0": [True]}}), "stacked_lstm", "h0=False"),
        (SimpleNamespace(lstm=fast.lstm), "stacked_lstm", "--borrow embedding=numpy"),
    ],
)
def test_declines_with_the_reason(judge, backend, name, reason):
    with pytest.raises(NotImplementedError, match=reason):
        judge(backend, name)


def test_the_model_borrows_what_a_backend_lacks(judge):
    borrow = dict.fromkeys(["embedding", "fc", "sequence_pool", "softmax", "cross_entropy"], "numpy")
    assert judge(SimpleNamespace(lstm_vjp=fast.lstm_vjp), "stacked_lstm", borrow=borrow) == ("correct", "")


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [
        ((600, 20, 900, 0, 200), [20, 900, 0, 200]),
        ((5000, 30, 1000), [30, 1000]),
        ((9000, 0, 5000), [0, 5000]),
    ],
)
def test_the_checked_sequences_fit_the_budget_and_have_rows(lengths, expected):
    chosen = affordable_sequences(workload_of("lstm", lengths, width=512), built_in()["lstm"])
    assert np.array(lengths)[chosen].tolist() == expected


@pytest.mark.parametrize(
    ("spec", "forms", "names", "modes"),
    [
        ("torch", ["packed", "padded"], ["lstm", "gru_reset_after", "stacked_lstm"], [False, True]),
        ("paddle", ["operator"], ["lstm", "gru", "sequence_pool_max", "stacked_lstm"], [False, True]),
        ("onnxruntime", ["session"], ["lstm", "gru", "gru_reset_after"], [False]),
    ],
)
def test_the_peers_timed_forms_do_the_same_work(spec, forms, names, modes):
    if importlib.util.find_spec(spec) is None:
        pytest.skip(f"{spec} is not installed")
    # In a process of its own, since Paddle and PyTorch may not share one.
    with closing(Process(spec, threads=1, timeout=120)) as process:
        assert process.loaded()[1] == forms
        for form, name, backward in product(forms, names, modes):
            workload = workload_of(name)
            process.ask("warm_up", form, workload, backward, 1, {})
            assert Checker(workload, built_in()[workload.op], backward, everything=True).judge(process) == (
                "correct",
                "",
            )


def test_a_large_workload_draws_few_values_and_has_no_equal_rows(monkeypatch):
    monkeypatch.setattr("lodcheck.conformance.bench.built_in.MOST_DRAWN", 101)
    rows = (
        BuiltInWorkload("sequence_pool", "float32", (60, 40), {"width": 8}, 0).task(False, 1).inputs["x"].data
    )
    assert rows.shape == (100, 8) and len(np.unique(rows)) == 101 and len(np.unique(rows, axis=0)) == 100
