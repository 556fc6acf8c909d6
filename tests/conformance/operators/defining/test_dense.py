"""Definitions without a ragged axis."""

from types import SimpleNamespace

import numpy as np
import pytest

from lodcheck.conformance import PerSequence, Rows, Shared, UsageError, assert_conforms, operator, run
from lodcheck.reference import LoDTensor


@operator(inputs={"a": Shared("M", "K"), "b": Shared("K", "N")}, outputs={"c": Shared("M", "N")})
def product(a, b):
    return a @ b


@operator(inputs={"a": PerSequence("K"), "b": Shared("K", "N")}, outputs={"c": PerSequence("N")})
def projection(a, b):
    return a @ b


def backend_for(definition, forward):
    def backward(grads, a, b):
        return {"a": grads["c"] @ b.T, "b": a.T @ grads["c"]}

    name = definition.__name__
    return SimpleNamespace(dtypes=["float32"], **{name: forward, f"{name}_grad": backward})


@pytest.mark.parametrize("definition", [product, projection])
def test_a_right_kernel_passes_every_check(definition):
    done = run(backend_for(definition, lambda a, b: a @ b), ops=definition, profile="quick", cases_dir=None)
    assert done.exit_status == 0
    assert {"output", "gradient", "scale"} <= {result.check for result in done.results if result.cases}


@pytest.mark.parametrize("definition", [product, projection])
def test_a_fault_gets_its_condition_in_the_declared_sizes(definition):
    backend = backend_for(definition, lambda a, b: a[:, :16] @ b[:16])
    (result,) = run(backend, ops=definition, checks="output", profile="quick", cases_dir=None).results
    assert [finding.when for finding in result.findings] == ["fails when K is at least 17"]


def test_an_output_cannot_have_rows_that_no_input_has():
    with pytest.raises(UsageError, match="no input is ragged"):
        operator(inputs={"a": Shared("K")}, outputs={"c": Rows("K")})(product.__wrapped__)


def test_assert_conforms_takes_tensors():
    torch = pytest.importorskip("torch")
    a, b = torch.ones(3, 4, requires_grad=True), torch.arange(8.0).reshape(4, 2)
    assert_conforms(backend_for(product, lambda a, b: a @ b), product, a, b, grads={"c": torch.ones(3, 2)})
    with pytest.raises(AssertionError, match="expected 12"):
        assert_conforms(backend_for(product, lambda a, b: -a @ np.ones_like(b)), product, a, b.clamp(3, 3))
    rows = torch.arange(10.0).reshape(5, 2).bfloat16()
    for ragged in (
        LoDTensor(rows, [[0, 2, 5]]),
        torch.nested.nested_tensor([*rows.split([2, 3])], layout=torch.jagged),
    ):
        assert_conforms(SimpleNamespace(dtypes=["bfloat16"], relu=lambda x: x), "relu", ragged)
