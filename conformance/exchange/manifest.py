"""The list of an export's cases: lines of words, which `fscanf` can read. See docs/guides/other-languages.md."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

from lodcheck.backends.batches import FORMS, BatchForm, lengths_parameters
from lodcheck.backends.errors import BackendError
from lodcheck.backends.interface import wider_only
from lodcheck.backends.limits import word
from lodcheck.backends.storage import HAS_STATE, read_storage
from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.checks import CHECKS
from lodcheck.conformance.errors import chosen
from lodcheck.conformance.search.planning import Cell
from lodcheck.reference.signature import Signature
from lodcheck.reports.model.files import FileError, read_bytes
from lodcheck.reports.model.run import Axis

FILE_NAME = "manifest.txt"
MAGIC, VERSION = "lodcheck-manifest", 4  # an export is written in the lowest version that can hold it
FORMATS = ("safetensors", "onnx")
SIZE_LIMIT = 64 * 2**20
# The other checks call the backend again with inputs that depend on its answers, or need its buffers.
RECORDED_CHECKS = ("output", "gradient", "extremes", "scale")
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,99}")


@dataclass
class Entry:
    """One case, as the manifest lists it."""

    name: str
    op: str
    dtype: str
    check: str
    token: str  # the result must repeat it
    lines: list[str] = field(default_factory=list)  # its attributes, its tensors and the results it asks for
    # Whether the program reads another file than the case itself: one in its own form or dtypes, or an ONNX model.
    converted: bool = False

    @property
    def cell(self) -> Cell:
        return Cell(self.op, self.dtype, self.check)

    @property
    def case_file(self) -> str:
        return f"{self.name}.case.safetensors" if self.converted else self.input_file

    @property
    def input_file(self) -> str:
        return f"{self.name}.safetensors"

    @property
    def result_file(self) -> str:
        return f"{self.name}.result.safetensors"

    @property
    def wanted(self) -> list[str]:
        """The tensors that its result must hold."""
        return [words[1] for words in map(str.split, self.lines) if words[0] == "result" and words[1:]]


@dataclass
class Manifest:
    export: str  # random, so that no two exports have the same tokens
    profile: str
    seed: int
    limits: list[str] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    named: list[Axis] = field(default_factory=list)  # what `export` was given names for
    format: str = FORMATS[0]
    batches: str = "lod"
    slack_rows: bool = False
    tensor_dtypes: dict[str, dict[str, str]] = field(default_factory=dict)  # as a backend's member
    pages: dict[str, list[str]] = field(default_factory=dict)  # likewise
    pools: dict[str, dict[str, str]] = field(default_factory=dict)
    padding_slot: int | None = None
    has_state: bool = False
    # Why an operator has no case in a dtype. `export` tells that, and the file does not keep it.
    inexpressible: dict[tuple[str, str], str] = field(default_factory=dict)

    @property
    def converts(self) -> bool:
        return (self.format, self.batches) != (FORMATS[0], "lod") or bool(self.tensor_dtypes)

    def form(self, signature: Signature) -> BatchForm:
        """The program gets the lengths and the offsets of each LoD."""
        lengths = lengths_parameters(signature).values()
        parts = [part for name in lengths for part in (name, name.replace("lengths", "offsets"))]
        parts += [
            f"{tensor.name}_{part}"
            for tensor in signature.inputs
            if tensor.lod_only
            for part in ("lengths", "offsets")
        ]
        op = signature.name
        storage = read_storage(
            signature,
            self.pages.get(op, ()),
            self.pools.get(op),
            self.padding_slot,
            (),
            self.tensor_dtypes.get(op),
        )
        if storage.is_indexed and self.batches == "lod":
            raise BackendError("pages and pools are plain arrays; give --batches flat")
        stored = [name for name in storage.parameters if name != HAS_STATE or self.has_state]
        parts = [*parts * (self.batches != "lod"), *stored]
        return BatchForm(
            self.batches, self.slack_rows, tuple(parts), storage.for_parameters(signature, stored)
        )

    @property
    def version(self) -> int:
        has_codes = any(own != wider_only(own) for own in self.tensor_dtypes.values())
        return (
            4
            if self.pages or self.pools or has_codes
            else 3
            if self.tensor_dtypes
            else 2
            if self.converts
            else 1
        )

    def token(self, case_file: bytes) -> str:
        return hashlib.sha256(self.export.encode() + case_file).hexdigest()[:16]

    def text(self) -> str:
        lines = [
            f"{MAGIC} {self.version}",
            f"export {self.export}",
            f"profile {self.profile}",
            f"seed {self.seed}",
        ]
        lines += [*(f"limit {limit}" for limit in self.limits), *(f"named {axis}" for axis in self.named)]
        if self.converts:
            lines += [
                f"format {self.format}",
                f"batches {self.batches}",
                f"slack_rows {word(self.slack_rows)}",
            ]
        for op, dtypes in self.tensor_dtypes.items():
            lines += [f"tensor_dtype {op} {name} {dtype}" for name, dtype in dtypes.items()]
        lines += [f"pages {op} {name}" for op, names in self.pages.items() for name in names]
        lines += [
            f"pool {op} {state} {output}" for op, own in self.pools.items() for state, output in own.items()
        ]
        lines += [f"padding_slot {self.padding_slot}"] * (self.padding_slot is not None)
        lines += [f"has_state {word(True)}"] * self.has_state
        lines.append(f"cases {len(self.entries)}")
        for entry in self.entries:
            lines += ["", f"case {entry.name} {entry.op} {entry.dtype} {entry.check} {entry.token}"]
            lines += [*entry.lines, "end"]
        return "\n".join(lines) + "\n"


def read_member(folder: Path, name: str, limit: int) -> bytes:
    """Reads a regular file of the folder itself: a link could lead anywhere, and a pipe might never end."""
    path = folder / name
    if path.is_symlink() and not path.resolve().is_relative_to(folder.resolve()):
        raise FileError(f"{path} is a link that leads out of {folder}")
    if path.exists() and not path.is_file():
        raise FileError(f"{path} is not a regular file")
    return read_bytes(path, limit)


def load_manifest(folder: Path) -> Manifest:
    """Reads a folder's manifest. Raises `FileError`, with the line at fault."""
    path = folder / FILE_NAME
    if not path.exists():
        raise FileError(f"{path} does not exist: give the folder that `lodcheck export` wrote")
    text = read_member(folder, FILE_NAME, SIZE_LIMIT).decode("utf-8-sig", errors="replace")
    lines = ((number, words) for number, line in enumerate(text.split("\n"), 1) if (words := line.split()))
    first = next(lines, (0, []))[1]
    if len(first) != 2 or first[0] != MAGIC:
        raise FileError(f"{path} is not a lodcheck manifest: it does not start with '{MAGIC} 1'")
    if first[1] not in map(str, range(1, VERSION + 1)):
        raise FileError(
            f"{path} has version {first[1]:.20}, and this lodcheck reads up to {VERSION}: upgrade lodcheck"
        )

    settings: dict[str, list[str]] = {}
    entries: dict[str, Entry] = {}
    for number, (key, *values) in lines:
        if key != "case":
            settings.setdefault(key, []).append(" ".join(values))
            continue
        try:
            entry = _entry(values, lines)
            if entries.setdefault(entry.name, entry) is not entry:
                raise ValueError(f"{entry.name} is listed twice")
        except ValueError as error:
            raise FileError(f"{path}, line {number}: {error}") from None
    try:
        export, profile = settings["export"][0], settings["profile"][0]
        seed, count = int(settings["seed"][0]), int(settings["cases"][0])
    except (KeyError, ValueError):
        raise FileError(
            f"{path} needs the lines 'export ID', 'profile NAME', 'seed N' and 'cases N'"
        ) from None
    if count != len(entries):
        raise FileError(f"{path} announces {count:,} cases and lists {len(entries):,}: is it cut short?")
    named = [axis for axis in get_args(Axis) if axis in settings.get("named", [])]
    manifest = Manifest(export, profile, seed, settings.get("limit", []), list(entries.values()), named)
    try:
        (manifest.format,) = chosen("format", settings.get("format", [manifest.format])[0], FORMATS)
        (manifest.batches,) = chosen("batch form", settings.get("batches", [manifest.batches])[0], FORMS)
    except ValueError as error:
        raise FileError(f"{path}: {error}") from None
    manifest.slack_rows = settings.get("slack_rows") == [word(True)]
    manifest.has_state = settings.get("has_state") == [word(True)]

    def lines_like(form: str) -> Iterator[list[str]]:
        key, *fields = form.split()
        for line in settings.get(key, []):
            if len(line.split()) != len(fields) or (
                fields == ["N"] and not re.fullmatch(r"-?\d{1,10}", line)
            ):
                raise FileError(f"{path} has '{key} {line:.60}'; expected '{form}'")
            yield line.split()

    for op, name, dtype in lines_like("tensor_dtype OP NAME DTYPE"):
        manifest.tensor_dtypes.setdefault(op, {})[name] = dtype
    for op, name in lines_like("pages OP NAME"):
        manifest.pages.setdefault(op, []).append(name)
    for op, state, output in lines_like("pool OP STATE OUTPUT"):
        manifest.pools.setdefault(op, {})[state] = output
    for (slot,) in lines_like("padding_slot N"):
        manifest.padding_slot = int(slot)
    for entry in manifest.entries:
        entry.converted = manifest.converts
    return manifest


def _entry(words: list[str], lines: Iterator[tuple[int, list[str]]]) -> Entry:
    """Reads `lines` up to the case's end."""
    if len(words) != 5:
        raise ValueError("expected 'case NAME OP DTYPE CHECK TOKEN': is the file cut short?")
    name, op, dtype, check, token = words
    if not _PLAIN_NAME.fullmatch(name):
        raise ValueError(f"the name {name!r:.60} may hold only letters, digits, '_' and '-'")
    (dtype,) = chosen("dtype", dtype, DTYPES)
    entry = Entry(name, op, dtype, chosen("check", check, RECORDED_CHECKS)[0], token)
    for _, line in lines:
        if line == ["end"]:
            prefix = "output." if CHECKS[entry.check].forward else "gradient."
            if not any(each.startswith(prefix) for each in entry.wanted):
                raise ValueError(f"{name} has no line 'result {prefix}NAME ...'")
            return entry
        if line[0] == "case":
            break
        entry.lines.append(" ".join(line))
    raise ValueError(f"{name} has no line 'end': is the file cut short?")
