"""From one failing case to a fault: its smallest case, its conditions and hints."""

from collections.abc import Callable

from lodcheck.conformance.explain.faults import Fault
from lodcheck.conformance.explain.hints import hints
from lodcheck.conformance.explain.inference import infer
from lodcheck.conformance.explain.probing import Evidence, magnified, probe
from lodcheck.conformance.explain.shrinking import shrink
from lodcheck.conformance.explain.trials import Trial, Trials

_REPLAY_CANDIDATES = 8


def study(trials: Trials, failing: Trial, passed_so_far: Callable[[], list[Trial]]) -> Fault:
    fault = _shrunk_and_varied(trials, failing, passed_so_far)
    if not trials.session.isolated or failing.failure.kind != "fail":
        return fault

    # A read of stale memory shows in other cases in a new process than after many calls. The saved case is
    # replayed in a new one, so such a fault is studied again with a new process for every trial.
    afresh = trials.in_new_processes()
    larger = sorted(fault.evidence.failing[1:], key=lambda trial: trial.recipe.rows, reverse=True)
    for candidate in [fault.smallest, failing, *larger][:_REPLAY_CANDIDATES]:
        if (trial := afresh.run(candidate.recipe)) and afresh.shows_fault(trial):
            return fault if candidate is fault.smallest else _shrunk_and_varied(afresh, trial, passed_so_far)
    fault.hints.append("It passes as a new process's first call: it depends on earlier calls.")
    return fault


def _shrunk_and_varied(trials: Trials, failing: Trial, passed_so_far: Callable[[], list[Trial]]) -> Fault:
    kind, clearer = failing.failure.kind, magnified(trials, failing)
    smallest = shrink(trials, clearer or failing)
    if kind != "timeout":
        trials.renew_budget()
    evidence = probe(trials, smallest) + Evidence([failing] if clearer else [])
    # Each variation of a hang or a costly crash takes seconds. Then the search's own cases must do.
    explained = kind == "fail" or not trials.exhausted
    if not explained:
        evidence += Evidence([failing], passed_so_far())
    fault = Fault(smallest, evidence, infer(evidence.failing, evidence.passing), explained)
    fault.hints, fault.mistake = hints(trials.session, trials.domain.operator, evidence.failing)
    if clearer:
        fault.hints.append(
            f"In {failing.case.dtype} it is barely beyond the allowance, so it is shown in float64."
        )
    return fault
