"""Time and memory, as measured inside a backend's process."""

import gc
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

_STATUS, _RESET = Path("/proc/self/status"), Path("/proc/self/clear_refs")


def seconds_per_call(
    run: Callable[[], Any], synchronize: Callable[[], Any], calls: int, queued: bool = False
) -> float:
    """Times some calls. With `queued`, the device is waited for only after the last."""
    gc.collect(0)
    synchronize()
    start = time.perf_counter()
    for left in reversed(range(calls)):
        run()
        if not (queued and left):
            synchronize()
    return (time.perf_counter() - start) / calls


def settle() -> None:
    """Wait for this process's thread pools to stop spinning: they would slow the backend that is next."""
    for _ in range(50):
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.002:
            return


class MemoryGauge:
    """How far resident memory rises above what it was at the start. Only Linux can tell."""

    def __init__(self) -> None:
        self._start = _status()

    def forget_peak(self) -> None:
        try:
            _RESET.write_text("5")
        except OSError:
            self._start = {}

    def peak(self) -> int | None:
        if not {"VmRSS", "VmHWM", "RssFile"} <= self._start.keys():
            return None
        now = _status()
        code = now["RssFile"] - self._start["RssFile"]  # libraries are paged in as they are first used
        return max(0, now["VmHWM"] - self._start["VmRSS"] - code)


def _status() -> dict[str, int]:
    lines = map(str.split, _STATUS.read_text().splitlines() if _STATUS.exists() else [])
    return {words[0].rstrip(":"): int(words[1]) * 1024 for words in lines if words[-1] == "kB"}
