"""Why a backend cannot be used."""

import difflib
from collections.abc import Iterable


class BackendError(Exception):
    """A backend cannot be found or imported, or does not follow the adapter interface."""


class BackendUnavailable(BackendError):
    """A backend needs something that this machine lacks. The message says what, and how to get it."""

    lacking = ""  # the backend's own words, where `load` has put its name before them


class Malformed(BackendError):
    """A function of a backend returned something other than the interface asks for."""


class Misplaced(Exception):
    """A kernel wrote where it must not, or left out a place that it must write."""

    def __init__(self, symptom: str, tensor: str, message: str) -> None:
        super().__init__(message)
        self.symptom, self.tensor = symptom, tensor


class OutOfBounds(Exception):
    """A kernel reached outside its tensors. It is a fault at any size, and never a way to decline one."""


class Unsupported(NotImplementedError):
    """A backend lacks `what`, which a call of the operator `op` needs."""

    def __init__(self, op: str, what: str, message: str = "") -> None:
        super().__init__(message or f"it has no {what}")
        self.op, self.what = op, what

    def __reduce__(self) -> tuple[type, tuple[str, ...]]:
        return type(self), (self.op, self.what, str(self))


def message_of(error: BaseException) -> str:
    """`str` of an exception from a user's code, whose `__str__` may fail too."""
    try:
        return str(error)
    except Exception as failure:
        return f"(its __str__ raised {type(failure).__name__})"


def did_you_mean(word: str, choices: Iterable[str], cutoff: float = 0.5) -> str:
    """The end of a message about an unknown name: the nearest valid one, or else all of them."""
    names = {name.lower(): name for name in choices}
    nearest = difflib.get_close_matches(word.lower(), names, n=1, cutoff=cutoff)
    return (
        f"did you mean {names[nearest[0]]!r}?" if nearest else f"expected one of {', '.join(names.values())}"
    )
