"""The last lines that the check prints. They must do for a reader who sees nothing else."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from lodcheck.reports.render.terminal import one_line, printable
from tools.gpu_check.outcomes import IN_PART, Outcome

MOST_LINES = 39  # make adds one after a failure
MOST_COLUMNS = 180
ON_THE_HOST = "This was a rehearsal on the host: nothing ran on a GPU or under compute-sanitizer."


def headline(outcome: Outcome) -> str:
    return f"{outcome.stage.name:<26}{outcome.verdict:<15}{outcome.seconds:>4.0f} s"


def summary(outcomes: Sequence[Outcome], versions: Mapping[str, str], archive: Path, rehearse: bool) -> str:
    opening = ", ".join(f"{name} {versions[name]}" for name in ("python", "numpy", "torch", "cores"))
    closing = [f"{_verdict(outcomes)} Logs and result files are in {archive}.", *[ON_THE_HOST] * rehearse]
    room = MOST_LINES - 1 - len(closing) - sum(1 + len(outcome.figures) for outcome in outcomes)
    # Every stage's first detail goes before any stage's second.
    places = sorted((rank, n) for n, each in enumerate(outcomes) for rank in range(len(each.details)))[:room]
    lines = [opening]
    for n, outcome in enumerate(outcomes):
        details = [outcome.details[rank] for rank, owner in places if owner == n]
        lines.append(f"{headline(outcome)}  {one_line(outcome.facts)}".rstrip())
        lines += [f"    {one_line(line)}" for line in (*outcome.figures, *details)]
    return printable("\n".join([*(_clipped(line) for line in lines), *closing]))


def _verdict(outcomes: Sequence[Outcome]) -> str:
    if bad := sum(not outcome.is_good for outcome in outcomes):
        return f"NOT PASSED: {bad} of {len(outcomes)} stages."
    return "Passed in part." if any(outcome.verdict == IN_PART for outcome in outcomes) else "Passed."


def _clipped(line: str) -> str:
    return line if len(line) <= MOST_COLUMNS else f"{line[: MOST_COLUMNS - 3]}..."
