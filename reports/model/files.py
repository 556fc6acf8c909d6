"""Reading files within a size limit, and writing them so that a failure loses nothing."""

import json
import os
from pathlib import Path
from typing import Any

PathLike = str | os.PathLike[str]


class FileError(ValueError):
    """A file cannot be read or written, or does not hold what it should. The message names it."""


def read_bytes(path: PathLike, limit: int) -> bytes:
    try:
        too_large = os.path.getsize(path) > limit
        with open(path, "rb") as file:
            content = b"" if too_large else file.read(limit + 1)  # a pipe has no size
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from None
    if too_large or len(content) > limit:
        raise FileError(f"{path} is larger than the limit of {limit / 2**20:g} MiB")
    return content


def read_text(path: PathLike, limit: int) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise FileError(f"{path} is not UTF-8 text: save it as UTF-8") from None


def read_json(path: PathLike, limit: int) -> Any:
    content = read_bytes(path, limit)
    if not content.strip():
        raise FileError(f"{path} is empty")
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise FileError(f"{path} is not JSON, or is cut short: {error}") from None


def write_atomically(path: PathLike, content: str | bytes) -> None:
    target = Path(os.path.realpath(path))
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    temporary = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # /dev/stdout must not be replaced
            Path(path).write_bytes(data)
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary.write_bytes(data)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}") from None


def check_writable(path: PathLike) -> None:
    """Refuse now, not after a long run, a path that cannot become a file."""
    target = Path(path).absolute()
    if target.is_dir():
        raise FileError(f"cannot write {path}: it is a folder")
    existing = next(candidate for candidate in (target, *target.parents) if candidate.exists())
    if existing != target and not existing.is_dir():
        raise FileError(f"cannot write {path}: {existing} is not a folder")
    if not os.access(existing, os.W_OK):
        raise FileError(f"cannot write {path}: no permission")
