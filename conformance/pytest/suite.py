"""The suite as pytest tests: one for each operator, dtype and check."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn

import pytest

from lodcheck.backends import BackendError
from lodcheck.conformance.errors import UsageError
from lodcheck.conformance.execution.isolation import DEFAULT_TIMEOUT, open_session
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.known.file import load_known_failures
from lodcheck.conformance.operators.registry import NotDefined, Registry, load_registry, several
from lodcheck.conformance.operators.supervision import definitions_within
from lodcheck.conformance.pytest.summary import FINDINGS, NOTES
from lodcheck.conformance.running.cells import search
from lodcheck.conformance.running.options import Options, severity_named
from lodcheck.conformance.running.runner import DEFAULT_CASES_DIR, backend_info
from lodcheck.conformance.running.selection import Names, cells_of, is_optional, selection_of
from lodcheck.conformance.search.planning import PROFILES, Cell, Profile, profile_named
from lodcheck.reports.compare.columns import limit_in_words
from lodcheck.reports.model.files import FileError, PathLike
from lodcheck.reports.model.run import FAILING, Finding, Result, Selection, Severity, gravity, has_gaps
from lodcheck.reports.model.verdicts import label_of, largest_judged, title_of, unchecked_note, unknown_notes
from lodcheck.reports.render.terminal import printable, render_finding

GUARD_ID = "is-checked"
# Enough to see whether the backend takes a case at all: declined ones are replaced by others.
_GLANCE = Options(replace(PROFILES["quick"], cases=1), explain=False)


def conformance_tests(
    backend: Any,
    *,
    ops: Any = None,
    dtypes: Names = None,
    checks: Names = None,
    profile: str = "standard",
    seed: int = 0,
    known_failures: PathLike | None = None,
    strict: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    define: Any = None,
    fail_on: str = "precision",
) -> Callable[..., None]:
    """A pytest test for each operator, dtype and check. Give it a name that pytest collects:

        test_kernels = conformance_tests("my_package.kernels", known_failures="known.toml")

    The arguments are those of `run`. Relative paths start at the test file's folder. Unsupported and
    inconclusive checks are skipped, and known failures are xfails, as are findings milder than `fail_on`.
    One more test, `is-checked`, fails if the backend supports nothing of the selection, or nothing of an operator,
    dtype or check that is named.
    """
    __tracebackhide__ = True
    if isinstance(backend, list | tuple):
        raise UsageError("conformance_tests takes one backend: call it once for each")
    if not timeout > 0:
        raise UsageError(f"timeout must be positive; it is {timeout}")
    folder, ops = Path(sys._getframe(1).f_globals.get("__file__", "")).parent, several(ops)
    operators = load_registry([_located(each, folder) for each in several(define)], ops)
    selection = selection_of(operators, ops, dtypes, checks)
    cells = cells_of(operators, selection)
    suite = _Suite(
        backend, operators, selection, cells, profile_named(profile), seed, known_failures, strict, timeout
    )
    suite.fail_on = severity_named(fail_on)
    ids = [f"{cell.op}-{cell.dtype}-{cell.check}" for cell in cells]

    @pytest.mark.lodcheck
    @pytest.mark.parametrize("cell", [None, *cells], ids=[GUARD_ID, *ids])
    def test(request: pytest.FixtureRequest, cell: Cell | None) -> None:
        if cell is None:
            suite.require_support(request)
        else:
            suite.check(request, cell)

    return test


def check_command_line(config: pytest.Config) -> None:
    """One usage error at the start, in place of the same failure in every test."""
    try:
        profile_named(config.getoption("lodcheck_profile") or "standard")
        severity_named(config.getoption("lodcheck_fail_on") or "precision")
        if path := _known_failures_option(config):
            load_known_failures(path, load_registry())
    except (UsageError, FileError) as error:
        if isinstance(error.__context__, NotDefined):  # a test may define it
            return
        raise pytest.UsageError(printable(f"lodcheck: {error}")) from None


@dataclass
class _Suite:
    backend: Any
    operators: Registry
    selection: Selection
    cells: list[Cell]
    profile: Profile
    seed: int
    known_failures: PathLike | None
    strict: bool
    timeout: float
    fail_on: Severity = "precision"
    _found: dict[str, list[Finding]] = field(default_factory=dict)  # by operator
    _open: tuple[Session, Options] | None = None
    _unusable: tuple[str, str] | None = None  # the test that could not start the backend, and why

    def require_support(self, request: pytest.FixtureRequest) -> None:
        session, _ = self._started(request)
        results: list[Result] = []
        for cell in self.cells:
            missed = self.selection.unchecked(results)
            is_missed = any(getattr(cell, axis) == name for axis, name in missed)
            if is_missed or not any(result.judged_a_row for result in results):
                results.append(self._glance(session, cell))
        if not any(result.cases for result in results):
            problem = f"Nothing was checked: {session.name} supports none of the selected operators, dtypes and checks."
        elif not any(result.judged_a_row for result in results):
            problem = f"Nothing was checked: {session.name} takes no case that has a row."
        elif missed := self.selection.unchecked(results):
            problem = unchecked_note(session.name, missed)
        else:
            return
        has = ", ".join(session.description.operators) or "no function named like an operator"
        reasons = list(dict.fromkeys(reason for r in results if not r.judged_a_row for reason in r.reasons))
        _fail(
            f"{problem}\nIt has {has}, in {', '.join(session.description.dtypes) or 'no dtype'}."
            + "".join(f"\nNot judged: {reason}" for reason in reasons[:5])
        )

    def _glance(self, session: Session, cell: Cell) -> Result:
        result = self._search(session, cell, _GLANCE)
        is_by_luck = result.cases and not result.judged_a_row  # its first cases may have happened to be empty
        return (
            self._search(session, cell, replace(_GLANCE, profile=PROFILES["quick"])) if is_by_luck else result
        )

    def check(self, request: pytest.FixtureRequest, cell: Cell) -> None:
        session, options = self._started(request)
        earlier = self._found.setdefault(cell.op, [])  # so that a fault is explained once
        result = self._search(session, cell, replace(options, explained=tuple(earlier)))
        earlier += result.findings
        result.optional = is_optional(cell.op, self.selection, session.description)
        self._record(request, result)
        if result.fails_at(
            severity_named(request.config.getoption("lodcheck_fail_on", None) or self.fail_on)
        ):
            _fail(_findings_text(result, options))
        strict = self.strict or request.config.getoption("lodcheck_strict", False)
        if strict and has_gaps(result):
            _fail(f"Strict run: {_gaps(session, result)}")
        if result.status in FAILING:
            mild = [printable(_in_brief(result, finding)) for finding in _new_findings(result)]
            request.node.stash[NOTES] += [f"Too mild to fail {result.backend}: {each}" for each in mild]
            pytest.xfail("; ".join(mild))
        if result.status == "known":
            pytest.xfail(printable("; ".join(dict.fromkeys(str(each.known) for each in result.findings))))
        if result.status != "pass":
            pytest.skip(printable(f"{result.status}: {_gaps(session, result)}"))

    def _started(self, request: pytest.FixtureRequest) -> tuple[Session, Options]:
        """The worker is started by the first test that runs, and ends with that test's module."""
        if self._unusable and self._unusable[0] != request.node.nodeid:
            pytest.skip(f"not checked: {self._unusable[1]}")
        if self._open is None:
            try:
                options = self._options(request)
                in_process = request.config.getoption("lodcheck_in_process", False)
                session = open_session(
                    _located(self.backend, request.path.parent), self.operators, self.timeout, in_process
                )
                self._open, self._unusable = (session, options), None
            except (BackendError, FileError) as error:
                self._unusable = request.node.nodeid, printable(str(error))
            request.node.getparent(pytest.Module).addfinalizer(self._close)
        if self._unusable:
            _fail(self._unusable[1])
        assert self._open is not None
        request.node.stash[NOTES] = list(map(printable, _notes(self._open[0], self.selection)))
        return self._open

    def _close(self) -> None:
        if self._open is not None:
            self._open[0].close()
            self._open = None

    def _search(self, session: Session, cell: Cell, options: Options) -> Result:
        try:
            with definitions_within(self.timeout):
                return search(session, cell, options)
        except UsageError as error:  # a definition's fault
            message = str(error)
        except BaseException:
            # Cut short, by pytest-timeout say: the next test must not get the reply to this call.
            self._close()
            raise
        _fail(message)

    def _options(self, request: pytest.FixtureRequest) -> Options:
        config, seed = request.config, request.config.getoption("lodcheck_seed", None)
        profile = config.getoption("lodcheck_profile", None) or self.profile.name
        folder = config.invocation_params.dir / DEFAULT_CASES_DIR
        return Options.of(
            self.operators, profile, self.seed if seed is None else seed, self._known_path(request), folder
        )

    def _known_path(self, request: pytest.FixtureRequest) -> Path | None:
        own = request.path.parent / self.known_failures if self.known_failures else None
        return _known_failures_option(request.config) or own

    def _record(self, request: pytest.FixtureRequest, result: Result) -> None:
        status, path = label_of([result]), self._known_path(request)
        request.node.user_properties += [("lodcheck_status", status), ("lodcheck_cases", result.cases)]
        request.node.user_properties += [("lodcheck_largest", largest_judged([result]))]
        known = [
            (printable(f"known failure {use.entry} of {path} ({use.reason})"), use.cases, use.failures)
            for use in result.known_uses
        ]
        cases = result.cases if result.judged_a_row else 0
        request.node.stash[FINDINGS] = {"status": status, "cases": cases, "known": known}


def _known_failures_option(config: pytest.Config) -> Path | None:
    given: str | None = config.getoption("lodcheck_known_failures", None)
    return config.invocation_params.dir / given if given else None


def _located(backend: Any, folder: Path) -> Any:
    """A file is found from the test's folder, wherever pytest was started."""
    spec = os.fspath(backend) if isinstance(backend, os.PathLike) else backend
    is_file = isinstance(spec, str) and (spec.endswith(".py") or spec.rpartition(":")[0].endswith(".py"))
    return os.path.normpath(folder / spec) if is_file else spec


def _notes(session: Session, selection: Selection) -> list[str]:
    """What no test's outcome shows: functions that are never called, and gradients that are never asked for."""
    backend = backend_info(session.operators, session.name, session.description)
    return unknown_notes(backend.name, backend.unknown) + [
        f"The backward pass of {op} on {backend.name} is judged only where {limit_in_words(*limit)}."
        for op in selection.ops
        for limit in backend.backward_supports.get(op, {}).items()
    ]


def _new_findings(result: Result) -> list[Finding]:
    return sorted((each for each in result.findings if each.known is None), key=lambda f: gravity(f.severity))


def _in_brief(result: Result, finding: Finding) -> str:
    when = f": {finding.claim}" if finding.when else ""
    return f"{title_of(result.op, finding)} in {result.dtype} {result.check}{when}"


def _findings_text(result: Result, options: Options) -> str:
    parts = [
        f"{finding.kind.upper()}: {title_of(result.op, finding)}\n{render_finding(finding)}"
        for finding in _new_findings(result)
    ]
    parts.append(
        f"{result.backend}: {result.cases:,} cases judged "
        f"(--lodcheck-profile={options.profile.name} --lodcheck-seed={options.seed})"
    )
    return "\n\n".join(parts)


def _gaps(session: Session, result: Result) -> str:
    """What was not judged. Equal causes get equal words, which pytest's summary folds into one line."""
    if result.op not in session.description.operators:
        return "the backend does not have this operator"
    if result.dtype not in session.support(result.op).dtypes:
        return f"the backend does not declare {result.dtype}"
    gaps = sorted(result.reasons, key=lambda reason: -result.reasons[reason])[:3]
    gaps += [f"it does not return {name}" for name in result.unsupported]
    if result.forward_only or (result.check == "gradient" and not session.support(result.op).routes):
        gaps.append("no backward pass was judged")
    return "; ".join(gaps) or "no case lies within what the backend supports"


def _fail(message: str) -> NoReturn:
    pytest.fail(printable(message), pytrace=False)
