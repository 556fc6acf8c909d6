"""Budgets, few shapes, early findings, and work that is done once. Clocks are stand-ins: nothing here is timed."""

import os
import sys
from collections import Counter
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from lodcheck import reference
from lodcheck.conformance import UsageError, make_case, run
from lodcheck.conformance.execution import compiling, isolation
from lodcheck.conformance.execution.session import Overdue
from lodcheck.conformance.execution.verdict import Stop
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.operators.registry import load_registry
from lodcheck.conformance.running import budget, fault_list
from lodcheck.conformance.running.options import Options
from lodcheck.conformance.running.parallel import Searcher
from lodcheck.reports import load_run, save_run
from lodcheck.reports.model.causes import causes
from lodcheck.reports.model.verdicts import label_of
from lodcheck.reports.render.terminal import render_run
from tests.conformance.commands import quick_run, write_backend
from tests.reports.made_up import report_of

QUICK = {"ops": "sequence_pool", "profile": "quick", "cases_dir": None}


def pooling(calls=None, wrong=lambda x: False, name="k", **members):
    def sequence_pool(x, *, pool_type):
        if calls is not None:
            calls.append((x.data.shape, len(x.lengths), pool_type, x.data.tobytes(), x.offsets.tobytes()))
        return reference.sequence_pool(x.with_data(x.data + wrong(x)), pool_type=pool_type)

    return SimpleNamespace(__name__=name, sequence_pool=sequence_pool, **members)


@pytest.fixture
def after_turns(monkeypatch):
    """Runs with a budget that ends after so many turns."""

    def budgeted(turns, backend, **options):
        ticks = count()
        monkeypatch.setattr(
            budget, "time", SimpleNamespace(monotonic=lambda: np.inf if next(ticks) >= turns else 0)
        )
        return run(backend, budget=1e4, **QUICK | options)

    return budgeted


def test_a_budgeted_runs_cases_are_a_prefix_of_the_full_runs(after_turns):
    some, every, one_cell = [], [], {"dtypes": "float32", "checks": "output", "few_shapes": False}
    cut, whole = after_turns(12, pooling(some), **one_cell), run(pooling(every), **QUICK | one_cell)
    assert some == every[:12] and whole.results[0].cases > 12
    assert label_of(cut.results) == "pass in part" and cut.exit_status == 0
    assert after_turns(12, pooling(), strict=True, **one_cell).exit_status == 1


def test_a_budget_goes_broad_first_and_says_what_it_did_not_reach(after_turns, tmp_path):
    done = after_turns(2, reference, ops=["sequence_pool", "gru", "tanh"], checks=["output", "scale"])
    assert [(r.op, r.dtype, r.cases) for r in done.results if r.cases] == [
        ("gru", "float32", 1),
        ("sequence_pool", "float32", 1),
    ]
    assert Counter(result.status for result in done.results) == {"pass": 2, "not reached": 22}
    assert done.exit_status == 3  # tanh was asked for by name
    assert "2 checks cut short, 22 not reached" in render_run(done) and "checked only in part" in render_run(
        done
    )
    save_run(done, tmp_path / "r.json")
    assert load_run(tmp_path / "r.json") == done


def test_what_a_budget_did_not_reach_is_no_regression(after_turns):
    report = report_of(after_turns(3, pooling()))
    report.baseline = report_of(run(pooling(), **QUICK)).columns
    assert report.changes.changes == []


def test_a_budget_is_shared_by_processes_and_backends():
    done = run(
        ["numpy", "reference"],
        ops="tanh",
        dtypes="float32",
        profile="quick",
        budget=600,
        jobs=2,
        cases_dir=None,
    )
    assert [(result.status, result.cut_short) for result in done.results] == [("pass", False)] * 14


@pytest.mark.parametrize("options", [{"budget": 0}, {"budget": float("nan")}, {"budget": 9, "huge": True}])
def test_a_wrong_budget_is_refused(options):
    with pytest.raises(UsageError, match="budget"):
        run("numpy", **options)


def test_a_call_that_outlasts_the_budget_is_no_finding(tmp_path, monkeypatch):
    monkeypatch.setattr(isolation, "OVERTIME", 0.1)
    backend = write_backend(tmp_path, "import time\ndef relu(x):\n    time.sleep(99)")
    with isolation.open_session(backend, load_registry()) as session, pytest.raises(Overdue):
        session.deadline = 0
        session.forward(make_case("relu", "float32", [1]))


@pytest.mark.parametrize("slow", [False, True])
def test_a_kernel_that_is_slow_on_new_shapes_gets_many_cases_on_few(monkeypatch, slow):
    calls = []
    clock = SimpleNamespace(monotonic=lambda: len({call[:3] for call in calls}) if slow else len(calls))
    monkeypatch.setattr(compiling, "time", clock)
    (result,) = run(pooling(calls), dtypes="float32", checks="output", **QUICK).results
    shapes = {call[:3] for call in calls[-result.cases :]}
    assert (result.few_shapes, len(shapes) <= result.cases / 6) == (slow, slow)
    assert len({call[4] for call in calls}) > 15 and len(result.coverage["values"]) > 4


def test_on_few_shapes_a_fault_of_the_offsets_is_found_with_its_condition():
    backend = pooling(wrong=lambda x: 0 in x.lengths, few_shapes=True)
    (cause,) = causes(run(backend, checks=["output", "extremes"], **QUICK).results)
    assert "a sequence is empty" in cause.finding.when


def test_on_few_shapes_a_study_that_found_no_conditions_is_not_made_again():
    backend = pooling(wrong=lambda x: x.data.size and x.data.tobytes()[0] % 2, few_shapes=True)
    first, second = (result.findings[0] for result in run(backend, checks="output", **QUICK).results)
    assert not first.explained and second.repeats


def test_a_fault_is_told_and_saved_at_once_and_explained_once(tmp_path, monkeypatch):
    events, study = [], fault_list.Study
    monkeypatch.setattr(fault_list, "Study", lambda *given: events.append("study") or study(*given))

    def found(result):
        events.append(Path(result.findings[0].case_file).exists())

    backend = pooling(wrong=lambda x: len(x.lengths) > 2)
    done = run(backend, checks=["output", "extremes"], found=found, **QUICK | {"cases_dir": tmp_path})
    assert events == [True, "study"]
    findings = [finding for result in done.results for finding in result.findings]
    assert [finding.repeats for finding in findings] == [False, True, True, True]
    assert {finding.when for finding in findings} == {findings[0].when} and "at least 3" in findings[0].when
    assert {str(path) for path in tmp_path.iterdir()} == {finding.case_file for finding in findings}


def test_the_command_prints_a_failure_before_the_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, output = quick_run("relu = reference.identity", "--op relu --check output")
    assert output.index("k.py, relu forward, wrong values") < output.index("FAIL: relu")


def test_every_process_is_given_the_backend_to_load():
    operators = load_registry()
    searcher = Searcher(
        ["numpy"], operators, Options.of(operators, "quick", 0, None, None, ()), 30, in_process=True
    )
    assert [job for job, _ in searcher.map([(0, None)] * 2)] == [(0, None)] * 2


def test_backends_with_the_same_cases_share_the_reference(monkeypatch):
    runs, forward = [], Operator.run_forward
    monkeypatch.setattr(Operator, "run_forward", lambda self, case: runs.append(case) or forward(self, case))
    options = QUICK | {"checks": "output", "dtypes": "float32"}
    run(pooling(), **options)
    alone = len(runs)
    done = run([pooling(), pooling(name="other")], **options)
    assert len(runs) <= 2 * alone and done.results[0].accuracy == done.results[1].accuracy
    wrong = run([pooling(), pooling(wrong=lambda x: True, name="other")], **options)
    assert [result.status for result in wrong.results] == ["pass", "fail"]


SAYS_ITS_PROCESS = """
import os, threading, time
import numpy as np
{}
kept = []

def relu(x):
    if len(x) == 2:
        os.abort()
    kept.append(np.ones(40_000_000 * (len(x) == 3)))
    return np.full(x.shape, os.getpid(), np.float64)
"""


def process_of(session, rows=1):
    return int(session.forward(make_case("relu", "float64", [rows]))["out"][0, 0])


def test_a_worker_that_has_grown_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(isolation, "_BETWEEN_WEIGHINGS", 0)
    with isolation.open_session(
        write_backend(tmp_path, SAYS_ITS_PROCESS.format("")), load_registry(), memory=0.25
    ) as session:
        assert process_of(session) == process_of(session, 3) != process_of(session)


def test_what_the_first_call_loads_is_not_growth(tmp_path, monkeypatch):
    monkeypatch.setattr(isolation, "_BETWEEN_WEIGHINGS", 0)
    with isolation.open_session(
        write_backend(tmp_path, SAYS_ITS_PROCESS.format("")), load_registry(), memory=0.25
    ) as session:
        assert len({process_of(session, rows) for rows in (3, 1, 1, 1)}) == 1
        session.restart()  # the next process may load the same later on
        assert len({process_of(session, rows) for rows in (1, 3, 1)}) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="only there does a worker fork")
@pytest.mark.parametrize(("library", "forks"), [("libcuda.so.1", False), ("libcudart.so.13", True)])
def test_a_worker_that_has_loaded_the_cuda_driver_does_not_fork(tmp_path, library, forks):
    (tmp_path / library).write_bytes(b"0")
    maps = (
        f"import mmap; file = open({str(tmp_path / library)!r}, 'r+b'); loaded = mmap.mmap(file.fileno(), 0)"
    )
    with isolation.open_session(
        write_backend(tmp_path, SAYS_ITS_PROCESS.format(maps)), load_registry()
    ) as session:
        assert (process_of(session) != session._child.process.pid) == forks


def test_after_a_crash_a_spare_is_kept_started(tmp_path):
    source = SAYS_ITS_PROCESS.format("threading.Thread(target=time.sleep, args=(99,), daemon=True).start()")
    with isolation.open_session(write_backend(tmp_path, source), load_registry()) as session:
        spares = []
        for _ in range(2):
            with pytest.raises(Stop):
                process_of(session, 2)
            spares.append((process_of(session), session._spare.process.pid))
    assert spares[1][0] == spares[0][1]
    with pytest.raises(ProcessLookupError):
        os.kill(spares[1][1], 0)
