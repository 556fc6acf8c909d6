"""Imports follow the way of a case, and the engine knows no operator by name."""

import ast
import graphlib
from dataclasses import replace
from importlib.util import resolve_name
from pathlib import Path
from types import SimpleNamespace

import pytest

from calibration.faults import FAULTS
from lodcheck.conformance.execution.session import InProcessSession
from lodcheck.conformance.operators.registry import Registry, load_registry
from lodcheck.conformance.running.cells import search
from lodcheck.conformance.running.options import Options
from lodcheck.conformance.search.planning import PROFILES, Cell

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


@pytest.mark.parametrize(
    ("op", "fault"),
    [("sequence_pool", "max seeded with 0"), ("lstm", "upstream gradient of cell ignored")],
)
def test_an_operator_under_another_name_is_judged_and_explained_alike(op, fault, tmp_path):
    kernel = next(each for each in FAULTS if each.name == fault)
    backend, operator = kernel.load(tmp_path), load_registry()[op]
    functions = {
        name.replace(op, "other"): f
        for name, f in vars(backend).items()
        if name in (op, f"{op}_grad", f"{op}_vjp")
    }

    functions["supports"] = {"other": backend.supports[op]}

    def explained(backend, operator):
        session = InProcessSession(backend, Registry({operator.name: operator}))
        cell = Cell(operator.name, "float32", "output" if kernel.phase == "forward" else "gradient")
        (finding,) = search(session, cell, Options(PROFILES["quick"])).findings
        return finding.phase, finding.symptom, finding.mistake, finding.conditions

    assert explained(SimpleNamespace(**functions), replace(operator, name="other")) == explained(
        backend, operator
    )
