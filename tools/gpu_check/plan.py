"""The commands of the check, and their time limits."""

import sys
from collections.abc import Iterator
from pathlib import Path

from lodcheck.conformance.bench.lengths import log_normal_lengths
from tools.gpu_check.stages import Stage
from tools.gpu_check.targets import Target, layer_target, pooling_target

PARTS = ("tests", "conformance", "sanitizer", "benchmark")
PYTHON = (sys.executable, "-u")  # unbuffered, so that a stage stopped at its time limit leaves its log
LODCHECK = (*PYTHON, "-m", "lodcheck.conformance.cli")  # it need not be installed
PYTEST = (*PYTHON, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/backends/cupy_backend", "-k")
SANITIZED = "on_gpu and (test_teams_and_batches or test_few_or_no_rows or test_every_operator and 65)"

MEDIAN_LENGTH, LONGEST = 180, 1500
LAYERS = (
    "--op lstm --op gru_reset_after --mode forward+backward "
    "--width 32 --width 128 --width 256 --width 512 --width 1024"
)
PATHS = f"cupy cupy-persistent cupy-stepwise torch-cuda --baseline torch-cuda/packed {LAYERS}"
HALF = f"cupy torch-cuda --form padded --baseline torch-cuda/padded --dtype float16 {LAYERS}"
COPY = "tools.gpu_check.copying:Copy"
POOLING = (
    f"cupy {COPY} --baseline {COPY} --width 256 "
    "--op sequence_pool --op sequence_pool_average --op sequence_pool_max"
)
POOLED_SEQUENCES = 4096  # 1 GB
# The reference is slow and needs no GPU, so the first round checks what the later ones time.
CHECKED, TIMED = "--repeats 1 --threads 1", "--repeats 3 --check none --queue-calls"


def plan(out: Path, cores: int) -> list[tuple[int, list[Stage]]]:
    """Rounds of stages that run side by side, each with its seconds. Timing needs the GPU to itself."""

    def bench(name: str, options: str, sequences: int, target: Target | None = None) -> Stage:
        lengths, path = ",".join(map(str, lengths_of(sequences))), out / f"{name}.json"
        command = (*LODCHECK, "bench", *options.split(), "--lengths", lengths, "--reuse-processes")
        return Stage("benchmark", name, (*command, "--json", str(path)), target)

    checks = [Stage("tests", "tests", (*PYTEST, "on_gpu")), *_conformance(out, cores), *_sanitizers()]
    checks += [bench(f"agreement-{n}", f"{PATHS} {CHECKED}", n) for n in (32, 256)]
    return [
        (310, checks),
        (35, [bench("layers-32", f"{PATHS} {TIMED}", 32, layer_target)]),
        (60, [bench("layers-256", f"{PATHS} {TIMED}", 256, layer_target)]),
        (40, [bench("pooling", f"{POOLING} {TIMED}", POOLED_SEQUENCES, pooling_target)]),
        (30, [bench("float16-256", f"{HALF} {TIMED}", 256)]),
    ]


def lengths_of(sequences: int) -> list[int]:
    return [min(length, LONGEST) for length in log_normal_lengths(sequences, MEDIAN_LENGTH, seed=0)]


def _conformance(out: Path, cores: int) -> Iterator[Stage]:
    for backend, profile in (("cupy", "standard"), ("cupy-stepwise", "quick"), ("cupy-persistent", "quick")):
        jobs = max(1, cores // (3 if profile == "standard" else 8))
        options = ("--profile", profile, "--jobs", str(jobs), "--json", str(out / f"{backend}.json"))
        operators = () if backend == "cupy" else ("--op", "lstm", "--op", "gru")  # no other has two paths
        yield Stage("conformance", backend, (*LODCHECK, "run", backend, *operators, *options))


def _sanitizers() -> Iterator[Stage]:
    # cuBLAS and CuPy probe the driver with calls that may fail. CuPy raises the errors that matter.
    options = ("--error-exitcode", "1", "--report-api-errors", "no")
    for tool in ("memcheck", "racecheck", "initcheck", "synccheck"):
        yield Stage("sanitizer", tool, ("compute-sanitizer", "--tool", tool, *options, *PYTEST, SANITIZED))
