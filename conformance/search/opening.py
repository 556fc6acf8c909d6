"""The first cases of a search: tiny ones, which have every option between them.

Under an interpreter a kernel manages a few dozen calls, so it may get no others.
"""

from itertools import cycle
from random import Random

from lodcheck.conformance import checks
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.lods import relation_axis
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.checks import Check
from lodcheck.reports.model.conditions import Value

_MOST_CASES, _FEWEST_CASES = 12, 2
_MOST_OPTIONS = 8  # a size with no more values than this, such as a filter's width, counts as an option
_LENGTHS = ((1,), (1,), (1, 2))


def opening(domain: Domain, check: Check, dtype: str, seed: int, most: int | None) -> list[Recipe]:
    """The tiny first cases of a search.

    The first has every option on, and the second every option off. `most` cuts them short.
    """
    operator, random = domain.operator, Random(f"{seed} {domain.operator.name} {dtype} {check.name} opening")
    if check not in (checks.OUTPUT, checks.GRADIENT) or domain.simplest() is None:
        return []
    options = _options(domain)
    # Most faults need something switched on, so the values that are furthest from the simplest come first.
    turns = {axis: cycle(values[::-1]) for axis, values in options.items()}
    unmet, recipes = {(axis, value) for axis, values in options.items() for value in values}, list[Recipe]()
    while len(recipes) < (most or _MOST_CASES) and (unmet or len(recipes) < _FEWEST_CASES):
        wishes = {axis: next(values) for axis, values in turns.items()}
        if len(recipes) >= _FEWEST_CASES:  # flags then mix, and optional inputs stay
            wishes |= {axis: random.choice(own) for axis, own in options.items() if len(own) == 2}
            wishes |= {axis: options[axis][-1] for axis in operator.optional_axes}
        wishes |= {
            axis: value for axis, value in sorted(unmet, key=repr) if (axis, wishes[axis]) not in unmet
        }
        # A wish that is new comes first, so that another cannot rule it out.
        choices = domain.simplest(**dict(sorted(wishes.items(), key=lambda wish: wish not in unmet)))
        choices = choices or domain.simplest() or {}
        # The second case has everything off, so a value that it has counts only if it is a flag's.
        unmet -= {choice for choice in choices.items() if len(recipes) != 1 or len(options[choice[0]]) <= 2}
        lengths = _LENGTHS[len(recipes) % len(_LENGTHS)]
        shape = lengths if operator.ragged else (sum(lengths),)
        recipes.append(Recipe(operator.name, dtype, shape, choices, random.randrange(1000)))
    return recipes


def _options(domain: Domain) -> dict[str, tuple[Value, ...]]:
    operator = domain.operator
    wide = [
        size
        for size in operator.sizes
        if size in operator.free_sizes or len(domain.axes[size]) > _MOST_OPTIONS
    ]
    plain = (*wide, "values", "upstream_values", *map(relation_axis, operator.other_lods))
    return {axis: values[:1] if axis in plain else values for axis, values in domain.axes.items()}
