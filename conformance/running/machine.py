"""Where and when a run or a benchmark was made."""

import os
import platform
import re
from datetime import UTC, datetime
from importlib.metadata import distributions
from pathlib import Path


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def versions(*packages: str) -> dict[str, str]:
    found = {
        name: next((each.version for each in distributions(name=name)), "not installed") for name in packages
    }
    return {"python": platform.python_version()} | found


def hardware() -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"^model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "", re.MULTILINE)
    system, processor = (
        f"{platform.system()} {platform.machine()}",
        model[1] if model else platform.processor(),
    )
    return {"system": system, "processor": processor, "cores": str(cores())}
