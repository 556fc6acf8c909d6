"""The GPU check's own logic. Its benchmarks run on the emulator and PyTorch on the CPU, at small sizes."""

import sys
from dataclasses import replace

import pytest
from click.testing import CliRunner

from lodcheck.backends.cupy_backend.backend import KernelBackend
from lodcheck.reports.benchmark import read_benchmark
from lodcheck.reports.model.benchmark import Comparison, Timing
from tools.gpu_check import __main__ as command
from tools.gpu_check.plan import COPY, POOLED_SEQUENCES, lengths_of, plan
from tools.gpu_check.stages import Stage, run_together
from tools.gpu_check.targets import layer_target, pooling_target, score

EMULATED_COPY = "from tools.gpu_check.copying import Copy\nbackend = Copy('cupy-emulated')\n"
WRONG_FC = """
from lodcheck.backends.cupy_backend import EmulatedBackend

class Wrong(EmulatedBackend):
    def fc(self, x, weight):
        return self.relu(super().fc(x, weight))
"""


def python(name, code):
    return Stage("tests", name, (sys.executable, "-c", code))


def run_on_host(name, folder, ours="cupy-emulated"):
    """The plan's stage of that name, with small sizes and the backends that need no GPU."""
    pytest.importorskip("torch")
    (folder / "copying.py").write_text(EMULATED_COPY)
    (stage,) = [stage for _, stages in plan(folder, 16) for stage in stages if stage.name == name]
    backends = {"cupy": ours, COPY: f"{folder}/copying.py:backend"}
    backends |= {f"cupy-{path}": f"cupy-emulated-{path}" for path in ("stepwise", "persistent")}
    backends |= {f"torch-cuda{form}": f"torch{form}" for form in ("", "/packed", "/padded")}
    small = {"--width": "8", "--lengths": "3,7,1"}
    words = [
        small.get(before) or backends.get(word, word)
        for before, word in zip(("", *stage.command), stage.command, strict=False)
    ]
    (outcome,) = run_together([replace(stage, command=words)], 600, folder)
    return outcome, read_benchmark(folder / f"{name}.json").comparisons


def scored(target, ours, baseline, mode="forward+backward", width=256):
    timings = [
        Timing(name, "", "unchecked", "", times) for name, times in (("ours", ours), ("peer", baseline))
    ]
    comparison = Comparison("op", "float32", mode, {"width": width}, 1, 10**9, 1, "rows", 0, timings)
    return score(comparison, "peer", target)


def test_all_sides_compute_the_same_layer(emulator, tmp_path):
    outcome, comparisons = run_on_host("agreement-32", tmp_path)
    assert outcome.problem is None and [c.workload for c in comparisons] == ["lstm", "gru_reset_after"]
    assert [timing.status for c in comparisons for timing in c.timings] == ["correct"] * 10


def test_a_wrong_result_fails_the_check(emulator, tmp_path):
    (tmp_path / "wrong.py").write_text(WRONG_FC)
    outcome, comparisons = run_on_host("agreement-32", tmp_path, f"{tmp_path}/wrong.py:Wrong")
    assert outcome.problem == "FAILED with exit status 1" and "WRONG" in outcome.report()
    assert [timing.status for timing in comparisons[0].timings] == ["wrong"] + ["correct"] * 4


@pytest.mark.parametrize(
    ("name", "workloads", "forms", "scores", "words"),
    [
        ("layers-256", 2, ["", "", "", "packed", "padded"], 2, "x packed, target 2x"),
        ("pooling", 6, ["", "copy"], 6, "of a copy, target 70%"),
        ("float16-256", 2, ["", "padded"], 0, "target"),
    ],
)
def test_the_timed_stages(emulator, tmp_path, name, workloads, forms, scores, words):
    outcome, comparisons = run_on_host(name, tmp_path)
    assert [[t.form for t in c.timings if t.seconds] for c in comparisons] == [forms] * workloads
    assert outcome.report().count(words) == scores
    assert outcome.problem == (None if all(met for _, met in outcome.scores) else "MISSED a target")


@pytest.mark.parametrize(
    ("width", "ours", "met"), [(256, [3], True), (256, [3.1], False), (512, [6], True), (512, [], False)]
)
def test_the_target_of_a_layer(width, ours, met):
    result = scored(layer_target, ours, [6], width=width)
    assert result.met == met and ("MISSED" in result.figures) != met


def test_pooling_is_compared_with_a_copy_that_reads_and_writes():
    assert "1024 GB/s, 100% of a copy, target 70%: met" in scored(pooling_target, [1], [2], "forward").figures
    assert "1024 GB/s, 100% of a copy, target 70%: met" in scored(pooling_target, [2], [2]).figures
    assert "50% of a copy, target 70%: MISSED" in scored(pooling_target, [2], [2], "forward").figures


def test_the_workload():
    lengths = sorted(lengths_of(256))
    assert lengths[127] <= 180 <= lengths[128] and lengths[-1] == 1500
    assert round(sum(lengths_of(POOLED_SEQUENCES)) * 256 * 4 / 1e9, 1) == 1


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
