"""Random cases that meet some conditions and break another."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import Any

from lodcheck.conformance.cases.features import HAS_STATE, initial_states, length_features
from lodcheck.conformance.cases.recipe import Lengths, Recipe
from lodcheck.conformance.explain.inference import is_about_values
from lodcheck.conformance.explain.probing import Base
from lodcheck.conformance.explain.trials import Trial, Trials
from lodcheck.conformance.explain.variations import neighbours
from lodcheck.conformance.operators.case import elements_of
from lodcheck.reports.model.conditions import BANDS, SOME_MAGNITUDE, Condition, Features, Value

Aims = Mapping[Condition, bool]  # whether each is to hold
LENGTHS = "lengths"
_ATTEMPTS, _SMALL_SIZE, _BATCHES = 12, 19, 30
_MOST_TO_DOUBLE = 20_000  # elements


class Fresh:
    """The same for a fault whatever the run's seed, so that its conditions do not change with that."""

    def __init__(self, trials: Trials, base: Base) -> None:
        self._trials, self._domain, self._base = trials, trials.domain, base
        self._random = Random(0)
        self.frozen: set[str] = set()  # axes, or LENGTHS, along which another fault lies

    def draw(self, aims: Aims, failing: Sequence[Trial], likeness: float, **fixed: Value) -> Recipe | None:
        """Each choice is that of a failing trial with the chance `likeness`, which grows if aims are missed."""
        for attempt in range(_ATTEMPTS):
            model = self._random.choice(failing)
            recipe: Recipe | None
            if self._trials.compiles and attempt < _ATTEMPTS - 3:  # a known shape, if one will do
                recipe = self._trials.like_in_shape(
                    model.recipe, self._random, self._random.random() < 0.6
                ).choosing(**{axis: value for axis, value in fixed.items() if axis != "dtype"})
                recipe = replace(recipe, dtype=str(fixed.get("dtype", recipe.dtype)))
            else:
                recipe = self._like(model, self._spelt_out(aims), likeness + attempt / _ATTEMPTS, fixed)
            if recipe and self._trials.affords(recipe) and _meets(aims, self._trials.features(recipe), True):
                return recipe
        return None

    def _spelt_out(self, aims: Aims) -> Aims:
        """With aims on single choices for one on several, which chance would seldom meet."""
        if not any(aim.feature == HAS_STATE and aim.holds({HAS_STATE: False}) == aims[aim] for aim in aims):
            return aims
        omitted = [Condition(each.axis or "", (False,)) for each in initial_states(self._domain.operator)]
        return {**aims, **dict.fromkeys([Condition("max_length", max=1), *omitted], True)}

    def _like(self, model: Trial, aims: Aims, likeness: float, fixed: dict[str, Value]) -> Recipe | None:
        random, own = self._random, model.recipe
        other_values = any(is_about_values(model.operator, aim.feature) for aim in aims if not aims[aim])

        def pick(name: str, kept: Any, others: Iterable[Any], features: Callable[[Any], Features]) -> Any:
            if name in fixed:
                return fixed[name]
            keeps = name in self.frozen or random.random() < likeness
            if name == "values" and other_values:  # the failing kind may allow no other
                keeps = random.random() < 0.5
            if keeps and _meets(aims, features(kept)):
                return kept
            return next((each for each in others if _meets(aims, features(each))), kept)

        # A faint fault may pass a small case for want of chances, whatever the conditions.
        roomy = self._base.is_faint and not all(aims.values())
        doubles = elements_of(model.case) < _MOST_TO_DOUBLE
        wishes = {
            axis: pick(
                axis, own[axis], self._values(axis, own[axis], doubles, roomy), self._features_of(axis)
            )
            for axis in sorted(self._domain.axes, key=lambda axis: (axis not in fixed, axis != "values"))
        }
        lengths = pick(LENGTHS, own.lengths, self._batches(own.lengths, doubles, roomy), length_features)
        dtypes = random.sample(self._base.dtypes, len(self._base.dtypes))
        dtype = pick("dtype", own.dtype, dtypes, lambda each: {"dtype": each})
        if (choices := self._domain.simplest(**wishes)) is None:
            return None
        recipe = Recipe(own.op, dtype, lengths, choices, random.randrange(10_000))
        if any(choices.get(axis, value) != value for axis, value in fixed.items()):
            return None
        for aim in aims:
            if aim.feature in BANDS and aims[aim] and (held := self._base.recipe.triggers):
                value = random.uniform(aim.min or 0, aim.max or 0)
                value *= random.choice((-1, 1)) if aim.feature == SOME_MAGNITUDE else 1
                return replace(recipe, triggers=(held[0]._replace(value=value),))
        # A case that is to pass keeps the values that the fault needs. Else it might pass for want of them.
        keeps = not all(aims.values()) and not other_values and random.random() < likeness
        if keeps and choices["values"] == own["values"]:
            return replace(recipe, gain=own.gain, triggers=self._base.recipe.triggers)
        return recipe

    def _features_of(self, axis: str) -> Callable[[Any], Features]:
        if axis == "upstream":
            outputs = self._domain.operator.outputs
            return lambda value: {f"upstream_{each.name}": value in (each.name, "all") for each in outputs}
        return lambda value: {axis: value}

    def _values(self, axis: str, own: Any, doubles: bool, roomy: bool) -> list[Any]:
        """In the order in which they are to be considered."""
        random, operator = self._random, self._domain.operator
        values: list[Any] = list(self._domain.axes[axis])
        if axis in operator.open_sizes:
            near = [own + step for step in (-2, -1, 1, 2, 6, 8)] + [2 * own, 2 * own + 1, 3 * own] * doubles
            values += [
                value for value in near if value > 0 and value in self._domain.limits.get(axis, (value,))
            ]
        random.shuffle(values)
        if axis in operator.free_sizes and random.random() < 0.8:  # mostly small, to be quick
            values.sort(key=lambda value: (value > _SMALL_SIZE) != roomy)
        elif axis in operator.seldom_changed and random.random() < 0.4:  # as in the search
            values.insert(0, self._domain.axes[axis][0])
        return values

    def _batches(self, own: Lengths, doubles: bool, roomy: bool) -> Iterable[Lengths]:
        """Short ones, then ones near a failing batch, for conditions that no short one meets."""
        random = self._random
        near = [each for each in neighbours(own) if doubles or sum(each) < 1.5 * sum(own)]
        near += [(0, 0, *own), (*own, 0, 0)] if self._domain.allows_empty else []
        near += [own * 2, own * 3] * doubles
        for number in range(_BATCHES):
            least = int(not self._domain.allows_empty or random.random() < 0.6)
            count, longest = random.choice(((2, 2), (3, 6), (3, 6), (6, 3), (6, 5), (12, 2), (2, 20)))
            batch = tuple(random.randint(least, longest) for _ in range(random.randint(1, count)))
            if roomy and number < _BATCHES / 4:
                batch = tuple(length * (2 if self._domain.operator.is_slow else 8) for length in batch) * 2
            if number > _BATCHES / 2 or LENGTHS in self.frozen or (any(own) and not any(batch)):
                batch = random.choice([random.choice(near), random.choice(near) + batch[:2], batch[:2] + own])
            yield batch if self._domain.operator.ragged else (sum(batch),)


def _meets(aims: Aims, features: Features, complete: bool = False) -> bool:
    return all(
        aim.holds(features) == truth for aim, truth in aims.items() if complete or aim.feature in features
    )
