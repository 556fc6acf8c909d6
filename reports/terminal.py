"""A run as plain text: each cause of failure, then a table of operators by check."""

import re
import textwrap
from collections import Counter
from itertools import groupby

from tabulate import tabulate

from lodcheck.reports.causes import Cause, causes
from lodcheck.reports.model import FAILING, Finding, Result, Run

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with its control characters spelled out, but for newline and tab."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def status_label(result: Result) -> str:
    """A result's status in words. A pass that left something out says so."""
    if result.status in FAILING:
        return result.status.upper()
    if result.status == "pass" and result.forward_only:
        return "forward only"
    return "pass in part" if result.status == "pass" and result.unsupported else result.status


def render_run(run: Run) -> str:
    sections = []
    for name in dict.fromkeys(result.backend for result in run.results):
        results = [result for result in run.results if result.backend == name]
        found = causes(results)
        sections.append("\n".join([f"== {name} ==", *_about(run, name)]))
        sections += [_cause(number, cause) for number, cause in enumerate(found, 1)]
        sections += [_table(results), _gaps(results), _totals(name, results, found)]
    sections += [
        f"Stale: known failure {use.entry} ({use.reason}) passed all {use.cases} of its cases. Remove it."
        for use in run.stale
    ]
    if not run.complete:
        sections.append("INCOMPLETE: these are only some of the run's results.")
    elif run.exit_status == 1 and not any(result.status in FAILING for result in run.results):
        sections.append("Strict run: something selected was declined or never judged.")
    return printable("\n\n".join(section for section in sections if section))


def render_finding(finding: Finding) -> str:
    """The lines under a finding's title."""
    fields = [("Known", finding.known), ("What", finding.message), ("When", finding.explanation)]
    fields += [("Hint", hint) for hint in finding.hints]
    fields += [("Case", finding.case), ("Log", finding.log), ("Replay", finding.replay)]
    fields += [("Python", finding.reproducer)]
    return printable("\n".join(_field(label, text) for label, text in fields if text))


def _field(label: str, text: str) -> str:
    if label in ("What", "When", "Hint", "Case", "Known"):
        text = "\n".join(textwrap.fill(line, 100, break_long_words=False) for line in text.splitlines())
    if label == "Python":  # flush left, so that it can be pasted
        return f"  Python:\n{text}"
    return f"  {label + ':':<8}{textwrap.indent(text, ' ' * 10).lstrip()}"


def _cause(number: int, cause: Cause) -> str:
    finding = cause.finding
    places = "; ".join(f"{check} in {', '.join(dtypes)}" for check, dtypes in cause.seen_in.items())
    if finding.known is not None:
        return f"[{number}] known: {cause.result.op}: {finding.known}\n{_field('Seen', places)}"
    title = f"[{number}] {finding.kind.upper()}: {cause.result.op} {finding.phase}, {finding.symptom}"
    return f"{title}\n{_field('Seen', places)}\n{render_finding(finding)}"


def _about(run: Run, name: str) -> list[str]:
    lines = []
    for backend in run.backends:
        if backend.name == name:
            lines += [", ".join(f"{key}: {value}" for key, value in backend.info.items())]
            lines += [
                f"Judged at its declared {low} precision in {of}." for of, low in backend.precision.items()
            ]
    return [line for line in lines if line]


def _table(results: list[Result]) -> str:
    tried = {result.op for result in results if result.status != "unsupported" or result.declined}
    checks = list(dict.fromkeys(result.check for result in results))
    rows = []
    for op, of_op in groupby(results, key=lambda result: result.op):
        if op not in tried:
            continue
        # Dtypes with the same verdicts share a row.
        by_verdicts: dict[tuple[str, ...], dict[str, list[Result]]] = {}
        for dtype, group in groupby(of_op, key=lambda result: result.dtype):
            members = list(group)
            labels = {result.check: status_label(result) for result in members}
            by_verdicts.setdefault(tuple(labels.get(check, "n/a") for check in checks), {})[dtype] = members
        for verdicts, by_dtype in by_verdicts.items():
            cases = sum(result.cases for members in by_dtype.values() for result in members)
            rows.append([op, " ".join(by_dtype), *verdicts, cases])
    return tabulate(rows, ["operator", "dtype", *checks, "cases"], disable_numparse=True) if rows else ""


def _gaps(results: list[Result]) -> str:
    by_op: dict[str, list[Result]] = {}
    for result in results:
        by_op.setdefault(result.op, []).append(result)
    absent = [
        op for op, group in by_op.items() if all(r.status == "unsupported" and not r.declined for r in group)
    ]
    lines = [f"Unsupported: {', '.join(absent)}"] if absent else []
    for op, group in by_op.items():
        if tensors := sorted({name for result in group for name in result.unsupported}):
            lines.append(f"Unsupported in {op}: {', '.join(tensors)}")
        reasons = sum((Counter(r.reasons) for r in group if r.declined or r.inconclusive), Counter[str]())
        if reasons:
            common = "; ".join(f"{reason} ({count})" for reason, count in reasons.most_common(3))
            lines.append(f"Not judged in {op}: {common}{'; ...' if len(reasons) > 3 else ''}")
    return "\n".join(textwrap.fill(line, 110, subsequent_indent="  ") for line in lines)


def _totals(name: str, results: list[Result], found: list[Cause]) -> str:
    judged = sum(result.cases for result in results)
    new = sum(cause.finding.known is None for cause in found)
    if any(result.status in FAILING for result in results):
        verdict = f"does not conform: {new} finding{'s' * (new != 1)}"
    elif not judged:
        verdict = "was not checked"
    elif found:
        verdict = f"has no new failure, and {len(found)} known"
    else:
        verdict = "conforms in what was judged"
    counts = [f"{judged:,} cases judged"] + [
        f"{total:,} {what}"
        for what in ("declined", "inconclusive", "skipped")
        if (total := sum(getattr(result, what) for result in results)) or what != "skipped"
    ]
    return f"{name} {verdict} ({', '.join(counts)})."
