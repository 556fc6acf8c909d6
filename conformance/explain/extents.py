"""A recipe with one of its numbers changed, and the order in which to try numbers in search of a limit."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, cycle, islice
from typing import Any

from lodcheck.conformance.cases.recipe import Recipe


def extent(recipe: Recipe, feature: str) -> int:
    counts = {"sequences": len(recipe.lengths), "max_length": max(recipe.lengths), "rows": recipe.rows}
    return counts[feature] if feature in counts else int(recipe[feature])


def resized(recipe: Recipe, feature: str, value: int) -> Recipe:
    """The recipe with another value of `feature`, which is a size or a count of the first LoD."""
    lengths, longest = recipe.lengths, max(recipe.lengths)
    if feature == "sequences":
        lengths = tuple(islice(cycle(lengths), value))
    elif feature == "max_length":
        lengths = tuple(value if length == longest else min(length, value) for length in lengths)
    elif feature == "rows":
        whole = min(sum(end < value for end in accumulate(lengths)), len(lengths) - 1)
        lengths = (*lengths[:whole], value - sum(lengths[:whole]))
    else:
        return recipe.choosing(**{feature: value})
    return replace(recipe, lengths=lengths)


def between(one: int, other: int, supported: Sequence[Any] | None = None) -> list[int]:
    """Numbers strictly between two, the likeliest to settle a limit first: limits sit at round numbers."""
    low, high = sorted((one, other))
    if high - low < 2:
        return []
    unit = 1 << ((low ^ (high - 1)).bit_length() - 1)
    roundest = (high - 1) // unit * unit
    beside = [
        edge + step for edge, step in ((high, -1), (low, 1)) if edge % 16 == 0 or (edge + step) % 16 == 0
    ]
    middle = roundest if low < roundest < high else (low + high) // 2
    numbers = [*(beside if low else []), middle, middle + 1, middle - 1]
    inside = range(low + 1, high) if supported is None else sorted(n for n in supported if low < n < high)
    halfway = list(inside[len(inside) // 2 :][:1]) if supported else []
    return [number for number in dict.fromkeys(numbers + halfway) if number in inside]
