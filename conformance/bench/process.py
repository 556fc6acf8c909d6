"""The parent's end of a worker process."""

import contextlib
import os
import signal
import subprocess
import tempfile
from typing import Any
from unittest.mock import patch

from lodcheck.conformance.execution import child
from lodcheck.reports.benchmark import Status

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class Refusal(Exception):
    """A worker did not do what was asked."""

    def __init__(self, status: Status, detail: str) -> None:
        super().__init__(detail)
        self.status: Status = status


class Process:
    """Starts at once, and loads the backend while the parent starts others."""

    def __init__(self, spec: str, threads: int, timeout: float) -> None:
        self._timeout = timeout
        self.grace = 0.0  # how long `close` waits for it to end by itself
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `close`)
        with patch.dict(os.environ, dict.fromkeys(_THREAD_VARIABLES, str(threads))):
            self._child, self._connection = child.start(
                f"{__package__}.worker", stdout=self._log, stderr=self._log
            )
        self._connection.send(("load", (spec,)))

    def loaded(self) -> Any:
        """The reply to `Worker.load`. Call it once, first."""
        return self._reply(max(self._timeout, 120))  # importing a framework can take long

    def ask(self, request: str, *arguments: Any) -> Any:
        with contextlib.suppress(OSError):  # if it is dead, waiting for the reply will tell how it died
            self._connection.send((request, arguments))
        return self._reply(self._timeout)

    def close(self) -> None:
        self._connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(self.grace)
        child.kill_group(self._child)
        self._log.close()

    def _reply(self, timeout: float) -> Any:
        if not self._connection.poll(timeout):
            self._child.kill()
            raise Refusal("timeout", f"no answer in {timeout:g} s; see --timeout")
        try:
            status, value = self._connection.recv()
        except (EOFError, OSError):
            raise Refusal("crash", self._death()) from None
        if status != "done":
            raise Refusal(status, value)
        return value

    def _death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(5)
        code = self._child.returncode or 0
        cause = (
            f"died of signal {-code} ({signal.strsignal(-code)})"
            if code < 0
            else f"exited with status {code}"
        )
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 20_000))
        output = self._log.read().decode(errors="replace")
        last_words = output.partition("Fatal Python error")[0].strip()[-300:]  # the rest is a stack dump
        return f"its process {cause}" + (f"; its output ends: {last_words}" if last_words else "")
