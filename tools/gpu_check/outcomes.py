"""What came of a stage, read from its log and its result file. One that was stopped has them too."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lodcheck.conformance.execution.child import cause_of_death
from lodcheck.reports import load_run
from lodcheck.reports.benchmark import read_benchmark
from lodcheck.reports.compare.columns import grouped
from lodcheck.reports.model.benchmark import FAILING
from lodcheck.reports.model.causes import causes
from lodcheck.reports.model.verdicts import case_counts, counted
from tools.gpu_check.stages import Ending, Stage
from tools.gpu_check.targets import score

PASSED, IN_PART, JUDGED = "passed", "passed in part", "judged"
FAILED, STOPPED, MISSED, NOT_RUN = "FAILED", "STOPPED", "MISSED", "NOT RUN"
_TEST_NAME = re.compile(r"\S+\.py::(\w+(?:\[\S.*?\](?= |$))?)")
_TEST_RESULT = re.compile(r"\b(PASSED|FAILED|ERROR|SKIPPED) +(?:\(|\[ *\d+%\])")  # a reason, or the progress
# A report of compute-sanitizer's, which may follow a test's name; or a line of pytest's closing list.
_COMPLAINT = re.compile(r"(?<!=)={9} (?!COMPUTE-SANITIZER)(\S.*[^=])$|^((?:FAILED|ERROR|SKIPPED) \S.*)")
_LAST_LINES = 3


@dataclass(frozen=True)
class Outcome:
    stage: Stage
    verdict: str
    facts: str = ""
    details: Sequence[str] = ()  # on what went wrong, the most telling first
    figures: Sequence[str] = ()
    seconds: float = 0

    @property
    def is_good(self) -> bool:
        return self.verdict in (PASSED, IN_PART, JUDGED)


def not_run(stage: Stage, reason: str) -> Outcome:
    return Outcome(stage, NOT_RUN, reason)


def outcome_of(ending: Ending) -> Outcome:
    stage = ending.stage
    if ending.code is None:
        return not_run(stage, f"{stage.command[0]} is not on the PATH")
    log = [line for line in stage.log.read_text(errors="replace").splitlines() if line.strip()]
    if stage.part in ("tests", "sanitizer"):
        outcome = _of_tests(stage, log)
    elif stage.results.exists():
        outcome = _of_run(stage) if stage.part == "conformance" else _of_benchmark(stage)
    else:
        outcome = Outcome(stage, PASSED, "".join(log[-1:]))

    found_faults = outcome.verdict == JUDGED and ending.code == 1
    if ending.stopped:
        outcome = replace(outcome, verdict=FAILED if outcome.verdict == FAILED else STOPPED)
    elif ending.code and not found_faults:
        facts = f"{cause_of_death(ending.code)}: {outcome.facts}"
        outcome = replace(outcome, verdict=FAILED, facts=facts)
    if outcome.verdict in (FAILED, STOPPED) and not (outcome.details or stage.results.exists()):
        last = [line for line in log[-_LAST_LINES:] if line not in outcome.facts]
        outcome = replace(outcome, details=last[::-1])
    return replace(outcome, seconds=ending.seconds)


def _of_tests(stage: Stage, log: Sequence[str]) -> Outcome:
    """A test skips where it finds no GPU, and pytest exits 0 all the same."""
    counts = Counter(match[1].lower() for line in log if (match := _TEST_RESULT.search(line)))
    facts = ", ".join(f"{count} {result}" for result, count in counts.items()) or "no test ended"
    complaints = [
        match[1] or match[2]
        for line in log
        if (match := _COMPLAINT.search(line)) and not _TEST_RESULT.search(line)
    ]
    begun = [match[1] for line in log if (match := _TEST_NAME.match(line))]
    complaints += [f"It ended during {name}" for name in begun[counts.total() :]]
    verdict = FAILED if counts.keys() - {"passed"} else PASSED if counts else NOT_RUN
    return Outcome(stage, verdict, facts, list(dict.fromkeys(complaints)))


def _of_run(stage: Stage) -> Outcome:
    results = load_run(stage.results).results
    new = [cause for cause in causes(results) if cause.finding.known is None]
    details = [
        f"{cause.result.op}, {cause.result.dtype}, {cause.finding.phase}: {cause.finding.message}"
        for cause in new
    ]
    cut = sum(result.cut_short for result in results)
    facts = [case_counts(results)]
    facts += [counted(len(new), "new finding")] * bool(new or stage.advisory)
    facts += [f"{counted(cut, 'check')} cut short"] * bool(cut)
    verdict = FAILED if new else IN_PART if cut or any(result.declined for result in results) else PASSED
    if stage.advisory and any(result.status == "pass" for result in results):
        verdict = JUDGED
    return Outcome(stage, verdict, "; ".join(facts), details)


def _of_benchmark(stage: Stage) -> Outcome:
    benchmark = read_benchmark(stage.results)
    timings = [(each.title, timing) for each in benchmark.comparisons for timing in each.timings]
    counts = Counter(timing.status for _, timing in timings)
    details = [f"{t.label}, {title}: {t.status}: {t.detail}" for title, t in timings if t.status in FAILING]
    verdict = FAILED if details else PASSED
    if stage.target is None:
        facts = ", ".join(f"{count} {status}" for status, count in counts.items())
        in_part = verdict == PASSED and counts.keys() != {"correct"}
        return Outcome(stage, IN_PART if in_part else verdict, facts, details)
    figures = []
    for workload, own in grouped(benchmark.comparisons, lambda each: each.workload).items():
        words = []
        for text, met in (score(comparison, benchmark.baseline, stage.target) for comparison in own):
            words.append(text if met or stage.advisory else f"{text} {MISSED}")
            if verdict == PASSED and not (met or stage.advisory):
                verdict = MISSED
        figures.append(f"{workload}: {'; '.join(words)}")
    beside = benchmark.baseline.rpartition(":")[2]
    facts = (
        f"{counted(len(benchmark.comparisons), 'workload')}, beside {beside}" + ", no target" * stage.advisory
    )
    return Outcome(stage, verdict, facts, details, figures)
