"""Mistakes in how the suite was called."""

from collections.abc import Collection, Iterable

from lodcheck.backends.errors import did_you_mean


class UsageError(ValueError):
    """An unknown operator, dtype, check or option, or options that do not go together."""


def chosen(what: str, given: str | Iterable[str] | None, known: Collection[str]) -> list[str]:
    """The names in `given`, in the order of `known`; all of those if none was given."""
    names = [given] if isinstance(given, str) else list(given or known)
    found = {spelt(what, name, known) for name in names}
    return [name for name in known if name in found]


def spelt(what: str, name: str, known: Collection[str]) -> str:
    """As `known` has it, from any letter case."""
    matches = [name] if name in known else [each for each in known if each.lower() == name.lower()]
    if not matches:
        raise UsageError(f"unknown {what} {name!r}; {did_you_mean(name, known)}")
    return matches[0]
