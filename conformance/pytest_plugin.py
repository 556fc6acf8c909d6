"""What pytest loads at every start: options and a summary. The tests themselves are in `pytest/suite.py`.

This file imports next to nothing until one of its options is used or a conformance test has run.
"""

import pytest

from lodcheck.conformance.pytest.summary import Summary


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("lodcheck", "lodcheck (each overrides the argument of conformance_tests)")
    group.addoption("--lodcheck-profile", metavar="quick|standard|deep", help="How many cases.")
    group.addoption("--lodcheck-seed", type=int, metavar="N", help="The same seed gives the same cases.")
    group.addoption(
        "--lodcheck-known-failures", metavar="FILE", help="Failures that match this TOML file are xfails."
    )
    group.addoption(
        "--lodcheck-strict", action="store_true", help="Fail a test if anything was declined or never judged."
    )
    group.addoption(
        "--lodcheck-fail-on",
        metavar="major|edge|precision",
        help="Fail a test only for a finding that is at least so grave. Milder ones are xfails, and are listed.",
    )
    group.addoption(
        "--lodcheck-in-process", action="store_true", help="Run the backend in this process, for a debugger."
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "lodcheck: a test made by lodcheck.conformance.conformance_tests")
    config.pluginmanager.register(Summary())
    if any(config.getoption(f"lodcheck_{name}") for name in ("profile", "known_failures", "fail_on")):
        from lodcheck.conformance.pytest.suite import check_command_line

        check_command_line(config)
