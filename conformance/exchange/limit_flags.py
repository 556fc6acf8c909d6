"""`--limit`: what `supports` is to a Python backend."""

from collections.abc import Sequence

from lodcheck.backends.errors import did_you_mean
from lodcheck.backends.limits import read_limit
from lodcheck.conformance.cases.domain import LARGEST_SIZE, Limits, allowed_values, limit_keys
from lodcheck.conformance.errors import UsageError
from lodcheck.conformance.operators.declaration import Operator


def limits_of(flags: Sequence[str], operators: Sequence[Operator]) -> list[Limits]:
    """Each operator's limits. A flag applies to those that have its key, and flags with the same key add up."""
    limits: list[Limits] = [{} for _ in operators]
    keys = [{key.lower(): key for key in limit_keys(operator)} for operator in operators]
    for key, given in _by_key(flags).items():
        holders = [place for place, own in enumerate(keys) if key in own]
        if not holders:
            known = [each for own in keys for each in own.values()]
            raise UsageError(f"--limit: no chosen operator has {key!r}; {did_you_mean(key, known)}")
        try:
            allowed = [
                allowed_values(operators[place], keys[place][key], read_limit(given)) for place in holders
            ]
            if not any(values for own in allowed for values in own.values()):
                raise ValueError(f"no case has such a {key}; sizes run from 1 to {LARGEST_SIZE:,}")
        except ValueError as error:
            raise UsageError(f"--limit: {error}") from None
        for place, own in zip(holders, allowed, strict=True):
            limits[place] |= own
    return limits


def _by_key(flags: Sequence[str]) -> dict[str, str | dict[str, str]]:
    """`size.min=8` is a part of a table, as in TOML."""
    tables: dict[str, dict[str, str]] = {}
    for flag in flags:
        name, _, text = (part.strip() for part in flag.partition("="))
        if not text:
            raise UsageError(f"--limit is {flag!r}; expected KEY=VALUE,...")
        key, _, part = name.lower().partition(".")
        table = tables.setdefault(key, {})
        table[part or "one_of"] = ",".join(filter(None, [table.get(part or "one_of"), text]))
    return {key: table["one_of"] if list(table) == ["one_of"] else table for key, table in tables.items()}
