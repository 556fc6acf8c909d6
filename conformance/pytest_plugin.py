"""What pytest loads at every start: options and a summary. The tests themselves are in `pytest_suite`.

This file imports nothing but pytest until one of its options is used or a conformance test has run.
"""

from collections import Counter
from collections.abc import Generator
from typing import Any

import pytest

# What a conformance test found, as plain values, so that pytest-xdist can send it with the test's report.
FINDINGS = pytest.StashKey[dict[str, Any]]()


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
        "--lodcheck-in-process", action="store_true", help="Run the backend in this process, for a debugger."
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "lodcheck: a test made by lodcheck.conformance.conformance_tests")
    config.pluginmanager.register(_Summary())
    if config.getoption("lodcheck_profile") or config.getoption("lodcheck_known_failures"):
        from lodcheck.conformance.pytest.suite import check_command_line

        check_command_line(config)


class _Summary:
    """Says what no single test can: that nothing was checked, or that a known failure no longer fails."""

    def __init__(self) -> None:
        self._tests = self._cases = 0
        self._tried: Counter[str] = Counter()  # known failure -> its cases
        self._failing: set[str] = set()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        if report.when == "call" and FINDINGS in item.stash:
            report.lodcheck = item.stash[FINDINGS]
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if found := getattr(report, "lodcheck", None):
            self._tests += 1
            self._cases += found["cases"]
            for title, cases, failures in found["known"]:
                self._tried[title] += cases
                self._failing |= {title} if failures else set()

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        found = getattr(report, "lodcheck", None)
        if found and report.passed and found["status"] != "pass" and not hasattr(report, "wasxfail"):
            return "passed", ".", f"PASSED ({found['status'].removeprefix('pass ')})"
        return None

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._tests and not self._cases and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._tests:
            return
        from lodcheck.reports.model.verdicts import stale_note

        lines = [
            stale_note(title, cases)
            for title, cases in sorted(self._tried.items())
            if title not in self._failing
        ]
        if not self._cases:
            lines.append("Nothing was checked: none of the selected conformance tests judged a case.")
        if lines:
            terminalreporter.section("lodcheck", yellow=True)
            terminalreporter.write_line("\n".join(lines))
