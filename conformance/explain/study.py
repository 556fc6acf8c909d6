"""From one failing case to a fault: its smallest case, its conditions and hints."""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from random import Random

from lodcheck.conformance import checks
from lodcheck.conformance.execution.verdict import Failure
from lodcheck.conformance.explain.challenging import challenge
from lodcheck.conformance.explain.experiments import experiments
from lodcheck.conformance.explain.faults import Fault
from lodcheck.conformance.explain.hints import hints
from lodcheck.conformance.explain.inference import infer, informative
from lodcheck.conformance.explain.probing import Evidence, magnified, probe
from lodcheck.conformance.explain.shrinking import shrink
from lodcheck.conformance.explain.trials import CLEAR_SHARE, Trial, Trials
from lodcheck.conformance.operators.case import elements_of
from lodcheck.conformance.search.planning import search_space
from lodcheck.reports.model.run import AFTER_ANOTHER_CALL

_SEEDS, _ON_ITS_SHAPE = 3, 16
_UNSHARED = object()
_MOST_REMEMBERED, _MOST_ELEMENTS = 24, 2_000_000


def study(
    trials: Trials, failing: Trial, passed_so_far: Callable[[], list[Trial]], context: Hashable
) -> Fault:
    """`context` stands for the other faults, whose cases `trials` does not count as this one's."""
    clearer = magnified(trials, failing)
    beside = _on_its_shape(trials, failing, passed_so_far()) if trials.compiles else Evidence()
    if (
        trials.compiles or trials.until < math.inf
    ):  # a new process would have to compile again, or takes the time
        context = _UNSHARED
    smallest, notes = shrink(trials, clearer or failing), []
    if trials.session.isolated and failing.failure.kind == "fail" and context is not _UNSHARED:
        # A read of stale memory shows in other cases in a new process than after many calls. The saved case is
        # replayed in a new one, so such a fault is studied with a new process for every trial.
        afresh = trials.in_new_processes()
        if not afresh.failing(smallest.recipe):
            if again := afresh.failing(failing.recipe, _SEEDS):
                trials, smallest = afresh, shrink(afresh, again)
            elif again := _after_an_earlier_call(primed := trials.after_earlier_calls(), failing):
                trials, smallest = primed, shrink(primed, again)
                notes.append(AFTER_ANOTHER_CALL)
            else:
                notes.append("It passes as a new process's first call: it depends on earlier calls.")
            context = None
    if smallest.is_large or context in (None, _UNSHARED) or failing.failure.kind == "timeout":
        fault = _varied(trials, smallest, beside)
    else:
        fault = _remembered(*_plainest(trials, smallest), context)

    if smallest.failure.mismatch:  # it was judged in haste
        if isinstance(verdict := trials.check.judge(trials.session, smallest.case), Failure):
            smallest = (
                replace(smallest, verdict=verdict)
                if verdict.signature == smallest.failure.signature
                else smallest
            )
        elif context is not None:
            smallest = failing
    fault = replace(fault, smallest=smallest, hints=[*fault.hints, *notes])
    fault.admit([smallest, failing] if clearer else [smallest])
    if (
        not fault.explained
    ):  # each variation of a hang or a costly crash takes seconds: the search's cases must do
        fault.evidence += Evidence([failing], passed_so_far())
        fault.inference = infer(fault.evidence.failing, fault.evidence.passing)
    if clearer:
        fault.hints.append(
            f"In {failing.case.dtype} it is barely beyond the allowance, so it is shown in float64."
        )
    return fault


def _after_an_earlier_call(primed: Trials, failing: Trial) -> Trial | None:
    """Left to chance, the earlier calls would decide which variations pass, and the conditions would be theirs."""
    primed.session.restart()
    return primed.failing(failing.recipe)


def _on_its_shape(trials: Trials, failing: Trial, passed: list[Trial]) -> Evidence:
    """What can be learnt with nothing to compile: other offsets and values in the same arrays, and the cases so far."""
    random = Random(0)
    tried = [
        trial
        for number in range(_ON_ITS_SHAPE)
        if (trial := trials.run(trials.like_in_shape(failing.recipe, random, other_values=number % 2 == 1)))
    ]
    passing = [trial for trial in tried if trial.gets_past(failing.failure)]
    return Evidence([failing, *filter(trials.shows_fault, tried)], passing + passed)


def _varied(trials: Trials, smallest: Trial, beside: Evidence | None = None) -> Fault:
    kind = smallest.failure.kind
    if kind != "timeout":
        trials.renew_budget()
    base, evidence = probe(trials, smallest)
    evidence += beside or Evidence()
    if kind != "fail" and trials.exhausted:
        return Fault(smallest, evidence)
    if kind == "fail":
        trials.renew_budget()
    fault = Fault(smallest, *challenge(trials, base, evidence), explained=True)
    # With so few shapes, finding no condition does not show that there is none.
    fault.explained = (
        not trials.compiles or bool(fault.conditions) or not informative(fault.evidence.passing, smallest)
    )
    if not fault.explained:
        fault.evidence.fresh.clear()
        fault.evidence.plain.clear()
    fault.hints, fault.mistake = hints(trials.session, trials.domain.operator, fault.evidence.failing)
    if not fault.mistake:
        fault.hints += experiments(trials.session, fault.evidence.failing)
    return fault


def _plainest(trials: Trials, smallest: Trial) -> tuple[Trials, Trial]:
    """The same failure in the plainest check, dtype and seed that show it, which other cells arrive at too."""
    session, operator = trials.session, smallest.operator
    support, own = session.support(operator.name), smallest.recipe
    plain = checks.GRADIENT if smallest.failure.phase == "backward" else checks.OUTPUT
    least = min(smallest.share, CLEAR_SHARE)
    for check in dict.fromkeys((plain, trials.check)):
        domain = search_space(operator, support, check)
        if own["values"] not in domain.axes["values"] or not own.choices.keys() >= domain.axes.keys():
            continue
        other, choices = trials.anew(check, domain), {axis: own[axis] for axis in domain.axes}
        for dtype in dict.fromkeys(each for each in ("float32", own.dtype) if each in support.dtypes):
            found = other.failing(replace(own, choices=choices, dtype=dtype, seed=0), _SEEDS)
            if found and found.share >= least:
                # A wide allowance needs a larger case than the fault does.
                if own.dtype != dtype and own.dtype.endswith("16"):
                    found = shrink(other, found)
                    found = other.failing(replace(found.recipe, seed=0), _SEEDS) or found
                return other, found
    return trials, smallest


def _remembered(trials: Trials, smallest: Trial, context: Hashable) -> Fault:
    """A study starts from nothing but its key and leaves no trace, so it is the same whichever cell is first."""
    session, recipe = trials.session, smallest.recipe
    studies: dict[Hashable, tuple[Fault, int]] = session.memo.setdefault("studies", {})
    key = recipe.op, trials.check.name, recipe.key, smallest.failure.signature, trials.most_work, context
    session.restart()
    expense = session.expense
    if key not in studies:
        fault = _varied(trials.anew(trials.check, trials.domain), smallest)
        session.restart()
        if sum(elements_of(t.case) for t in fault.evidence.failing + fault.evidence.passing) > _MOST_ELEMENTS:
            return fault
        if len(studies) == _MOST_REMEMBERED:
            del studies[next(iter(studies))]
        studies[key] = fault, session.expense - expense
    fault, spent = studies[key]
    session.expense = expense + spent
    return fault
