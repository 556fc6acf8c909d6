"""Checks backends against the reference. Hypothesis strategies are in `lodcheck.conformance.strategies`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lodcheck.conformance.assertions import NotJudged, assert_conforms, make_case, replay
    from lodcheck.conformance.comparing.comparison import assert_matches, compare
    from lodcheck.conformance.errors import UsageError
    from lodcheck.conformance.operators.case import Case
    from lodcheck.conformance.operators.defining.definition import operator
    from lodcheck.conformance.pytest.suite import conformance_tests
    from lodcheck.conformance.running.runner import run
    from lodcheck.reference.signature import PerSequence, Rows, Shared

__all__ = [
    "Case",
    "NotJudged",
    "PerSequence",
    "Rows",
    "Shared",
    "UsageError",
    "assert_conforms",
    "assert_matches",
    "compare",
    "conformance_tests",
    "make_case",
    "operator",
    "replay",
    "run",
]

# Imported on first use: every pytest start and every worker process passes through this file.
_MODULES = {
    "Case": "operators.case",
    "UsageError": "errors",
    "assert_matches": "comparing.comparison",
    "compare": "comparing.comparison",
    "conformance_tests": "pytest.suite",
    "operator": "operators.defining.definition",
    "run": "running.runner",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in ("PerSequence", "Rows", "Shared"):
        return getattr(import_module("lodcheck.reference.signature"), name)
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'assertions')}"), name)
