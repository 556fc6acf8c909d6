"""Choices that bring every pair of values together by design, and then keep them evenly spread."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations, product
from random import Random

from lodcheck.conformance.cases.domain import Domain
from lodcheck.reports.model.conditions import Value

_LONG_AXIS = 10  # values

Choice = tuple[str, Value]


class Covering:
    def __init__(self, domain: Domain, random: Random) -> None:
        self._domain, self._random = domain, random
        self._together: dict[Choice, Counter[Choice]] = {
            (axis, value): Counter() for axis, values in domain.axes.items() for value in values
        }
        self._axis_pairs = sorted(
            combinations(domain.axes, 2),
            key=lambda pair: len(domain.axes[pair[0]]) * len(domain.axes[pair[1]]),
        )
        self._bits: dict[Choice, int] = {}
        self._met: Counter[Choice] = Counter()  # for each trait of a batch, the bits of what it has come with
        self._open: list[tuple[Choice, Choice]] = []

    def next(self, usual: bool) -> dict[str, Value] | None:
        """A new row of the design: one value for each axis. `usual` keeps what is seldom changed at its default."""
        domain, choices = self._domain, dict[str, Value]()
        if usual:
            choices = {axis: domain.axes[axis][0] for axis in domain.operator.seldom_changed}
        else:
            choices = dict(self._unmet_pair())
        rest = [axis for axis in domain.axes if axis not in choices]
        self._random.shuffle(rest)
        for axis in sorted(
            rest, key=lambda axis: len(domain.axes[axis]) < _LONG_AXIS
        ):  # long axes have the most pairs
            if not (options := domain.options(choices, axis)):
                return None
            choices[axis] = min(options, key=lambda value: self._familiarity((axis, value), choices))
        for choice in choices.items():
            self._together[choice].update(choices.items())
        return choices

    def around(self, wishes: Mapping[str, Value]) -> dict[str, Value]:
        """A new row of the design that has the given values, and covers new pairs on the other axes."""
        row = self.next(usual=False) or {}
        return {**wishes, **{axis: value for axis, value in row.items() if axis not in wishes}}

    def best_beside(self, row: Mapping[str, Value], candidates: Sequence[Mapping[str, Value]]) -> int:
        """The place of the batch, given by its traits, that makes the most new pairs with itself and with `row`."""
        short = [(axis, value) for axis, value in row.items() if len(self._domain.axes[axis]) < _LONG_AXIS]
        beside = self._mask(short)
        masks = [beside | self._mask(each.items()) for each in candidates]
        new = [
            sum((mask & ~self._met[trait]).bit_count() for trait in each.items())
            for each, mask in zip(candidates, masks, strict=True)
        ]
        best = new.index(max(new))
        for trait in candidates[best].items():
            self._met[trait] |= masks[best]
        return best

    def _mask(self, choices: Iterable[Choice]) -> int:
        return sum(self._bits.setdefault(choice, 1 << len(self._bits)) for choice in choices)

    def _familiarity(self, choice: Choice, choices: dict[str, Value]) -> tuple[float, int, float]:
        together = self._together[choice]
        met = [together.get(other, 0) for other in choices.items()]
        # Noise keeps two axes from moving in step, which would leave out combinations of three.
        return (
            -met.count(0),
            together[choice] // 4,
            sum(met) * self._random.uniform(0.7, 1.3) + self._random.random(),
        )

    def _unmet_pair(self) -> tuple[Choice, ...]:
        """A pair of values that no row has had, from the two axes with the fewest pairs first."""
        while self._open or self._axis_pairs:
            if not self._open:
                axes = self._axis_pairs.pop(0)
                first_values, second_values = (
                    [(axis, value) for value in self._domain.axes[axis]] for axis in axes
                )
                self._open = list(product(first_values, second_values))
                self._random.shuffle(self._open)
                continue
            first, second = self._open.pop()
            if (
                not self._together[first][second]
                and self._domain.fits({}, *first)
                and self._domain.fits(dict([first]), *second)
            ):
                return first, second
        return ()
