"""Adding a run's findings to a known-failures file, which keeps its entries and comments."""

import os
from collections.abc import Iterable
from typing import Any

import tomlkit
from tomlkit.items import InlineTable

from lodcheck.backends.limits import word
from lodcheck.conformance.known.deriving import entries_for
from lodcheck.conformance.known.entries import KnownFailure
from lodcheck.conformance.known.file import (
    CONDITION_PARTS,
    FILTERS,
    SIZE_LIMIT,
    TOKEN,
    VERSION,
    entries_in,
)
from lodcheck.conformance.operators.registry import Registry
from lodcheck.reports.model.files import FileError, PathLike, read_text, write_atomically
from lodcheck.reports.model.run import Run

Table = dict[str, Any]
# The reader takes any word in capitals. tomlkit needs these as TOML and this module spell them.
_SMALL_WORDS = ("true", "false", "inf", "nan", "version", "known")


def known_failures_text(run: Run) -> str:
    """A new file, with the entries that cover the run's new findings."""
    return _extended("", map(_as_table, dict.fromkeys(entries_for(run))))


def require_extensible(path: PathLike, operators: Registry) -> None:
    """Refuse before a run a file whose content would be lost. Raises `FileError`."""
    _present(path, operators)


def add_known_failures(path: PathLike, run: Run, operators: Registry, read: PathLike | None = None) -> None:
    """Add what the file lacks: entries for the run's new findings, and those of the file that the run `read`."""
    text, present = _present(path, operators)
    read_text, read_entries = _present(read, operators) if read else ("", ())
    if not text:
        text, present = read_text, read_entries
    # Read back, since only then do they equal the entries that an earlier run wrote.
    found = entries_in(known_failures_text(run), f"what was to be added to {path}", operators)
    seen, added = set(map(_coverage, present)), []
    for entry in (*read_entries, *found):
        if (coverage := _coverage(entry)) not in seen:
            seen.add(coverage)
            added.append(_as_table(entry))
    content = _extended(text, added) if added or not text else text
    if len(content.encode(errors="backslashreplace")) > SIZE_LIMIT:
        raise FileError(f"cannot write {path}: it would grow past the limit of {SIZE_LIMIT / 2**20:g} MiB")
    write_atomically(path, content)


def _present(path: PathLike, operators: Registry) -> tuple[str, tuple[KnownFailure, ...]]:
    try:
        text = read_text(path, SIZE_LIMIT) if os.path.isfile(path) else ""
        return text, entries_in(text, path, operators)
    except FileError as error:
        raise FileError(f"cannot add known failures, so the file is left as it is: {error}") from None


def _coverage(entry: KnownFailure) -> tuple[Any, ...]:
    """Two entries are one if they differ only in their reasons and examples."""
    names = (frozenset(getattr(entry, field)) for field, _ in FILTERS.values())
    return *names, frozenset(entry.when), entry.non_finite


def _extended(text: str, tables: Iterable[Table]) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    text = TOKEN.sub(lambda token: small if (small := token[0].lower()) in _SMALL_WORDS else token[0], text)
    text = text.replace("\r\n", "\n").removesuffix("\n") + "\n" if text else f"version = {VERSION}\n"
    document: Any = tomlkit.parse(text)
    keys = {key.lower(): key for key in document}
    if "version" in keys:
        document[keys["version"]] = VERSION
    key = keys.get("known", "known")
    if not isinstance(known := document.get(key), list):  # no entry yet, or one that stands in no list
        entries = tomlkit.array() if isinstance(known, InlineTable) else tomlkit.aot()
        entries.extend([known] if known else [])
        document[key] = entries
    for table in tables:
        document[key].append(table)
    return tomlkit.dumps(document).replace("\n", newline)


def _as_table(entry: KnownFailure) -> Table:
    table: dict[str, Any] = {"reason": entry.reason}
    table |= {key: _plain(names) for key, (field, _) in FILTERS.items() if (names := getattr(entry, field))}
    if entry.non_finite:
        table["non_finite"] = True
    when: dict[str, dict[str, Any]] = {}
    for condition in entry.when:
        parts = {
            part: _plain(value) for part in CONDITION_PARTS if (value := getattr(condition, part)) is not None
        }
        when.setdefault(condition.feature, {}).update(parts)
    if when:
        table["when"] = {
            name: parts["one_of"] if list(parts) == ["one_of"] else _inline(parts)
            for name, parts in when.items()
        }
    if entry.example and isinstance(record := entry.example.source, dict):
        cell = entry.example.cell
        table["example"] = {"check": cell.check, "dtype": cell.dtype} | {
            key: _plain(record[key]) for key in record
        }
    return table


def _inline(parts: Table) -> InlineTable:
    table = tomlkit.inline_table()
    table.update(parts)
    return table


def _plain(value: Any) -> Any:
    """TOML has no null."""
    if isinstance(value, tuple):
        return _plain(value[0]) if len(value) == 1 else list(map(_plain, value))
    return word(value) if value is None else value
