"""A failing case as words, as a file, as a command and as Python; and the cases beside it that pass."""

import hashlib
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lodcheck.backends.batches import BatchForm
from lodcheck.backends.storage import PAGE_SIZE
from lodcheck.backends.storing import StoredArrangement
from lodcheck.conformance.cases.features import FeatureType, feature_types, length_features
from lodcheck.conformance.cases.files import encode_case
from lodcheck.conformance.cases.recipe import Record
from lodcheck.conformance.execution.verdict import Passed
from lodcheck.conformance.explain.evidence import breaking_only
from lodcheck.conformance.explain.trials import Trial
from lodcheck.conformance.operators.case import Case
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reference.lod_tensor import LoDTensor, rows_of
from lodcheck.reference.signature import Scope
from lodcheck.reports.model.conditions import WIDTH, Condition, subject
from lodcheck.reports.model.files import write_atomically

_MOST_LENGTHS, _MOST_VALUES = 40, 8


def case_in_words(operator: Operator, case: Case) -> str:
    lengths, parts = case.lengths, [case.dtype]
    sizes = [f"{subject(size)} = {value}" for size, value in operator.sizes_in(case.arguments).items()]
    if not operator.has_rows:
        parts += sizes
    elif not operator.ragged:
        parts.append(f"shape {rows_of(case.first).shape}")
    elif len(lengths) <= _MOST_LENGTHS:
        parts += [f"lengths {lengths}", *sizes]
    else:
        parts += [f"{len(lengths):,} sequences, {sum(lengths):,} rows", *sizes]
    for lod in operator.other_lods if len(lengths) <= _MOST_LENGTHS else ():
        parts.insert(2, f"lengths of {lod} {case.inputs[operator.leader(lod).name].lengths.tolist()}")
    if isinstance(case.first, LoDTensor) and len(case.first.lod) > 1:
        parts.append(f"{len(case.first.lod)} LoD levels")
    parts += [
        f"with {tensor.name}" for tensor in operator.inputs if tensor.axis and tensor.name in case.inputs
    ]
    parts += [
        f"{name}={value!r}"
        for name, value in case.attributes.items()
        if value != operator.defaults.get(name, ...)
    ]
    first = operator.inputs[0]
    if not first.integer and 0 < (rows := rows_of(case.first)).size <= _MOST_VALUES:
        parts.append(f"{first.name} = [{', '.join(f'{float(value):.4g}' for value in rows.reshape(-1))}]")
    elif case.choices.get("values", "normal") != "normal":
        parts.append(f"{case.choices['values']} values")
    for tensor in operator.inputs:
        is_shown = tensor.integer and tensor.name in case.inputs
        if is_shown and 0 < (rows := rows_of(case.inputs[tensor.name])).size <= _MOST_LENGTHS:
            parts.append(f"{tensor.name} = {rows.reshape(-1).tolist()}")
    parts += _indices_in_words(operator, case)
    if case.grads and len(operator.outputs) > 1:
        parts.append(f"upstream gradient on {' and '.join(case.grads)}")
    return ", ".join(parts)


def passes_in_words(conditions: Sequence[Condition], smallest: Trial, passing: Sequence[Trial]) -> list[str]:
    """For each condition, the nearest cases that break it alone and pass."""
    passing, phrases = [trial for trial in passing if isinstance(trial.verdict, Passed)], []
    for condition in sorted(conditions, key=lambda condition: condition.feature == "dtype"):
        near = breaking_only(condition, conditions, passing)
        if near := [trial for trial in near if condition.feature in trial.features]:
            phrases.append(_passing_side(condition, smallest, near))
    return list(dict.fromkeys(phrases))


def _passing_side(condition: Condition, smallest: Trial, passing: list[Trial]) -> str:
    name = condition.feature
    kind, own = feature_types(smallest.operator)[name], smallest.features.get(name)
    if kind is FeatureType.BAND:
        return "when none is"
    seen: list[Any] = list(dict.fromkeys(trial.features[name] for trial in passing))
    if name == "dtype":
        return f"in {', '.join(seen)}"
    if name in length_features([]) and smallest.operator.ragged and smallest.recipe.rows <= _MOST_VALUES:
        batches = sorted(
            {trial.recipe.lengths for trial in passing}, key=lambda each: (len(each) + sum(each), each)
        )
        return f"with lengths {', '.join(str(list(lengths)) for lengths in batches[:2])}"
    if kind in (FeatureType.SIZE, FeatureType.COUNT, FeatureType.MAGNITUDE):
        edge: Any = next(each for each in (condition.min, condition.max, own) if each is not None)
        nearest = sorted(seen, key=lambda value: abs(value - edge))[
            : 1 if kind is FeatureType.MAGNITUDE else 2
        ]
        shown = ", ".join(
            f"{value:.6g}" if isinstance(value, float) else str(value) for value in sorted(nearest)
        )
        return (
            f"at {subject(name)} = {shown}"
            if kind is FeatureType.SIZE
            else f"when {subject(name)} is {shown}"
        )
    return f"when {replace(condition, one_of=tuple(seen))}"


def _indices_in_words(operator: Operator, case: Case) -> list[str]:
    page_size = case.choices.get(PAGE_SIZE, 0) if operator.storage.pages else 1
    if not operator.storage.is_indexed or not isinstance(page_size, int) or not page_size:
        return []
    form = BatchForm("flat", storage=operator.storage)
    stored = StoredArrangement(operator, form, case.arguments, case.padding, np.dtype, page_size)
    indices = stored.indices() if len(case.lengths) <= _MOST_VALUES else {}
    shown = [f"{name} {own.tolist()}" for name, own in indices.items() if own.size <= _MOST_LENGTHS]
    return [*[f"{PAGE_SIZE} = {page_size}"] * bool(operator.storage.pages), *shown]


def shapes_in_words(operator: Operator, case: Case) -> dict[str, str]:
    """The shapes of a case's inputs, such as "[rows, 4*D]". They show what the names of the sizes stand for."""
    shapes = {}
    for tensor in operator.inputs:
        first = [tensor.scope.value] if tensor.scope in (Scope.ROWS, Scope.SEQUENCES) else []
        axes = ["..." if axis in (None, ...) else str(axis) for axis in tensor.dims]
        if tensor.name in case.inputs:
            shapes[tensor.name] = re.sub(rf"\b{WIDTH}\b", subject(WIDTH), f"[{', '.join(first + axes)}]")
    return shapes


def saved_case_path(case: Case, check: str, recipe: Record | None, folder: Path) -> Path:
    """Saves the case under a name made from its content, so that no run replaces another's."""
    content = encode_case(case, check, recipe)
    path = folder / f"{case.op}-{case.dtype}-{check}-{hashlib.sha256(content).hexdigest()[:8]}.safetensors"
    write_atomically(path, content)
    return path


def replay_command(operator: Operator, path: Path, backend: str) -> str:
    define = ["--define", operator.source] if operator.source else []
    return shlex.join(["lodcheck", "replay", str(path), backend, *define])


def reproducer(backend: str, check: str, trial: Trial, path: Path | None) -> str:
    operator, recipe = trial.operator, trial.recipe
    define = f", define={operator.source!r}" if operator.source else ""
    unwieldy = len(recipe.lengths) > _MOST_LENGTHS and len(set(recipe.lengths)) > 1
    if (unwieldy or not trial.rebuilds) and path is not None:
        return f"from lodcheck.conformance import replay\nreplay({str(path)!r}, {backend!r}{define})"
    simplest = {axis: values[0] for axis, values in operator.axes.items()} | {"upstream_values": "normal"}
    simplest.pop(PAGE_SIZE, None)  # `make_case` has none by default
    choices = "".join(
        f", {axis}={value!r}" for axis, value in sorted(recipe.choices.items()) if value != simplest.get(axis)
    )
    alike = len(recipe.lengths) > 8 and len(set(recipe.lengths)) == 1
    lengths = f"[{recipe.lengths[0]}] * {len(recipe.lengths)}" if alike else str(list(recipe.lengths))
    grads = ", grads=case.grads" if recipe.choices.get("upstream") else ""
    call = "case" if operator.storage.pages else f"{recipe.op!r}, **case.arguments{grads}"
    return (
        "from lodcheck.conformance import assert_conforms, make_case\n"
        f"case = make_case({recipe.op!r}, {recipe.dtype!r}, {lengths}{choices}, seed={recipe.seed}{define})\n"
        f"assert_conforms({backend!r}, {call}, checks={check!r}{define})"
    )
