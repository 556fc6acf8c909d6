"""The operators of one run. It is a value: whatever needs an operator by name is handed one of these."""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Any

from lodcheck.conformance.errors import UsageError, chosen
from lodcheck.conformance.operators.declaration import Operator

# Loaded by name, as a user's operators are: the engine never imports it.
BUILT_IN = "lodcheck.conformance.operators.builtin"


class Registry(Mapping[str, Operator]):
    def __init__(self, operators: Mapping[str, Operator]) -> None:
        self._operators = dict(operators)

    def __getitem__(self, name: str) -> Operator:
        return self._operators[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._operators)

    def __len__(self) -> int:
        return len(self._operators)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process builds its own."""
        return load_registry, ()

    def named(self, name: Any) -> Operator:
        """The operator that a user means. Raises `UsageError`."""
        if not isinstance(name, str):
            raise UsageError(f"op is {name!r:.60}; expected an operator's name, such as {next(iter(self))!r}")
        return self[chosen("operator", name, self)[0]]


@cache
def load_registry() -> Registry:
    return Registry({operator.name: operator for operator in import_module(BUILT_IN).OPERATORS})
