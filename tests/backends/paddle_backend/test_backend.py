"""Paddle installs signal handlers and can die, so every call runs in another process."""

import importlib.util
import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from lodcheck import backends, reference
from lodcheck.reference import LoDTensor
from tests.backends.framework_cases import assert_agrees, cases, names_except

pytestmark = pytest.mark.skipif(importlib.util.find_spec("paddle") is None, reason="paddle is not installed")


def agrees(*arguments):
    assert_agrees(backends.load("paddle"), *arguments)


def forward(op, x, **arguments):
    return getattr(backends.load("paddle"), op)(x, **arguments)


def backward(op, grads, x, **arguments):
    return forward(f"{op}_vjp", x, **arguments)[1](grads)


@pytest.fixture(scope="module")
def in_paddle():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda function, *args, **kwargs: pool.submit(function, *args, **kwargs).result()


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 1e-5)])
@pytest.mark.parametrize("name", names_except("gru-after", "sequence_reverse", "sequence_pad"))
def test_agrees_with_the_reference(in_paddle, name, dtype, tolerance):
    in_paddle(agrees, name, dtype, tolerance)


def test_the_ignored_gradient_of_cell_stays_visible(in_paddle):
    _, x, arguments = cases("float64")["lstm"]
    grads = {"cell": np.ones((len(x.data), 3))}
    assert reference.lstm_grad(grads, x, **arguments)["x"].any()
    assert not in_paddle(backward, "lstm", grads, x, **arguments)["x"].any()


def test_the_refusal_of_fewer_rows_than_sequences_stays_visible(in_paddle):
    with pytest.raises(ValueError, match="batch size"):
        in_paddle(forward, "sequence_pool", LoDTensor(np.ones((1, 1)), [[0, 0, 0, 1]]), pool_type="sum")


def test_declines_an_upstream_gradient_on_a_final_state(in_paddle):
    _, x, arguments = cases("float64")["gru"]
    with pytest.raises(NotImplementedError, match="no final state"):
        in_paddle(backward, "gru", {"last_hidden": np.ones((4, 3))}, x, **arguments)


@pytest.mark.parametrize(
    ("rows", "arguments", "message"),
    [
        (np.ones(2), {"pool_type": "max"}, "two dimensions"),
        (np.ones((2, 1)), {"pool_type": "sum", "pad_value": 0.1}, "float32 attribute"),
    ],
)
def test_declines_what_sequence_pool_cannot_express(in_paddle, rows, arguments, message):
    with pytest.raises(NotImplementedError, match=message):
        in_paddle(forward, "sequence_pool", LoDTensor(rows, [[0, 0, 2]]), **arguments)


def test_takes_strided_inputs(in_paddle):
    x = np.arange(12.0).reshape(3, 4).T[::2]
    np.testing.assert_array_equal(in_paddle(forward, "identity", x), x)


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_import_is_quiet_and_starts_no_thread_and_an_empty_batch_kills():
    script = """
import os, numpy as np
from lodcheck.reference import LoDTensor
threads = len(os.listdir("/proc/self/task"))
from lodcheck.backends import paddle_backend
print("new threads:", max(0, len(os.listdir("/proc/self/task")) - threads), flush=True)
paddle_backend.lstm(LoDTensor(np.ones((0, 4)), [[0, 0]]), np.ones((1, 4)))
"""
    done = subprocess.run(
        [sys.executable, "-c", script],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
    )
    assert done.stdout.startswith("new threads: 0\n")
    assert done.returncode == -signal.SIGFPE
