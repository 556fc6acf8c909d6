"""Checks backends against the reference. Hypothesis strategies are in `lodcheck.conformance.strategies`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lodcheck.conformance.assertions import NotJudged, assert_conforms, make_case, replay
    from lodcheck.conformance.errors import UsageError
    from lodcheck.conformance.operators.case import Case
    from lodcheck.conformance.pytest.suite import conformance_tests
    from lodcheck.conformance.running.runner import run

__all__ = [
    "Case",
    "NotJudged",
    "UsageError",
    "assert_conforms",
    "conformance_tests",
    "make_case",
    "replay",
    "run",
]

# Imported on first use: every pytest start and every worker process passes through this file.
_MODULES = {
    "Case": "operators.case",
    "UsageError": "errors",
    "conformance_tests": "pytest.suite",
    "run": "running.runner",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'assertions')}"), name)
