"""The entries that cover a run's findings, on its own seed and on others."""

from collections.abc import Iterator
from dataclasses import replace

from lodcheck.conformance.checks import EXTREMES, LAYOUT, NUMERIC_GRADIENT, OUTPUT, PURITY, SCALE, Check
from lodcheck.conformance.execution.verdict import WRONG_VALUES
from lodcheck.conformance.known.entries import KnownFailure
from lodcheck.conformance.search.precedents import found_in
from lodcheck.reports.model.causes import Cause, causes
from lodcheck.reports.model.conditions import Condition
from lodcheck.reports.model.run import (
    CLEAR_SHARE,
    FINITE_DIFFERENCES,
    OTHER_WRONG_VALUES,
    WITHOUT_RESULT,
    Finding,
    Flaw,
    Result,
    Run,
    follows_memory,
)

_SELDOM = 5  # cases of the search that showed a fault
_NARROW = ("float16", "bfloat16")
_BAD_ACCESS = ("SIGSEGV", "SIGBUS")


def entries_for(run: Run) -> Iterator[KnownFailure]:
    """The entries for a run's new findings. The same one may come several times."""
    several = len({result.backend for result in run.results}) > 1
    found = [cause for cause in causes(run.results) if cause.finding.known is None]
    for cause in found:
        is_one_of_several = any(_is_another_non_finite(cause, other) for other in found)
        for result, finding in cause.members:
            if finding.symptom not in WITHOUT_RESULT:
                for entry in _entries_of(result, finding, cause, is_one_of_several, run):
                    for each in (entry, *_by_differences(entry, result, run)):
                        yield replace(each, backends=(result.backend,) * several)


def _by_differences(entry: KnownFailure, result: Result, run: Run) -> Iterator[KnownFailure]:
    """Without a backward pass, finite differences judge the outputs. They meet a fault only on some seeds."""
    judges_outputs = any(
        (each.backend, each.op, each.check) == (result.backend, result.op, NUMERIC_GRADIENT.name)
        and each.forward_only
        for each in run.results
    )
    is_plain = result.check == OUTPUT.name and entry.symptoms == (WRONG_VALUES,)
    if judges_outputs and is_plain and entry.tensors:  # that symptom names no tensor
        yield replace(entry, symptoms=(FINITE_DIFFERENCES,), tensors=(), example=None)


def _entries_of(
    result: Result, finding: Finding, cause: Cause, is_one_of_several: bool, run: Run
) -> Iterator[KnownFailure]:
    is_loose = _is_non_finite(finding) and _has_loose_conditions(cause, is_one_of_several)
    for flaw, tensors in _symptoms(finding, cause).items():
        entry = replace(_from_finding(result, finding, cause.finding, flaw), tensors=tensors)
        if is_loose and flaw.symptom == finding.symptom:
            wide = replace(entry, dtypes=(), when=(), non_finite=True)
            yield replace(wide, checks=(EXTREMES.name,), tensors=()) if _needs(cause, EXTREMES) else wide
            if entry.when:  # its other cases may have ended in a wrong number
                yield entry
        elif result.check == LAYOUT.name and _may_go_unnoticed(finding, flaw):
            # What it misreads decides in which dtype, pass and tensor it shows, and whether the process dies.
            yield replace(entry, dtypes=entry.dtypes * finding.explained, kinds=(), phases=(), tensors=())
        elif OTHER_WRONG_VALUES in finding.hints and entry.when:
            # In a larger case, the foreign memory that it reads may not be mapped.
            yield replace(entry, kinds=("fail", "crash"), symptoms=(flaw.symptom, *_BAD_ACCESS), tensors=())
        elif _needs(cause, SCALE) and _is_marginal(finding) and _stays_checked_in_float32(result, run):
            # Rounding that piles up gets past the allowance in whichever large case and tensor it happens to.
            yield replace(entry, checks=(SCALE.name,), dtypes=_NARROW, when=(), tensors=())
            if entry.when:
                yield replace(entry, dtypes=_NARROW)
        elif finding.explained and finding.shows_by_chance and entry.dtypes and _is_seldom(cause):
            yield replace(entry, when=())  # too rare to test them; the other dtypes stay checked
        else:
            yield entry


def _is_marginal(finding: Finding) -> bool:
    return finding.mismatch is not None and finding.mismatch.error < CLEAR_SHARE * finding.mismatch.allowance


def _stays_checked_in_float32(result: Result, run: Run) -> bool:
    """Whether a wide entry in 16 bits leaves the same check to find other faults."""
    twin = result.backend, result.op, result.check, "float32"
    judged = ((each.backend, each.op, each.check, each.dtype) for each in run.results if each.judged_a_row)
    return result.dtype in _NARROW and twin in judged


def _may_go_unnoticed(finding: Finding, flaw: Flaw) -> bool:
    return follows_memory(finding.hints) or (
        flaw.phase == "forward" and finding.failing_share not in (None, 1)
    )


def _is_another_non_finite(cause: Cause, other: Cause) -> bool:
    """Whether another one shows NaN or an infinity in the same pass."""
    first, second = ((each.result.backend, each.result.op, each.finding.phase) for each in (cause, other))
    return other is not cause and first == second and _is_non_finite(other.finding)


def _is_non_finite(finding: Finding) -> bool:
    return finding.mismatch is not None and finding.mismatch.is_non_finite


def _needs(cause: Cause, check: Check) -> bool:
    return list(cause.seen_in) == [check.name]


def _is_seldom(cause: Cause) -> bool:
    return sum(finding.occurrences for _, finding in cause.members) < _SELDOM


def _has_loose_conditions(cause: Cause, is_one_of_several: bool) -> bool:
    """Where a NaN goes depends on where it starts, which no feature says. Each seed then finds other conditions."""
    return cause.finding.shows_by_chance or (
        _needs(cause, EXTREMES) and (_is_seldom(cause) or is_one_of_several)
    )


def _symptoms(finding: Finding, cause: Cause) -> dict[Flaw, tuple[str, ...]]:
    """Each of a finding's symptoms, and the tensors that have it; none if it can show without one.

    One check has too few cases to meet every tensor that a fault reaches, so the whole cause is asked.
    """
    seen = [flaw for _, member in cause.members for flaw in member.flaws]
    found = {}
    for flaw in (Flaw(finding.kind, finding.phase, finding.symptom), *finding.flaws):
        symptom = replace(flaw, tensor="")
        tensors = {each.tensor for each in seen if replace(each, tensor="").in_essence == symptom.in_essence}
        found[symptom] = () if "" in tensors else tuple(sorted(tensors))
    return found


def _from_finding(result: Result, finding: Finding, leading: Finding, flaw: Flaw) -> KnownFailure:
    dtypes = [str(each) for c in finding.conditions if c.feature == "dtype" for each in c.one_of or ()]
    # These two say nothing about the results of a plain call, which must stay checked.
    own_check = result.check in (PURITY.name, LAYOUT.name) and finding.kind == "fail"
    # With no conditions to go by, an entry covers only where the failure was seen.
    unbounded = not finding.conditions and not finding.explained
    return KnownFailure(
        0,
        f"{result.op} {leading.phase}, {leading.symptom}" + (f": {leading.when}" if leading.when else ""),
        (result.op,),
        dtypes=(result.dtype,) if unbounded else tuple(sorted(dtypes)),
        checks=(result.check,) if own_check or unbounded else (),
        kinds=(flaw.kind,),
        phases=(flaw.phase,),
        symptoms=(flaw.symptom,),
        when=tuple(sorted(_conditions(finding), key=lambda each: each.feature)),
        example=next(iter(found_in([replace(result, findings=[finding])])), None),
    )


def _conditions(finding: Finding) -> Iterator[Condition]:
    """A finding's conditions for its entry.

    They are loosened for a fault that shows by chance, which only grows rarer beyond its thresholds.
    """
    for condition in finding.conditions:
        if condition.feature != "dtype":
            yield condition.loosened() if finding.shows_by_chance else condition
