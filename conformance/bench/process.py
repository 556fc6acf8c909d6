"""The parent's end of the worker processes."""

from contextlib import ExitStack, suppress
from typing import Any

from lodcheck.conformance.execution.child import Gone, PythonChild, Silent, cause_of_death
from lodcheck.reports.model.benchmark import Status


class Refusal(Exception):
    """A worker did not do what was asked."""

    def __init__(self, status: Status, detail: str) -> None:
        super().__init__(detail)
        self.status: Status = status


class Process:
    """A backend's worker. It starts at once, and loads the backend while the parent starts others."""

    def __init__(self, spec: str, threads: int, timeout: float) -> None:
        self._timeout = timeout
        self.grace = 0.0  # how long `close` waits for it to end by itself
        self.is_sound = True  # a crash, even one that it survives, may have cost it its CUDA context
        self._description: Any = None
        self._child = PythonChild(f"{__package__}.worker", threads=threads)
        self._child.send(("load", (spec,)))

    def loaded(self) -> Any:
        """The reply to `Worker.load`. Call it before `ask`."""
        if self._description is None:
            self._description = self._reply(max(self._timeout, 120))  # importing a framework can take long
        return self._description

    def ask(self, request: str, *arguments: Any) -> Any:
        self._child.send((request, arguments))
        return self._reply(self._timeout)

    def close(self) -> None:
        self._child.end(self.grace)

    def _reply(self, timeout: float) -> Any:
        was_sound, self.is_sound = self.is_sound, False
        try:
            status, value = self._child.receive(timeout)
        except Silent:
            self._child.end()
            raise Refusal("timeout", f"no answer in {timeout:g} s; see --timeout") from None
        except Gone:
            raise Refusal("crash", self._death()) from None
        self.is_sound = was_sound and status != "crash"
        if status != "done":
            raise Refusal(status, value)
        return value

    def _death(self) -> str:
        code = self._child.end(grace=5)
        cause = cause_of_death(code) + (f" (signal {-code})" if code < 0 else "")
        output = self._child.log.decode(errors="replace")
        last_words = output.partition("Fatal Python error")[0].strip()[-300:]  # the rest is a stack dump
        return f"its process died: {cause}" + (f"; its output ends: {last_words}" if last_words else "")


class Processes:
    """A process for each form of each backend. With `reuse`, one that is sound serves the next workload too."""

    def __init__(self, threads: int, timeout: float, reuse: bool) -> None:
        self._threads, self._timeout, self._reuse = threads, timeout, reuse
        self._open: dict[tuple[str, int], Process] = {}

    def get(self, spec: str, form_number: int = 0) -> Process:
        if (spec, form_number) not in self._open:
            self._open[spec, form_number] = Process(spec, self._threads, self._timeout)
        return self._open[spec, form_number]

    def release(self) -> None:
        """Frees the processes after a workload."""
        for key, process in list(self._open.items()):
            if self._reuse and process.is_sound:
                with suppress(Refusal):
                    process.ask("forget")
                    continue
            self._open.pop(key).close()

    def close(self) -> None:
        with ExitStack() as stack:  # all of them, even if Ctrl-C interrupts one
            for process in self._open.values():
                stack.callback(process.close)
