"""A file gets the modules that lie beside it, and never another folder's of the same name.

Python holds one module for each name, and the first folder to use a name keeps it. While a later folder's file is
imported, that module is set aside; afterwards the later folder's is. An import that runs after that, from inside a
function, would get the wrong module, so a file with such an import is refused.
"""

import filecmp
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from lodcheck.backends.errors import BackendError
from lodcheck.backends.module_files import (
    imported_location,
    imports_in,
    is_installed,
    location_in,
    location_of,
    names_in,
    sources_of,
)

_added: list[tuple[str, Path]] = []  # the very entries of `sys.path` that came with a folder, and that folder
_set_aside: dict[Path, dict[str, ModuleType]] = {}  # a top-level module with its submodules, by its location


def private_name(location: Path) -> str:
    return f"lodcheck_backend_{sha256(bytes(location)).hexdigest()[:12]}"


def path_without_folders() -> list[str]:
    """`sys.path` for another process, which loads for itself what it needs."""
    return [str(entry) for entry in sys.path if _folder_of(entry) is None]


@contextmanager
def importing_from(folder: Path, file: Path | None = None) -> Iterator[None]:
    """For importing `file`, or else a module by its name, which the folder supplies only if nothing else does.

    Raises `BackendError` if the file would get another module in place of one of its own.
    """
    visit = _Visit(folder, file)
    visit.begin()
    try:
        yield
    finally:
        meant = visit.end()
        visit.require_own_modules(meant)


class _Visit(Loader):
    """The import system as one folder sees it. For that time it is a finder of top-level modules."""

    def __init__(self, folder: Path, file: Path | None) -> None:
        self._folder, self._file, self._path_before = folder, file, list(sys.path)
        self._not_own = [entry for entry in sys.path if _folder_of(entry) != folder]
        self._others = [entry for entry in self._not_own if _folder_of(entry)]
        self._displaced: dict[str, Path] = {}
        self._found: dict[str, Path] = {}
        self._own: list[str] = []

    def begin(self) -> None:
        # The working folder stays, since a file anywhere may import the definition that lies there.
        sys.path[:] = [each for each in sys.path if each not in self._others or self._is_shared(each)]
        if str(self._folder) not in sys.path:
            sys.path.append(str(self._folder))  # last, so that it cannot shadow an installed package
        importlib.invalidate_caches()
        for name in names_in([*self._own_entries(), *self._others]) - {"lodcheck", "__main__"}:
            present = imported_location(name)
            if present and not is_installed(present) and present != location_of(self._spec(name)):
                self._displaced[name] = present
                _set_aside[present] = _taken(name)
        finders = (
            n for n, each in enumerate(sys.meta_path) if each is PathFinder or isinstance(each, _Visit)
        )
        sys.meta_path.insert(next(finders), self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        location = location_of(spec := self._spec(name)) if path is None else None
        if location is None or is_installed(location):
            return None
        self._found[name] = location
        if spec and not spec.has_location and location == location_in(self._own_entries(), name):
            # A package without __init__.py would follow `sys.path` into the next folder.
            spec.submodule_search_locations = list(spec.submodule_search_locations or ())
        return ModuleSpec(name, self) if location in _set_aside else spec

    def exec_module(self, module: ModuleType) -> None:
        """Brings back one that was set aside, since a module may not bear being run twice."""
        sys.modules.update(_set_aside[self._found[module.__name__]])

    def end(self) -> dict[str, Path | None]:
        """Gives the names back. Returns what this folder means by each that it or another folder has."""
        sys.meta_path.remove(self)
        self._own = self._own_entries()
        meant = {name: location_of(self._spec(name)) for name in names_in([*self._own, *self._others])}
        new = [entry for entry in sys.path if not any(entry is each for each in self._path_before)]
        _added.extend(
            (entry, self._folder) for entry in new if entry in self._own or entry == str(self._folder)
        )
        if self._others:
            sys.path[:] = [*self._path_before, *new]
        for name, location in self._found.items():
            if (self._displaced.get(name) or location_in(None, name) or location) != location:
                _put_away(name, location)
        for location in self._displaced.values():
            sys.modules.update(_set_aside.pop(location))
        return meant

    def require_own_modules(self, meant: dict[str, Path | None]) -> None:
        later = {name: imported_location(name) or location_in(None, name) for name in meant}
        taken = {name for name in meant if later[name] not in (None, meant[name]) and not _is_standard(name)}
        shadowed = {
            name for name, location in meant.items() if location and self._is_shadowed(name, location)
        }
        for source, name, line, is_late in self._imports(meant, taken) if taken or shadowed else ():
            start = f"{source}, line {line}, imports {name!r}"
            if name in shadowed and not _may_stand_for(meant[name], location_in(self._own, name), name):
                raise BackendError(
                    f"{start}, which would be the installed {meant[name]}, and not {location_in(self._own, name)}. "
                    "Rename yours, or install it."
                )
            if is_late and name in taken:
                raise BackendError(
                    f"{start} only when it is called. In this process that name is another folder's module, "
                    f"{later[name]}. Import it at the top of the file, or rename it."
                )

    def _imports(
        self, meant: dict[str, Path | None], any_of: set[str]
    ) -> Iterator[tuple[Path, str, int, bool]]:
        """Of the file, and of each of its own modules that it leads to. A computed name may be `any_of` these."""
        own = {
            name: place for name, place in meant.items() if place and place == location_in(self._own, name)
        }
        modules = [*sys.modules.values()]
        has_run = {getattr(module, "__dict__", {}).get("__file__") for module in modules}
        has_run = {
            Path(file).resolve() for file in has_run if isinstance(file, str) and not is_installed(Path(file))
        }
        reached = [self._file] if self._file else [own[name] for name in self._found if name in own]
        for location in reached:
            for source in sources_of(location):
                for named, line, is_late in imports_in(source, location.stem):
                    for name in [named] if named else sorted(any_of & own.keys() - {source.stem}):
                        yield source, name, line, is_late or source not in has_run
                        reached += [own[name]] if name in own and own[name] not in reached else []

    def _is_shadowed(self, name: str, location: Path) -> bool:
        """By an installed package. Within a package, a neighbour is not imported by its bare name."""
        if not is_installed(location) or _is_standard(name) or (self._folder / "__init__.py").exists():
            return False
        own = PathFinder.find_spec(name, self._own)
        return own is not None and own.has_location and location_of(own) != location

    def _is_shared(self, entry: str) -> bool:
        return entry == os.getcwd() or any(
            each == entry and not _folder_of(each) for each in self._path_before
        )

    def _own_entries(self) -> list[str]:
        """The folder, and those that its files have put on the path. A library's, as setuptools adds, serve all."""
        own = [entry for entry in sys.path if not any(entry is each for each in self._not_own)]
        own = [entry for entry in own if not is_installed(Path(entry))]
        return [*own, str(self._folder)] if self._file else own

    def _spec(self, name: str) -> ModuleSpec | None:
        location = location_of(usual := PathFinder.find_spec(name))
        if location is None or is_installed(location):
            return usual
        return PathFinder.find_spec(name, [*self._own_entries(), *sys.path])


def _folder_of(entry: str) -> Path | None:
    return next((folder for added, folder in _added if added is entry), None)


def _is_standard(name: str) -> bool:
    return name in sys.stdlib_module_names


def _taken(name: str) -> dict[str, ModuleType]:
    return {key: sys.modules.pop(key) for key in list(sys.modules) if key.partition(".")[0] == name}


def _put_away(name: str, location: Path) -> None:
    """Under a name of its own, since `torch.compile` looks a function's globals up by their name."""
    if modules := _taken(name):
        _set_aside[location] = modules
    for key, module in modules.items():
        module.__name__ = private_name(location) + key.removeprefix(name)
        sys.modules[module.__name__] = module


def _may_stand_for(installed: Path | None, own: Path | None, name: str) -> bool:
    """If it is a copy, or if the neighbour is only named after it, as a backend `torch.py` that imports torch is."""
    assert installed and own
    if own.is_file() and any(each.name == name for each in imports_in(own, "")):
        return True
    pairs = [(source, installed / source.relative_to(own)) for source in sources_of(own)]
    same = [filecmp.cmp(source, copy, shallow=False) for source, copy in pairs if copy.is_file()]
    return bool(same) and all(same)
