"""A backend in this process may change the working folder, from which the user's own paths start."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class WorkingFolder:
    """One backend's working folder, kept as if the backend had a process to itself."""

    def __init__(self) -> None:
        self._own: str | None = None  # None until it has changed it

    @contextmanager
    def entered(self) -> Iterator[None]:
        outer = os.getcwd()
        with suppress(OSError):  # it may have removed its folder
            if self._own:
                os.chdir(self._own)
        try:
            yield
        finally:
            with suppress(OSError):
                self._own = inner if (inner := os.getcwd()) != outer else None
            os.chdir(outer)
