"""Whether a failure outside a fault's conditions refutes them, or is another fault."""

from collections.abc import Sequence

from lodcheck.conformance.cases.features import ABOUT_VALUES, HAS_STATE, REGIMES, FeatureType, length_features
from lodcheck.conformance.explain.evidence import Evidence
from lodcheck.conformance.explain.severity import reading_of
from lodcheck.conformance.explain.shrinking import shrink_within
from lodcheck.conformance.explain.trials import Trial
from lodcheck.conformance.tolerance.rounding import rounding_on
from lodcheck.reports.model.conditions import BANDS, Condition, all_hold
from lodcheck.reports.model.run import CLEAR_SHARE, DEPENDABLE_RATE

_ROOM = 3  # units, rows and sequences, which any fault may need merely to show
_FEW_VALUES = 3


def admit(evidence: Evidence, conditions: Sequence[Condition], failure: Trial) -> bool:
    """Adds the failure to the evidence if it is of the same fault, and says whether it is.

    It is if, once shrunk, it needs what the smallest case needs, and beyond that only room to show. Values cannot be
    shrunk, so one that differs in them is also admitted if wider conditions take it in and no passing case with it.
    """
    trials, broken = evidence.trials, [each for each in conditions if not each.holds(failure.features)]
    if trials.exhausted or all(evidence.types[each.feature] in ABOUT_VALUES for each in broken):
        wider = evidence.fit(failure)
        let_in = (
            t
            for t in evidence.passing
            if all_hold(wider, t.features) and not all_hold(conditions, t.features)
        )
        if len(wider) <= len(conditions) and not any(let_in):
            evidence.add(failure)
            return True
    # A fault that takes several values of an attribute is about none of them, and the rest may have passed by luck.
    if broken and all(each.is_attribute and len(each.one_of or ()) > _FEW_VALUES for each in broken):
        evidence.add(failure)
        return True
    shrunk = shrink_within(
        trials, failure, lambda trial: not any(each.holds(trial.features) for each in broken)
    )
    if trials.exhausted or not _needs_the_same(evidence, conditions, broken, shrunk):
        evidence.set_aside += dict.fromkeys([failure, shrunk])
        return False
    evidence.add(failure)
    evidence.add(shrunk)
    return True


def _needs_the_same(
    evidence: Evidence, conditions: Sequence[Condition], broken: Sequence[Condition], other: Trial
) -> bool:
    trials, smallest = evidence.trials, evidence.smallest
    operator, own, its = trials.operator, smallest.recipe, other.recipe
    is_marginal, is_rare = smallest.share < CLEAR_SHARE, evidence.rate(conditions) < DEPENDABLE_RATE
    is_faint = is_marginal or (is_rare and evidence.by_luck)
    if (is_marginal or is_rare) and not trials.is_dependable(other):
        return True  # by luck or near the allowance, shrinking does not show what a failure needs
    if any(each.feature in BANDS and each not in broken for each in conditions):
        return True  # within a band only some values may go wrong, so the rest only sets the odds
    if any(_lies_beyond_a_pass(evidence, conditions, each, other) for each in broken):
        return False
    # One of these can stand in for another: a carried state shows in a second row, or in a given initial state.
    enabling = {*operator.optional_axes, *operator.activations, *REGIMES, HAS_STATE, "upstream"}
    enabling |= {f"upstream_{tensor.name}" for tensor in operator.outputs}

    def asks_for_room(condition: Condition) -> bool:
        is_small_minimum = condition.max is None and 0 < (condition.min or 0) <= _ROOM
        return is_small_minimum or condition.feature in enabling

    if not all(each in broken or each.holds(other.features) or asks_for_room(each) for each in conditions):
        return False
    # A wider allowance takes more values to get beyond.
    is_coarser = (
        rounding_on(trials.session, its.dtype).epsilon > rounding_on(trials.session, own.dtype).epsilon
    )
    essential = [each for each in broken if not asks_for_room(each)]
    is_lenient = is_faint or all(is_coarser and each.feature == "dtype" for each in essential)
    free = {each.feature for each in conditions} | (enabling if is_lenient else set())
    if reading_of(other).is_ordinary != reading_of(smallest).is_ordinary:
        free -= {"values"}
    for axis, values in trials.domain.axes.items():
        is_room = axis in operator.sizes and (is_coarser or its[axis] <= max(own[axis], _ROOM))
        if its[axis] not in (values[0], own[axis]) and not (is_room or axis in free):
            return False
    if any(each.feature in length_features([]) and not asks_for_room(each) for each in broken):
        return True  # its lengths had to differ
    is_longer = max(its.lengths) > max(*own.lengths, _ROOM) or len(its.lengths) > max(len(own.lengths), _ROOM)
    return (is_coarser or not is_longer) and (0 in own.lengths or 0 not in its.lengths)


def _lies_beyond_a_pass(
    evidence: Evidence, conditions: Sequence[Condition], broken: Condition, other: Trial
) -> bool:
    """Whether it is in a second range of a size or a count, with passes between the two."""
    name = broken.feature
    if evidence.types[name] not in (FeatureType.SIZE, FeatureType.COUNT) or broken.min == broken.max:
        return False
    low, high = sorted(int(trial.features[name] or 0) for trial in (evidence.smallest, other))
    rest = [each for each in conditions if each != broken]
    passed = {int(t.features[name] or 0) for t in evidence.passing if all_hold(rest, t.features)}
    return sum(low < number < high and not broken.holds({name: number}) for number in passed) > 1
