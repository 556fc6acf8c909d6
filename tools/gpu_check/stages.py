"""The commands of the check, and how they run against a deadline."""

import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from lodcheck.conformance.execution.child import Child, cause_of_death

STAGE_NAMES = ("tests", "conformance", "sanitizer", "benchmark")
CORRECTNESS_SECONDS, BENCHMARK_SECONDS = 310, 150  # together, under 8 minutes
CHECKOUT = Path(__file__).parents[2]
PYTHON = (sys.executable, "-u")  # unbuffered, so that a stage stopped at its time limit leaves its log
LODCHECK = (*PYTHON, "-m", "lodcheck.conformance.cli")  # it need not be installed
PYTEST = (*PYTHON, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/backends/cupy_backend", "-k")
SANITIZED = "on_gpu and (test_teams_and_batches or test_few_or_no_rows or test_every_operator and 65)"
TAIL_LINES = 25


@dataclass(frozen=True)
class Stage:
    part: str  # one of STAGE_NAMES
    name: str
    command: Sequence[str]


@dataclass(frozen=True)
class Outcome:
    stage: Stage
    problem: str | None
    seconds: float
    log: Path

    def report(self) -> str:
        lines = self.log.read_text(errors="replace").splitlines()
        if self.stage.part != "benchmark":
            lines = lines[-TAIL_LINES if self.problem else -1 :]
        heading = f"{self.stage.name}: {self.problem or 'passed'} ({self.seconds:.0f} s)"
        return "\n    ".join([heading, *lines])


def plan(out: Path, cores: int) -> list[tuple[int, list[Stage]]]:
    """Rounds of stages that run side by side, each with its time limit. Timing needs the GPU to itself."""
    checks = [Stage("tests", "tests", (*PYTEST, "on_gpu"))]
    for backend, profile in (("cupy", "standard"), ("cupy-stepwise", "quick"), ("cupy-persistent", "quick")):
        jobs = max(1, cores // (3 if profile == "standard" else 8))
        options = ("--profile", profile, "--jobs", str(jobs), "--json", str(out / f"{backend}.json"))
        operators = () if backend == "cupy" else ("--op", "lstm", "--op", "gru")  # no other has two paths
        checks.append(Stage("conformance", backend, (*LODCHECK, "run", backend, *operators, *options)))
    for tool in ("memcheck", "racecheck", "initcheck", "synccheck"):
        # cuBLAS and CuPy probe the driver with calls that may fail. CuPy raises the errors that matter.
        sanitizer = (
            "compute-sanitizer",
            "--tool",
            tool,
            "--error-exitcode",
            "1",
            "--report-api-errors",
            "no",
        )
        checks.append(Stage("sanitizer", tool, (*sanitizer, *PYTEST, SANITIZED)))
    benchmark = (*PYTHON, "-m", "tools.gpu_check.benchmark", "--json", str(out / "benchmark.json"))
    return [(CORRECTNESS_SECONDS, checks), (BENCHMARK_SECONDS, [Stage("benchmark", "benchmark", benchmark)])]


def run_together(stages: Sequence[Stage], seconds: float, out: Path) -> list[Outcome]:
    with ThreadPoolExecutor(max(len(stages), 1)) as pool:
        return list(pool.map(lambda stage: _run(stage, seconds, out / f"{stage.name}.log"), stages))


def _run(stage: Stage, seconds: float, log: Path) -> Outcome:
    started = time.monotonic()
    with log.open("w") as output:
        try:
            child = Child(stage.command, output=output, threads=1, cwd=CHECKOUT)
        except FileNotFoundError:
            return Outcome(stage, f"not run: {stage.command[0]} is not on the PATH", 0, log)
    code = child.wait(seconds)
    child.end()
    if code is None:
        return Outcome(stage, "STOPPED at the time limit", seconds, log)
    problem = f"FAILED with {cause_of_death(code)}" if code else None
    return Outcome(stage, problem, time.monotonic() - started, log)
