"""A backend's `tensor_dtypes`, on the tape and in `bench`."""

import numpy as np
import pytest

from lodcheck import reference
from lodcheck.backends.tape import Tape
from lodcheck.reference import LoDTensor
from tests.conformance.commands import here


class WideSums:
    dtypes = ("float16",)

    def __init__(self):
        self.tensor_dtypes = {"sequence_pool": {"x": "float32", "out": "float32"}, "add": {"x": "float32"}}

    def sequence_pool_vjp(self, x, *, pool_type):
        assert x.data.dtype == np.float32

        def backward(grads):
            assert grads["out"].dtype == np.float32
            return reference.sequence_pool_grad(grads, x, pool_type=pool_type)

        return reference.sequence_pool(x, pool_type=pool_type), backward

    def add_vjp(self, x, y):
        assert (x.dtype, y.dtype) == (np.float32, np.float16)
        return (x + y).astype("f2"), lambda grads: {"x": grads["out"].astype("f4"), "y": grads["out"]}


def test_a_narrow_input_is_widened_and_a_wide_output_stays_so():
    x = LoDTensor.from_lengths(np.array([[2048], [1], [3]], "f2"), [[2, 1]])
    run = Tape(WideSums()).run(lambda p: reference.sequence_pool(p["x"], pool_type="sum"), {"x": x})
    assert run.outputs.dtype == np.float32 and run.outputs.tolist() == [[2049], [3]]
    gradient = run.gradients(np.array([[1], [2]], "f4"))["x"]
    assert gradient.dtype == np.float16 and gradient.tolist() == [[1], [1], [2]]


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_a_wide_input_may_come_in_either_dtype(dtype):
    parameters = {"x": np.ones((1, 2), dtype), "y": np.ones((1, 2), "f2")}
    run = Tape(WideSums()).run(lambda p: reference.add(p["x"], p["y"]).sum(), parameters)
    assert run.loss == 4 and [each.dtype for each in run.gradients().values()] == [dtype, "f2"]


def test_bench_gives_and_expects_wide_tensors(scratch):
    status, text = here(
        f"bench {__file__}:WideSums --op sequence_pool --dtype float16 --width 4 --lengths 4,0,9 "
        "--mode forward+backward --repeats 1 --threads 1"
    )
    assert status == 0 and "correct" in text
