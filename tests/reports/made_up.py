"""Small results, made up so that each test states only what it is about."""

import json
from dataclasses import replace
from pathlib import Path

from click.testing import CliRunner

from lodcheck.conformance.cli import lodcheck
from lodcheck.reports import Finding, Result, Run, save_run
from lodcheck.reports.benchmark import read_benchmark
from lodcheck.reports.compare.columns import Source
from lodcheck.reports.compare.report import Report
from lodcheck.reports.model.conditions import Condition
from lodcheck.reports.model.run import Accuracy, BackendInfo, ErrorMap, KnownUse, Mismatch, Worst

SAMPLE = Path(__file__).with_name("result_v1.json")
BENCHMARK = Path(__file__).with_name("benchmark_v1.json")
HOSTILE = (
    "<script>alert(1)</script> | `a` ``` *b* [c](d) \"'&amp; ]]> \x00\x1b[31m\r\u202e\ud800\uffff\n# end"
)
WIDE = Condition("width", multiple_of=8)
EMPTY = Condition("has_empty", (True,))


def finding(*conditions, width=8, has_empty=False, dtype="float32", **fields):
    defaults = {"kind": "fail", "phase": "forward", "symptom": "wrong values", "message": "hidden is wrong"}
    defaults |= {"explained": True, "features": {"dtype": dtype, "width": width, "has_empty": has_empty}}
    return Finding(conditions=list(conditions), **defaults | fields)


def result(*findings, backend="mine", op="lstm", dtype="float32", check="output", status=None, **fields):
    if status is None:
        status = "pass" if not findings else "known" if findings[0].known else findings[0].kind
    fields.setdefault("cases", 0 if status in ("unsupported", "inconclusive") else 100)
    return Result(backend, op, dtype, check, status, findings=list(findings), **fields)


def report_of(*runs):
    return Report([Source(f"run{number}.json", run) for number, run in enumerate(runs)])


def every_verdict():
    """A run with one operator for each label, named after it."""
    labelled = {
        "pass": result(),
        "pass in part": result(unsupported=["cell"]),
        "forward only": result(check="purity", forward_only=True),
        "known": result(finding(WIDE, known="a vector path")),
        "inconclusive": result(status="inconclusive", inconclusive=3, reasons={"chaotic": 3}),
        "not reached": result(status="not reached", cases=0, cut_short=True),
        "unsupported": result(status="unsupported", declined=2, reasons={"only sum so far": 2}),
        "fail": result(finding(EMPTY, has_empty=True)),
        "crash": result(finding(kind="crash", symptom="SIGFPE")),
        "timeout": result(finding(kind="timeout", symptom="no answer")),
    }
    for label, each in labelled.items():
        each.op = label.replace(" ", "_")
    labelled["pass"].known_uses = [KnownUse(2, "fixed long ago", cases=7)]
    backend = BackendInfo("mine", {}, ["float32"], {"pass": {"width": [16, 32]}}, {"float32": "tf32"})
    return Run(list(labelled.values()), [backend])


def hostile_run(text=HOSTILE):
    """`text` in every place that takes text."""
    found = finding(
        Condition(text, (text,)),
        **dict.fromkeys(["symptom", "message", "case", "log", "replay", "reproducer", "case_file"], text),
        severity="major",
        worst=Worst(text, 1.0, 3.0, text),
        fault=text,
        shapes={text: f"[D, {text}]"},
        passes=[text],
        hints=[text],
        mismatch=Mismatch(text, [0, 0], 0, 0, [0], 1.0, 2.0, 1.0, 0.1, 1, 1),
        error_map=ErrorMap(text, [[10.0]], lengths=[1]),
    )
    names = dict.fromkeys(["backend", "op", "dtype"], text)
    gaps = {"declined": 1, "reasons": {text: 1}, "unsupported": [text]}
    results = [
        result(
            found, **names, check=text, coverage={text: {text: 1}}, accuracy=Accuracy([1] * 13, 1, {"4": 1})
        ),
        result(finding(known=text), **names, known_uses=[KnownUse(1, text, 1)]),
        result(**names, check="layout", **gaps),
        result(**names, check="purity", status="unsupported", **gaps),
    ]
    backend = BackendInfo(text, {text: text}, [text], {text: {text: [text]}}, {text: text})
    return Run(results, [backend], profile=text, created=text, versions={text: text}, machine={text: text})


def with_timings(*timings):
    benchmark = read_benchmark(BENCHMARK)
    comparison = replace(benchmark.comparisons[0], rows=1000, timings=list(timings))
    return replace(benchmark, comparisons=[comparison], backends={timing.backend: {} for timing in timings})


def hostile_benchmark(path):
    document = json.loads(BENCHMARK.read_text())
    document |= {"created": HOSTILE, "machine": {HOSTILE: HOSTILE}, "backends": {HOSTILE: {HOSTILE: HOSTILE}}}
    for comparison in document["comparisons"]:
        comparison |= {"workload": HOSTILE, "unit": HOSTILE}
        comparison["timings"][0] |= {"form": HOSTILE, "detail": HOSTILE}
    path.write_text(json.dumps(document))
    return path


def saved(run, path):
    save_run(run, path)
    return path


def command(*arguments):
    return CliRunner().invoke(lodcheck, list(map(str, arguments)), catch_exceptions=False)
