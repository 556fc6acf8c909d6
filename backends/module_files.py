"""Where modules lie, and what their source imports."""

import ast
import os
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

_STANDARD_LIBRARY = Path(os.__file__).resolve().parent
_IMPORTING_CALLS = ("import_module", "__import__")


class Import(NamedTuple):
    name: str | None  # of the top-level module; None if it is computed
    line: int
    is_late: bool  # whether it stands in a function, and so may run at any time


def location_of(spec: Any) -> Path | None:
    """A module's file or a package's folder. None for what is built in."""
    if folders := list(getattr(spec, "submodule_search_locations", None) or ()):
        return _resolved(os.path.abspath(folders[0]))
    return _resolved(os.path.abspath(spec.origin)) if getattr(spec, "has_location", False) else None


def location_in(entries: list[str] | None, name: str) -> Path | None:
    """Of a top-level module, in these entries of the path, or else in all."""
    return location_of(PathFinder.find_spec(name, entries))


def imported_location(name: str) -> Path | None:
    """`vars` keeps a lazy module asleep."""
    return location_of(getattr(sys.modules.get(name), "__dict__", {}).get("__spec__"))


def is_installed(location: Path) -> bool:
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(location.parts)
    return in_packages or location.is_relative_to(_STANDARD_LIBRARY)


def names_in(entries: Iterable[str]) -> set[str]:
    """All that could be top-level modules there."""
    files = (file for entry in entries for file in Path(entry).glob("*"))
    return {name for file in files if (name := file.name.partition(".")[0]).isidentifier()}


def sources_of(location: Path) -> list[Path]:
    return sorted(location.rglob("*.py")) if location.is_dir() else [location] * (location.suffix == ".py")


def imports_in(source: Path, package: str) -> list[Import]:
    """A relative import counts as one of `package`. A file that does not parse imports nothing."""

    def walk(node: ast.AST, is_late: bool) -> Iterator[Import]:
        if isinstance(node, ast.Import | ast.ImportFrom | ast.Call):
            for name in _named_by(node):
                yield Import(name and (name.partition(".")[0] or package), node.lineno, is_late)
        is_late |= isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
        for child in ast.iter_child_nodes(node):
            yield from walk(child, is_late)

    try:
        return list(walk(ast.parse(source.read_bytes()), is_late=False))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return []


def _named_by(node: ast.Import | ast.ImportFrom | ast.Call) -> list[str | None]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        return ["." * node.level + (node.module or "")]
    if getattr(node.func, "attr", getattr(node.func, "id", None)) not in _IMPORTING_CALLS:
        return []
    first = node.args[0] if node.args else None
    return [first.value if isinstance(first, ast.Constant) and isinstance(first.value, str) else None]


@cache
def _resolved(path: str) -> Path:
    return Path(path).resolve()
