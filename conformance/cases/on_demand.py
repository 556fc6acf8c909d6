"""Features of which some are costly, and so are worked out only once one of them is asked for."""

from collections.abc import Callable, Collection, Iterator, Mapping

from lodcheck.reports.model.conditions import Features, Value


class OnDemand(Mapping[str, Value]):
    """Features of which the `costly` ones are measured only when they are read.

    `features` holds a place for each, and `measure` gives those that the case has.

    Unless `is_listed`, to go through all features leaves them out, and only a condition that names one gets it.
    """

    def __init__(
        self,
        features: dict[str, Value],
        costly: Collection[str],
        measure: Callable[[], Features],
        is_listed: bool,
    ) -> None:
        self._features, self._pending, self._measure = features, set(costly), measure
        self._unlisted = set() if is_listed else set(costly)

    def __contains__(self, name: object) -> bool:
        if name in self._pending:
            self._settle()
        return name in self._features

    def __getitem__(self, name: str) -> Value:
        if name in self._pending:
            self._settle()
        return self._features[name]

    def __iter__(self) -> Iterator[str]:
        if self._pending - self._unlisted:
            self._settle()
        return iter([name for name in self._features if name not in self._unlisted])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _settle(self) -> None:
        found = self._measure()
        for name in self._pending - found.keys():
            del self._features[name]
        self._features |= found
        self._pending = set()
