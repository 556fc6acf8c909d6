"""A run that is cut short keeps what it found, and leaves no process behind."""

import signal
import subprocess
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from lodcheck import reference
from lodcheck.conformance import run
from lodcheck.conformance.running import parallel
from lodcheck.reports import Result
from lodcheck.reports.render.terminal import render_run
from tests.conformance.commands import COMMAND, quick_run, results, write_backend
from tests.reports.made_up import finding

pytestmark = pytest.mark.usefixtures("scratch")

STALLS = """
    import subprocess, time
    from lodcheck import reference
    def relu(x):
        if str(getattr(x, "dtype", None)) == "float64":
            helper = subprocess.Popen(["sleep", "999"])
            open("helper", "w").write(str(helper.pid))
            time.sleep(999)
        return reference.relu(x)
"""


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
    return state[:1] in ("", "Z")


def interrupted(cell):
    error = KeyboardInterrupt()
    error.result = Result("b", cell.op, cell.dtype, cell.check, "fail", cases=1, findings=[finding()])
    return error


@pytest.mark.parametrize("ending", [signal.SIGHUP, signal.SIGKILL])
def test_a_hangup_saves_the_results_and_no_signal_leaves_a_subprocess(scratch, ending):
    arguments = f"run {write_backend(Path(), STALLS)} --op relu --check output --profile quick --jobs 1"
    process = subprocess.Popen(
        [*COMMAND, *arguments.split()],
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # the tests may run under nohup
    )
    wait_until(lambda: Path("helper").exists() and Path("helper").read_text())
    process.send_signal(ending)
    process.send_signal(ending)
    assert process.wait(60) == (130 if ending == signal.SIGHUP else -ending)
    wait_until(lambda: is_gone(Path("helper").read_text()))
    if ending == signal.SIGHUP:
        assert [result["status"] for result in results(scratch)["results"]] == ["pass"]


def test_the_interrupted_search_counts_and_what_was_not_reached_is_not_unsupported(monkeypatch):
    def search(session, cell, options):
        if cell.op == "relu":
            raise interrupted(cell)
        return Result("b", cell.op, cell.dtype, cell.check, "unsupported")

    monkeypatch.setattr(parallel, "search", search)
    backend = SimpleNamespace(__name__="b", lstm=reference.lstm, relu=reference.relu)
    outcome = run(backend, ops=["lstm", "gru", "relu"], dtypes="float32", checks="gradient", cases_dir=None)
    assert (outcome.exit_status, outcome.complete) == (1, False)
    lines = render_run(outcome).splitlines()
    assert {"Unsupported: gru", "Not reached on b: lstm."} <= set(lines)


class SlowSearcher(parallel.Searcher):
    """It is always in the middle of a search when it is told to stop."""

    def do(self, job):
        def search(session, cell, options):
            try:
                Path("searching").touch()
                time.sleep(999)
            except KeyboardInterrupt:
                raise interrupted(cell) from None

        if job[1] is None:
            return None
        parallel.search, self._open = search, (0, SimpleNamespace(close=lambda: None))
        return super().do(job)


def test_a_searcher_process_hands_over_what_it_had_found():
    job = (0, parallel.Cell("relu", "float32", "output"))
    with closing(parallel.Pool(SlowSearcher([], None, parallel.Options(None), 1, False), 2)) as pool:
        next(pool.map([job, (0, None)]))
        wait_until(Path("searching").exists)
        assert pool.unfinished()[job].findings == [finding()]


def test_an_error_later_in_the_run_does_not_cost_a_finding(monkeypatch):
    def search(session, cell, options, real=parallel.search):
        if cell.check == "purity":
            raise ChildProcessError("a search process died")
        return real(session, cell, options)

    monkeypatch.setattr(parallel, "search", search)
    selection = "--op relu --check output --check purity"
    status, output = quick_run("relu = reference.identity", selection)
    assert status == 1 and all(words in output for words in ("FAIL: relu", "INCOMPLETE", "process died"))
    assert quick_run("relu = reference.relu", selection) == (2, "Error: a search process died")
