"""Findings grouped by cause: one fault usually shows in several checks and dtypes."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from lodcheck.reports.model.conditions import all_hold, essentially_hold, given_up, widened
from lodcheck.reports.model.run import (
    AFTER_ANOTHER_CALL,
    EARLIER_CALLS,
    FAILING,
    INTERMITTENT,
    MOSTLY,
    NAN_IN_THE_PADDING,
    NEEDS_CONTIGUOUS,
    WRONG_IN_PARTS,
    WRONG_NUMBERS,
    Finding,
    Result,
)

# The plainest view of a fault comes from the first of these checks that sees it.
_PREFERRED_CHECKS = ("output", "gradient")
_MARGIN = 16
_OF_VALUES = {*WRONG_NUMBERS, "out of range", "wrong sign"}


@dataclass
class Cause:
    """The clearest finding of a fault, and the other places where it showed."""

    result: Result
    finding: Finding  # less any claim that one of the repeats contradicts
    repeats: list[tuple[Result, Finding]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._own = self.finding

    @property
    def members(self) -> list[tuple[Result, Finding]]:
        """Each finding as its result holds it."""
        return [(self.result, self._own), *self.repeats]

    def add(self, result: Result, finding: Finding) -> None:
        self.repeats.append((result, finding))
        if finding.known is None and (
            finding.symptom != WRONG_IN_PARTS or self._own.symptom == WRONG_IN_PARTS
        ):
            self.finding = _reconciled(self.finding, result, finding)

    @property
    def seen_in(self) -> dict[str, list[str]]:
        """Check -> dtypes."""
        places: dict[str, list[str]] = {}
        for result, _ in self.members:
            dtypes = places.setdefault(result.check, [])
            if result.dtype not in dtypes:
                dtypes.append(result.dtype)
        return places


def causes(results: Iterable[Result]) -> list[Cause]:
    """Every finding of `results`, once. New failures come before known ones."""
    found = [(result, finding) for result in results for finding in result.findings]
    operators = list(dict.fromkeys((result.backend, result.op) for result, _ in found))
    grouped: list[Cause] = []
    for result, finding in sorted(found, key=lambda pair: _clarity(*pair)):
        for cause in grouped:
            if (cause.result.backend, cause.result.op) == (result.backend, result.op) and (
                _accounts_for(cause.members[0][1], finding)
                or any(_is_model_of(member, finding) for _, member in cause.repeats)
            ):
                cause.add(result, finding)
                break
        else:
            grouped.append(Cause(result, finding))
    return sorted(
        grouped,
        key=lambda cause: (
            cause.finding.known is not None,
            operators.index((cause.result.backend, cause.result.op)),
            FAILING.index(cause.finding.kind),
        ),
    )


def _clarity(result: Result, finding: Finding) -> tuple[int, ...]:
    sixteen_bit = result.dtype.endswith("16")
    secondary = result.check not in _PREFERRED_CHECKS
    follows = finding.symptom == WRONG_IN_PARTS or finding.repeats
    return (
        follows,
        not finding.explained,
        finding.phase != "forward",
        secondary,
        sixteen_bit,
        len(finding.conditions),
    )


def _is_model_of(member: Finding, other: Finding) -> bool:
    """Whether `other` took its explanation from it, and so belongs wherever that does."""
    return other.repeats and (member.signature, member.conditions) == (other.signature, other.conditions)


def _accounts_for(first: Finding, other: Finding) -> bool:
    if first.known is not None or other.known is not None:
        return first.known == other.known
    if other.symptom == WRONG_IN_PARTS and first.symptom in WRONG_NUMBERS and first.phase == "forward":
        return True
    if first.kind == other.kind and INTERMITTENT in first.hints and INTERMITTENT in other.hints:
        return True  # whichever call it strikes in gives the symptom
    if other.symptom == EARLIER_CALLS and AFTER_ANOTHER_CALL in first.hints:
        return all_hold(first.conditions, other.features)
    if other.symptom == NAN_IN_THE_PADDING and any("the padding" in hint for hint in first.hints):
        return all_hold(first.conditions, other.features)
    # An input that the forward pass misreads spoils the gradients too.
    misread = first.symptom == other.symptom == NEEDS_CONTIGUOUS and _tensors(other) <= _tensors(first)
    follows = (first.phase, other.phase) == ("forward", "backward") and {
        first.symptom,
        other.symptom,
    } <= _OF_VALUES
    if misread or follows or (first.symptom in WRONG_NUMBERS and other.symptom in WRONG_NUMBERS):
        if (first.phase, other.phase) == ("backward", "forward"):
            return False
    elif first.signature != other.signature:
        return False
    if not first.explained and other.explained:
        return False
    if all_hold(first.conditions, other.features):
        return True
    if first.mistake and other.mistake:
        return first.mistake == other.mistake
    if first.shows_by_chance and other.shows_by_chance and set(first.hints) & set(other.hints):
        return True
    if _is_marginal(first) and other.shows_by_chance and all_hold(other.conditions, first.features):
        return True
    if essentially_hold(first.conditions, other.features) and essentially_hold(
        other.conditions, first.features
    ):
        return True
    # A small error crosses the allowance at another threshold in another dtype or check.
    return first.phase == other.phase and bool(_outline(first)) and _outline(first) == _outline(other)


def _tensors(finding: Finding) -> set[str]:
    return {flaw.tensor for flaw in finding.flaws}


def _is_marginal(finding: Finding) -> bool:
    return finding.mismatch is not None and finding.mismatch.error < _MARGIN * finding.mismatch.allowance


def _reconciled(first: Finding, result: Result, other: Finding) -> Finding:
    """`first`, so that it says nothing which the other's failure disproves."""
    # A large case lacks the features of its values, and so says nothing against conditions on them.
    unread = [each for each in first.conditions if each.feature not in other.features]
    conditions = widened((each for each in first.conditions if each not in unread), other.features)
    conditions = widened(conditions, {**other.features, "dtype": result.dtype}) + unread
    if first.shows_by_chance and other.explained:  # a size may only change the odds, and pass by luck
        needed = {each.feature for each in other.conditions}
        conditions = [
            each for each in conditions if each.feature in needed or each.feature not in result.sizes
        ]
    if set(conditions) == set(first.conditions):
        return first
    # What was seen to pass lay outside the old conditions, and some of it lies inside the new ones.
    share = MOSTLY if first.failing_share is None else min(first.failing_share, MOSTLY)
    was_certain = first.certain_when or first.failing_share == 1
    certain_when = given_up(first.conditions, conditions, first.certain_when) if was_certain else []
    return replace(first, conditions=conditions, passes=[], failing_share=share, certain_when=certain_when)


def _outline(finding: Finding) -> set[tuple[object, ...]]:
    return {
        (c.feature, c.one_of, c.min is None, c.max is None, c.multiple_of, c.not_multiple_of)
        for c in finding.conditions
        if c.feature != "dtype"
    }
