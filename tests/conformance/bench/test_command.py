"""`lodcheck bench` as a user calls it."""

import os
import pstats
import statistics
import sys
from itertools import groupby
from textwrap import dedent
from types import ModuleType

import pytest
from click.testing import CliRunner

from lodcheck.conformance.bench import cuda
from lodcheck.conformance.bench.gauges import seconds_per_call
from lodcheck.conformance.bench.lengths import log_normal_lengths, read_lengths
from lodcheck.conformance.bench.process import Process
from lodcheck.conformance.cli import lodcheck
from lodcheck.reports.benchmark import read_benchmark

SMALL = "--lengths 4,0,9 --repeats 2 --threads 1"
POOL = f"--op sequence_pool --width 8 --mode forward {SMALL}"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run(arguments):
    return CliRunner().invoke(lodcheck, ["bench", *arguments.split()], catch_exceptions=False)


def write_pool(folder, name, body):
    header = "import os, time\nfrom lodcheck import reference\n\ndef sequence_pool(x, *, pool_type):\n"
    (folder / name).write_text(f"{header}    {body}\n")


def timings(comparison):
    return {timing.label: timing for timing in comparison.timings}


def test_times_both_modes_and_writes_the_file():
    result = run(f"numpy reference --op lstm --width 8 {SMALL} --baseline reference --json out/b.json")
    assert result.exit_code == 0 and "time / reference" in result.stdout
    benchmark = read_benchmark("out/b.json")
    assert benchmark.complete and benchmark.backends["numpy"]["device"] == "cpu"
    assert [(c.mode, c.rows, c.checked_rows) for c in benchmark.comparisons] == [
        ("forward", 13, 13),
        ("forward+backward", 13, 13),
    ]
    for comparison in benchmark.comparisons:
        assert [(t.status, len(t.seconds)) for t in comparison.timings] == [("correct", 2)] * 2


def test_bad_backends_are_marked_and_the_others_still_timed(folder):
    write_pool(folder, "wrong.py", "return reference.sequence_pool(x, pool_type='average')")
    write_pool(folder, "dies.py", "print('\\x1b[2Jlast words', flush=True); os.kill(os.getpid(), 9)")
    write_pool(folder, "raises.py", "return {}['key']")
    (folder / "numpy.py").write_text("raise SystemExit('shadowed')")
    result = run(f"wrong.py dies.py raises.py numpy {POOL} --json b.json")
    assert result.exit_code == 1
    found = timings(read_benchmark("b.json").comparisons[0])
    assert [(t.status, bool(t.seconds)) for t in found.values()] == [
        ("wrong", True),
        ("crash", False),
        ("crash", False),
        ("correct", True),
    ]
    assert "signal 9" in found["dies.py"].detail and "last words" in found["dies.py"].detail
    assert found["raises.py"].detail == "KeyError: 'key' (raises.py, line 5)"
    assert "time / wrong.py (WRONG)" in result.stdout and "\\x1b[2J" in result.stdout


def test_a_backend_that_hangs_times_out(folder):
    write_pool(folder, "hangs.py", "time.sleep(600)")
    result = run(f"hangs.py {POOL} --timeout 1")
    assert result.exit_code == 1 and "TIMEOUT" in result.stdout


def test_timed_forms_take_turns_and_have_their_memory_measured(folder):
    source = """
        import numpy as np
        from lodcheck import reference

        def form(name, mebibytes):
            def prepare(task):
                if task.upstream is not None:
                    raise NotImplementedError("forward only")

                def run():
                    with open("calls", "a") as calls:
                        calls.write(name)
                    np.ones(mebibytes << 20, np.uint8)
                    return reference.sequence_pool(**task.inputs, **task.attributes)

                return run, lambda out: (out, {})
            return prepare

        timed_forms = {"a": form("a", 0), "b": form("b", 48), "c": form("c", 0)}
        sequence_pool, sequence_pool_grad = reference.sequence_pool, reference.sequence_pool_grad
    """
    (folder / "forms.py").write_text(dedent(source))
    assert run(f"forms.py {POOL} --mode forward+backward --form a --form b --json b.json").exit_code == 0
    forward, backward = map(timings, read_benchmark("b.json").comparisons)
    assert (list(forward), list(backward)) == (["forms.py/a", "forms.py/b"], ["forms.py"])
    turns = "".join(name for name, _ in groupby((folder / "calls").read_text()))
    assert turns == "ababa"  # the warm-ups; a round of a, b; a round of b, a
    if sys.platform == "linux":
        assert forward["forms.py/a"].peak_bytes < 8 << 20
        assert 44 << 20 < forward["forms.py/b"].peak_bytes < 56 << 20


def test_a_reused_process_serves_workloads_until_it_crashes(folder):
    note = "print(os.getpid(), x.data.shape[1], file=open('calls', 'a')); assert x.data.shape[1] != 10"
    write_pool(folder, "pool.py", f"{note}; return reference.sequence_pool(x, pool_type=pool_type)")
    assert (
        run(f"pool.py {POOL} --width 9 --width 10 --width 11 --reuse-processes --json b.json").exit_code == 1
    )
    found = [comparison.timings[0] for comparison in read_benchmark("b.json").comparisons]
    assert [timing.status for timing in found] == ["correct", "correct", "crash", "correct"]
    assert all(timing.peak_bytes is None for timing in found)
    pids = {width: pid for pid, width in map(str.split, (folder / "calls").read_text().splitlines())}
    assert pids["8"] == pids["9"] == pids["10"] != pids["11"]


def test_the_file_is_written_after_each_workload(folder):
    keep = "x.data.shape[1] == 9 and os.system('cp -n b.json early.json')"
    write_pool(folder, "pool.py", f"{keep}; return reference.sequence_pool(x, pool_type=pool_type)")
    assert run(f"pool.py {POOL} --width 9 --json b.json").exit_code == 0
    early = read_benchmark("early.json")
    assert not early.complete and len(early.comparisons) == 1 and read_benchmark("b.json").complete


@pytest.mark.parametrize(("queued", "expected"), [(False, "wcwcwcw"), (True, "wcccw")])
def test_queued_calls_wait_for_the_device_once(queued, expected):
    events = []
    seconds_per_call(lambda: events.append("c"), lambda: events.append("w"), 3, queued)
    assert "".join(events) == expected


def test_the_model_reports_words_and_can_be_profiled(folder):
    sizes = "--batch-size 3 --median-length 4 --embedding-size 3 --hidden-size 4 --layers 2"
    options = "--mode forward+backward --repeats 1 --cprofile p --cuda-profile --borrow fc=reference"
    result = run(f"numpy --op stacked_lstm {sizes} {options} --check none")
    assert result.exit_code == 0
    for text in (
        "words/s",
        "layers 2",
        "unchecked",
        "fc is borrowed from reference",
        "no CUDA profiler range",
    ):
        assert text in result.stdout
    (profile,) = (folder / "p").iterdir()
    assert "lstm_vjp" in pstats.Stats(str(profile)).get_stats_profile().func_profiles


def test_a_backend_with_nothing_to_time_exits_3(folder):
    (folder / "nothing.py").write_text("")
    result = run(f"nothing.py {SMALL} --mode forward")
    assert result.exit_code == 3 and "it has no lstm" in result.stdout


def test_ctrl_c_keeps_the_results_so_far_and_leaves_no_worker(monkeypatch):
    ask, workers = Process.ask, set()

    def interrupted(process, request, *arguments):
        if request == "warm_up":
            workers.add(process._child.process.pid)
        if len(workers) == 2:
            raise KeyboardInterrupt
        return ask(process, request, *arguments)

    monkeypatch.setattr(Process, "ask", interrupted)
    assert run(f"numpy {POOL} --width 9 --json b.json").exit_code == 130
    benchmark = read_benchmark("b.json")
    assert not benchmark.complete and len(benchmark.comparisons) == 1
    for pid in workers:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nunpy", "did you mean 'numpy'?"),
        ("numpy --op lsmt", "did you mean 'lstm'?"),
        ("numpy --dtype float8", "unknown dtype 'float8'"),
        ("numpy --lengths 3,-1", "--lengths has '-1'"),
        ("numpy --lengths absent.txt", "or a file of them"),
        ("numpy --lengths 0,0", "no length above 0"),
        ("numpy --lengths 3 --sequences 2", "--sequences does not go with --lengths"),
        ("numpy --layers 2", "--layers applies only to --op stacked_lstm"),
        ("numpy --op stacked_lstm --width 8", "use --hidden-size"),
        ("numpy --op stacked_lstm --borrow fc", "expected OP=BACKEND"),
        ("numpy --width 100000", "the limit is 1,073,741,824"),
        ("numpy --width 0", "--width"),
        ("numpy --timeout nan", "--timeout"),
        ("numpy --json .", "it is a folder"),
        ("numpy --form packed", "unknown form 'packed'"),
        ("numpy --baseline torch", "the baseline 'torch' is not among those timed"),
    ],
)
def test_wrong_usage_exits_2(arguments, message):
    result = run(arguments)
    assert result.exit_code == 2 and message in result.stderr and not result.stdout


def test_default_lengths_have_the_median_and_do_not_depend_on_the_seed():
    first, second = log_normal_lengths(32, 180, seed=0), log_normal_lengths(32, 180, seed=1)
    assert statistics.median(first) == 180 and first != second and sorted(first) == sorted(second)


@pytest.mark.parametrize("content", [b"\xef\xbb\xbf3\r\n0\r\n12\r\n", b"[3, 0, 12]\n"])
def test_lengths_from_a_file(folder, content):
    (folder / "lengths").write_bytes(content)
    assert read_lengths("lengths") == (3, 0, 12)


def test_a_cuda_range_encloses_the_call(monkeypatch):
    """With a stand-in for CuPy's profiler, so that no GPU is needed."""
    events = []

    class Range:
        def __init__(self, name="capture"):
            self.name = name

        def __enter__(self):
            events.append(self.name)

        def __exit__(self, *_):
            events.append(f"end of {self.name}")

    profiler = ModuleType("cupyx.profiler")
    profiler.profile = profiler.time_range = Range
    monkeypatch.setitem(sys.modules, "cupyx.profiler", profiler)
    monkeypatch.setattr(cuda, "_library", lambda: ModuleType("cupy"))
    with cuda.profiled("lstm"):
        events.append("call")
    assert events == ["capture", "lstm", "call", "end of lstm", "end of capture"]
