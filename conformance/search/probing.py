"""Varies one feature of a shrunk case at a time, to see which variations still fail."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from lodcheck.conformance.case import Recipe
from lodcheck.conformance.search.inference import NOTABLE_MAGNITUDE
from lodcheck.conformance.search.patterns import Lengths
from lodcheck.conformance.search.trials import CLEAR_SHARE, Trial, Trials
from lodcheck.conformance.verdict import Passed

_PANEL: tuple[Lengths, ...] = (
    *((1,), (2,), (3,), (5,), (1, 1), (2, 2), (2, 1), (1, 2), (3, 2, 1), (2, 4, 3), (2, 3, 3), (3, 3, 2)),
    *((0,), (0, 0), (0, 2), (2, 0), (2, 0, 4), (0, 0, 1), (1, 0, 0), (3, 0, 0, 2)),
)
_SEEDS = 3
_ROOMY_WIDTHS = (5, 17, 65)
_GAIN_STEPS = 9


@dataclass
class Evidence:
    failing: list[Trial] = field(default_factory=list)
    passing: list[Trial] = field(default_factory=list)
    doubtful: int = 0  # variations that passed too narrowly to count

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(
            self.failing + other.failing, self.passing + other.passing, self.doubtful + other.doubtful
        )


def magnified(trials: Trials, marginal: Trial) -> Trial | None:
    """The same error in float64, whose allowance is far below it, if it shows there too."""
    recipe, mismatch = marginal.recipe, marginal.failure.mismatch
    if (
        marginal.share >= CLEAR_SHARE
        or mismatch is None
        or "float64" not in trials.session.support(recipe.op).dtypes
    ):
        return None
    twin = trials.run(replace(recipe, dtype="float64"))
    if twin is None or not trials.shows_fault(twin) or twin.failure.mismatch is None:
        return None
    return twin if twin.share >= CLEAR_SHARE and twin.failure.mismatch.error > mismatch.error / 1000 else None


def probe(trials: Trials, smallest: Trial) -> Evidence:
    evidence = Evidence([smallest])
    base, seeds = _dependable(trials, smallest)
    for recipe in _variations(trials, base):
        attempts = trials.attempts(recipe, seeds)
        if attempts and trials.shows_fault(attempts[-1]):
            evidence.failing.append(attempts[-1])
        elif attempts and isinstance(attempts[-1].verdict, Passed):
            # A pass with nearly the error of the failure is the same fault, just under the allowance.
            if max(trial.share for trial in attempts) < smallest.share / CLEAR_SHARE:
                evidence.passing += attempts
            else:
                evidence.doubtful += 1
    if max(abs(float(smallest.features[f"input_{end}"] or 0)) for end in ("max", "min")) >= NOTABLE_MAGNITUDE:
        evidence += _scaled_down(trials, smallest)
    return evidence


def _dependable(trials: Trials, smallest: Trial) -> tuple[Recipe, int]:
    """The recipe to vary, and how many seeds must pass before a variation counts as passing.

    A fault that needs certain values, such as a tie, shows in the smallest case only by luck. Wider rows give it
    more chances.
    """
    recipe = smallest.recipe
    if smallest.failure.kind != "fail" or recipe.rows > 40:
        return recipe, 1
    widths = [width for width in _ROOMY_WIDTHS if "width" in recipe.choices and width > recipe["width"]]
    for candidate in (recipe, *(recipe.choosing(width=width) for width in widths)):
        reseeded = (trials.run(replace(candidate, seed=recipe.seed + number)) for number in range(_SEEDS + 1))
        if all(trial is not None and trials.shows_fault(trial) for trial in reseeded):
            return candidate, _SEEDS
    return recipe, 4 * _SEEDS


def _variations(trials: Trials, recipe: Recipe) -> Iterator[Recipe]:
    """Those likeliest to pass come first, since a failing one may be what uses up the budget."""
    domain, operator = trials.domain, trials.domain.operator
    near = _neighbours(recipe.lengths)
    yield from (replace(recipe, lengths=lengths) for lengths in near[:3])
    for dtype in trials.session.support(recipe.op).dtypes:
        if dtype != recipe.dtype and dtype in trials.check.dtypes:
            yield replace(recipe, dtype=dtype)
    for axis, values in sorted(domain.axes.items(), key=lambda item: recipe[item[0]] == item[1][0]):
        if axis == "width":
            width = recipe[axis]
            values = (*([width - 1] if width > 1 else []), width + 1, *values)
        elif axis == "values" and recipe[axis] not in operator.extremes:
            values = tuple(value for value in values if value not in operator.extremes)
        yield from (
            recipe.choosing(**{axis: value}) for value in dict.fromkeys(values) if value != recipe[axis]
        )
    others = dict.fromkeys([*_PANEL, *near[3:]])
    yield from (
        replace(recipe, lengths=lengths) for lengths in others if lengths not in (recipe.lengths, *near[:3])
    )


def _neighbours(lengths: Lengths) -> list[Lengths]:
    longest = max(lengths)
    candidates = [
        tuple(max(length, 1) for length in lengths),
        lengths[:-1],
        tuple(min(length, max(longest - 1, 1)) for length in lengths),
        lengths[1:],
        lengths[::-1],
        tuple(length + 1 for length in lengths),
        tuple(2 * length for length in lengths),
        (*lengths, 1),
        (longest + 1, *lengths),
        (*lengths, 0),
        # As many rows in two sequences: is it the length that matters, or the number of rows?
        *([(longest // 2, longest - longest // 2, *lengths[1:])] if longest > 5 else []),
    ]
    return [each for each in dict.fromkeys(candidates) if each and each != lengths]


def _scaled_down(trials: Trials, smallest: Trial) -> Evidence:
    """Bisects the magnitude of the first input, on a log scale."""
    evidence = Evidence()
    peak = max(abs(float(smallest.features[f"input_{end}"] or 0)) for end in ("max", "min"))
    low, high = 1 / peak, 1.0
    for _ in range(_GAIN_STEPS + 5 * (peak > 1e4)):
        gain = (low**0.5) * (high**0.5)
        if (trial := trials.run(replace(smallest.recipe, gain=gain))) is None:
            break
        if trials.shows_fault(trial):
            evidence.failing.append(trial)
            high = gain
        else:
            evidence.passing += [trial] if isinstance(trial.verdict, Passed) else []
            low = gain
    return evidence
