import json
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from lodcheck import reference
from lodcheck.conformance import make_case, replay
from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.cases.files import encode_case, flattened
from lodcheck.reports import FileError
from tests.conformance.builtin import OPERATORS, load_case

SAMPLE = Path(__file__).parents[1] / "samples" / "case-v1.safetensors"


def test_a_case_of_version_1_opens_and_replays():
    case, check, _ = load_case(SAMPLE)
    assert (case.op, case.dtype, check) == ("sequence_pool", "float32", "gradient")
    assert case.attributes == {"pool_type": "max", "pad_value": 1.5}
    assert case.first.data.tolist() == [[1, -2], [3, -4], [0.5, 6]]
    assert [level.tolist() for level in case.first.lod] == [[0, 1, 3], [0, 2, 2, 3]]
    assert case.grads["out"].tolist() == [[1, 2], [3, 4], [5, 6]]
    replay(SAMPLE, reference)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", OPERATORS)
def test_every_bit_survives_saving(tmp_path, op, dtype):
    extremes = {"values": "nan"} if OPERATORS[op].extremes else {}
    for lengths in ([2, 0, 1], [0]):
        case = make_case(op, dtype, lengths, upstream="all", **extremes)
        (tmp_path / "case").write_bytes(encode_case(case, "extremes"))
        loaded, check, _ = load_case(tmp_path / "case")
        assert (check, loaded.attributes, loaded.choices) == ("extremes", case.attributes, case.choices)
        for before, after in ((case.inputs, loaded.inputs), (case.grads, loaded.grads)):
            assert bits(after) == bits(before)


def bits(tensors):
    return [(name, rows.dtype, rows.shape, rows.tobytes()) for name, rows in flattened("", tensors).items()]


def test_a_strided_input_is_saved_by_value(tmp_path):
    x = np.arange(12, dtype="f4").reshape(3, 4).T[::2]
    (tmp_path / "case").write_bytes(encode_case(make_case("relu", "float32", [1]).with_inputs(x=x), "output"))
    np.testing.assert_array_equal(load_case(tmp_path / "case")[0].first, x)


@pytest.mark.parametrize(
    ("tensors", "header", "message"),
    [
        ({}, {"version": 2}, "upgrade lodcheck"),
        ({}, {"op": "sequence_pol"}, "did you mean 'sequence_pool'"),
        ({}, {"check": 3}, "check is 3; expected text"),
        ({}, {"dtype": "float64"}, "x has dtype float32; expected float64"),
        ({}, {"attributes": {"pooltype": "max"}}, "did you mean 'pool_type'"),
        ({}, {"attributes": {"pool_type": "median"}}, "median"),
        ({"input.x": None}, {}, "lacks the tensor input.x"),
        ({"input.y": np.ones(1, "f4")}, {}, "has no input 'y'"),
        ({"input.x.lod.0": None}, {}, "'input.x.lod.1' is no input"),
        ({"input.x.lod.1": np.array([0, 2, 2, 9])}, {}, "input.x: "),
        ({"input.x": np.ones((3, 2), bool)}, {}, "which no operator uses"),
        ({"grad.out": np.ones((2, 2), "f4")}, {}, r"shape \(2, 2\)"),
    ],
)
def test_an_invalid_case_is_refused_so_that_no_backend_is_blamed(tmp_path, tensors, header, message):
    with safetensors.safe_open(SAMPLE, "numpy") as sample:
        metadata = {"lodcheck": json.dumps(json.loads(sample.metadata()["lodcheck"]) | header)}
    changed = {
        name: rows
        for name, rows in (safetensors.numpy.load_file(SAMPLE) | tensors).items()
        if rows is not None
    }
    safetensors.numpy.save_file(changed, tmp_path / "case", metadata)
    with pytest.raises(FileError, match=f"{tmp_path.name}/case.*{message}"):
        load_case(tmp_path / "case")


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "cannot read"),
        (Path.mkdir, "cannot read"),
        (Path.touch, "cut short"),
        (lambda path: path.write_bytes(SAMPLE.read_bytes()[:-1]), "cut short"),
        (lambda path: path.write_bytes(b"\xff" * 64), "not a safetensors file"),
        (lambda path: safetensors.numpy.save_file({"weight": np.ones(1)}, path), "no lodcheck metadata"),
        (lambda path: safetensors.numpy.save_file({}, path, {"lodcheck": "[]"}), "no JSON object"),
        (lambda path: (path.touch(), os.truncate(path, 2**28 + 1)), "limit of 256 MiB"),
    ],
)
def test_a_file_that_is_no_case_is_named(tmp_path, write, message):
    write(tmp_path / "case")
    with pytest.raises(FileError, match=message):
        load_case(tmp_path / "case")
