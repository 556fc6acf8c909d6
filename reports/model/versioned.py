"""A record as a JSON file with a schema number."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from lodcheck.reports.model.encoding import RecordError, from_json, to_json
from lodcheck.reports.model.files import FileError, PathLike, write_atomically

T = TypeVar("T")


def write_record(path: PathLike, header: dict[str, Any], record: Any, indent: int | None = None) -> None:
    write_atomically(path, json.dumps(header | to_json(record), indent=indent, allow_nan=False) + "\n")


def parse_record(
    kind: type[T],
    document: dict[str, Any],
    path: PathLike,
    schema: int,
    noun: str,
    check: Callable[[T], None],
) -> T:
    """Raises `FileError` with the cause. `check` raises `RecordError` for what annotations cannot say."""
    if document["schema"] > schema:
        raise FileError(
            f"{path} has schema {document['schema']}, and this lodcheck reads up to {schema}: upgrade lodcheck"
        )
    try:
        record: T = from_json(kind, document)
        check(record)
    except RecordError as error:
        raise FileError(f"{path} is not a valid {noun}: {error}") from None
    return record
