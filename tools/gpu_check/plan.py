"""The commands of the check, and their shares of its time."""

import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lodcheck.conformance.bench.lengths import log_normal_lengths
from tools.gpu_check.stages import Stage
from tools.gpu_check.targets import Target, layer_target, pooling_target

PARTS = ("smoke", "tests", "conformance", "sanitizer", "benchmark")
PYTHON = (sys.executable, "-u")  # unbuffered, so that a stage that is killed leaves its log
LODCHECK = (*PYTHON, "-m", "lodcheck.conformance.cli")  # it need not be installed
# One line for each test as it ends, and whole messages in the closing list.
_VERBOSE = ("-vv", "-o", "verbosity_test_cases=1", "--color=no")
PYTEST = (*PYTHON, "-m", "pytest", *_VERBOSE, "-p", "no:cacheprovider", "tests/backends/cupy_backend")
SANITIZED = "test_teams_and_batches or test_few_or_no_rows or test_every_operator and 65"
PYTORCHS_FAULTS = "examples/known_failures/torch.toml"

LONGEST = 1500
POOLED_SEQUENCES = 4096  # 1 GB
POOLING = "--width 256 --op sequence_pool --op sequence_pool_average --op sequence_pool_max"
BENCH = "--reuse-processes --threads 1"  # the host's thread pools would only spin
# The reference is slow and needs no GPU, so the first round checks what the later ones time.
CHECKED, TIMED = "--repeats 1", "--repeats 3 --max-seconds 1 --check none --queue-calls"


@dataclass(frozen=True)
class Setting:
    """All that differs between the check and its rehearsal."""

    ours: str
    peer: str
    copy: str
    device: str  # the parameter of the tests' fixture
    profile: str
    widths: Sequence[int]
    median_length: int

    @property
    def on_gpu(self) -> bool:
        return self.device == "on_gpu"


_COPYING = "tools.gpu_check.copying"
GPU = Setting("cupy", "torch-cuda", f"{_COPYING}:Copy", "on_gpu", "standard", (32, 128, 256, 512, 1024), 180)
HOST = Setting("cupy-emulated", "torch", f"{_COPYING}:EmulatedCopy", "emulated", "quick", (32, 160), 2)


class Round(NamedTuple):
    """Stages that run side by side. Timing needs the GPU to itself."""

    share: int
    stages: list[Stage]


def plan(setting: Setting, folder: Path, cores: int, parts: Collection[str] = PARTS) -> list[Round]:
    def bench(name: str, options: str, sequences: int, target: Target | None = None) -> Stage:
        lengths = ",".join(map(str, lengths_of(sequences, setting.median_length)))
        command = (*LODCHECK, "bench", *options.split(), "--lengths", lengths, *BENCH.split())
        return Stage(
            "benchmark",
            folder / f"{name}.log",
            (*command, "--json", str(folder / f"{name}.json")),
            lambda seconds: ("--timeout", str(seconds // 2 + 1)),  # so that one hang leaves time for the rest
            target,
            advisory=not setting.on_gpu or "float16" in options,
        )

    ours, peer, copy = setting.ours, setting.peer, setting.copy
    layers = "--op lstm --op gru_reset_after --mode forward+backward"
    layers += "".join(f" --width {width}" for width in setting.widths)
    paths = f"{ours} {ours}-persistent {ours}-stepwise {peer} --baseline {peer}/packed {layers}"
    half = f"{ours} {peer} --form padded --baseline {peer}/padded --dtype float16 {layers}"
    pooling = f"{ours} {copy} --baseline {copy} {POOLING}"
    checks = [
        Stage("tests", folder / "tests.log", (*PYTEST, "-k", f"[{setting.device}")),
        *_conformance(setting, folder, cores),
        *_sanitizers(setting, folder),
        *(bench(f"agreement-{n}", f"{paths} {CHECKED}", n) for n in (32, 256)),
    ]
    rounds = [
        (40, [Stage("smoke", folder / "smoke.log", (*PYTHON, "-m", "tools.gpu_check.smoke", ours))]),
        (250, checks),
        (40, [bench("pooling", f"{pooling} {TIMED}", POOLED_SEQUENCES, pooling_target)]),
        (70, [bench("layers-32", f"{paths} {TIMED}", 32, layer_target)]),
        (50, [bench("float16-256", f"{half} {TIMED}", 256, layer_target)]),
        # The longest is last, where it gets all the time that the others have spared.
        (90, [bench("layers-256", f"{paths} {TIMED}", 256, layer_target)]),
    ]
    chosen = (Round(share, [stage for stage in stages if stage.part in parts]) for share, stages in rounds)
    return [each for each in chosen if each.stages]


def lengths_of(sequences: int, median: int) -> list[int]:
    return [min(length, LONGEST) for length in log_normal_lengths(sequences, median, seed=0)]


def _conformance(setting: Setting, folder: Path, cores: int) -> Iterator[Stage]:
    def run(backend: str, cores_per_job: int, options: str) -> Stage:
        # A kernel that compiles at its first use could be taken for one that compiles for each shape.
        command = (*LODCHECK, "run", backend, *options.split(), "--any-shapes")
        return Stage(
            "conformance",
            folder / f"{backend}.log",
            (
                *command,
                "--jobs",
                str(max(1, cores // cores_per_job)),
                "--json",
                str(folder / f"{backend}.json"),
            ),
            lambda seconds: ("--budget", str(seconds)),
            advisory=backend == setting.peer,
        )

    yield run(setting.ours, 3, f"--profile {setting.profile}")
    for path in ("stepwise", "persistent"):
        yield run(f"{setting.ours}-{path}", 16, "--profile quick --op lstm --op gru")
    yield run(setting.peer, 5, f"--profile quick --known-failures {PYTORCHS_FAULTS}")


def _sanitizers(setting: Setting, folder: Path) -> Iterator[Stage]:
    tests = (*PYTEST, "-k", f"[{setting.device} and ({SANITIZED})")
    if not setting.on_gpu:
        yield Stage("sanitizer", folder / "tests-for-sanitizer.log", tests)
        return
    # cuBLAS and CuPy probe the driver with calls that may fail. CuPy raises the errors that matter.
    options = ("--error-exitcode", "1", "--report-api-errors", "no", "--launch-timeout", "0")
    for tool in ("memcheck", "racecheck", "initcheck", "synccheck"):
        yield Stage(
            "sanitizer", folder / f"{tool}.log", ("compute-sanitizer", "--tool", tool, *options, *tests)
        )
