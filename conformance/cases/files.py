"""A case with its values, as a safetensors file.

Tensors are named `input.<name>`, `input.<name>.lod.<level>` and `grad.<output>`. The metadata key `lodcheck`
holds the rest as JSON.
"""

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from lodcheck.backends.errors import did_you_mean
from lodcheck.backends.limits import as_argument, as_choice
from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.cases.recipe import Record
from lodcheck.conformance.operators.case import Case, Tensors, float_arrays, widened
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.operators.registry import NotDefined, Registry
from lodcheck.reference.lod_tensor import Array, LoDTensor, rows_of
from lodcheck.reports.model.conditions import Value
from lodcheck.reports.model.encoding import from_json, to_json
from lodcheck.reports.model.files import FileError, PathLike, read_bytes

VERSION = 1
SIZE_LIMIT = 256 * 2**20
DTYPE_CODES = {
    **dict(zip(("F32", "F64", "F16", "BF16"), DTYPES, strict=True)),
    **{
        f"{code}{bits}": f"{name}{bits}"
        for code, name in (("I", "int"), ("U", "uint"))
        for bits in (8, 16, 32, 64)
    },
}


@dataclass
class _Header:
    version: int
    op: str
    dtype: str
    check: str
    attributes: dict[str, Value]
    choices: dict[str, Value] = field(default_factory=dict)
    recipe: Record | None = None


class SavedCase(NamedTuple):
    case: Case
    check: str
    recipe: Record | None  # what rebuilds it, if that is known


def encode_case(case: Case, check: str, recipe: Record | None = None) -> bytes:
    attributes = {name: as_choice(value) for name, value in case.attributes.items()}
    header = _Header(VERSION, case.op, case.dtype, check, attributes, dict(case.choices), recipe)
    return safetensors.numpy.save(_tensors_of(case), {"lodcheck": json.dumps(to_json(header))})


def encode_tensors(case: Case) -> bytes:
    """A file of a case's tensors alone, for a program that reads them in a form of its own."""
    return safetensors.numpy.save(_tensors_of(case))


def load_case(path: PathLike, operators: Registry) -> SavedCase:
    """Reads and validates a case file. Raises `FileError`."""
    saved = decode_case(read_bytes(path, SIZE_LIMIT), path, operators)
    try:
        check_arguments(operators[saved.case.op], saved.case)
    except (ValueError, TypeError) as error:
        raise FileError(f"{path} is not a valid case: {error}") from None
    return saved


def decode_case(content: bytes, path: PathLike, operators: Registry) -> SavedCase:
    """As `load_case`, without running the reference to see whether the call is valid."""
    tensors, metadata = decode_tensors(content, path)
    if "lodcheck" not in metadata:
        raise FileError(f"{path} is not a lodcheck case: it has no lodcheck metadata")
    try:
        document = json.loads(metadata["lodcheck"])
        if not isinstance(document, dict):
            raise ValueError("its lodcheck metadata is no JSON object")
        if isinstance(version := document.get("version"), int) and version > VERSION:
            raise ValueError(
                f"it has version {version}, and this lodcheck reads up to {VERSION}: upgrade lodcheck"
            )
        header = from_json(_Header, document)
        case = _checked_case(operators, header, gathered("input", tensors), gathered("grad", tensors))
        if strays := tensors.keys() - _tensors_of(case).keys():
            raise ValueError(f"the tensor {min(strays)!r} is no input, LoD level or upstream gradient")
    except NotDefined as error:
        raise FileError(f"{path}: {error}") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise FileError(f"{path} is not a valid case: {error}") from None
    return SavedCase(case, header.check, header.recipe)


def decode_tensors(content: bytes, path: PathLike) -> tuple[dict[str, Array], dict[str, str]]:
    """The tensors and the metadata of any safetensors file."""
    tensors = {}
    try:
        for name, entry in safetensors.deserialize(content):
            if entry["dtype"] not in DTYPE_CODES:
                raise ValueError(f"{name} has the dtype {entry['dtype']}, which no operator uses")
            dtype = DTYPE_CODES[entry["dtype"]]
            tensors[name] = np.frombuffer(entry["data"], DTYPES.get(dtype, dtype)).reshape(entry["shape"])
    except safetensors.SafetensorError as error:
        raise FileError(f"{path} is not a safetensors file, or is cut short: {error}") from None
    except ValueError as error:
        raise FileError(f"{path}: {error}") from None
    return tensors, header_of(content)[0].get("__metadata__") or {}


def header_of(content: bytes) -> tuple[dict[str, Any], int]:
    """A valid safetensors file's header, and the offset at which its data starts."""
    start = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:start]), start


def _tensors_of(case: Case) -> dict[str, Array]:
    return flattened("input", case.inputs) | flattened("grad", case.grads)


def flattened(prefix: str, tensors: Tensors) -> dict[str, Array]:
    flat = {}
    for name, value in tensors.items():
        flat[f"{prefix}.{name}"] = np.asarray(rows_of(value), order="C")
        for depth, level in enumerate(value.lod if isinstance(value, LoDTensor) else ()):
            flat[f"{prefix}.{name}.lod.{depth}"] = level
    return flat


def gathered(prefix: str, flat: dict[str, Array]) -> Tensors:
    tensors: Tensors = {}
    for key, rows in flat.items():
        if key.startswith(f"{prefix}.") and ".lod." not in key:
            levels: list[Array] = []
            while f"{key}.lod.{len(levels)}" in flat:
                levels.append(flat[f"{key}.lod.{len(levels)}"])
            try:
                tensors[key.removeprefix(f"{prefix}.")] = LoDTensor(rows, levels) if levels else rows
            except (ValueError, TypeError) as error:
                raise ValueError(f"{key}: {error}") from None
    return tensors


def _checked_case(operators: Registry, header: _Header, inputs: Tensors, grads: Tensors) -> Case:
    if header.dtype not in DTYPES:
        raise ValueError(f"it names the unknown dtype {header.dtype!r}; {did_you_mean(header.dtype, DTYPES)}")
    operator = operators.named(header.op)
    for what, given, names in (
        ("input", inputs, [tensor.name for tensor in operator.inputs]),
        ("output", grads, [tensor.name for tensor in operator.outputs]),
        ("attribute", header.attributes, list(operator.attributes)),
    ):
        for name in given.keys() - names:
            hint = did_you_mean(name, names) if names else "it has none"
            raise ValueError(f"{header.op} has no {what} {name!r}; {hint}")
    for tensor in operator.inputs:
        if not tensor.axis and tensor.name not in inputs:
            raise ValueError(f"it lacks the tensor input.{tensor.name}")
    ordered = {tensor.name: inputs[tensor.name] for tensor in operator.inputs if tensor.name in inputs}
    grads = {tensor.name: rows_of(grads[tensor.name]) for tensor in operator.outputs if tensor.name in grads}
    for name, rows in (*float_arrays(inputs).items(), *grads.items()):
        if rows.dtype != DTYPES[header.dtype]:
            raise ValueError(f"{name} has dtype {rows.dtype}; expected {header.dtype}")
    attributes = {name: as_argument(value) for name, value in header.attributes.items()}
    return Case(operator.name, header.dtype, ordered, attributes, grads, header.choices)


def check_arguments(operator: Operator, case: Case) -> None:
    """Raises the reference's own error if a case is no valid call: a backend must not be blamed for that."""
    with np.errstate(all="ignore"):
        (operator.run_backward if case.grads else operator.run_forward)(case.map_floats(widened))
