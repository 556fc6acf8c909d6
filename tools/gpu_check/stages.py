"""Running commands against a deadline, and what came of each."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from lodcheck.conformance.execution.child import Child, cause_of_death
from lodcheck.reports.benchmark import read_benchmark
from tools.gpu_check.targets import Score, Target, score

CHECKOUT = Path(__file__).parents[2]
TAIL_LINES = 25


@dataclass(frozen=True)
class Stage:
    part: str  # one of plan.PARTS
    name: str
    command: Sequence[str]
    target: Target | None = None  # for the benchmark file that the command writes beside its log


@dataclass(frozen=True)
class Outcome:
    stage: Stage
    problem: str | None
    seconds: float
    log: Path
    scores: Sequence[Score] = ()

    def report(self) -> str:
        lines = self.log.read_text(errors="replace").splitlines()
        if self.stage.part != "benchmark":
            lines = lines[-TAIL_LINES if self.problem else -1 :]
        heading = f"{self.stage.name}: {self.problem or 'passed'} ({self.seconds:.0f} s)"
        return "\n    ".join([heading, *lines, *(line for line, _ in self.scores)])


def run_together(stages: Sequence[Stage], seconds: float, out: Path) -> list[Outcome]:
    with ThreadPoolExecutor(max(len(stages), 1)) as pool:
        return list(pool.map(lambda stage: _run(stage, seconds, out / f"{stage.name}.log"), stages))


def _run(stage: Stage, seconds: float, log: Path) -> Outcome:
    started, results = time.monotonic(), log.with_suffix(".json")
    results.unlink(missing_ok=True)  # or an earlier check's would be scored
    with log.open("w") as output:
        try:
            child = Child(stage.command, output=output, threads=1, cwd=CHECKOUT)
        except FileNotFoundError:
            return Outcome(stage, f"not run: {stage.command[0]} is not on the PATH", 0, log)
    code = child.wait(seconds)
    child.end()
    scores = []
    if stage.target and results.exists():
        benchmark = read_benchmark(results)
        scores = [score(comparison, benchmark.baseline, stage.target) for comparison in benchmark.comparisons]
    problem = None
    if code != 0:
        problem = "STOPPED at the time limit" if code is None else f"FAILED with {cause_of_death(code)}"
    elif not all(met for _, met in scores):
        problem = "MISSED a target"
    return Outcome(stage, problem, time.monotonic() - started, log, scores)
