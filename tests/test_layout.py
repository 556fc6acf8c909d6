"""Imports follow the way of a case, and the engine knows no operator by name."""

import ast
import graphlib
import re
from importlib.util import resolve_name
from pathlib import Path

import pytest

from lodcheck.reference import SIGNATURES
from lodcheck.reference.activations import ACTIVATIONS

ROOT = Path(__file__).parents[1]
# A module may import those of its own stage and of earlier ones. A package's own module comes after its parts.
STAGES = [
    "reference",
    *("reports.model", "reports.compare", "reports.render", "reports"),
    "backends",
    *(
        f"conformance.{name}"
        for name in (
            *("errors", "operators", "cases", "execution", "tolerance", "checks", "search", "known"),
            *("explain", "running", "exchange", "bench", "pytest", "assertions"),
        )
    ),
    "conformance.operators.defining",  # this and the built-in operators use the engine
    "conformance.comparing",
    "conformance.cli",
    "conformance",
    "conformance.operators.builtin",
]
APART = ("backends", "reports")  # neither imports the other
WORKLOADS = ("bench/built_in.py", "bench/ordinary.py", "bench/checking.py", "cli/bench.py")


def module_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {
    module_of(path): path
    for package in ("reference", "backends", "reports", "conformance")
    for path in (ROOT / package).rglob("*.py")
}


def imported_by(source, package=""):
    """Wherever the import stands: in a function and under TYPE_CHECKING too."""
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = ""
            if isinstance(node, ast.ImportFrom):
                prefix = resolve_name("." * node.level + (node.module or ""), f"lodcheck.{package}") + "."
            for name in (prefix + alias.name for alias in node.names):
                if name.startswith("lodcheck."):
                    name = name.removeprefix("lodcheck.")
                    found.add(name if name in MODULES else name.rpartition(".")[0])
    return found


IMPORTS = {name: imported_by(path.read_text(), module_of(path.parent)) for name, path in MODULES.items()}


def stage_of(module):
    return STAGES.index(max((s for s in STAGES if f"{module}.".startswith(f"{s}.")), key=len))


def against_the_order(imports):
    return [
        f"{module} imports {other}"
        for module, others in imports.items()
        for other in others
        if stage_of(other) > stage_of(module) or {module.split(".")[0], other.split(".")[0]} == set(APART)
    ]


def test_no_import_runs_against_the_order_of_the_stages():
    assert against_the_order(IMPORTS) == []


@pytest.mark.parametrize("other", ["explain.study", "operators.builtin"])
def test_such_an_import_would_be_noticed(other):
    source = f"def late():\n    from lodcheck.conformance.{other} import anything"
    assert against_the_order({"conformance.cases.values": imported_by(source)})


def test_there_is_no_import_cycle():
    graphlib.TopologicalSorter(IMPORTS).prepare()


def test_the_engine_has_few_files_outside_its_folders():
    assert len([path for path in (ROOT / "conformance").iterdir() if path.is_file()]) <= 6


def test_the_engine_names_no_built_in_operator_input_or_activation():
    names = {*SIGNATURES, *ACTIVATIONS, "stacked_lstm"}
    names |= {name for each in SIGNATURES.values() for name in (*each.tensors, *each.attributes)}
    names -= {
        "x",
        "y",
        "out",
        "add",
        "identity",
        "lengths",
        "label",
        "table",
        "cell",
        "ids",
        "activation",
        *("padded", "scale", "history", "direction", "window", "k", "v", "b", "c", "rate", "skip"),
    }  # plain words
    found = []
    for module, path in MODULES.items():
        engine = module.startswith(("conformance", "reports")) and ".builtin" not in module
        if engine and not path.as_posix().endswith(WORKLOADS) and ".evaluation" not in module:
            # Comments may give an example.
            words = re.findall(r"\w+", ast.unparse(ast.parse(path.read_text())))
            found += [f"{module}: {word}" for word in names.intersection(words)]
    assert found == []
