"""A fault's identity: a short name that its findings share, in every check and dtype and from run to run."""

import hashlib
import math

from lodcheck.reports.model.conditions import Condition, all_hold
from lodcheck.reports.model.run import (
    AFTER_ANOTHER_CALL,
    EARLIER_CALLS,
    INTERMITTENT,
    PAST_A_BOUND,
    WRONG_IN_PARTS,
    WRONG_NUMBERS,
    Finding,
    Signature,
)


def identity_of(finding: Finding) -> str:
    """The one that it was given when it was found. A file of schema 1 has none, and its claim stands in."""
    return finding.fault or named_by_claim(finding)


def named_by_claim(finding: Finding) -> str:
    """Two searches that know nothing of each other give one name to findings that say the same."""
    claim: tuple[object, ...]
    if finding.known is not None:
        claim = "known", finding.known
    elif finding.mistake:
        claim = "mistake", finding.mistake
    elif INTERMITTENT in finding.hints:  # whichever call it strikes in gives the symptom
        claim = "intermittent", finding.kind
    else:
        symptom = WRONG_NUMBERS[0] if finding.symptom in WRONG_NUMBERS else finding.symptom
        needs = sorted(map(_outline, finding.conditions)) or finding.explained
        claim = finding.kind, finding.phase, symptom, needs
    return hashlib.sha256(ascii(claim).encode()).hexdigest()[:8]


def _outline(condition: Condition) -> str:
    """A size's bounds are exact. Where a value's threshold is put depends on the seed, so only its octave counts."""
    bounds = [_octave(each) if _is_of_values(condition) else each for each in (condition.min, condition.max)]
    values = sorted(map(str, condition.one_of or ()))
    numbers = [f"{each:g}" if each is not None else "" for each in bounds]
    power = (
        [] if condition.power_of_two is None else [condition.power_of_two]
    )  # stored names have no such part
    return ascii(
        (condition.feature, values, numbers, condition.multiple_of, condition.not_multiple_of, *power)
    )


def _is_of_values(condition: Condition) -> bool:
    return "input" in condition.feature and condition.feature.endswith(("input", "_abs", "_max", "_min"))


def _octave(bound: float | None) -> float | None:
    return bound and math.copysign(2.0 ** (math.frexp(bound)[1] - 1), bound)


def may_show_as(finding: Finding, signature: Signature) -> bool:
    """Whether its fault could give a failure with this signature. A wrong forward pass gives wrong gradients too."""
    phase, symptom = signature
    if finding.phase == phase:
        return finding.symptom == symptom or {finding.symptom, symptom} <= {*WRONG_NUMBERS}
    return phase == "backward" and {finding.symptom, symptom} <= {*WRONG_NUMBERS, *PAST_A_BOUND}


def is_side_of(finding: Finding, plain: Finding) -> bool:
    """Whether `purity` has met, under a symptom of its own, a fault that plain calls showed."""
    if finding.symptom == WRONG_IN_PARTS:
        return may_show_as(plain, ("forward", WRONG_NUMBERS[0]))
    is_stateful = finding.symptom == EARLIER_CALLS and AFTER_ANOTHER_CALL in plain.hints
    return is_stateful and all_hold(plain.conditions, finding.features)
