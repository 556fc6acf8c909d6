"""The few values that a fault needs, found so that they can stay in place while the shape is varied."""

from dataclasses import replace

from lodcheck.conformance.cases.recipe import Recipe, Trigger
from lodcheck.conformance.cases.steering import as_triggers
from lodcheck.conformance.execution.verdict import Passed
from lodcheck.conformance.explain.trials import Trial, Trials
from lodcheck.conformance.operators.case import elements_of

_MOST_TRIGGERS, _MOST_ELEMENTS, _BACKGROUNDS = 3, 5000, 3
_LAST_COLUMN = 1 - 1e-9


def isolated(trials: Trials, smallest: Trial) -> tuple[Trial, Trial] | None:
    """A passing trial of ordinary values, and the same with so few of the smallest's put in that it fails."""
    if elements_of(smallest.case) > _MOST_ELEMENTS:
        return None
    ordinary = smallest.recipe.choosing(values=smallest.operator.regimes[0])
    backgrounds = (trials.run(replace(ordinary, seed=ordinary.seed + n)) for n in range(_BACKGROUNDS))
    if not (passing := next((t for t in backgrounds if t and isinstance(t.verdict, Passed)), None)):
        return None

    def failing(triggers: list[Trigger]) -> Trial | None:
        recipe = replace(smallest.recipe, seed=passing.recipe.seed, triggers=tuple(triggers))
        return trials.failing(recipe) if triggers else None

    needed = list(as_triggers(smallest.operator, smallest.case.inputs))
    best, part = failing(needed), len(needed)
    while best and part > 1:
        part = (part + 1) // 2
        for start in reversed(range(0, len(needed), part)):
            if fewer := failing(needed[:start] + needed[start + part :]):
                best, needed = fewer, list(fewer.recipe.triggers)
        if len(needed) > _MOST_TRIGGERS * part:
            return None
    return (passing, best) if best else None


def at_the_edges(recipe: Recipe) -> list[Recipe]:
    """With its one trigger first, and last. In a case so small that it was both, either may be what it needs."""
    if len(recipe.triggers) != 1:
        return []
    places = (0, 0, 0.0), (len(recipe.lengths), recipe.rows, _LAST_COLUMN)
    (held,) = recipe.triggers
    return [replace(recipe, triggers=(Trigger(held.input, *place, held.value),)) for place in places]
