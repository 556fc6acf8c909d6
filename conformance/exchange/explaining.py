"""Findings from a fixed set of cases. None can be shrunk or varied, so an operator's other cases must do."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lodcheck.conformance.checks import CHECKS
from lodcheck.conformance.exchange.manifest import Entry
from lodcheck.conformance.exchange.recording import Recording
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Failure, Passed
from lodcheck.conformance.explain.faults import Fault
from lodcheck.conformance.explain.fitting import fit
from lodcheck.conformance.explain.hints import can_be_matched, hints
from lodcheck.conformance.explain.reproducer import passes_in_words
from lodcheck.conformance.explain.severity import reading_of
from lodcheck.conformance.explain.study import Explanation
from lodcheck.conformance.explain.trials import Trial
from lodcheck.conformance.known.entries import KnownFailure
from lodcheck.reports.compare.columns import grouped
from lodcheck.reports.model.conditions import Condition, all_hold
from lodcheck.reports.model.run import CLEAR_SHARE, WITHOUT_RESULT, Counts, Finding, Phase

_WITNESSES, _MOST_NAMES = 3, 20
_MOST_CHANCE = 0.01


@dataclass(eq=False)
class Judged:
    entry: Entry
    trial: Trial
    size: int  # of its inputs, in elements
    known: KnownFailure | None = None


def findings(session: Recording, folder: Path, judged: Sequence[Judged]) -> list[tuple[Entry, Finding]]:
    """For one operator: a finding for each way of failing in each dtype and check, the smallest case first."""
    failing = [each for each in judged if isinstance(each.trial.verdict, Failure)]
    found: list[tuple[Judged, Finding]] = []
    for alike in grouped(failing, lambda each: each.known or each.trial.failure.signature).values():
        if alike[0].trial.failure.symptom in WITHOUT_RESULT:
            found += [
                (group[0], _without_result(session, group))
                for group in grouped(alike, lambda each: each.entry.cell).values()
            ]
            continue
        alike.sort(key=lambda each: each.size)
        fault = (
            Fault(alike[0].trial, known=alike[0].known) if alike[0].known else _fault(session, alike, judged)
        )
        for group in grouped(alike, lambda each: each.entry.cell).values():
            finding = _finding(session, replace(fault, smallest=group[0].trial), group)
            entry = group[0].entry
            finding.case_file = str(folder / entry.case_file)
            finding.message += f"\nCase file: {finding.case_file}\nResult file: {session.result_path(entry)}"
            found.append((group[0], finding))
    return [(each.entry, finding) for each, finding in sorted(found, key=lambda pair: pair[0].size)]


def _fault(session: Session, failing: list[Judged], judged: Sequence[Judged]) -> Fault:
    trials = [each.trial for each in failing]
    passing = [each.trial for each in judged if _shows_right(each, trials[0].failure.phase)]
    # Without rows there is nothing to get wrong.
    passing = [trial for trial in passing if trial.recipe.rows or not trials[0].recipe.rows]
    # A pass with nearly the error of a failure is the same fault, just under the allowance.
    least = min(trial.share for trial in trials)
    clear = [trial for trial in passing if trial.share < least / CLEAR_SHARE]
    conditions = _beyond_chance(fit(trials, clear), trials, clear)
    inside = sum(all_hold(conditions, trial.features) for trial in passing)
    counts = Counts(len(trials), len(trials) + inside, 0, len(passing) - inside)
    passes = passes_in_words(conditions, trials[0], clear)

    # One small case fits many a mistake by chance. `diagnose` would need new calls.
    operator = replace(trials[0].operator, diagnose=None)
    witnesses = list(filter(can_be_matched, trials)) or trials
    each_ones = [hints(session, operator, [trial]) for trial in witnesses[:_WITNESSES]]
    said = [hint for hint in each_ones[0][0] if all(hint in others for others, _ in each_ones)]
    mistake = each_ones[0][1] if len({mistake for _, mistake in each_ones}) == 1 else None
    return Fault(
        trials[0], Explanation(conditions, counts, passes, bool(conditions) or not passing, said, mistake)
    )


def _beyond_chance(
    conditions: list[Condition], failing: list[Trial], passing: list[Trial]
) -> list[Condition]:
    """Random cases, unlike variations of one, differ in everything, so a few have much in common by accident."""
    kept = list(conditions)
    for condition in reversed(conditions):
        others = [each for each in kept if each is not condition]
        peers = [trial.features for trial in (*failing, *passing) if all_hold(others, trial.features)]
        meeting = sum(map(condition.holds, peers))
        # The chance that as many cases, picked blindly, all meet it, or all meet some list as long as its own.
        chance = math.comb(meeting, len(failing)) / math.comb(len(peers), len(failing))
        if condition.one_of:
            chance *= math.comb(len({each.get(condition.feature) for each in peers}), len(condition.one_of))
        if chance > _MOST_CHANCE:
            kept = others
    return kept


def _shows_right(judged: Judged, phase: Phase) -> bool:
    verdict = judged.trial.verdict
    return isinstance(verdict, Passed) and (
        verdict.backward if phase == "backward" else CHECKS[judged.entry.check].forward
    )


def _without_result(session: Session, group: list[Judged]) -> Finding:
    """One finding for the cases that have no usable result.

    They are in the manifest's order, so if the program died, it died on the first.
    """
    finding = _finding(session, Fault(group[0].trial), group)
    if others := [each.entry.result_file for each in group[1:]]:
        more = [f"and {len(others) - _MOST_NAMES:,} more"] if len(others) > _MOST_NAMES else []
        finding.log = "\n".join(["Likewise:", *others[:_MOST_NAMES], *more])
    return finding


def _finding(session: Session, fault: Fault, group: list[Judged]) -> Finding:
    met = [reading_of(each.trial) for each in group]
    finding = replace(fault, met=met).finding(session.name, group[0].entry.check, None)
    # Python cannot call the user's program.
    flaws = sorted({flaw for each in group for flaw in each.trial.failure.flaws})
    return replace(finding, reproducer="", occurrences=len(group), flaws=flaws)
