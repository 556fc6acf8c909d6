"""The operators of one run. It is a value: whatever needs an operator by name is handed one of these."""

import difflib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from importlib.metadata import entry_points
from types import ModuleType
from typing import Any

from lodcheck.backends.errors import BackendError, did_you_mean, message_of
from lodcheck.backends.loader import describe_import_error, import_source
from lodcheck.conformance.errors import UsageError, spelt
from lodcheck.conformance.operators.declaration import Declared, Operator
from lodcheck.conformance.operators.supervision import IMPORT_TIMEOUT, supervised

# Loaded by name, as a user's operators are: the engine never imports it.
BUILT_IN = "lodcheck.conformance.operators.builtin"
ENTRY_POINT_GROUP = "lodcheck.operators"


class NotDefined(UsageError):
    """An operator's name that is like none of the known ones."""


class Registry(Mapping[str, Operator]):
    def __init__(self, operators: Mapping[str, Operator], define: tuple[Any, ...] = ()) -> None:
        self._operators, self._define = dict(operators), define

    def __getitem__(self, name: str) -> Operator:
        return self._operators[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._operators)

    def __len__(self) -> int:
        return len(self._operators)

    @property
    def is_portable(self) -> bool:
        """Whether another process can build the same one."""
        return all(isinstance(each, str) for each in self._define)

    def __reduce__(self) -> tuple[Any, ...]:
        return load_registry, (self._define,)

    @property
    def defined(self) -> list[str]:
        """The operators that were given with `define`."""
        return [name for name, operator in self.items() if operator.source]

    def following(self, declared: Mapping[str, Any]) -> "Registry":
        """The operators as a backend with these conventions is judged by them. Raises `UsageError`."""
        known = [each for operator in self.values() for each in operator.conventions]
        for name, value in declared.items():
            if not (values := [each.value for each in known if each.name == name]):
                raise UsageError(
                    f"there is no convention {name!r}; {did_you_mean(str(name), [each.name for each in known])}"
                )
            if value not in values:
                raise UsageError(
                    f"the convention {name} is {value!r:.60}; {did_you_mean(str(value), values)}"
                )
        return Registry({name: operator.following(declared) for name, operator in self.items()}, self._define)

    def keeping(self, tensor_dtypes: Mapping[str, Mapping[str, str]]) -> "Registry":
        """The operators for a backend that keeps some of their tensors in wider dtypes."""
        return self.replacing(
            replace(self[op], tensor_dtypes=own) for op, own in tensor_dtypes.items() if own
        )

    def replacing(self, operators: Iterable[Operator]) -> "Registry":
        return Registry(self._operators | {operator.name: operator for operator in operators}, self._define)

    def named(self, name: Any) -> Operator:
        """The operator that a user means. Raises `UsageError`."""
        name = name.declaration.name if isinstance(name, Declared) else name
        if not isinstance(name, str):
            raise UsageError(f"op is {name!r:.60}; expected an operator's name, such as {next(iter(self))!r}")
        try:
            return self[spelt("operator", name, self)]
        except UsageError as error:
            if difflib.get_close_matches(name.lower(), self, cutoff=0.75):
                raise
            raise NotDefined(
                f"{str(error).rstrip('?')}{'?' if str(error).endswith('?') else '.'} An operator of your own needs "
                "its definition each time: give --define FILE, or define= in Python"
            ) from None

    def selected(self, given: Any) -> list[str]:
        """The names in `given`, in the registry's order; all of them if none was given."""
        names = {self.named(each).name for each in several(given)}
        return [name for name in self if name in names or not names]


def several(given: Any) -> list[Any]:
    """A list, from one thing, several of them, or None."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(given)
    return [] if given is None else [given]


def load_registry(define: Any = None, ops: Any = None) -> Registry:
    """The built-in and the installed operators, those of `define`, and any definition among `ops`."""
    given = [os.fspath(each) if isinstance(each, os.PathLike) else each for each in several(define)]
    given += [each for each in several(ops) if isinstance(each, Declared)]
    found = dict(_installed())
    for each in given:
        title = f"--define {each}" if isinstance(each, str) else f"define={each!r:.60}"
        loaded = _imported(title, partial(import_source, each)) if isinstance(each, str) else each
        for declared in _definitions(title, loaded):
            _add(found, declared, each if isinstance(each, str) else declared.origin[0])
    return Registry(built_in() | {name: operator for name, (operator, _) in found.items()}, tuple(given))


@cache
def built_in() -> dict[str, Operator]:
    return {operator.name: operator for operator in import_module(BUILT_IN).OPERATORS}


@cache
def _installed() -> dict[str, tuple[Operator, Declared]]:
    found: dict[str, tuple[Operator, Declared]] = {}
    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
        title = f"the entry point {entry.name} = {entry.value} of {ENTRY_POINT_GROUP}"
        for declared in _definitions(title, _imported(title, entry.load)):
            _add(found, declared, None)
    return found


def _imported(title: str, load: Callable[[], Any]) -> Any:
    try:
        loaded = supervised(load, IMPORT_TIMEOUT)
    except (UsageError, KeyboardInterrupt):
        raise
    except BackendError as error:
        raise UsageError(f"{title}: {message_of(error)}") from error
    except BaseException as error:
        raise UsageError(f"{title} does not import: {describe_import_error(error)}") from error
    if loaded is None:
        raise UsageError(f"{title}: there is no such .py file or module")
    return loaded


def _definitions(title: str, holder: Any) -> list[Declared]:
    members = vars(holder).values() if isinstance(holder, ModuleType) else [holder]
    if found := [member for member in members if isinstance(member, Declared)]:
        return found
    raise UsageError(f"{title} holds no operator; put @operator(inputs=..., outputs=...) on a function")


def _add(found: dict[str, tuple[Operator, Declared]], declared: Declared, source: str | None) -> None:
    name = declared.declaration.name
    if name.lower() in built_in():
        file, line = declared.origin
        raise UsageError(
            f"{os.path.relpath(file)}, line {line}: {name} is the name of a built-in operator. "
            f"Give the definition and its kernel another, such as my_{name}."
        )
    for other, (_, earlier) in found.items():
        # One file can be imported twice: by its path, and by a neighbour.
        if other.lower() == name.lower() and earlier.origin != declared.origin:
            places = " and in ".join(
                f"{os.path.relpath(d.origin[0])}, line {d.origin[1]}" for d in (earlier, declared)
            )
            raise UsageError(f"{name} is defined twice: in {places}. Rename one of them.")
    found[name] = replace(declared.declaration, source=source), declared
