"""The check's logs, result files and failing cases, as one archive that is small enough to carry away."""

import io
import tarfile
import time
from pathlib import Path

LOG_BYTES = 256 * 2**10  # of a log's start, and of its end
CASE_BYTES = 8 * 2**20  # of all cases. A finding also holds the recipe that rebuilds its case.


def packed(folder: Path, name: str) -> bytes:
    """Other stages may be writing meanwhile, so files are read whole and temporary ones left out."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=6) as archive:
        for path in [*sorted(folder.glob("[!.]*.*")), *_smallest_cases(folder)]:
            content = path.read_bytes()
            if path.suffix == ".log" and len(content) > 2 * LOG_BYTES:
                content = b"\n[...]\n".join([content[:LOG_BYTES], content[-LOG_BYTES:]])
            member = tarfile.TarInfo(f"{name}/{path.relative_to(folder)}")
            member.size, member.mtime = len(content), int(time.time())
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def _smallest_cases(folder: Path) -> list[Path]:
    kept, room = [], CASE_BYTES
    for size, path in sorted((path.stat().st_size, path) for path in folder.glob("*/[!.]*.safetensors")):
        if (room := room - size) >= 0:
            kept.append(path)
    return kept
