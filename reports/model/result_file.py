"""The result file: a `Run` as strict JSON with a schema version."""

import math
import re
from dataclasses import astuple
from typing import Any

from lodcheck.reports.model.encoding import RecordError
from lodcheck.reports.model.files import FileError, PathLike, read_json
from lodcheck.reports.model.run import FAILING, KNOWN_MISTAKE, SHARE_EDGES, Result, Run
from lodcheck.reports.model.versioned import parse_record, write_record

SCHEMA = 2
SIZE_LIMIT = 64 * 2**20


def save_run(run: Run, path: PathLike) -> None:
    """Write a result file, atomically."""
    write_record(path, {"schema": SCHEMA}, run)


def load_run(path: PathLike) -> Run:
    """Read a result file of at most 64 MiB. Raises `FileError` with the cause."""
    return parse_run(read_json(path, SIZE_LIMIT), path)


def parse_run(document: Any, path: PathLike) -> Run:
    if not isinstance(document, dict) or type(document.get("schema")) is not int or document["schema"] < 1:
        raise FileError(f"{path} is not a lodcheck result file: it has no schema number")
    run = parse_record(Run, document, path, SCHEMA, "lodcheck result file", _check_run)
    for result in run.results:
        for finding in result.findings:
            finding.mistake = finding.mistake or mistake_in(finding.hints)
    return run


def mistake_in(hints: list[str]) -> str | None:
    """Files without the key `mistake` name a known mistake only in a hint."""
    named = (hint.removeprefix(KNOWN_MISTAKE) for hint in hints if hint.startswith(KNOWN_MISTAKE))
    return next(named, "").removesuffix(".") or None


def _check_run(run: Run) -> None:
    """What the annotations cannot say, and reports rely on."""
    if run.shard is not None:
        match = re.fullmatch(r"([1-9][0-9]{0,5})/([1-9][0-9]{0,5})", run.shard)
        if not match or int(match[1]) > int(match[2]):
            raise RecordError(f"shard is {run.shard!r:.60}; expected I/N with I from 1 to N")
    tasks = set()
    for number, result in enumerate(run.results):
        task = (result.backend, result.op, result.dtype, result.check)
        if problem := "repeats an earlier result" if task in tasks else _problem(result):
            raise RecordError(f"results[{number}] {problem}")
        tasks.add(task)


def _problem(result: Result) -> str | None:
    counts = [result.cases, result.declined, result.inconclusive, result.skipped, *result.reasons.values()]
    if accuracy := result.accuracy:
        counts += accuracy.histogram
        if len(accuracy.histogram) != len(SHARE_EDGES) + 1:
            return f"has a histogram of {len(accuracy.histogram)} bins; expected {len(SHARE_EDGES) + 1}"
        if not all(re.fullmatch("[0-9]{1,15}", length) for length in accuracy.by_length):
            return "has a key of by_length that is not a length"
        if not all(0 <= share < math.inf for share in (accuracy.worst, *accuracy.by_length.values())):
            return "has a share of the allowance that is negative or not finite"
    for finding in result.findings:
        counts += [abs(n or 0) for c in finding.conditions for n in (c.multiple_of, c.not_multiple_of)]
        counts += astuple(finding.counts) if finding.counts else ()
        if error_map := finding.error_map:
            counts += [error_map.first_row, error_map.first_unit, *(error_map.lengths or [])]
            if len({len(row) for row in error_map.shares}) > 1:
                return "has an error map whose rows differ in length"
            if error_map.lengths is not None and sum(error_map.lengths) != len(error_map.shares):
                return "has an error map whose lengths do not add up to its rows"
    if result.findings and result.status not in (*FAILING, "known"):
        return f"has findings, yet its status is {result.status}"
    return None if min(counts) >= 0 and max(counts) < 2**53 else "has a count that is negative or too large"
