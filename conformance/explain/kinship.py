"""Whether a failure outside a fault's conditions refutes them, or is another fault."""

from collections.abc import Sequence
from dataclasses import replace

from lodcheck.conformance.cases.features import COUNTS, length_features
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.explain.fresh import LENGTHS
from lodcheck.conformance.explain.inference import REGIMES, is_about_values
from lodcheck.conformance.explain.probing import Base
from lodcheck.conformance.explain.trials import CLEAR_SHARE, Trial, Trials
from lodcheck.conformance.tolerance.rounding import rounding_on
from lodcheck.reports.model.conditions import Condition

_ROOM = 3
_SHAPE = tuple(length_features([]))


def differences(
    trials: Trials, base: Base, smallest: Trial, other: Trial, broken: Condition, others: Sequence[Condition]
) -> set[str] | None:
    """None if `other`, which is shrunk and breaks one condition, shows the same fault. Else what it alone needs.

    It is the same fault if it needs what the smallest case needs, and beyond that only more room to show.
    """
    operator, axes, own, its = smallest.operator, trials.domain.axes, smallest.recipe, other.recipe
    if base.share < CLEAR_SHARE and other.share < CLEAR_SHARE:
        return None  # so near the allowance, shrinking does not show what a failure needs
    faint = base.is_faint and not trials.is_dependable(other)
    # A faint fault, or a wide allowance, takes more values to show.
    unbounded = base.is_faint or broken.feature == "dtype"
    lenient = unbounded or broken.only_gives_room or broken.feature in operator.activations
    # Another output's gradient may take a step longer to arrive.
    lenient |= broken.feature.startswith("upstream_")
    is_finer = rounding_on(trials.session, its.dtype).epsilon < rounding_on(trials.session, own.dtype).epsilon
    is_finer &= broken.feature == "dtype"
    shared = [each for each in others if each.holds(other.features)]
    lost = [each for each in others if each not in shared and not (each.only_gives_room or faint)]
    lost = [each for each in lost if not (unbounded and each.feature in (*_SHAPE, *operator.sizes))]
    # Below a least count, it was only shrunk further.
    lost = [each for each in lost if not (each.feature in COUNTS and each.max is None)]

    def gives_room(axis: str) -> bool:
        if any(each.feature == axis and each.one_of for each in shared):
            return True
        if axis in operator.sizes:
            return unbounded or its[axis] <= max(own[axis], _ROOM if lenient else 0)
        if axis == "values" and is_about_values(operator, broken.feature):
            # Two faults may each need values of their own, and nothing else.
            choices = {axis: values[0] for axis, values in axes.items()}
            simplest = trials.features(Recipe(own.op, own.dtype, (1,), trials.domain.simplest() or choices))
            return faint or any(not each.holds(simplest) for each in shared)
        if axis == "values" and own[axis] == operator.regimes[0] and is_finer and not base.is_faint:
            return False  # a clear error on ordinary values would show on them there too
        if axis == "values" and base.by_chance and other.share < CLEAR_SHARE <= base.share:
            return bool(
                own[axis] != axes[axis][0]
            )  # a slight error on rare values, beside a gross one on any
        return lenient and axis in (*REGIMES, *operator.optional_axes, *operator.activations)

    own_axis = (
        "upstream"
        if broken.feature.startswith("upstream_") and broken.feature not in axes
        else broken.feature
    )
    needs = {
        axis
        for axis, values in axes.items()
        if its[axis] not in (values[0], own[axis]) and axis != own_axis and not gives_room(axis)
    }
    # Other values may need another row to come about, since each shape draws its own.
    room = _ROOM if lenient or broken.feature in _SHAPE or is_about_values(operator, broken.feature) else 0
    grown = max(its.lengths) > max(*own.lengths, room) or len(its.lengths) > max(len(own.lengths), room)
    # To break "at most 3 rows" or "no sequence is empty", it had to be larger or have an empty one.
    forced = broken.feature in _SHAPE and (broken.max is not None or broken.one_of == (False,))
    filled = replace(its, lengths=tuple(max(length, 1) for length in its.lengths))
    emptied = 0 in its.lengths and 0 not in own.lengths and not faint
    if not forced and ((grown and not unbounded) or (emptied and not trials.failing(filled, base.seeds))):
        needs.add(LENGTHS)
    return needs if needs or lost else None
