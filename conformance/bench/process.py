"""The parent's end of a worker process."""

from typing import Any

from lodcheck.conformance.execution.child import Gone, PythonChild, Silent, cause_of_death
from lodcheck.reports.model.benchmark import Status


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
        self._child = PythonChild(f"{__package__}.worker", threads=threads)
        self._child.send(("load", (spec,)))

    def loaded(self) -> Any:
        """The reply to `Worker.load`. Call it once, first."""
        return self._reply(max(self._timeout, 120))  # importing a framework can take long

    def ask(self, request: str, *arguments: Any) -> Any:
        self._child.send((request, arguments))
        return self._reply(self._timeout)

    def close(self) -> None:
        self._child.end(self.grace)

    def _reply(self, timeout: float) -> Any:
        try:
            status, value = self._child.receive(timeout)
        except Silent:
            self._child.end()
            raise Refusal("timeout", f"no answer in {timeout:g} s; see --timeout") from None
        except Gone:
            raise Refusal("crash", self._death()) from None
        if status != "done":
            raise Refusal(status, value)
        return value

    def _death(self) -> str:
        code = self._child.end(grace=5)
        cause = cause_of_death(code) + (f" (signal {-code})" if code < 0 else "")
        output = self._child.log.decode(errors="replace")
        last_words = output.partition("Fatal Python error")[0].strip()[-300:]  # the rest is a stack dump
        return f"its process died: {cause}" + (f"; its output ends: {last_words}" if last_words else "")
