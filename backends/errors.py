"""Why a backend cannot be used."""

import difflib
from collections.abc import Iterable


class BackendError(Exception):
    """A backend cannot be found or imported, or does not follow the adapter interface."""


class BackendUnavailable(BackendError):
    """A backend needs something that this machine lacks. The message says what, and how to get it."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest valid one, or else all of them."""
    names = list(choices)
    nearest = difflib.get_close_matches(word.lower(), names, n=1, cutoff=0.5)
    return f"did you mean {nearest[0]!r}?" if nearest else f"expected one of {', '.join(names)}"
