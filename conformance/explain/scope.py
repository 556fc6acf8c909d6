"""The cases in which nothing should hide a fault. Rounding, or an activation that is flat there, can hide any."""

from collections.abc import Sequence

from lodcheck.conformance.explain.inference import REGIMES
from lodcheck.conformance.explain.probing import Base
from lodcheck.conformance.explain.trials import Trials
from lodcheck.conformance.tolerance.rounding import rounding_on
from lodcheck.reports.model.conditions import Condition, all_hold

_SAME_WIDTH = 2.0**-20  # an epsilon below this hides no error that is clear in another such dtype


def plain_scope(trials: Trials, base: Base, conditions: Sequence[Condition]) -> list[Condition]:
    """All that the base has and `conditions` leave open, in no coarser dtype: it may need one thing or another."""
    recipe, operator = base.recipe, trials.domain.operator
    named = {each.feature for each in conditions}
    on_dtype = [each for each in conditions if each.feature == "dtype"]
    dtypes = [dtype for dtype in base.dtypes if all_hold(on_dtype, {"dtype": dtype})]
    epsilons = {dtype: rounding_on(trials.session, dtype).epsilon for dtype in dtypes}
    backward = base.failure.phase == "backward"
    coarsest = max(epsilons.get(recipe.dtype, 0), 0 if base.is_faint else _SAME_WIDTH)
    scope = [Condition("dtype", tuple(dtype for dtype in epsilons if epsilons[dtype] <= coarsest))]
    for axis in (*REGIMES[: 1 + backward], *operator.activations):
        is_bound = axis in named or (axis in operator.activations and any(axis in name for name in named))
        if len(trials.domain.axes.get(axis, ())) > 1 and not is_bound:
            scope.append(Condition(axis, (recipe[axis],)))
    if backward and len(trials.domain.axes.get("upstream", ())) > 1:
        outputs = [each.name for each in operator.outputs if recipe["upstream"] in (each.name, "all")]
        scope += [
            Condition(f"upstream_{name}", (True,)) for name in outputs if f"upstream_{name}" not in named
        ]
    room = {size: recipe[size] for size in operator.free_sizes} | {
        "max_length": max(recipe.lengths) * operator.ragged
    }
    scope += [
        Condition(name, min=least)
        for name, least in room.items()
        if least > 1 and _is_open(name, least, conditions)
    ]
    return scope + [
        Condition(axis, (True,)) for axis in operator.optional_axes if recipe[axis] and axis not in named
    ]


def _is_open(feature: str, least: int, conditions: Sequence[Condition]) -> bool:
    """Whether the conditions allow much less."""
    return all(each.holds({feature: least // 2}) for each in conditions if each.feature == feature)
