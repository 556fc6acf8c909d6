"""The reference against values recorded from Paddle 2.6.2 and PyTorch 2.13."""

import json
from pathlib import Path

import numpy as np
import pytest

from lodcheck import reference

FILES = sorted((Path(__file__).parent / "vectors").glob("*.jsonl"))
VECTORS = [json.loads(line) for file in FILES for line in file.read_text().splitlines()]


def test_all_vectors_are_present():
    assert len(VECTORS) == 56


@pytest.mark.parametrize(
    "vector", VECTORS, ids=lambda vector: f"{vector['op']}-{vector['source'].split()[0]}"
)
def test_outputs_and_gradients(vector):
    inputs = {name: np.array(value) for name, value in vector["inputs"].items()}
    x = reference.LoDTensor(inputs.pop("x"), vector["lod"])
    outputs = getattr(reference, vector["op"])(x, **inputs, **vector["attrs"])
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    for actual, expected in zip(outputs, vector["outputs"].values(), strict=True):
        rows = actual.data if isinstance(actual, reference.LoDTensor) else actual
        np.testing.assert_allclose(rows, np.array(expected), rtol=0, atol=1e-10, strict=True)

    grads = getattr(reference, vector["op"] + "_grad")(vector["output_grads"], x, **inputs, **vector["attrs"])
    assert grads.keys() == vector["input_grads"].keys()
    for name, expected in vector["input_grads"].items():
        np.testing.assert_allclose(grads[name], np.array(expected), rtol=0, atol=1e-10, strict=True)
