"""With 2^15 in place of 2^31, and offsets of 16 bits."""

from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from lodcheck import reference
from lodcheck.backends import numpy_backend
from lodcheck.conformance import UsageError, replay, run
from lodcheck.conformance.checks import huge


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(huge, "VALUES", 2**15)


def kernels(**functions):
    return SimpleNamespace(__name__="kernels", dtypes=("float32", "float16"), **functions)


def test_every_operator_of_a_right_backend_passes_in_its_narrowest_dtype(small):
    done = run(numpy_backend, checks="output", profile="quick", huge=True, cases_dir=None)
    results = [result for result in done.results if result.check == "huge"]
    assert done.exit_status == 0 and len(results) == 34
    assert {(r.dtype, r.status, r.cases, r.forward_only) for r in results} == {("float16", "pass", 1, False)}


def wrapped(rows):
    return rows.reshape(-1)[np.arange(rows.size).astype(np.uint16) % 2**15].reshape(rows.shape)


@pytest.mark.parametrize("phase", ["forward", "backward"])
def test_a_narrow_offset_is_found_and_replays(small, tmp_path, phase):
    backend = kernels(
        relu=lambda x: reference.relu(wrapped(x) if phase == "forward" else x),
        relu_grad=lambda grads, x: reference.relu_grad(grads, wrapped(x)),
    )
    ((finding,),) = (
        r.findings
        for r in run(backend, ops="relu", checks="huge", dtypes="float32", cases_dir=tmp_path).results
    )
    assert finding.phase == phase and "over 32,768 values" in finding.message
    with pytest.raises(AssertionError, match="over 32,768 values"):
        replay(finding.case_file, backend)


def test_it_is_refused_with_the_memory_that_it_needs(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=3e9))
    with pytest.raises(UsageError, match=r"relu in float16 needs 8\.6 GB of memory, and 3\.0 GB is free"):
        run(kernels(relu=reference.relu), ops="relu", huge=True, cases_dir=None)


def test_a_backend_that_runs_out_of_memory_is_neither_blamed_nor_passed(small):
    def relu(x):
        if x.size > 2**15:
            raise MemoryError
        return reference.relu(x)

    done = run(kernels(relu=relu), ops="relu", checks="output", huge=True, cases_dir=None)
    assert [result.status for result in done.results if result.check == "huge"] == ["inconclusive"]
    assert done.exit_status == 3
