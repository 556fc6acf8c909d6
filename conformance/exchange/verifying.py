"""Judges the results that a program wrote beside an export's cases."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.errors import UsageError
from lodcheck.conformance.exchange.explaining import Judged, findings
from lodcheck.conformance.exchange.manifest import FILE_NAME, Entry, load_manifest
from lodcheck.conformance.exchange.recording import Recording
from lodcheck.conformance.execution.verdict import Failure
from lodcheck.conformance.explain.trials import Trial
from lodcheck.conformance.known.entries import KnownFailure
from lodcheck.conformance.operators.case import elements_of
from lodcheck.conformance.operators.registry import Registry
from lodcheck.conformance.running.runner import new_run
from lodcheck.conformance.running.tally import Tally
from lodcheck.conformance.search.planning import Cell
from lodcheck.reports.model.files import FileError
from lodcheck.reports.model.run import WITHOUT_RESULT, Axis, BackendInfo, Run, Selection


def verify(
    folder: Path,
    operators: Registry,
    name: str,
    known: Sequence[KnownFailure],
    strict: bool,
    precision: dict[str, str],
    conventions: dict[str, str] | None = None,
) -> Run:
    """A fault in a result is a finding. One in the manifest or in a case raises `FileError`.

    On Ctrl-C it returns the results so far, with `complete` False.
    """
    manifest, started = load_manifest(folder), time.monotonic()
    try:
        for entry in manifest.entries:
            entry.op = operators.named(entry.op).name
    except UsageError as error:
        raise FileError(f"{folder / FILE_NAME}: {error}") from None
    recording = Recording(name, operators, folder, manifest, precision, conventions or {})
    ops, dtypes, checks = (
        list(dict.fromkeys(getattr(entry, axis) for entry in manifest.entries)) for axis in get_args(Axis)
    )
    outcome = new_run(Selection(ops, dtypes, checks, manifest.named), manifest.seed, manifest.profile, strict)
    info = {"export": manifest.export} | ({"limits": " ".join(manifest.limits)} if manifest.limits else {})
    forms = {op: form for op in ops if (form := recording.support(op).form.name) != "lod"}
    declared = recording.description.conventions
    outcome.backends.append(
        BackendInfo(name, info, dtypes, precision=precision, conventions=declared, batches=forms)
    )
    for op in ops:
        tallies: dict[Cell, Tally] = {}
        judged: list[Judged] = []
        try:
            for entry in (entry for entry in manifest.entries if entry.op == op):
                if entry.cell not in tallies:
                    tallies[entry.cell] = Tally(name, operators[op], entry.cell, known)
                judged += filter(None, [_judged(recording, entry, tallies[entry.cell])])
        except KeyboardInterrupt:
            outcome.complete = False
        for entry, finding in findings(recording, folder, judged):
            tallies[entry.cell].result.findings.append(finding)
        reached = {each.entry.cell for each in judged}
        outcome.results += [tally.finish() for cell, tally in tallies.items() if cell in reached]
        if not outcome.complete:
            break
    outcome.seconds = round(time.monotonic() - started, 2)
    return outcome


def _judged(recording: Recording, entry: Entry, tally: Tally) -> Judged | None:
    case = recording.case(entry)
    if (verdict := recording.verdict(entry, case)) is None:
        return None
    recipe = Recipe(case.op, case.dtype, tuple(case.lengths), case.choices)
    trial = Trial(recording.operators[entry.op], recipe, case, verdict, rebuilds=False)
    judged = Judged(entry, trial, len(case.lengths) + elements_of(case))
    if isinstance(trial.verdict, Failure) and trial.verdict.symptom in WITHOUT_RESULT:
        return judged  # nothing was judged, and no entry can excuse that
    tally.add(trial)
    if not isinstance(trial.verdict, Failure):  # only its features are needed again, and memory is short
        trial.features, trial.case = trial.features, replace(case, inputs={}, grads={})
    judged.known = next(iter(tally.known_as(trial)), None)
    return judged
