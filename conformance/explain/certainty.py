"""Narrows a fault's scope, one passing case at a time, until every fresh case within it fails."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from lodcheck.conformance.cases.features import COUNTS, is_magnitude, length_features
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.execution.verdict import Failure
from lodcheck.conformance.explain.extents import extent, resized
from lodcheck.conformance.explain.fresh import Fresh
from lodcheck.conformance.explain.inference import REGIMES, informative
from lodcheck.conformance.explain.probing import Base, Evidence
from lodcheck.conformance.explain.trials import Trial, Trials
from lodcheck.reports.model.conditions import Condition, all_hold, rounded

FEWEST_CERTAIN, FEWEST_LARGE = 10, 3
_IN_A_ROW, _SEEDS, _MOST_ROUNDS = 40, 5, 10
# Steps of ever more room. Odd, since round numbers are the ones that kernels get right.
_SIZES, _LENGTHS = (7, 63), (7, 31, 127)

Remedy = tuple[Recipe, list[Condition]]  # a change of a passing case, and the conditions that stand for it


def certain_scope(evidence: Evidence, conditions: Sequence[Condition]) -> list[Condition]:
    """Further conditions under which every fresh case failed, if enough were tried."""
    both = [*conditions, *evidence.scope]
    failed = [fails for trial, fails in evidence.plain + evidence.fresh if all_hold(both, trial.features)]
    enough = failed and len(failed) >= (FEWEST_LARGE if evidence.failing[0].is_large else FEWEST_CERTAIN)
    return evidence.scope if enough and all(failed) else []


def narrowed(trials: Trials, base: Base, evidence: Evidence, conditions: list[Condition]) -> Evidence:
    """With a scope that held for a run of cases drawn after its last change. If none does, with none."""
    narrowing = _Narrowing(trials, base, evidence, conditions)
    for _ in range(_MOST_ROUNDS):
        if (passing := narrowing.counterexample()) is None:
            return narrowing.evidence
        if not narrowing.rule_out(passing):
            break
    return replace(evidence, scope=[])


class _Narrowing:
    def __init__(self, trials: Trials, base: Base, evidence: Evidence, conditions: list[Condition]) -> None:
        self._trials, self._base, self._conditions = trials, base, conditions
        self._fresh, self._models = Fresh(trials, base), [t for t in evidence.failing if not t.recipe.span]
        self.evidence = replace(evidence, plain=list(evidence.plain))

    def _is_inside(self, trial: Trial) -> bool:
        return all_hold([*self._conditions, *self.evidence.scope], trial.features)

    def counterexample(self) -> Trial | None:
        """A case within the scope that passes."""
        evidence, trials = self.evidence, self._trials
        passed = (trial for trial, fails in evidence.plain + evidence.fresh if not fails)
        if earlier := next(filter(self._is_inside, passed), None):
            return earlier
        aims = dict.fromkeys([*self._conditions, *evidence.scope], True)
        models = list(filter(self._is_inside, self._models)) or self._models
        drawn: list[tuple[Trial, bool]] = []
        for _ in range(_IN_A_ROW):
            recipe = self._fresh.draw(aims, models, 0.0)
            if not (recipe and (trial := trials.run(recipe)) and informative([trial], evidence.failing[0])):
                continue
            # The scope says only that they fail. A second fault's may lie mostly within the first one's.
            if isinstance(trial.verdict, Failure) and trial.verdict.signature == self._base.failure.signature:
                drawn.append((trial, True))
            elif trial.gets_past(self._base.failure):
                evidence.plain.append((trial, False))
                return trial
        if len(drawn) < FEWEST_CERTAIN:  # too few could be made to say anything
            evidence.scope = []
        evidence.plain += drawn
        return None

    def rule_out(self, passing: Trial) -> bool:
        """By the first change that makes it fail whatever its values."""
        for recipe, added in self._remedies(passing):
            if all_hold(added, passing.features) or not (failing := self._always_failing(recipe)):
                continue
            if all_hold([*self._conditions, *added], failing.features):
                named = {each.feature for each in added}
                self.evidence.scope = [
                    each for each in self.evidence.scope if each.feature not in named
                ] + added
                self._models.append(failing)
                return True
        return False

    def _always_failing(self, recipe: Recipe) -> Trial | None:
        for number in range(_SEEDS):
            if not (trial := self._trials.failing(replace(recipe, seed=recipe.seed + number))):
                return None
        return trial

    def _remedies(self, passing: Trial) -> Iterator[Remedy]:
        """Those that leave the widest scope come first."""
        recipe, base, operator = passing.recipe, self._base.recipe, passing.operator
        choices = [
            axis for axis in operator.axes if axis not in (*operator.sizes, *operator.activations, *REGIMES)
        ]
        # If it passed by luck, any change may seem to help, and a choice would be named that has no part in it.
        by_luck = self._trials.failing(replace(recipe, seed=recipe.seed + 1), _SEEDS - 1)
        yield from self._other_values(recipe, ["dtype"] if by_luck else ["dtype", *choices])
        for axis in operator.activations:
            yield recipe.choosing(**{axis: base[axis]}), [Condition(axis, (base[axis],))]
        yield from self._more_room(recipe, 0)
        for axis in REGIMES:
            for kind in self._trials.domain.axes.get(axis, ()):
                yield recipe.choosing(**{axis: kind}), [Condition(axis, (kind,))]
        for step in range(1, len(_LENGTHS)):
            yield from self._more_room(recipe, step)
        for name in (each.feature for each in self._conditions if is_magnitude(each.feature)):
            twice = rounded(2 * float(passing.features[name] or 0), up=False)
            yield replace(recipe, gain=3 * recipe.gain), [_beyond(name, twice)]
        if operator.ragged:  # a value may count only at the edge of a sequence
            single = replace(recipe, lengths=(1,) * _LENGTHS[1])
            yield single, [Condition("max_length", max=1), Condition("sequences", min=_LENGTHS[1])]
        yield from self._other_values(recipe, choices)
        for name, truth in length_features(base.lengths).items() if operator.ragged else ():
            if name not in COUNTS:
                yield replace(recipe, lengths=base.lengths), [Condition(name, (truth,))]

    def _other_values(self, recipe: Recipe, axes: list[str]) -> Iterator[Remedy]:
        """On each axis, those that the scope still has."""
        domain, bounds = self._trials.domain, [*self._conditions, *self.evidence.scope]
        own = {"dtype": recipe.dtype, **recipe.choices}
        for axis in axes:
            on_axis = [each for each in bounds if each.feature == axis]
            values = self._base.dtypes if axis == "dtype" else domain.axes[axis]
            others = tuple(
                value for value in values if value != own[axis] and all_hold(on_axis, {axis: value})
            )
            for value in others:
                changed = (
                    replace(recipe, dtype=str(value)) if axis == "dtype" else recipe.choosing(**{axis: value})
                )
                yield changed, [Condition(axis, others)]

    def _more_room(self, recipe: Recipe, step: int) -> Iterator[Remedy]:
        """Each size and count alone, and then all of them."""
        operator = self._trials.domain.operator
        steps: dict[str, tuple[int, ...]] = dict.fromkeys(operator.free_sizes, _SIZES)
        steps |= (
            {"max_length": _LENGTHS, "sequences": _LENGTHS[:2]} if operator.ragged else {"rows": _LENGTHS}
        )
        roomiest, added = recipe, list[Condition]()
        for name, own in steps.items():
            if step < len(own) and own[step] > extent(recipe, name):
                roomiest, added = resized(roomiest, name, own[step]), [*added, Condition(name, min=own[step])]
                yield resized(recipe, name, own[step]), added[-1:]
        yield roomiest, added


def _beyond(feature: str, value: float) -> Condition:
    return Condition(feature, min=value) if value > 0 else Condition(feature, max=value)
