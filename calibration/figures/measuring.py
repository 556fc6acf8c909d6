"""Runs a stage, and keeps what it printed."""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import msgspec

from calibration.figures.printed import Unreadable
from calibration.figures.stages import Stage
from lodcheck.conformance.running import machine
from lodcheck.reports.model.files import write_atomically

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class Measurement(msgspec.Struct):
    seconds: float  # of wall time
    machine: str
    figures: dict[str, str]  # by the name of their place in the manual


def measure(stage: Stage, root: Path, folder: Path, is_tiny: bool = False) -> Measurement:
    """Leaves the stage's output and log in the folder. Raises `Unreadable` if it did not run to its end."""
    environment = {name: value for name, value in os.environ.items() if name not in _THREAD_LIMITS}
    environment |= {} if stage.uses_every_core else dict.fromkeys(_THREAD_LIMITS, "1")
    command = [sys.executable, "-m", *shlex.split(stage.command), *shlex.split(stage.tiny * is_tiny)]
    folder.mkdir(parents=True, exist_ok=True)
    printed, started = folder / f"{stage.name}.txt", time.monotonic()
    with printed.open("w") as output, printed.with_suffix(".log").open("w+") as log:
        status = subprocess.run(command, cwd=root, env=environment, stdout=output, stderr=log).returncode
    seconds = time.monotonic() - started
    if status not in stage.statuses or _ends_in_a_traceback(printed.with_suffix(".log")):
        raise Unreadable(f"it stopped with status {status}")
    try:
        figures = {place: worded(printed.read_text()) for place, worded in stage.figures.items()}
    except (LookupError, ValueError) as error:
        raise Unreadable(f"its table has other rows or columns: {error!r}") from None
    return Measurement(seconds, _machine(), figures)


def save(measurement: Measurement, stage: Stage, folder: Path) -> None:
    write_atomically(folder / f"{stage.name}.json", msgspec.json.encode(measurement))


def saved(stage: Stage, folder: Path) -> Measurement | None:
    try:
        return msgspec.json.decode((folder / f"{stage.name}.json").read_bytes(), type=Measurement)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def _ends_in_a_traceback(log: Path) -> bool:
    """Python's status for an exception is 1, which is also a measurement's for a missed fault."""
    return ", in _run_module_as_main\n" in log.read_text(errors="replace")


def _machine() -> str:
    versions = ", ".join(f"{name} {version}" for name, version in machine.versions("numpy", "torch").items())
    return "{cores} cores of {processor}, with ".format_map(machine.hardware()) + versions
