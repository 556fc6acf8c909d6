"""What holds for every operator."""

import doctest
import importlib
import pkgutil
import subprocess
import sys
from itertools import combinations

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lodcheck import reference
from lodcheck.reference.lod_tensor import like, rows_of
from tests.reference.calls import OPERATORS, calls

every_operator = pytest.mark.parametrize("op", OPERATORS)
few = settings(max_examples=10)


def results(call, upstream):
    return [*map(rows_of, call.outputs().values()), *call.gradients(upstream).values()]


def assert_identical(actual, expected):
    for left, right in zip(actual, expected, strict=True):
        assert (left.dtype, left.shape, left.tobytes()) == (right.dtype, right.shape, right.tobytes())


@every_operator
@few
@given(data=st.data())
def test_inputs_are_not_written_and_results_are_new(op, data):
    call = data.draw(calls(op))
    upstream = call.upstream()
    given = [*map(rows_of, call.inputs.values()), *upstream.values()]
    for array in given:
        array.flags.writeable = False
    made = results(call, upstream)
    assert all(type(array) is np.ndarray and array.flags.writeable for array in made)
    assert not any(np.shares_memory(result, array) for result in made for array in given)
    assert not any(np.shares_memory(*pair) for pair in combinations(made, 2))


@every_operator
@few
@given(data=st.data())
def test_16_bit_types_are_float32_rounded_once(op, data):
    for dtype in (np.float16, ml_dtypes.bfloat16):
        narrow = data.draw(calls(op)).with_floats(lambda rows, dtype=dtype: rows.astype(dtype))
        wide, upstream = narrow.with_floats(lambda rows: rows.astype(np.float32)), narrow.upstream()
        expected = results(wide, {name: array.astype(np.float32) for name, array in upstream.items()})
        assert all(array.dtype == np.float32 for array in expected)
        assert_identical(results(narrow, upstream), [array.astype(dtype) for array in expected])


@every_operator
@few
@given(data=st.data())
def test_lists_stand_for_arrays(op, data):
    call = data.draw(calls(op))
    # An empty list cannot tell the shape of its rows.
    listed = {name: like(x, rows_of(x).tolist()) for name, x in call.inputs.items() if rows_of(x).size}
    upstream = call.upstream()
    listed_upstream = {name: array.tolist() if array.size else array for name, array in upstream.items()}
    assert_identical(results(call.with_inputs(listed), listed_upstream), results(call, upstream))


@every_operator
@few
@given(data=st.data())
def test_a_missing_upstream_gradient_is_zero(op, data):
    call = data.draw(calls(op))
    for name, gradient in call.gradients({}).items():
        np.testing.assert_array_equal(gradient, np.zeros_like(rows_of(call.inputs[name])), strict=True)


def test_lists_take_the_dtype_of_the_first_input():
    assert reference.fc(np.ones((1, 1), np.float32), [[2]], [1]).dtype == np.float32
    assert reference.embedding([0], np.ones((1, 1), np.float16)).dtype == np.float16
    assert reference.fc([[1]], [[2]]).dtype == np.float64


@pytest.mark.parametrize("module", [module.name for module in pkgutil.iter_modules(reference.__path__)])
def test_docstring_examples(module):
    assert doctest.testmod(importlib.import_module(f"lodcheck.reference.{module}")).failed == 0


def test_everything_public_is_documented():
    assert [name for name in reference.__all__ if not getattr(reference, name).__doc__] == []


def test_importing_pulls_in_numpy_alone():
    program = "import sys; old = {*sys.modules}; import lodcheck.reference; print(*{*sys.modules} - old)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    foreign = {name for name in loaded if name.split(".")[0] not in {"numpy", *sys.stdlib_module_names}}
    assert {name for name in foreign if not name.startswith("lodcheck.reference")} == {"lodcheck"}
