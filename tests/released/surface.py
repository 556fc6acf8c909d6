"""The public surface as data. `python -m tests.released.surface` prints it, to pin a release."""

import dataclasses
import inspect
import json
from importlib import import_module
from importlib.metadata import distribution
from types import SimpleNamespace

import click

from lodcheck.backends import names
from lodcheck.conformance import pytest_plugin
from lodcheck.conformance.cli import lodcheck

MODULES = [
    *("reference", "conformance", "conformance.strategies", "reports", "reports.benchmark", "backends"),
    *(f"backends.{name}" for name in ("convert", "tape", "tape.stacked_lstm", "timed")),
    *(f"backends.{name}_backend" for name in ("numpy", "cupy", "paddle", "torch", "onnxruntime")),
]


def parameters(function):
    return [
        [p.name, p.kind.name, "required" if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def described(value):
    if not inspect.isclass(value):
        return {"parameters": parameters(value)} if callable(value) else {}
    own = [base for base in value.__mro__ if base.__module__.startswith("lodcheck")]
    members = {
        name: described(getattr(value, name))
        for base in own
        for name in vars(base)
        if not name.startswith("_")
    }
    if dataclasses.is_dataclass(value):
        members |= {field.name: {} for field in dataclasses.fields(value)}
    bases = [base.__name__ for base in value.__mro__[1:] if issubclass(base, Exception)]
    made = {} if issubclass(value, Exception) else {"parameters": parameters(value)}
    return made | {"members": members, "bases": bases}


def of_module(name):
    module = import_module(f"lodcheck.{name}")
    functions = [
        key
        for key, value in vars(module).items()
        if inspect.isfunction(value)
        and not key.startswith("_")
        and value.__module__.startswith(module.__name__)
    ]
    return {
        "members": {key: described(getattr(module, key)) for key in getattr(module, "__all__", functions)}
    }


def of_commands():
    context = click.Context(lodcheck)
    return {
        name: {
            flag if isinstance(option, click.Option) else f"argument {place}": {
                "values": 0 if getattr(option, "is_flag", False) else option.nargs,
                "repeatable": option.multiple,
                "required": option.required,
                "default": repr(option.to_info_dict()["default"]),
            }
            for place, option in enumerate(lodcheck.get_command(context, name).params)
            for flag in option.opts
        }
        for name in lodcheck.list_commands(context)
    }


def of_pytest():
    flags = []
    group = SimpleNamespace(addoption=lambda flag, **_: flags.append(flag))
    pytest_plugin.pytest_addoption(SimpleNamespace(getgroup=lambda *_: group))
    return flags


def surface():
    return {
        "modules": {name: of_module(name) for name in MODULES},
        "commands": of_commands(),
        "pytest": of_pytest(),
        "backends": names(),
        "entry_points": [entry.value for entry in distribution("lodcheck").entry_points],
    }


if __name__ == "__main__":
    lines = (f"{json.dumps(key)}: {json.dumps(part)}" for key, part in surface().items())
    print("{\n" + ",\n".join(lines) + "\n}")
