"""Varies one feature of a shrunk case at a time, to see which variations still fail."""

from dataclasses import dataclass, field, replace

from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.execution.verdict import Passed
from lodcheck.conformance.explain.inference import NOTABLE_MAGNITUDE
from lodcheck.conformance.explain.trials import CLEAR_SHARE, Trial, Trials
from lodcheck.conformance.explain.variations import Group, variations
from lodcheck.conformance.tolerance.rounding import rounding_on

_SEEDS = 3
_FEW_ROWS = 40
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


@dataclass(frozen=True)
class _Base:
    """The recipe that is varied, and how far its passing variations can be trusted."""

    recipe: Recipe
    share: float  # the least error that it shows
    seeds: int = 1  # how many must pass for a variation to count as passing
    by_chance: bool = False  # the fault needs certain values, which a narrower case may lack
    dependable: bool = True  # it fails with every seed


def probe(trials: Trials, smallest: Trial) -> Evidence:
    base = _base(trials, smallest)
    dtypes = [
        dtype for dtype in trials.session.support(base.recipe.op).dtypes if dtype in trials.check.dtypes
    ]
    evidence = Evidence([smallest])
    if base.by_chance:  # the same case with other values shows which values matter
        lucky = (
            trials.run(replace(smallest.recipe, seed=smallest.recipe.seed + n)) for n in range(2 * _SEEDS)
        )
        evidence.passing += [
            t for t in lucky if t and isinstance(t.verdict, Passed) and t.share < smallest.share / CLEAR_SHARE
        ]
    if base.dependable and _peak(smallest) >= NOTABLE_MAGNITUDE:
        evidence += _scaled_down(trials, smallest)
        # The largest value may be where it does not matter. Other values, and more of them, show the threshold.
        for seed in range(_SEEDS + 1 if evidence.passing else 0):
            wider = trials.run(replace(_widened(trials, smallest.recipe), seed=seed))
            if wider and trials.shows_fault(wider):
                evidence += _scaled_down(trials, wider)
    for group in variations(trials.domain, base.recipe, dtypes):
        evidence += _tried(trials, group, base)
    return Evidence(
        list(dict.fromkeys(evidence.failing)), list(dict.fromkeys(evidence.passing)), evidence.doubtful
    )


def _base(trials: Trials, smallest: Trial) -> _Base:
    """A fault that needs certain values, or is marginal, shows in the smallest case only by luck. Give it room."""
    recipe = smallest.recipe
    if smallest.failure.kind != "fail" or recipe.rows > _FEW_ROWS:
        return _Base(recipe, smallest.share)
    wide = _widened(trials, recipe)
    long = replace(
        wide, lengths=tuple(length * (_FEW_ROWS // max(recipe.rows, 1)) for length in recipe.lengths)
    )
    best = _Base(recipe, smallest.share, 4 * _SEEDS, by_chance=True, dependable=False)
    for candidate in (recipe, wide, long):
        shares = []
        for number in range(2 * _SEEDS if candidate is recipe else _SEEDS):
            trial = trials.run(replace(candidate, seed=recipe.seed + number))
            if trial is None or not trials.shows_fault(trial):
                break
            shares.append(trial.share)
        else:
            if not best.dependable or min(shares) > 2 * best.share:
                best = _Base(candidate, min(shares), _SEEDS, by_chance=candidate is not recipe)
            if best.share >= CLEAR_SHARE / 4:
                break
    return best


def _widened(trials: Trials, recipe: Recipe) -> Recipe:
    """A multiple keeps whatever a size is a multiple of."""
    sizes = trials.domain.operator.free_sizes
    room = round(64 ** (1 / max(len(sizes), 1)))
    wide = recipe.choosing(**{size: recipe[size] * max(1, room // recipe[size]) for size in sizes})
    return wide if trials.domain.contains(wide) else recipe


def _tried(trials: Trials, group: Group, base: _Base) -> Evidence:
    evidence, all_fail = Evidence(), True
    for recipe in group.sample:
        if not _is_telling(trials, recipe, base) or not (attempts := trials.attempts(recipe, base.seeds)):
            continue
        if trials.shows_fault(attempts[-1]):
            evidence.failing.append(attempts[-1])
            continue
        all_fail = False
        if not group.one_at_a_time:
            evidence = Evidence()
            break
        if isinstance(attempts[-1].verdict, Passed) and _could_show(trials, recipe, base):
            # A pass with nearly the error of the failure is the same fault, just under the allowance.
            if max(trial.share for trial in attempts) < base.share / CLEAR_SHARE:
                evidence.passing += attempts
            else:
                evidence.doubtful += 1
    for more in () if all_fail else group.rest:
        evidence += _tried(trials, more, base)
    return evidence


def _is_telling(trials: Trials, recipe: Recipe, base: _Base) -> bool:
    """Not where it has fewer chances to meet the right values."""
    own, operator = base.recipe, trials.domain.operator
    if not base.dependable:
        return (
            recipe.rows >= own.rows
            and max(recipe.lengths) >= max(own.lengths)
            and all(recipe[axis] == own[axis] for axis in (*operator.variants, *operator.sizes))
        )
    return not base.by_chance or all(2 * recipe[size] >= own[size] for size in operator.free_sizes)


def _could_show(trials: Trials, recipe: Recipe, base: _Base) -> bool:
    """A 16-bit allowance swallows a small error, whether or not the kernel makes it there."""
    own, other = (rounding_on(trials.session, each.dtype) for each in (base.recipe, recipe))
    return (
        other.units >= own.units
        or base.share * own.units * own.epsilon > CLEAR_SHARE * other.units * other.epsilon
    )


def _peak(trial: Trial) -> float:
    return float(trial.features["input_abs_max"] or 0)


def _scaled_down(trials: Trials, smallest: Trial) -> Evidence:
    """Bisects the magnitude of the first input, on a log scale."""
    evidence = Evidence()
    peak = _peak(smallest)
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
