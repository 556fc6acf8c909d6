"""Every built-in operator has a workload, in prefill and in decoding, and so has a kernel in a storage form."""

import json
from pathlib import Path

import numpy as np
import pytest

from calibration.edits import edited
from calibration.serving.faults import FAULTS, KERNEL, with_codes
from lodcheck.conformance.bench.built_in import WORKLOADS
from lodcheck.conformance.bench.choosing import defined_workloads
from lodcheck.conformance.bench.workload import DECODING, PREFILL
from lodcheck.conformance.cases.files import check_arguments
from lodcheck.conformance.operators.case import Case
from lodcheck.reference.attention import visible
from tests.conformance.builtin import OPERATORS
from tests.conformance.commands import here

QUICK = "--lengths 5,40,2 --repeats 1 --threads 1 --reuse-processes --json b.json"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def comparisons():
    return json.loads(Path("b.json").read_text())["comparisons"]


@pytest.mark.parametrize("op", [op for op in OPERATORS if op not in WORKLOADS])
def test_an_operator_has_a_valid_workload_in_both_phases(op):
    operator = OPERATORS[op]
    small = {size: [2] for size in operator.sizes}
    for phase, rows in ((PREFILL, 7), (DECODING, 2)):
        (workload,) = defined_workloads(operator, small, "float32", (3, 4), 0, phase)
        task = workload.task(backward=True, threads=1)
        check_arguments(operator, Case(op, "float32", task.inputs, task.attributes, task.upstream))
        assert workload.rows == rows and workload.count_bytes(task) > 0
    (real,) = defined_workloads(operator, {}, "float32", (3, 4), 0)
    assert operator.real_choices.items() <= real.choices.items()


@pytest.mark.parametrize(("causal", "window"), [(False, None), (True, None), (False, (2, 1))])
def test_attention_counts_the_keys_that_are_seen(causal, window):
    choices = {"G": 2, "R": 1, "K": 3, "V": 5, "causal": causal, "window": window}
    pairs = visible(7, 4, causal, window).sum() + visible(1, 9, causal, window).sum()
    assert (
        OPERATORS["sequence_attention"].operations(choices, np.array([7, 1]), np.array([4, 9])) == 32 * pairs
    )


def test_attention_is_timed_with_operations_and_bytes():
    status, said, *_ = here(f"bench numpy --op sequence_attention --set K=8 --set V=8 --set R=8 {QUICK}")
    assert status == 0 and "GFLOP/s" in said and "GB/s" in said
    forward, both, decoding = comparisons()
    assert {each["timings"][0]["status"] for each in comparisons()} == {"correct"}
    assert (decoding["workload"], decoding["rows"]) == ("sequence_attention(decoding)", 3)
    assert decoding["operations"] == 2 * 47 * 64 * 16 and both["operations"] == 3 * forward["operations"]
    assert decoding["bytes"] == 4 * 2 * (3 * 64 * 8 + 47 * 8 * 8)


def test_kernels_in_storage_forms_are_checked_and_timed(tmp_path):
    right = edited("right", *with_codes("int8"), original=KERNEL).write(tmp_path)
    (wrong,) = (fault.write(tmp_path) for fault in FAULTS if fault.name == "a scale applied twice")
    options = "--op sequence_attention --op sequence_causal_conv --phase decoding --width 8 --set V=8"
    options += " --set page_size=4 --set bias=false --set activation=identity"
    assert here(f"bench {right} {wrong} {options} {QUICK}")[0] == 1
    statuses = [[timing["status"] for timing in each["timings"]] for each in comparisons()]
    assert statuses == [["correct", "wrong"], ["correct", "correct"]]
