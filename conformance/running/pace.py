"""How long a kernel will take, from its calls so far. Under an interpreter, one large case can take a whole budget."""

import math
from collections import defaultdict
from collections.abc import Mapping


class Pace:
    """Predicts a case's seconds from earlier ones.

    Time is taken to grow with each extent in proportion, and with one at a time.
    """

    def __init__(self) -> None:
        self._fastest: dict[str, dict[int, float]] = defaultdict(dict)  # by extent and its value
        self.least = math.inf

    def record(self, extents: Mapping[str, int], seconds: float) -> None:
        self.least = min(self.least, seconds)
        for name, value in extents.items():
            own = self._fastest[name]
            own[value] = min(own.get(value, math.inf), seconds)

    def seconds_for(self, extents: Mapping[str, int]) -> float:
        return max(
            min(
                (seconds * max(value / max(seen, 1), 1) for seen, seconds in self._fastest[name].items()),
                default=0,
            )
            for name, value in extents.items()
        )
