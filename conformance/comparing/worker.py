"""One pair from files, in a process of its own. A kernel's death or silence there is a finding."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from lodcheck.backends.errors import BackendError
from lodcheck.conformance.comparing.comparison import compare_pair
from lodcheck.conformance.comparing.example import is_array
from lodcheck.conformance.comparing.files import pair_from
from lodcheck.conformance.comparing.outcome import Comparison, FailingCall
from lodcheck.conformance.errors import UsageError
from lodcheck.conformance.execution.child import Gone, PythonChild, Silent, cause_of_death
from lodcheck.conformance.operators.supervision import IMPORT_TIMEOUT
from lodcheck.reports.model.run import Kind, Phase

_MOST_LOG_LINES, _MOST_SHOWN = 12, 12


@dataclass(frozen=True)
class Request:
    names: Sequence[str]
    options: Mapping[str, Any] = field(default_factory=dict)  # of `compare`
    gradients: bool = False
    interprets: bool = False
    each_configuration: bool = False


class _Entering(NamedTuple):
    """The worker is about to run the kernel. It sends None when that has returned."""

    phase: Phase
    case: str


def compare_in_worker(request: Request, timeout: float) -> Comparison:
    """Compares a pair in a process of its own.

    `timeout` is for each call of the kernel but the first, which may compile. Raises `UsageError`.
    """
    child, started = PythonChild(__name__), time.monotonic()
    running: _Entering | None = None
    calls, patience = 0, max(timeout, IMPORT_TIMEOUT, request.options["budget"])
    kind: Kind
    try:
        child.send(request)
        while True:
            limit = timeout if running and calls > 1 else patience
            message = child.receive(limit)
            if isinstance(message, Comparison):
                return message
            if isinstance(message, str):
                raise UsageError(message)
            running, calls = message, calls + bool(message)
    except Silent:
        kind, symptom, words = (
            "timeout",
            "no result",
            f"no result after {limit:g} s (--timeout sets the limit)",
        )
    except Gone:
        symptom = cause_of_death(child.end(grace=2.0))
        kind, words = "crash", f"the process died: {symptom}"
    finally:
        child.end()
    if running is None:
        raise UsageError(f"{words}, while the kernel was not running\n{_log(child)}".rstrip())
    finding = FailingCall(
        kind, running.phase, symptom, words, running.case, log=_log(child), severity="major"
    )
    return Comparison("fail", [finding], seconds=round(time.monotonic() - started, 2))


def _log(child: PythonChild) -> str:
    """The worker's last output, and the user's innermost frames in a fatal signal's dump."""
    words, _, dump = child.log.decode(errors="replace").partition("Fatal Python error")
    noise = (os.path.dirname(os.path.dirname(__file__)), "/triton/", "/lodcheck/", 'File "<')
    frames = [
        line for line in dump.splitlines() if "File " in line and not any(each in line for each in noise)
    ]
    lines = [*words.splitlines()[-_MOST_LOG_LINES:], *frames[:_MOST_LOG_LINES]]
    return "\n".join(line[-200:] for line in lines if line)


def main(connection: Connection) -> None:
    import resource  # POSIX only

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        comparison = _compared(connection.recv(), connection)
    except (UsageError, BackendError) as error:
        connection.send(str(error))
    else:
        plain = [replace(each, args=(), kwargs={}, parameters={}, grads={}) for each in comparison.findings]
        connection.send(replace(comparison, findings=plain))


def _compared(request: Request, connection: Connection) -> Comparison:
    @contextmanager
    def announcing(phase: Phase, given: Mapping[str, Any]) -> Iterator[None]:
        connection.send(_Entering(phase, ", ".join(_shown(name, value) for name, value in given.items())))
        try:
            yield
        finally:
            connection.send(None)

    if request.interprets:
        from lodcheck.backends.torch_backend import interpret_triton

        interpreter = interpret_triton()
    pair = pair_from(request.names, request.options["seed"], request.gradients)
    pair.around_kernel = announcing
    if not request.each_configuration:
        return compare_pair(pair, **request.options)
    for number in interpreter.configurations():
        if not (comparison := compare_pair(pair, **request.options)).ok:
            comparison.notes.append(f"With the autotuners' configuration {number}: {interpreter.chosen}")
            return comparison
    comparison.notes.append(
        f"It passed with each of {number + 1} configurations. The counts are of the last."
    )
    return comparison


def _shown(name: str, value: Any) -> str:
    is_short = not is_array(value) or (
        value.ndim == 1 and len(value) <= _MOST_SHOWN and "int" in str(value.dtype)
    )
    return (
        f"{name} = {value.tolist() if is_array(value) else value}"
        if is_short
        else f"{name} {list(value.shape)}"
    )
