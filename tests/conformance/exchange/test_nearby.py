"""Steady errors and scatter, judged from files."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from calibration.subtle.faults import SmallFault, times
from lodcheck.backends import numpy_backend
from lodcheck.conformance import Rows, operator
from lodcheck.conformance.exchange.exporting import export
from lodcheck.conformance.exchange.verifying import verify
from lodcheck.conformance.execution.session import InProcessSession
from lodcheck.conformance.operators.registry import load_registry
from lodcheck.reference.lod_tensor import rows_of
from tests.conformance.builtin import OPERATORS, load_case


def verified(folder, backend, operators=OPERATORS, **settings):
    manifest, session = (
        export(folder, operators, profile="quick", **settings),
        InProcessSession(backend, operators),
    )
    for entry in manifest.entries:
        case = load_case(folder / entry.case_file, operators=operators).case
        results = {f"output.{name}": value for name, value in session.forward(case).items()}
        if case.grads:
            results |= {f"gradient.{name}": value for name, value in session.backward(case, "vjp").items()}
        tensors = {name: np.ascontiguousarray(rows_of(value)) for name, value in results.items()}
        save_file(tensors, folder / entry.result_file, {"token": entry.token})
    return verify(folder, operators, "program", (), False, {})


def messages(done):
    return [finding.message for result in done.results for finding in result.findings]


@pytest.mark.parametrize(
    ("check", "kind", "name"), [("output", "outputs", "out"), ("gradient", "gradients", "k")]
)
def test_a_steady_error_is_found_in_files(check, kind, name, tmp_path):
    settings = {"ops": "sequence_attention", "dtypes": "bfloat16", "checks": check}
    wrong = SmallFault("sequence_attention", "", **{kind: times(name, 1.015)}).load()
    (message,) = messages(verified(tmp_path, wrong, **settings))
    assert "% too large, on average" in message
    assert verified(tmp_path, numpy_backend, **settings).exit_status == 0


def test_a_nearby_case_without_a_result_fails(tmp_path):
    verified(tmp_path, numpy_backend, ops="grouped_matmul", checks="output")
    next(tmp_path.glob("*-near3.result.safetensors")).unlink()
    (message,) = messages(verify(tmp_path, OPERATORS, "program", (), False, {}))
    assert "-near3.result.safetensors does not exist" in message


def test_scatter_passes_once_every_case_has_nearby_ones(tmp_path):
    @operator(inputs={"x": Rows("D", within=(1, 2))}, outputs={"out": Rows("D")})
    def unchanged(x):
        return x

    class Program:
        def unchanged(self, x):
            return (x.data * 300 + x.data) - x.data * 300

    settings = {"operators": load_registry(None, [unchanged]), "ops": "unchanged", "checks": "output"}
    (message,) = messages(verified(tmp_path, Program(), **settings))
    assert "`export --all-nearby` writes them" in message
    assert verified(tmp_path, Program(), all_nearby=True, **settings).exit_status == 0
