"""The GPU check's own logic, with the emulator, PyTorch on the CPU and a clock that reads from a list."""

import importlib
import json
import sys
from unittest import mock

import pytest
from click.testing import CliRunner

from lodcheck.backends.cupy_backend.backend import KernelBackend
from tools.gpu_check import __main__ as command
from tools.gpu_check.stages import Stage, plan, run_together


@pytest.fixture
def measurements():
    pytest.importorskip("torch")
    return importlib.import_module("tools.gpu_check.measurements")


def clock_of(*milliseconds):
    readings = iter(milliseconds)
    return lambda work: (work(), next(readings))[1]


def python(name, code):
    return Stage("tests", name, (sys.executable, "-c", code))


@pytest.mark.parametrize("op", ["lstm", "gru"])
@pytest.mark.parametrize(("ours", "met"), [(3, True), (3.1, False)])
def test_both_sides_compute_the_same_layer(measurements, emulator, op, ours, met):
    backends = {path: KernelBackend(emulator, path) for path in ("auto", "stepwise")}
    times = measurements.time_layer(backends, clock_of(6, 9, ours, 12), "cpu", op, 8, (3, 7, 1))
    assert (times.disagreeing, times.met) == ([], met)
    assert times.milliseconds == {"packed": 6, "padded": 9, "auto": ours, "stepwise": 12}
    assert ("MISSED" in str(times)) != met


def test_a_fast_wrong_result_meets_no_target(measurements, emulator):
    backend = KernelBackend(emulator)
    backend.fc = lambda x, weight: backend.relu(KernelBackend.fc(backend, x, weight))
    times = measurements.time_layer({"auto": backend}, clock_of(9, 9, 1), "cpu", "lstm", 8, (3, 2))
    assert not times.met and "WRONG RESULTS from auto" in str(times)


def test_pooling_is_compared_with_a_copy_that_reads_and_writes(measurements, emulator):
    results = measurements.time_pooling(KernelBackend(emulator), clock_of(2, 1, 1, 1, 1, 1, 2), 2**20)
    assert [(result.share_of_copy, result.met) for result in results] == [(1, True)] * 5 + [(0.5, False)]
    assert "50% of a copy" in str(results[-1])


def test_the_workload(measurements):
    lengths = sorted(measurements.lengths_of(256))
    assert lengths[127] <= 180 <= lengths[128] and lengths[-1] == 1500


def test_only_a_stage_that_ran_to_its_end_passes(tmp_path):
    stages = [
        python("good", "print('fine')"),
        python("bad", "raise SystemExit('broken')"),
        Stage("sanitizer", "absent", (str(tmp_path / "absent"),)),
    ]
    good, bad, absent = run_together(stages, 60, tmp_path)
    (slow,) = run_together([python("slow", "import time; time.sleep(60)")], 0.1, tmp_path)
    assert good.problem is None and good.report().endswith("fine")
    assert bad.problem == "FAILED with exit status 1" and bad.report().endswith("broken")
    assert absent.problem.startswith("not run") and slow.problem.startswith("STOPPED")


def test_the_sanitizers_selection_names_real_tests(tmp_path):
    rounds = plan(tmp_path, 16)
    assert sum(seconds for seconds, _ in rounds) < 8 * 60
    sanitizer = next(stage.command for stage in rounds[0][1] if stage.part == "sanitizer")
    collect = Stage("tests", "collect", (*sanitizer[sanitizer.index(sys.executable) :], "--collect-only"))
    listing = run_together([collect], 120, tmp_path)[0].log.read_text()
    assert all(f"{name}[on_gpu" in listing for name in ("teams_and_batches", "no_rows", "every_operator"))


@pytest.mark.parametrize(("options", "status"), [([], 1), (["--only", "tests"], 0)])
def test_the_exit_status(emulator, monkeypatch, tmp_path, options, status):
    stages = [python("good", ""), Stage("benchmark", "missed", (sys.executable, "-c", "exit(1)"))]
    monkeypatch.setattr(command, "load", lambda name: KernelBackend(emulator))
    monkeypatch.setattr(command, "plan", lambda out, cores: [(60, [stage]) for stage in stages])
    assert CliRunner().invoke(command.main, ["--out", str(tmp_path), *options]).exit_code == status


def test_without_cupy_it_exits_2(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "cupy", None)
    result = CliRunner().invoke(command.main, ["--out", str(tmp_path)])
    assert result.exit_code == 2 and "CuPy is not installed" in result.output


def test_the_benchmark_command(measurements, emulator, monkeypatch, tmp_path):
    cuda = mock.Mock(spec=dir(pytest.importorskip("cupy").cuda), get_elapsed_time=lambda start, end: 20.0)
    benchmark = importlib.import_module("tools.gpu_check.benchmark")
    torch = mock.Mock(__version__="2")
    replacements = {
        "cupy": mock.Mock(cuda=cuda),
        "torch": torch,
        "load": lambda name: KernelBackend(emulator),
        "lengths_of": lambda count: (2,) * count,
        "time_pooling": lambda backend, clock, size: measurements.time_pooling(backend, clock, 1),
        "time_layer": lambda backends, clock, _, *size: measurements.time_layer(
            backends, clock, "cpu", *size
        ),
    }
    for name, replacement in replacements.items():
        monkeypatch.setattr(benchmark, name, replacement)
    path = tmp_path / "times.json"
    result = CliRunner().invoke(benchmark.main, ["--width", "4", "--sequences", "2", "--json", str(path)])
    assert (result.exit_code, result.output.count("1.00x packed, target 2x: MISSED")) == (1, 2)
    assert torch.backends.cudnn.allow_tf32 is torch.backends.cuda.matmul.allow_tf32 is False
    saved = json.loads(path.read_text())["results"]
    assert (len(saved), saved[-1]["op"], saved[-1]["milliseconds"]["stepwise"]) == (8, "gru", 20)
