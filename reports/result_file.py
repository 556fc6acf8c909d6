"""The result file: a `Run` as strict JSON with a schema version."""

import json

from lodcheck.reports.files import FileError, PathLike, read_json, write_atomically
from lodcheck.reports.model import Run
from lodcheck.reports.records import RecordError, from_json, to_json

SCHEMA = 1
SIZE_LIMIT = 64 * 2**20


def save_run(run: Run, path: PathLike) -> None:
    """Write a result file, atomically."""
    write_atomically(path, json.dumps({"schema": SCHEMA} | to_json(run), allow_nan=False) + "\n")


def load_run(path: PathLike) -> Run:
    """Read a result file of at most 64 MiB. Raises `FileError` with the cause."""
    document = read_json(path, SIZE_LIMIT)
    if not isinstance(document, dict) or type(document.get("schema")) is not int:
        raise FileError(f"{path} is not a lodcheck result file: it has no schema number")
    if document["schema"] > SCHEMA:
        raise FileError(
            f"{path} has schema {document['schema']}, and this lodcheck reads up to {SCHEMA}: upgrade lodcheck"
        )
    try:
        run: Run = from_json(Run, document)
    except RecordError as error:
        raise FileError(f"{path} is not a valid lodcheck result file: {error}") from None
    return run
