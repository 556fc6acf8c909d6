"""The GPU check's own logic. Its stages run on the emulator and PyTorch on the CPU, at small sizes."""

import os
import signal
import subprocess
import sys
import tarfile
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from lodcheck.reports import load_run
from lodcheck.reports.benchmark import read_benchmark
from lodcheck.reports.model.benchmark import Comparison, Timing
from tests.conformance.commands import COMMAND, sum_pool
from tools.gpu_check import archive, command, requirements
from tools.gpu_check.outcomes import Outcome, outcome_of
from tools.gpu_check.plan import GPU, HOST, POOLED_SEQUENCES, Round, lengths_of, plan
from tools.gpu_check.stages import Ending, Stage, run_together
from tools.gpu_check.summary import summary
from tools.gpu_check.targets import layer_target, pooling_target, score

SMALL = replace(HOST, widths=[8], median_length=1)
VERSIONS = dict.fromkeys(["python", "numpy", "torch", "cores"], "1")
WRONG_FC = """
from lodcheck.backends.cupy_backend import EmulatedBackend

class Wrong(EmulatedBackend):
    def fc(self, x, weight):
        return self.relu(super().fc(x, weight))
"""
WAITS = "import pathlib, time; pathlib.Path({!r}).touch(); time.sleep(999)"


def python(log, code, part="smoke"):
    return Stage(part, log, (sys.executable, "-u", "-c", code))


def stages_of(setting, folder):
    return {stage.name: stage for _, stages in plan(setting, folder, 16) for stage in stages}


def ran(stage, limit=600, stopping=None):
    (ending,) = run_together([stage], limit, stopping or threading.Event())
    return outcome_of(ending)


def wait_for(path):
    deadline = time.monotonic() + 120
    while not path.exists():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def stopped_at(mark, stage):
    stopping = threading.Event()
    threading.Thread(target=lambda: (wait_for(mark), stopping.set()), daemon=True).start()
    return ran(stage, stopping=stopping)


def files_in(path):
    with tarfile.open(path) as packed:
        return {member.name.partition("/")[2]: packed.extractfile(member).read() for member in packed}


def scored(target, ours, baseline, mode="forward+backward", width=256):
    timings = [
        Timing(name, "", "unchecked", "", times) for name, times in (("ours", ours), ("peer", baseline))
    ]
    comparison = Comparison("op", "float32", mode, {"width": width}, 1, 10**9, 1, "rows", 0, timings)
    return score(comparison, "peer", target)


@pytest.fixture
def check(monkeypatch, tmp_path):
    """Runs the command on made-up rounds, each of one Python program."""

    def check(**programs):
        def made_up(setting, folder, cores, parts):
            return [
                Round(1, [python(folder / f"{name}.log", code, "smoke" if name == "smoke" else "benchmark")])
                for name, code in programs.items()
            ]

        monkeypatch.setattr(command, "plan", made_up)
        monkeypatch.setattr(signal, "signal", lambda *_: None)
        return CliRunner().invoke(command.main, ["--out", str(tmp_path / "out")], catch_exceptions=False)

    return check


def test_the_plan_on_a_gpu(tmp_path):
    first, second, *timed = plan(GPU, tmp_path, 16)
    assert [stage.name for stage in first.stages] == ["smoke"] and command.SECONDS <= 9 * 60
    assert {"cupy", "torch-cuda", "memcheck", "racecheck"} <= {stage.name for stage in second.stages}
    assert all(len(each.stages) == 1 for each in timed)
    assert [name for name, stage in stages_of(GPU, tmp_path).items() if stage.advisory] == [
        "torch-cuda",
        "float16-256",
    ]
    assert [[stage.name for stage in each.stages] for each in plan(GPU, tmp_path, 16, ["tests"])] == [
        ["tests"]
    ]


def test_the_workload():
    lengths = sorted(lengths_of(256, GPU.median_length))
    assert lengths[127] <= 180 <= lengths[128] and lengths[-1] == 1500
    assert round(sum(lengths_of(POOLED_SEQUENCES, GPU.median_length)) * 256 * 4 / 1e9, 1) == 1


def test_the_smoke_test_passes_on_the_emulator(emulator, tmp_path):
    outcome = ran(stages_of(HOST, tmp_path)["smoke"])
    assert outcome.verdict == "passed" and outcome.facts.startswith("device no GPU")


def test_the_smoke_test_says_why_it_failed(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    outcome = ran(stages_of(GPU, tmp_path)["smoke"])
    assert outcome.verdict == "FAILED" and "backend 'cupy' is unavailable" in outcome.facts


def test_a_wrong_result_fails_the_agreement(emulator, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "wrong.py").write_text(WRONG_FC)
    stage = stages_of(SMALL, tmp_path)["agreement-32"]
    words = [f"{tmp_path}/wrong.py:Wrong" if word == HOST.ours else word for word in stage.command]
    outcome = ran(replace(stage, command=words))
    assert (outcome.verdict, outcome.facts) == ("FAILED", "exit status 1: 2 wrong, 8 correct")
    assert all("wrong.py:Wrong" in line for line in outcome.details)


@pytest.mark.parametrize(
    ("name", "workloads", "forms", "words"),
    [
        ("layers-32", 2, ["", "", "", "packed", "padded"], "lstm: D=8 "),
        ("pooling", 6, ["", "copy"], "sequence_pool: forward "),
        ("float16-256", 2, ["", "padded"], "lstm: D=8 "),
    ],
)
def test_the_timed_stages(emulator, tmp_path, name, workloads, forms, words):
    pytest.importorskip("torch")
    stage = stages_of(SMALL, tmp_path)[name]
    outcome, comparisons = ran(stage), read_benchmark(stage.results).comparisons
    assert [[t.form for t in c.timings if t.seconds] for c in comparisons] == [forms] * workloads
    assert outcome.verdict == "passed" and outcome.figures[0].startswith(words)
    binding = replace(stage, advisory=False, target=lambda *_: ("slow", False))
    missed = outcome_of(Ending(binding, 0, False, 1))
    assert missed.verdict == "MISSED" and missed.figures[0].endswith("slow MISSED")


@pytest.mark.parametrize(
    ("width", "ours", "met"), [(256, [3], True), (256, [3.1], False), (512, [6], True), (512, [], False)]
)
def test_the_target_of_a_layer(width, ours, met):
    assert scored(layer_target, ours, [6], width=width).met == met


def test_pooling_is_compared_with_a_copy_that_reads_and_writes():
    assert scored(pooling_target, [1], [2], "forward") == ("forward 1024.0 GB/s, 100% of a copy", True)
    assert scored(pooling_target, [2], [2]) == ("forward+backward 1024.0 GB/s, 100% of a copy", True)
    assert scored(pooling_target, [2], [2], "forward") == ("forward 512.0 GB/s, 50% of a copy", False)


def test_tests_that_skip_for_want_of_a_gpu_do_not_pass(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    stage = stages_of(GPU, tmp_path)["memcheck"]
    outcome = ran(replace(stage, command=stage.command[stage.command.index(sys.executable) :]))
    assert outcome.verdict == "FAILED" and outcome.facts.endswith(" skipped")
    log = stage.log.read_text()
    assert all(f"{name}[on_gpu" in log for name in ("teams_and_batches", "no_rows", "every_operator"))


def test_a_sanitizers_reports_are_shown(tmp_path):
    stage = stages_of(GPU, tmp_path)["memcheck"]
    stage.log.write_text(
        "========= COMPUTE-SANITIZER\n"
        "a.py::test_a[on_gpu] ========= Invalid __global__ read of size 4 bytes\n"
        "=========     at 0x70 in pool\n"
        "PASSED [100%]\n"
        "========= 1 passed in 2s =========\n"
        "========= ERROR SUMMARY: 1 error\n"
    )
    outcome = outcome_of(Ending(stage, 1, False, 1))
    assert (outcome.verdict, outcome.facts) == ("FAILED", "exit status 1: 1 passed")
    assert outcome.details == ["Invalid __global__ read of size 4 bytes", "ERROR SUMMARY: 1 error"]


def test_a_program_that_is_missing_is_not_run(tmp_path):
    outcome = ran(Stage("sanitizer", tmp_path / "a.log", [str(tmp_path / "absent")]))
    assert outcome.verdict == "NOT RUN" and outcome.facts.endswith("absent is not on the PATH")


def test_a_stage_is_told_a_budget_inside_its_limit(tmp_path):
    echo = python(tmp_path / "a.log", "import sys; print(*sys.argv[1:])")
    stages = stages_of(GPU, tmp_path)
    for name, options in (("torch-cuda", "--budget 85"), ("pooling", "--timeout 43")):
        assert ran(replace(echo, budgeting=stages[name].budgeting), 112).facts == options


def test_a_stage_that_ignores_its_interruption_is_killed(tmp_path):
    deaf = "import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(999)"
    assert ran(python(tmp_path / "a.log", deaf), 1).verdict == "STOPPED"


def test_a_run_that_is_stopped_leaves_its_results(tmp_path):
    mark, log = tmp_path / "mark", tmp_path / "run.log"
    backend = sum_pool(tmp_path, f"if x.data.dtype == 'float64': {WAITS.format(str(mark))}")
    options = "--op sequence_pool --check output --profile quick --jobs 1 --json"
    stage = Stage(
        "conformance", log, [*COMMAND, "run", backend, *options.split(), str(tmp_path / "run.json")]
    )
    outcome, result = stopped_at(mark, stage), load_run(stage.results).results[0]
    assert outcome.verdict == "STOPPED" and result.status == "pass"
    assert outcome.facts.startswith(f"{result.cases} cases judged")


def test_tests_that_are_stopped_leave_their_results(tmp_path):
    mark = tmp_path / "mark"
    (tmp_path / "test_a.py").write_text(f"def test_a(): pass\ndef test_b(): {WAITS.format(str(mark))}\n")
    stage = stages_of(GPU, tmp_path)["tests"]
    outcome = stopped_at(mark, replace(stage, command=[*stage.command[:-3], str(tmp_path / "test_a.py")]))
    assert (outcome.verdict, outcome.facts) == ("STOPPED", "1 passed")
    assert outcome.details == ["It ended during test_b"]


def test_a_peers_findings_are_shown_and_fail_nothing(tmp_path):
    backend = sum_pool(tmp_path, result="out * (1 + (out.dtype == 'float64'))")
    options = "--op sequence_pool --check output --profile quick --in-process --json"
    words = [*COMMAND, "run", backend, *options.split(), str(tmp_path / "run.json")]
    ours = ran(Stage("conformance", tmp_path / "run.log", words))
    peer = outcome_of(Ending(replace(ours.stage, advisory=True), 1, False, 1))
    assert (ours.verdict, peer.verdict) == ("FAILED", "judged") and "1 new finding" in peer.facts
    assert ours.details == peer.details and peer.details[0].startswith("sequence_pool, float64, forward: ")
    (tmp_path / "all.tar.gz").write_bytes(archive.packed(tmp_path, "all"))
    assert any(name.endswith(".safetensors") for name in files_in(tmp_path / "all.tar.gz"))


def test_the_summary_is_short_whatever_went_wrong(tmp_path):
    outcomes = [
        Outcome(
            stage,
            "FAILED",
            "many\nlines" * 99,
            [f"{name} went wrong\n{'x' * 999}"] * 99,
            ["figures"] * (3 if name == "pooling" else 2 * bool(stage.target)),
        )
        for name, stage in stages_of(GPU, tmp_path).items()
    ]
    text = summary(outcomes, VERSIONS, Path("a.tar.gz"), rehearse=False)
    assert len(text.splitlines()) < 40 and len(text) < 8000
    assert text.count("FAILED") == len(outcomes) and text.count("figures") == 9
    assert text.count("smoke went wrong") == text.count("torch-cuda went wrong") == 1


def test_a_rehearsal_says_so_last():
    assert "on the host: nothing ran on a GPU" in summary([], VERSIONS, Path("a"), True).splitlines()[-1]


def test_it_leaves_one_archive_and_ends_with_its_summary(check, tmp_path):
    result = check(smoke="print('fine')", loud="print('start', 'x' * 10**7, 'end')")
    (path,) = (tmp_path / "out").iterdir()
    files = files_in(path)
    assert result.exit_code == 0 and result.output.endswith(files["summary.txt"].decode())
    assert files.keys() == {"smoke.log", "loud.log", "summary.txt", "machine.txt"}
    assert files["loud.log"].startswith(b"start") and files["loud.log"].endswith(b"end\n")
    assert len(files["loud.log"]) < 10**6


@pytest.mark.parametrize(("first", "then"), [("smoke", "NOT RUN"), ("other", "passed")])
def test_only_a_failed_smoke_test_ends_the_check(check, first, then):
    result = check(**{first: "exit('broken')"}, later="")
    failed, later, verdict = result.output.splitlines()[-3:]
    assert result.exit_code == 1 and "FAILED" in failed and failed.endswith("broken")
    assert then in later and verdict.startswith("NOT PASSED")


def test_a_folder_that_cannot_be_written_is_refused_at_once(check, tmp_path):
    (tmp_path / "out").symlink_to(tmp_path / "no" / "where" / "out")
    (tmp_path / "no").touch()
    result = check(smoke="")
    assert result.exit_code == 2 and result.output.startswith("Error: cannot write")


@pytest.mark.parametrize(("ending", "verdict"), [(signal.SIGTERM, "STOPPED"), (signal.SIGKILL, "NOT RUN")])
def test_a_check_that_is_ended_leaves_what_it_had(tmp_path, ending, verdict):
    program = f"""
import sys
from tools.gpu_check import command, plan, stages
command.plan = lambda setting, folder, *_: [
    plan.Round(1, [stages.Stage("smoke", folder / f"{{name}}.log", [sys.executable, "-c", code])])
    for name, code in (("first", "print('fine')"), ("second", {WAITS.format(str(tmp_path / "mark"))!r}))
]
command.main(["--out", {str(tmp_path)!r}])
"""
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        [sys.executable, "-c", program], cwd=requirements.CHECKOUT, env=environment
    ) as process:
        wait_for(tmp_path / "mark")
        process.send_signal(ending)
    files = files_in(tmp_path / "gpu-check.tar.gz")
    assert process.returncode != 0 and files["first.log"] == b"fine\n"
    assert verdict in files["summary.txt"].decode().splitlines()[2]


def test_make_keeps_pythonpath_and_names_the_packages_that_are_missing(tmp_path):
    brought, *others = map(requirements.name_of, requirements.requirements())
    (tmp_path / f"{brought}-9.dist-info").mkdir()
    (tmp_path / f"{brought}-9.dist-info" / "METADATA").write_text(f"Name: {brought}\nVersion: 9\n")
    done = subprocess.run(
        ["make", "gpu-check", f"PYTHON={sys.executable} -S", f"OUT={tmp_path}"],  # -S hides site-packages
        cwd=requirements.CHECKOUT,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and f" lacks {', '.join(others)}.\n" in done.stderr
    assert "Traceback" not in done.stderr
