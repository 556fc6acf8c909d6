"""What pytest says after the conformance tests. Every pytest start imports this file, so it is light."""

from collections import Counter
from collections.abc import Generator
from typing import Any

import pytest

# What a conformance test found, as plain values, so that pytest-xdist can send it with the test's report.
FINDINGS = pytest.StashKey[dict[str, Any]]()
NOTES = pytest.StashKey[list[str]]()  # about its backend


class Summary:
    """Says what no single test can: that nothing was checked, or that a known failure no longer fails."""

    def __init__(self) -> None:
        self._tests = self._cases = 0
        self._tried: Counter[str] = Counter()  # known failure -> its cases
        self._failing: set[str] = set()
        self._notes: set[str] = set()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        if report.when == "call" and FINDINGS in item.stash:
            report.lodcheck = item.stash[FINDINGS]
        if report.when == "call" and NOTES in item.stash:
            report.lodcheck_notes = item.stash[NOTES]
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._notes.update(getattr(report, "lodcheck_notes", ()))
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
        if not self._tests and not self._notes:
            return
        from lodcheck.reports.model.verdicts import stale_note

        lines = sorted(self._notes)
        lines += [
            stale_note(title, cases)
            for title, cases in sorted(self._tried.items())
            if title not in self._failing
        ]
        if self._tests and not self._cases:
            lines.append(
                "Nothing was checked: none of the selected conformance tests judged a case with a row."
            )
        if lines:
            terminalreporter.section("lodcheck", yellow=True)
            terminalreporter.write_line("\n".join(lines))
