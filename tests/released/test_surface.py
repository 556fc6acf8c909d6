"""Every name, parameter and flag of a release still means what it did. Never edit a release's file."""

import json
import pkgutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from lodcheck.backends import names
from tests.released import surface

RELEASED = json.loads(Path(__file__).with_name("surface-0e60976.json").read_text())
FRAMEWORKS = ("paddle", "torch", "onnxruntime")


def breaks(where, old, new):
    """How a program written against `old` could fail on `new`."""
    if new is None:
        yield f"{where} is gone"
        return
    yield from (f"{where} is no longer a {base}" for base in old.get("bases", ()) if base not in new["bases"])
    if "parameters" in old:
        now = new["parameters"]
        for place, parameter in enumerate(old["parameters"]):
            if parameter not in (now[place : place + 1] if "POSITIONAL" in parameter[1] else now):
                yield f"{where} has lost or changed {parameter[0]}"
        for name, kind, default in now:
            if default == "required" and "VAR" not in kind and [name, kind, default] not in old["parameters"]:
                yield f"{where} now requires {name}"
    for name, member in old.get("members", {}).items():
        yield from breaks(f"{where}.{name}", member, new["members"].get(name))


@pytest.mark.parametrize("module", RELEASED["modules"])
def test_names_and_parameters(module):
    for framework in FRAMEWORKS:
        if framework in module and not find_spec(framework):
            pytest.skip(f"{framework} is not installed")
    # In a new process: Paddle does not import after everything that other tests import.
    code = (
        f"import json; from tests.released import surface; print(json.dumps(surface.of_module({module!r})))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2], text=True)
    assert list(breaks(module, RELEASED["modules"][module], json.loads(printed.splitlines()[-1]))) == []


@pytest.mark.parametrize(
    "changed",
    [lambda x, *, b=1: 0, lambda y, a=0, *, b=1: 0, lambda x, a=2, *, b=1: 0, lambda x, a=0, *, c, b=1: 0],
)
def test_a_changed_function_is_noticed(changed):
    old = surface.described(lambda x, a=0, *, b=1: 0)
    assert list(breaks("f", old, surface.described(changed)))
    assert not list(breaks("f", old, surface.described(lambda x, a=0, c=3, *, d=2, b=1: 0)))


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_flags(command):
    old, new = RELEASED["commands"][command], surface.of_commands()[command]
    assert {flag: new.get(flag) for flag in old} == old
    assert not [flag for flag in new.keys() - old.keys() if new[flag]["required"]]


def test_pytest_flags_backends_and_entry_points():
    assert set(RELEASED["pytest"]) <= set(surface.of_pytest())
    assert set(RELEASED["backends"]) <= set(names())
    assert all(pkgutil.resolve_name(target) for target in RELEASED["entry_points"])
