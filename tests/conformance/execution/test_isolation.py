"""Backends that die, hang or shout."""

import os
import signal
import subprocess
import time

import pytest

from lodcheck.conformance import run
from lodcheck.reports.model.causes import causes
from lodcheck.reports.render.terminal import render_run
from tests.conformance.commands import COMMAND, results, sum_pool

# A thread rules out forking, as a CUDA context does, so each restart imports the backend again.
WITH_THREAD = (
    "import threading, time\nthreading.Thread(target=time.sleep, args=(999,), daemon=True).start()\n"
)
WRONG_WHEN_WIDE = "out * (x.data.shape[-1] < 16 or x.data.ndim == 1)"


def check(backend, **options):
    return run(
        backend,
        ops="sequence_pool",
        dtypes="float32",
        checks="output",
        profile="quick",
        cases_dir=None,
        **options,
    )


@pytest.mark.parametrize(
    ("death", "symptom", "top"),
    [
        ("import ctypes; ctypes.string_at(0)", "SIGSEGV", ""),
        ("import os; os._exit(7)", "exit status 7", ""),
        ("raise SystemExit(0)", "SystemExit", ""),
        ("import os; os.abort()", "SIGABRT", WITH_THREAD),
    ],
)
def test_a_crash_is_a_finding_and_hides_nothing(tmp_path, death, symptom, top):
    outcome = check(sum_pool(tmp_path, f"if 0 in x.lengths: {death}", WRONG_WHEN_WIDE, top))
    wrong, crash = (cause.finding for cause in causes(outcome.results))
    assert outcome.exit_status == 1 and outcome.results[0].status == "fail"
    assert (crash.kind, crash.symptom, crash.lengths) == ("crash", symptom, [0])
    assert "a sequence is empty" in crash.explanation
    assert "D is at least 16" in wrong.explanation


def test_a_hang_is_a_finding_and_hides_nothing(tmp_path):
    outcome = check(
        sum_pool(tmp_path, "while 0 in x.lengths: __import__('time').sleep(1)", WRONG_WHEN_WIDE), timeout=1
    )
    findings = {finding.kind: finding for finding in outcome.results[0].findings}
    assert outcome.exit_status == 1
    assert findings["timeout"].lengths == [0]
    assert "D is at least 16" in findings["fail"].explanation


def test_a_first_call_may_compile_for_longer_than_the_timeout(tmp_path):
    compiling = "compiled or (__import__('time').sleep(2), compiled.append(1))"
    assert check(sum_pool(tmp_path, compiling, top="compiled = []\n"), timeout=1).exit_status == 0


def test_a_kernel_that_never_answers_is_a_finding(tmp_path):
    (result,) = check(
        sum_pool(tmp_path, "__import__('time').sleep(999)"), timeout=0.2, explain_seconds=0
    ).results
    assert result.status == "timeout"


def test_a_major_fault_is_not_judged_over_and_over_and_hides_no_crash(tmp_path):
    backend = sum_pool(tmp_path, "len(x.data) > 40 and __import__('os').abort()", "out * 2")
    options = {"ops": "sequence_pool", "dtypes": "float32", "checks": "output", "cases_dir": None}
    (result,) = run(backend, **options).results
    assert sorted(finding.kind for finding in result.findings) == ["crash", "fail"]
    assert result.skipped > result.cases


def test_megabytes_of_output_leave_a_short_report(tmp_path, capfd):
    shout = "print('\\x1b[31m' + 'x' * 300_000); import os; len(x.data) > 9 and os.abort()"
    report = render_run(check(sum_pool(tmp_path, shout)))
    assert "SIGABRT" in report and len(report) < 5000 and "\x1b" not in report
    assert capfd.readouterr() == ("", "")


def test_a_lost_context_is_not_blamed_on_later_cases(tmp_path):
    sticky = "lost.extend([1] * (0 in x.lengths)); assert not lost, 'illegal memory access'"
    (finding,) = check(sum_pool(tmp_path, sticky, top="lost = []\n")).results[0].findings
    assert finding.explanation.startswith("crashes when a sequence is empty")


def test_ctrl_c_keeps_the_results_so_far_and_leaves_no_worker(tmp_path):
    note = "open('workers', 'a').write(f'{os.getpid()} ')"
    stall = f"x.data.dtype == 'float64' and ({note}, time.sleep(999))"
    backend = sum_pool(tmp_path, stall, top="import os, time\n")
    arguments = [
        "run",
        backend,
        "--op",
        "sequence_pool",
        "--check",
        "purity",
        "--check",
        "layout",
        "--jobs",
        "2",
    ]
    process = subprocess.Popen([*COMMAND, *arguments], cwd=tmp_path, stdout=subprocess.PIPE, text=True)
    notes, deadline = tmp_path / "workers", time.monotonic() + 120
    # Both searchers are stuck in float64 only after they have finished float32.
    while not notes.exists() or len(notes.read_text().split()) < 2:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    assert "INCOMPLETE" in process.communicate(timeout=60)[0]
    assert process.returncode == 130
    document = results(tmp_path)
    assert not document["complete"] and [result["status"] for result in document["results"]] == ["pass"] * 2
    for pid in notes.read_text().split():
        state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
        assert not state.strip() or state.startswith("Z")


def test_in_process_runs_the_backend_here(tmp_path):
    backend = sum_pool(tmp_path, f"assert os.getpid() == {os.getpid()}", top="import os\n")
    assert check(backend, in_process=True).exit_status == 0
    assert check(backend).exit_status == 1
