"""Varies one feature of a shrunk case at a time, to see which variations still fail."""

from dataclasses import dataclass, field, replace

from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.execution.verdict import Failure, Passed
from lodcheck.conformance.explain.trials import CLEAR_SHARE, Trial, Trials
from lodcheck.conformance.explain.triggers import at_the_edges, isolated
from lodcheck.conformance.explain.variations import Group, along, variations
from lodcheck.conformance.tolerance.rounding import rounding_on
from lodcheck.reports.model.conditions import Condition

_SEEDS = 3
_FEW_ROWS = 40


@dataclass
class Evidence:
    failing: list[Trial] = field(default_factory=list)
    passing: list[Trial] = field(default_factory=list)  # or failing in a way that comes later
    # Cases drawn at random to meet the conditions of their day, and whether each failed.
    fresh: list[tuple[Trial, bool]] = field(default_factory=list)
    # Likewise, but drawn within `scope` too; see scope.py.
    plain: list[tuple[Trial, bool]] = field(default_factory=list)
    scope: list[Condition] = field(default_factory=list)
    leads: list[Recipe] = field(
        default_factory=list
    )  # failures outside the conditions that are of another kind

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(
            self.failing + other.failing,
            self.passing + other.passing,
            self.fresh + other.fresh,
            self.plain + other.plain,
            self.scope or other.scope,
            self.leads + other.leads,
        )


@dataclass(frozen=True)
class Base:
    """The recipe that is varied, and how far its passing variations can be trusted."""

    recipe: Recipe
    failure: Failure
    share: float  # the least error that it shows
    dtypes: tuple[str, ...] = ()  # those in which a pass means something
    seeds: int = 1  # how many must pass for a variation to count as passing
    by_chance: bool = False  # the fault needs certain values, which a narrower case may lack
    dependable: bool = True  # it fails with every seed

    @property
    def is_faint(self) -> bool:
        """Whether it shows only by luck, or barely."""
        return self.by_chance or self.share < CLEAR_SHARE

    def is_cleared_by(self, trial: Trial) -> bool:
        """A pass with nearly the error of the failure is the same fault, just under the allowance."""
        narrowly = isinstance(trial.verdict, Passed) and trial.share >= self.share / CLEAR_SHARE
        return trial.gets_past(self.failure) and trial.recipe.dtype in self.dtypes and not narrowly


def magnified(trials: Trials, marginal: Trial) -> Trial | None:
    """The same error in float64, whose allowance is far below it, if it shows there too."""
    recipe, mismatch = marginal.recipe, marginal.failure.mismatch
    if (
        marginal.share >= CLEAR_SHARE
        or mismatch is None
        or "float64" not in trials.session.support(recipe.op).dtypes
    ):
        return None
    twin = trials.failing(replace(recipe, dtype="float64"))
    if twin is None or twin.failure.mismatch is None:
        return None
    return twin if twin.share >= CLEAR_SHARE and twin.failure.mismatch.error > mismatch.error / 1000 else None


def probe(trials: Trials, smallest: Trial) -> tuple[Base, Evidence]:
    evidence, recipe = Evidence([smallest]), smallest.recipe
    base, rare = _base(trials, smallest), recipe["values"] != smallest.operator.regimes[0]
    if (rare or base.by_chance) and (pair := isolated(trials, smallest)):
        evidence += Evidence([pair[1]], [pair[0]])
        held = _base(trials, pair[1])
        base = held if held.dependable and not held.by_chance else base
    dtypes = [dtype for dtype in trials.session.support(recipe.op).dtypes if dtype in trials.check.dtypes]
    # Where the size of the error depends on the values, a wide allowance hides it in some cases and not in others.
    base = replace(base, dtypes=tuple(each for each in dtypes if not rare or _could_show(trials, each, base)))
    if base.by_chance:  # the same case with other values shows which values matter
        others = (trials.run(replace(recipe, seed=recipe.seed + n)) for n in range(2 * _SEEDS))
        evidence.passing += [trial for trial in others if trial and base.is_cleared_by(trial)]
    for group in variations(trials.domain, base.recipe, dtypes):
        evidence += _tried(trials, group, base)
        if smallest.is_large and trials.half_spent:  # the rest is for fresh cases
            break
    return base, Evidence(list(dict.fromkeys(evidence.failing)), list(dict.fromkeys(evidence.passing)))


def probe_along(trials: Trials, base: Base, axis: str) -> Evidence:
    return _tried(trials, along(trials.domain, base.recipe, axis), base)


def _base(trials: Trials, smallest: Trial) -> Base:
    """A fault that needs certain values, or is marginal, shows in the smallest case only by luck. Give it room."""
    recipe, failure = smallest.recipe, smallest.failure
    if failure.kind == "timeout" or smallest.is_large:
        return Base(recipe, failure, smallest.share)
    wide = widened(trials, recipe)
    best = Base(recipe, failure, smallest.share, seeds=2 * _SEEDS, by_chance=True, dependable=False)
    for candidate in (recipe, wide, lengthened(wide)):
        shares = []
        for number in range(2 * _SEEDS if candidate is recipe and failure.kind == "fail" else _SEEDS):
            if not (trial := trials.failing(replace(candidate, seed=recipe.seed + number))):
                break
            shares.append(trial.share)
        else:
            if not best.dependable or min(shares) > 2 * best.share:
                by_chance = candidate is not recipe
                best = Base(candidate, failure, min(shares), (), _SEEDS if by_chance else 1, by_chance)
            if best.share >= CLEAR_SHARE / 4:
                break
    return best


def widened(trials: Trials, recipe: Recipe) -> Recipe:
    """A multiple keeps whatever a size is a multiple of."""
    sizes = trials.domain.operator.free_sizes
    room = round(64 ** (1 / max(len(sizes), 1)))
    wide = recipe.choosing(**{size: recipe[size] * max(1, room // recipe[size]) for size in sizes})
    return wide if trials.domain.contains(wide) else recipe


def lengthened(recipe: Recipe, rows: int = _FEW_ROWS) -> Recipe:
    times = max(rows // max(recipe.rows, 1), 1)
    return replace(recipe, lengths=tuple(length * times for length in recipe.lengths))


def _tried(trials: Trials, group: Group, base: Base) -> Evidence:
    evidence, all_fail = Evidence(), True
    for recipe in group.sample:
        if not _is_telling(trials, recipe, base) or not (attempts := trials.attempts(recipe, base.seeds)):
            continue
        moved = filter(None, map(trials.failing, at_the_edges(recipe)))
        if failing := attempts[-1] if trials.shows_fault(attempts[-1]) else next(moved, None):
            evidence.failing.append(failing)
            continue
        all_fail = False
        if all(map(base.is_cleared_by, attempts)):
            evidence.passing.append(attempts[0])
    for more in () if all_fail else group.rest:
        evidence += _tried(trials, more, base)
    return evidence


def _is_telling(trials: Trials, recipe: Recipe, base: Base) -> bool:
    """Not where it has fewer chances to meet the right values."""
    own, operator = base.recipe, trials.domain.operator
    if not base.dependable:
        return all(recipe[axis] == own[axis] for axis in (*operator.variants, *operator.sizes))
    return not base.by_chance or all(2 * recipe[size] >= own[size] for size in operator.free_sizes)


def _could_show(trials: Trials, dtype: str, base: Base) -> bool:
    """A wider allowance swallows a small error, whether or not the kernel makes it there."""
    own, other = (rounding_on(trials.session, each) for each in (base.recipe.dtype, dtype))
    ratio = other.units * other.epsilon / (own.units * own.epsilon)
    return ratio <= 1 or base.share > CLEAR_SHARE * ratio
