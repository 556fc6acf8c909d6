"""Writes the cases that a search would begin with, and their manifest."""

import secrets
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from lodcheck.backends.batches import FORMS, BatchForm
from lodcheck.backends.codes import CODE_DTYPES
from lodcheck.backends.errors import did_you_mean
from lodcheck.backends.interface import WIDE_DTYPES, wider_only
from lodcheck.backends.limits import word
from lodcheck.backends.storage import PAGE_SIZE, pageable, poolable
from lodcheck.conformance.cases import files as case_file
from lodcheck.conformance.cases.building import build
from lodcheck.conformance.cases.domain import Limits
from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.cases.stored import stored_as
from lodcheck.conformance.checks import CHECKS, EXTREMES
from lodcheck.conformance.checks.padding import with_nan_padding
from lodcheck.conformance.errors import UsageError, chosen, spelt
from lodcheck.conformance.exchange.formats import node_tests
from lodcheck.conformance.exchange.limit_flags import limits_of
from lodcheck.conformance.exchange.manifest import (
    FILE_NAME,
    FORMATS,
    RECORDED_CHECKS,
    Entry,
    Manifest,
    load_manifest,
    read_member,
)
from lodcheck.conformance.exchange.nearby import NearbyPlan, nearby_name
from lodcheck.conformance.execution.arranging import arranged, arrangement_of
from lodcheck.conformance.execution.description import Support, limits_of_form
from lodcheck.conformance.execution.verdict import Stop
from lodcheck.conformance.operators.case import Case, float_arrays
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.operators.registry import Registry
from lodcheck.conformance.running.runner import selected_cells
from lodcheck.conformance.running.selection import Names, selection_of
from lodcheck.conformance.search.planning import Cell, Profile, fixed, planned, profile_named, search_space
from lodcheck.reference.signature import Tensor
from lodcheck.reports.model.files import FileError, write_atomically
from lodcheck.reports.model.run import Selection

_CHECKSUM = "checksum"  # of a file in the program's batch form, so that a later export knows it for its own


@dataclass(frozen=True)
class Program:
    """What the user's program computes of one operator."""

    operator: Operator
    limits: Limits
    outputs: list[str]
    gradients: list[str]  # by input name; none if it is forward only


def export(
    folder: Path,
    registry: Registry,
    *,
    ops: Names = None,
    dtypes: Names = None,
    checks: Names = None,
    profile: str = "standard",
    seed: int = 0,
    limits: Sequence[str] = (),
    outputs: Sequence[str] = (),
    gradients: Sequence[str] = (),
    forward_only: bool = False,
    format: str = FORMATS[0],
    batches: str = "lod",
    slack_rows: bool = False,
    tensor_dtypes: Mapping[str, str] | None = None,
    pages: Sequence[str] = (),
    pools: Mapping[str, str] | None = None,
    padding_slot: int | None = None,
    has_state: bool = False,
    all_nearby: bool = False,
) -> Manifest:
    """Fill a new folder, an empty one, or that of an earlier export. Raises `UsageError` or `FileError`."""
    effort = profile_named(profile)
    format, batches = chosen("format", format, FORMATS)[0], chosen("batch form", batches, FORMS)[0]
    if slack_rows and batches != "flat":
        raise UsageError("--slack-rows needs --batches flat")
    if (padding_slot is not None or has_state) and not pools:
        raise UsageError("--padding-slot and --has-state need --pool STATE=OUTPUT")
    if pages or pools or set((tensor_dtypes or {}).values()) & set(CODE_DTYPES):
        if gradients:
            raise UsageError("pages, pools and 8-bit inputs have no gradients; leave out --gradient")
        forward_only = True
    usual = [name for name, operator in registry.items() if not operator.compose]
    if format == "onnx":
        if batches != "lod" or gradients or outputs or tensor_dtypes or pages or pools:
            raise UsageError("an ONNX model has its own batch form, dtypes and outputs, and no gradients")
        usual, forward_only = list(node_tests().OPERATORS), True
        if lacking := [op for op in registry.selected(ops or registry.defined or usual) if op not in usual]:
            raise UsageError(f"ONNX has no node for {lacking[0]}; {did_you_mean(lacking[0], usual)}")
    if forward_only and gradients:
        raise UsageError("--forward-only and --gradient do not go together")
    cells = selected_cells(
        registry,
        ops or registry.defined or usual,
        dtypes or "float32",
        _recorded_checks(checks, forward_only),
    )
    operators = [registry[name] for name in dict.fromkeys(cell.op for cell in cells)]
    wide = _tensor_dtypes(operators, tensor_dtypes or {})
    selection = selection_of(registry, ops, dtypes, checks)
    paged = _by_operator("ragged input", operators, dict.fromkeys(pages, ""), pageable)
    manifest = Manifest(
        secrets.token_hex(8),
        effort.name,
        seed,
        ["".join(each.split()) for each in limits],
        named=selection.named,
        format=format,
        batches=batches,
        slack_rows=slack_rows,
        tensor_dtypes=wide,
        pages={op: list(own) for op, own in paged.items()},
        pools=_by_operator("state", operators, pools or {}, poolable),
        padding_slot=padding_slot,
        has_state=has_state,
    )
    kept = registry.keeping({op: wider_only(own) for op, own in wide.items()})
    operators = [stored_as(kept[operator.name], manifest.form(operator).storage) for operator in operators]
    programs = _programs(operators, limits, outputs, None if forward_only else gradients)
    try:
        if format == "onnx" and folder.exists() and any(folder.iterdir()):
            # Its results carry no token, so an earlier one would pass for an answer to this export.
            raise FileError(f"{folder} is not empty: an ONNX export needs a new or an empty folder")
        earlier = _earlier_cases(folder)
        folder.mkdir(parents=True, exist_ok=True)
        # An earlier export stays whole until this one is complete.
        with tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as staging:
            for cell in cells:
                manifest.entries += _written(
                    Path(staging), manifest, programs[cell.op], cell, effort, all_nearby
                )
            _require_cases(manifest, operators, selection)
            _replace_export(folder, Path(staging), manifest, earlier)
    except OSError as error:
        raise FileError(f"cannot write to {folder}: {error.strerror}") from None
    return manifest


def _recorded_checks(given: Names, forward_only: bool) -> list[str]:
    possible = [name for name in RECORDED_CHECKS if CHECKS[name].forward or not forward_only]
    names = chosen("check", given or possible, CHECKS)
    for name in names:
        if name not in possible:
            reason = "needs a backward pass" if name in RECORDED_CHECKS else "cannot be judged from files"
            raise UsageError(f"the check {name} {reason}; choose among {', '.join(possible)}")
    return names


def _tensor_dtypes(operators: list[Operator], given: Mapping[str, str]) -> dict[str, dict[str, str]]:
    dtypes = {
        name: spelt("tensor dtype", dtype, (*WIDE_DTYPES, *CODE_DTYPES)) for name, dtype in given.items()
    }
    return _by_operator(
        "float tensor",
        operators,
        dtypes,
        lambda each: [name for name, t in each.tensors.items() if not t.integer],
    )


def _by_operator(
    what: str,
    operators: list[Operator],
    given: Mapping[str, str],
    names_of: Callable[[Operator], Collection[str]],
) -> dict[str, dict[str, str]]:
    """A name applies to the operators that have such a tensor."""
    names = {each.name: names_of(each) for each in operators}
    known = dict.fromkeys(name for own in names.values() for name in own)
    if given and not known:
        raise UsageError(f"no chosen operator has a {what}; --op chooses operators")
    spelling = {spelt(what, name, known): value for name, value in given.items()}
    return {op: own for op in names if (own := {n: spelling[n] for n in names[op] if n in spelling})}


def _programs(
    operators: list[Operator], limits: Sequence[str], outputs: Sequence[str], gradients: Sequence[str] | None
) -> dict[str, Program]:
    """An operator that has none of the named outputs, or none of the named inputs, keeps all of its own."""
    outputs = _names("output", outputs, [operator.outputs for operator in operators])
    inputs = _names("input", gradients or (), [operator.inputs for operator in operators])
    programs = {}
    for operator, own_limits in zip(operators, limits_of(limits, operators), strict=True):
        own_inputs = [tensor.name for tensor in operator.inputs if gradients is not None]
        programs[operator.name] = Program(
            operator,
            own_limits,
            [tensor.name for tensor in operator.outputs if tensor.name in outputs] or operator.returned,
            [name for name in own_inputs if name in inputs] or own_inputs,
        )
    return programs


def _names(what: str, given: Sequence[str], tensors: list[tuple[Tensor, ...]]) -> list[str]:
    known = dict.fromkeys(tensor.name for own in tensors for tensor in own)
    return chosen(what, given, known) if given else []


def _recipes(program: Program, cell: Cell, profile: Profile, seed: int) -> Iterator[Recipe]:
    operator, check = program.operator, CHECKS[cell.check]
    support = Support((cell.dtype,), ("grad",) if program.gradients else (), program.limits, program.limits)
    domain = search_space(operator, support, check)
    if "upstream" in domain.axes:
        own = [name for name in program.outputs if not operator.tensors[name].integer]
        domain = domain.with_axes(upstream=(*own, "all") if len(own) > 1 else tuple(own or [None]))
    if domain.simplest() is None:
        return iter(())
    plan, budget = (domain, check, cell.dtype, profile, seed), profile.budget(operator, check, cell.dtype)
    return chain(islice(planned(*plan), budget), fixed(*plan, exhaustive=False))


def _written(
    folder: Path, manifest: Manifest, program: Program, cell: Cell, profile: Profile, all_nearby: bool
) -> list[Entry]:
    entries: list[Entry] = []
    operator, form, support = program.operator, manifest.form(program.operator), None
    program = replace(program, limits=program.limits | limits_of_form(operator, form))
    if manifest.format == "onnx":
        support = node_tests().support_of(operator, program.limits)
        program = replace(program, limits=support.limits)

    def write(name: str, case: Case, results: list[str]) -> None:
        content = case_file.encode_case(case, cell.check)
        entry = Entry(
            name, cell.op, cell.dtype, cell.check, manifest.token(content), results, manifest.converts
        )
        case = with_nan_padding(operator, case) if CHECKS[cell.check] is EXTREMES else case
        if support:
            node_tests().write(folder, entry, operator, support, case)
        elif entry.converted:
            given = operator.as_given(case)
            given = arranged(operator, form, given) if form.is_arranged else given
            own = case_file.encode_tensors(given)
            page_size = {PAGE_SIZE: case.choices[PAGE_SIZE]} if form.storage.pages else {}
            attributes = replace(given, attributes=case.attributes | page_size)
            entry.lines = [*_case_lines(attributes, own), f"{_CHECKSUM} {manifest.token(own)}", *results]
            (folder / entry.input_file).write_bytes(own)
        else:
            entry.lines = [*_case_lines(case, content), *results]
        (folder / entry.case_file).write_bytes(content)
        entries.append(entry)

    plan, count = NearbyPlan(operator, cell.check, all_nearby), 0
    for recipe in _recipes(program, cell, profile, manifest.seed):
        case = build(program.operator, recipe)
        gradients = [name for name in float_arrays(case.inputs) if name in program.gradients]
        grads = {name: rows for name, rows in case.grads.items() if name in program.outputs and gradients}
        case = replace(case, grads=grads)
        if not (results := list(_result_lines(program, form, case, cell.check, gradients if grads else []))):
            continue
        name = f"{cell.op}-{cell.dtype}-{cell.check}-{count + 1:04}"
        try:
            write(name, case, results)
        except NotImplementedError as error:
            manifest.inexpressible[cell.op, cell.dtype] = str(error)
            continue
        count += 1
        for number, near in enumerate(plan.cases_near(case)):
            write(nearby_name(name, number), near, results)
    return entries


def _case_lines(case: Case, content: bytes) -> Iterator[str]:
    """A case's lines in the manifest.

    They give each tensor's place in the file, so that a reader needs no JSON parser.
    """
    yield from (f"attribute {name} {word(value)}" for name, value in case.attributes.items())
    header, start = case_file.header_of(content)
    for name in case_file.flattened("input", case.inputs) | case_file.flattened("grad", case.grads):
        tensor = header[name]
        yield f"tensor {name} {tensor['dtype']} {start + tensor['data_offsets'][0]} {_shape(tensor['shape'])}"


def _result_lines(
    program: Program, form: BatchForm, case: Case, check: str, gradients: list[str]
) -> Iterator[str]:
    def code(name: str) -> str:
        own = program.operator.dtype_of(name, DTYPES[case.dtype]).name
        return next(code for code, dtype in case_file.DTYPE_CODES.items() if dtype == own)

    try:
        arrangement = arrangement_of(program.operator, form, case)
    except Stop:  # its pages would be too many
        return
    for name in (
        dict.fromkeys([*program.outputs, *form.storage.pools.values()]) if CHECKS[check].forward else ()
    ):
        own = "I64" if program.operator.tensors[name].integer else code(name)
        yield f"result output.{name} {own} {_shape(arrangement.shapes[name])}"
    inputs = arrangement.arguments() if gradients else {}
    for name in gradients:
        yield f"result gradient.{name} {code(name)} {_shape(inputs[name].shape)}"


def _shape(shape: Sequence[int]) -> str:
    return " ".join(map(str, (len(shape), *shape)))


def _require_cases(manifest: Manifest, operators: list[Operator], selection: Selection) -> None:
    for entry in manifest.entries:
        manifest.inexpressible.pop((entry.op, entry.dtype), None)
    for (op, dtype), reason in manifest.inexpressible.items():
        if "op" in selection.named or not manifest.entries:
            raise UsageError(f"{op} cannot be exported in {dtype}: {reason}")
    exported = {entry.op for entry in manifest.entries} | {op for op, _ in manifest.inexpressible}
    if left_out := [operator.name for operator in operators if operator.name not in exported]:
        raise UsageError(f"no case of {', '.join(left_out)} lies within these limits; --op chooses operators")
    for axis, name in selection.asked:
        if all(getattr(entry, axis) != name for entry in manifest.entries):
            raise UsageError(f"--{axis} {name} has no case that goes with the other options")


def _earlier_cases(folder: Path) -> set[str]:
    """The case files that an earlier export wrote here and nobody has changed since. Only these may go."""
    if not folder.exists() or not any(folder.iterdir()):
        return set()
    if not (folder / FILE_NAME).exists():
        raise FileError(f"{folder} holds other files and no earlier export: give a new or an empty folder")
    try:
        earlier, own = load_manifest(folder), set()
    except FileError as error:
        raise FileError(f"{error}. It is left as it is: give a new or an empty folder") from None
    for entry in earlier.entries:
        with suppress(FileError):
            if earlier.token(read_member(folder, entry.case_file, case_file.SIZE_LIMIT)) == entry.token:
                own.add(entry.case_file)
            if entry.converted:
                checksum = earlier.token(read_member(folder, entry.input_file, case_file.SIZE_LIMIT))
                own |= {entry.input_file} if f"{_CHECKSUM} {checksum}" in entry.lines else set()
    return own


def _replace_export(folder: Path, staging: Path, manifest: Manifest, earlier: set[str]) -> None:
    names = sorted(path.name for path in staging.iterdir())
    present = {path.name for path in folder.iterdir()} - earlier
    if in_the_way := [name for name in names if name in present]:
        raise FileError(
            f"{folder / in_the_way[0]} is not as an export wrote it: move it, or give another folder"
        )
    for name in earlier:
        (folder / name).unlink()
    write_atomically(folder / FILE_NAME, manifest.text())
    for name in names:
        (staging / name).rename(folder / name)
