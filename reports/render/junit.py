"""A report as JUnit XML: a suite for each backend, and a test for each check.

Only a pass is a passed test. What was not judged, is known to fail or is too mild to fail the run, is skipped
with its reason.
"""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from lodcheck.reports.compare.baseline import Changes
from lodcheck.reports.compare.columns import Column, title
from lodcheck.reports.compare.report import Report
from lodcheck.reports.model import benchmark
from lodcheck.reports.model.run import FAILING, Result, Severity, gravity
from lodcheck.reports.model.verdicts import (
    case_counts,
    fails_only_by_gaps,
    label_of,
    run_notes,
    surely_stale,
)
from lodcheck.reports.render.terminal import one_line, printable, render_finding

_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def render_junit(report: Report) -> str:
    root = Element("testsuites", name="lodcheck")
    root.extend([_backend_suite(column) for column in report.columns])
    root.extend([_benchmark_suite(each) for each in report.benchmarks])
    if report.changes:
        root.append(_baseline_suite(report.changes))
    if len(suite := _run_suite(report)):
        root.append(suite)
    for parent in (root, *root):
        parent.set("tests", str(len(parent.findall(".//testcase"))))
        for attribute, tag in _COUNTED.items():
            parent.set(attribute, str(len(parent.findall(f".//{tag}"))))
    del root.attrib["skipped"]  # the junit-10 schema has it only on a single suite
    indent(root)
    return printable(f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n')


def _backend_suite(column: Column) -> Element:
    seconds = sum(result.seconds for result in column.results)
    suite = Element("testsuite", name=one_line(column.label), time=f"{seconds:.3f}")
    run, properties = column.sources[0].run, SubElement(suite, "properties")
    facts = {"seed": str(run.seed), "profile": run.profile} if run.created else {}
    facts |= run.versions | column.backend.info
    facts |= {f"precision.{dtype}": low for dtype, low in column.backend.precision.items()}
    facts |= {f"convention.{name}": value for name, value in column.backend.conventions.items()}
    facts |= {f"supports.{op}": column.limits(op) for op in column.limited}
    facts |= {f"largest.{op}": words for op, words in column.largest.items()}
    facts |= {f"unknown.{member}": advice for member, advice in column.backend.unknown.items()}
    for name, value in facts.items():
        SubElement(properties, "property", name=one_line(name), value=one_line(value))
    # A cause is told in full where it is clearest. Its other tests point there.
    told = {}
    for cause in column.causes:
        told[id(cause.finding)] = f"{title(cause)}\n{render_finding(cause.finding, cause)}"
        for _, finding in cause.repeats:
            told[id(finding)] = f"{title(cause)}: see {_name(cause.result)}\n  {finding.message}"
    for result in column.results:
        test = _test(suite, f"{column.label}.{result.op}", _name(result))
        test.set("time", f"{result.seconds:.3f}")
        findings = "\n\n".join(told[id(finding)] for finding in result.findings)
        _add_outcome(test, result, findings, column.fail_on)
    return suite


def _add_outcome(test: Element, result: Result, findings: str, fail_on: Severity) -> None:
    label = label_of([result])
    left_out = [f"{reason} ({count})" for reason, count in result.reasons.items()]
    left_out += [f"not returned: {', '.join(result.unsupported)}"] if result.unsupported else []
    if label in FAILING:
        new = sorted((f for f in result.findings if f.known is None), key=lambda f: gravity(f.severity))
        message = ": ".join(filter(None, [new[0].severity, new[0].message])) if new else label
        tag = "skipped" if not result.fails_at(fail_on) else "failure" if label == "fail" else "error"
        _outcome(test, tag, label, message, findings)
    elif label == "known":
        reasons = dict.fromkeys(finding.known or "" for finding in result.findings)
        _outcome(test, "skipped", label, "; ".join(reasons), findings)
    elif result.status != "pass" or (result.forward_only and result.check == "numeric_gradient"):
        _outcome(test, "skipped", label, "; ".join(left_out))
    elif label != "pass":
        SubElement(test, "system-out").text = printable(
            "\n".join([f"{label}: {case_counts([result])}", *left_out])
        )


def _benchmark_suite(timed: benchmark.Benchmark) -> Element:
    suite = Element("testsuite", name="benchmark")
    for comparison in timed.comparisons:
        for timing in comparison.timings:
            test = _test(suite, f"benchmark.{timing.label}", comparison.title)
            test.set("time", f"{timing.median or 0:.6f}")
            if timing.status != "correct":
                tag = "failure" if timing.status in benchmark.FAILING else "skipped"
                _outcome(test, tag, timing.status, timing.detail)
    return suite


def _baseline_suite(changes: Changes) -> Element:
    suite = Element("testsuite", name="baseline")
    for change in changes.changes:
        test = _test(suite, f"baseline.{change.place}", f"{change.kind}: {change.detail}")
        if change.is_regression:
            _outcome(test, "failure" if change.fails else "skipped", change.kind, change.detail)
    return suite


def _run_suite(report: Report) -> Element:
    """What makes the exit status other than 0 must not leave a CI page all green."""
    suite = Element("testsuite", name="run")
    for source in report.sources:
        run = source.run
        if not run.complete:
            _outcome(
                _test(suite, "run", f"{source.name} is complete"),
                "error",
                "incomplete",
                " ".join(source.notes),
            )
        elif run.exit_status == 3:
            missed = " ".join(note for note in run_notes(run) if note.startswith("NOT CHECKED"))
            _outcome(
                _test(suite, "run", f"{source.name} checked every backend"),
                "error",
                "nothing checked",
                missed,
            )
        elif fails_only_by_gaps(run):
            message = "something selected was declined or never judged"
            _outcome(_test(suite, "run", f"{source.name} has no gaps"), "failure", "strict", message)
        for use in surely_stale(run):
            _outcome(_test(suite, "run", f"known failure {use.entry}"), "skipped", "stale", use.reason)
    return suite


def _name(result: Result) -> str:
    return f"{result.op}-{result.dtype}-{result.check}"


def _test(suite: Element, group: str, name: str) -> Element:
    return SubElement(suite, "testcase", classname=one_line(group), name=one_line(name))


def _outcome(test: Element, tag: str, kind: str, message: str, text: str = "") -> None:
    summary = f"{kind}: {message}" if message not in ("", kind) else kind
    SubElement(test, tag, type=kind, message=one_line(summary)).text = printable(text)
