"""From a backend's name or path to the object that holds its functions."""

import importlib
import importlib.util
import sys
import traceback
from contextlib import nullcontext
from importlib.metadata import entry_points
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from lodcheck.backends.builtin import BUILTINS
from lodcheck.backends.errors import BackendError, BackendUnavailable, did_you_mean, message_of
from lodcheck.backends.neighbours import importing_from, private_name

ENTRY_POINT_GROUP = "lodcheck.backends"


def names() -> list[str]:
    """The built-in backends, then those that installed packages register. Some may be unavailable."""
    return list(dict.fromkeys([*BUILTINS, *sorted(entry_points(group=ENTRY_POINT_GROUP).names)]))


def load(spec: str) -> Any:
    """Import a backend: a built-in name, a registered name, `package.module[:object]` or `file.py[:object]`.

    A class is instantiated without arguments. Raises `BackendError`, or `BackendUnavailable` if the backend
    needs something that this machine lacks.
    """
    try:
        backend = _resolve(spec)
        return backend() if isinstance(backend, type) else backend
    except BackendUnavailable as error:
        named = BackendUnavailable(f"backend {spec!r} is unavailable: {message_of(error)}")
        named.lacking = message_of(error)
        raise named from error
    except BackendError as error:  # a backend's own subclass could not be sent to another process
        raise BackendError(message_of(error)) from error
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        raise BackendError(f"backend {spec!r} does not import: {describe_import_error(error)}") from error


def _resolve(spec: str) -> Any:
    target = spec
    if builtin := BUILTINS.get(spec):
        for module in builtin.requires:
            if importlib.util.find_spec(module) is None:
                raise BackendUnavailable(f"{module} is not installed; run {builtin.install}")
        target = builtin.target
    elif registered := entry_points(group=ENTRY_POINT_GROUP, name=spec):
        return registered[spec].load()

    location, colon, member = target.rpartition(":")
    if not colon or target.endswith(".py"):  # the colon of C:\kernels.py names no object
        location, member = target, ""
    if (source := import_source(location)) is None:
        raise BackendError(
            f"backend file {location} does not exist"
            if location.endswith(".py")
            else f"unknown backend {location!r}: no such name, module or .py file; {did_you_mean(location, names())}"
        )
    if member and not hasattr(source, member.partition(".")[0]):
        public = [name for name in vars(source) if not name.startswith("_")]
        raise BackendError(f"{location} has no object {member!r}; {did_you_mean(member, public)}")
    return attrgetter(member)(source) if member else source


def import_source(location: str) -> ModuleType | None:
    """A .py file, or a module by its name. None if there is no such thing."""
    return _import_file(Path(location)) if location.endswith(".py") else _import_module(location)


def _import_module(name: str) -> ModuleType | None:
    if all(part.isidentifier() for part in name.split(".")):
        try:
            with nullcontext() if name.startswith("lodcheck.") else importing_from(Path.cwd()):
                return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
    return None


def _import_file(path: Path) -> ModuleType | None:
    if not path.is_file():
        return None
    path = path.resolve()
    # Named after its whole path, so that a user's numpy.py or two kernels.py do not collide.
    spec = importlib.util.spec_from_file_location(private_name(path), path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with importing_from(path.parent, path):
        spec.loader.exec_module(module)
    return module


def describe_import_error(error: BaseException) -> str:
    text = f"{type(error).__name__}: {message_of(error)}"
    if isinstance(error, SyntaxError):
        return text
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename != __file__ and "importlib" not in frame.filename
    ]
    return f"{text} ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else text
