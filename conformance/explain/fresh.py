"""Random cases that meet some conditions and break another."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from random import Random
from typing import Any

from lodcheck.conformance.cases.features import length_features
from lodcheck.conformance.cases.recipe import Lengths, Recipe
from lodcheck.conformance.cases.shapes import of_the_same_shape
from lodcheck.conformance.explain.evidence import Evidence
from lodcheck.conformance.explain.trials import Trial
from lodcheck.conformance.explain.varying import dtypes_of, neighbours, sizes_near
from lodcheck.reports.model.conditions import BANDS, SOME_MAGNITUDE, Condition, Features, Value

Aims = Mapping[Condition, bool]  # whether each is to hold
_ATTEMPTS, _SMALL_SIZE = 16, 19
_BATCH_SHAPES = (
    (3, 1),
    (2, 2),
    (3, 6),
    (3, 6),
    (6, 3),
    (6, 5),
    (12, 2),
    (2, 20),
)  # the most sequences and length


class Fresh:
    """Draws cases to test conditions on.

    The draws do not depend on the run's seed, so that a fault's conditions seldom change with that.
    """

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._trials, self._random = evidence, evidence.trials, Random(0)

    def trial(self, aims: Aims, likeness: float, **fixed: Value) -> Trial | None:
        """A new case that meets the aims.

        Each choice is that of a failing case with the chance `likeness`, which grows while aims are missed.
        """
        trials, random = self._trials, self._random
        failing = [trial for trial in self._evidence.failing if not trial.recipe.span]
        models = [trial for trial in failing if not trial.is_large] or failing
        for attempt in range(_ATTEMPTS):
            if trials.exhausted:
                break
            model = random.choice(models)
            recipe = self._like(model, aims, likeness + attempt / _ATTEMPTS, fixed)
            if (
                recipe and trials.compiles and attempt < _ATTEMPTS / 2 and not fixed
            ):  # a shape that is compiled
                is_padded = trials.session.support(recipe.op).form.is_padded
                known = model.recipe.plain.choosing(values=recipe["values"])
                recipe = of_the_same_shape(trials.domain, known, is_padded, random)
            is_usable = recipe and recipe.key not in trials.done and trials.affords(recipe)
            if recipe and is_usable and _meets(aims, trials.features(recipe), whole=True):
                return trials.run(recipe)
        return None

    def _like(self, model: Trial, aims: Aims, likeness: float, fixed: dict[str, Value]) -> Recipe | None:
        random, own, domain = self._random, model.recipe, self._trials.domain

        def pick(kept: Any, others: Iterator[Any], features: Callable[[Any], Features]) -> Any:
            if random.random() < likeness and _meets(aims, features(kept)):
                return kept
            return next((each for each in others if _meets(aims, features(each))), kept)

        wishes = {axis: value for axis, value in fixed.items() if axis != "dtype"}
        for axis in sorted(domain.axes, key=lambda axis: axis != "values"):
            if axis not in wishes:
                wishes[axis] = pick(own[axis], self._values(model, axis), self._features_of(axis))
        dtypes = iter(random.sample(known := dtypes_of(self._trials), len(known)))
        dtype = fixed.get("dtype") or pick(own.dtype, dtypes, self._features_of("dtype"))
        lengths = pick(own.lengths, self._batches(model), length_features)
        if (choices := domain.simplest(**wishes)) is None:
            return None
        recipe = Recipe(own.op, str(dtype), lengths, choices, random.randrange(10_000))
        if band := next((aim for aim in aims if aim.feature in BANDS and aims[aim]), None):
            sign = random.choice((-1, 1)) if band.feature == SOME_MAGNITUDE else 1
            if band.max:  # ordinary kinds of values have zeros enough
                return replace(recipe, span=(sign * (band.min or band.max / 1000), sign * band.max))
        return (
            replace(recipe, gain=own.gain)
            if choices["values"] == own["values"] and likeness > 0.5
            else recipe
        )

    def _features_of(self, axis: str) -> Callable[[Any], Features]:
        if axis == "upstream":
            outputs = self._trials.operator.outputs
            return lambda value: {f"upstream_{each.name}": value in (each.name, "all") for each in outputs}
        return lambda value: {axis: value}

    def _values(self, model: Trial, axis: str) -> Iterator[Any]:
        """An axis's values, in the order in which they are to be considered."""
        random, domain = self._random, self._trials.domain
        values: list[Any] = list(domain.axes[axis])
        if is_size := axis in domain.operator.sizes:
            values += [
                size for size in sizes_near(model.recipe[axis]) if size in domain.limits.get(axis, (size,))
            ]
        random.shuffle(values)
        if is_size and (model.is_large or random.random() < 0.8):  # small ones first, to be quick
            values.sort(key=lambda size: size > (2 * model.recipe[axis] if model.is_large else _SMALL_SIZE))
        elif axis in domain.operator.seldom_changed and random.random() < 0.4:  # as in the search
            values.insert(0, domain.axes[axis][0])
        return iter(values)

    def _batches(self, model: Trial) -> Iterator[Lengths]:
        """Short batches, and then ones near a failing batch, for conditions that no short one meets."""
        random, domain, own = self._random, self._trials.domain, model.recipe.lengths
        near = [each for each in neighbours(own) if not model.is_large or sum(each) < 1.5 * sum(own)] or [own]
        for number in range(2 * _ATTEMPTS):
            least, (count, longest) = int(random.random() < 0.6), random.choice(_BATCH_SHAPES)
            batch = tuple(random.randint(least, longest) for _ in range(random.randint(1, count)))
            if number > _ATTEMPTS:
                batch = random.choice([random.choice(near), random.choice(near) + batch[:2], batch[:2] + own])
            if (any(batch) or not any(own)) and (domain.allows_empty or all(batch)):
                yield batch if domain.operator.ragged else (sum(batch),)


def _meets(aims: Aims, features: Features, whole: bool = False) -> bool:
    """Whether each condition holds or fails as aimed.

    Unless the features are the `whole` of a case's, aims on others are left aside.
    """
    return all(
        aim.holds(features) == truth for aim, truth in aims.items() if whole or aim.feature in features
    )
