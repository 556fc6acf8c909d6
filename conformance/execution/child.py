"""Python child processes that talk over a socket, and that end when their parent does."""

import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import sys
from multiprocessing.connection import Connection
from typing import Any

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_PR_SET_PDEATHSIG = 1


def connected_pair() -> tuple[Connection, Connection]:
    first, second = socket.socketpair()
    return Connection(first.detach()), Connection(second.detach())


def start(module: str, **popen_options: Any) -> tuple[subprocess.Popen[bytes], Connection]:
    """Run `module.main(connection)` in a new interpreter that imports as this one does.

    It gets a session of its own, so that Ctrl-C reaches only the parent, which then ends it in good order.
    """
    ours, theirs = connected_pair()
    code = (
        f"import sys; sys.path[:] = {[str(entry) for entry in sys.path]!r}; "
        f"from {__name__} import Connection, die_with_parent; die_with_parent(); "
        f"from {module} import main; main(Connection({theirs.fileno()}))"
    )
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-X", "faulthandler", "-c", code],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            # Cases are small and processes are many. The user's own setting wins.
            env=dict.fromkeys(_THREAD_VARIABLES, "1") | dict(os.environ),
            **popen_options,
        )
    return process, ours


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def kill_group(process: subprocess.Popen[bytes]) -> int:
    """Kill the process and all that it started. Returns its exit code."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    return process.wait()
