"""Statuses in the words that every report uses. A pass that left something out never reads "pass"."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from lodcheck.reports.model.conditions import listed, split_feature, subject
from lodcheck.reports.model.run import (
    FAILING,
    NOT_REACHED,
    SEVERITIES,
    Axis,
    Finding,
    KnownUse,
    Result,
    Run,
    Severity,
    first_status,
    gravity,
)

# Label -> its symbol and its meaning.
LABELS = {
    "pass": ("✓", "right in every case judged"),
    "pass in part": ("½", "right where judged; some cases, values, outputs or checks were left out"),
    "forward only": ("→", "the forward pass is right; no gradient was judged"),
    "known": ("K", "fails as a known-failures file expects"),
    "inconclusive": ("?", "ran, but no case could be judged"),
    NOT_REACHED: ("…", "the budget ended before its first case"),
    "unsupported": ("\N{EN DASH}", "missing, or every case with a row declined"),
    "fail": ("✕", "a wrong result"),
    "crash": ("!", "an exception or a dead process"),
    "timeout": ("T", "no answer in time"),
}
_MOST_NAMED = 4
PASSES = ("pass", "pass in part", "forward only")
SEVERITY_MEANINGS: dict[Severity, str] = {
    "major": "wrong in the first digits, or a crash, hang or side effect, on ordinary inputs",
    "edge": "needs NaN, an infinity, vast or denormal values, or a batch without rows",
    "precision": "wrong on ordinary inputs, but only in later digits",
}
# What each check asks of a kernel.
CHECK_MEANINGS = {
    "output": "The outputs agree with the reference.",
    "gradient": "The gradients agree with the reference.",
    "numeric_gradient": "The gradients agree with small changes of the backend's own outputs.",
    "purity": "A call changes no input and depends on no earlier call. A sequence run in two parts equals the whole.",
    "layout": "Strided and read-only arrays give the same results as plain ones.",
    "extremes": "It stays right beside huge and tiny values, masks, infinities and NaN.",
    "scale": "It stays right on wide rows, long sequences and large batches.",
    "huge": "It stays right in a batch of more than 2³¹ values.",
}


def label_of(results: Sequence[Result]) -> str:
    """The one of `LABELS` that stands for these results."""
    status = first_status([result.status for result in results])
    if status != "pass":
        return status
    if any(r.forward_only or (r.check == "gradient" and r.status == "unsupported") for r in results):
        judged_gradients = any(r.check == "gradient" and r.cases for r in results)
        return "pass in part" if judged_gradients else "forward only"
    return (
        "pass in part"
        if any(
            r.status != "pass" or r.unsupported or r.declined or r.cut_short or r.left_much_out
            for r in results
        )
        else "pass"
    )


def shouted(label: str) -> str:
    """For plain text, where a failure has no colour to stand out by."""
    return label.upper() if label in FAILING else label


def title_of(op: str, finding: Finding, rating: str | None = None) -> str:
    """For example "OP forward, wrong values (major: 5% too large)"."""
    rating = finding.rating if rating is None else rating
    return f"{op} {finding.phase}, {finding.symptom}" + (f" ({rating})" if rating else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def case_counts(results: Sequence[Result]) -> str:
    """For example "1,687 cases judged, 185 declined, 0 inconclusive"."""
    parts = [f"{counted(sum(result.cases for result in results), 'case')} judged"]
    for what in ("declined", "inconclusive", "skipped"):
        if (total := sum(getattr(result, what) for result in results)) or what != "skipped":
            parts.append(f"{total:,} {what}")
    if undefined := sum(result.undefined for result in results):
        parts.append(f"{counted(undefined, 'value')} undefined")
    if scattered := sum(result.accuracy.scattered for result in results if result.accuracy):
        parts.append(f"{scattered:,} passed as scatter")
    return ", ".join(parts)


def largest_judged(results: Sequence[Result]) -> str:
    """Of one operator, for example "65,537 rows, 1,025 sequences, length 4,096, D = 129"."""
    largest: Counter[str] = Counter()
    for result in results:
        largest |= result.largest
    words = []
    for name, number in largest.items():
        lod, count = split_feature(name, ["max_length"])
        if name in ("rows", "sequences"):
            words.append(counted(number, name.removesuffix("s")))
        elif count == "max_length":
            words.append(f"length {number:,}" + (f" in {lod}" if lod else ""))
        else:
            words.append(f"{subject(name)} = {number:,}")
    return ", ".join(words)


def stale_note(title: str, cases: int) -> str:
    return f"Stale: {title} passed all {cases} of its cases. Remove it if other seeds agree."


def surely_stale(run: Run) -> list[KnownUse]:
    """None in a part of a run: an entry may still fail in the part that is not here."""
    return run.stale if run.complete and not run.shard and not run.budget else []


def fails_only_by_gaps(run: Run) -> bool:
    return run.exit_status == 1 and not run.has_failed


def unchecked_note(backend: str, missed: Sequence[tuple[Axis, str]]) -> str:
    named = ", ".join(f"{axis} {name}" for axis, name in missed)
    return f"NOT CHECKED on {backend}, though asked for by name: {named}."


def unknown_notes(name: str, unknown: Mapping[str, str]) -> list[str]:
    """On the members of a backend that look as if lodcheck should have used them."""
    return [
        f"{name} has {member}, which was never used: {advice}" for member, advice in unknown.items() if advice
    ]


def helpers_note(unknown: Mapping[str, str]) -> str:
    helpers = [member for member, advice in unknown.items() if not advice]
    return f"Other public functions, which are not checked: {', '.join(helpers)}" if helpers else ""


def fail_on_note(least: Severity) -> str:
    return f"Only {listed(SEVERITIES[: gravity(least) + 1], 'and')} findings fail this run."


def run_notes(run: Run) -> list[str]:
    notes = [stale_note(f"known failure {use.entry} ({use.reason})", use.cases) for use in surely_stale(run)]
    notes += [note for backend in run.backends for note in unknown_notes(backend.name, backend.unknown)]
    notes += [unchecked_note(*each) for each in run.unchecked.items()]
    if any(result.status in FAILING and not result.fails_at(run.fail_on) for result in run.results):
        notes.append(fail_on_note(run.fail_on))
    if not run.complete:
        notes.append("INCOMPLETE: these are only some of the run's results.")
        notes += _unreached(run)
    elif fails_only_by_gaps(run):
        notes.append("Strict run: something selected was declined or never judged.")
    if cut := [result for result in run.results if result.cut_short]:
        unreached = sum(result.status == NOT_REACHED for result in cut)
        notes.append(
            f"The budget ended before the run did: {counted(len(cut) - unreached, 'check')} cut short, "
            f"{unreached:,} not reached."
        )
    if unreached_essentials := run.unreached_essentials:
        places = [f"{each.check} of {each.op} in {each.dtype}" for each in unreached_essentials]
        more = f", and {len(places) - _MOST_NAMED:,} more" if len(places) > _MOST_NAMED else ""
        notes.append(f"NOT CHECKED within the budget: {', '.join(places[:_MOST_NAMED])}{more}.")
    for name in run.backend_names:
        judged = [result for result in run.results if result.backend == name and result.cases]
        if judged and not any(result.judged_a_row for result in judged):
            notes.append(f"NOT CHECKED on {name}: no case that was judged has a row.")
    if run.shard:
        notes.append(f"This is shard {run.shard}. `lodcheck report` merges it with the others.")
    return notes


def _unreached(run: Run) -> Iterator[str]:
    for name in run.backend_names:
        reached = {result.op for result in run.results if result.backend == name}
        if run.selection and (ops := [op for op in run.selection.ops if op not in reached]):
            yield f"Not reached on {name}: {', '.join(ops)}."
