"""What holds for every search of a run."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from lodcheck.conformance.errors import chosen
from lodcheck.conformance.known.entries import KnownFailure
from lodcheck.conformance.known.file import load_known_failures
from lodcheck.conformance.operators.registry import Registry
from lodcheck.conformance.search.planning import Profile, profile_named
from lodcheck.conformance.search.precedents import Precedent, found_in, saved_in
from lodcheck.reports.model.files import PathLike
from lodcheck.reports.model.run import SEVERITIES, Finding, Result, Severity

SECONDS_TO_EXPLAIN = 15.0


def severity_named(name: str) -> Severity:
    """Raises `UsageError`."""
    return cast(Severity, chosen("severity", name, SEVERITIES)[0])


@dataclass(frozen=True)
class Options:
    profile: Profile
    seed: int = 0
    known: tuple[KnownFailure, ...] = ()
    cases_dir: Path | None = None
    explain: bool = True  # False: stop at the first failure, as it is
    precedents: tuple[Precedent, ...] = ()
    explained: tuple[Finding, ...] = ()  # by the searches of the same operator that this one has waited for
    # Gets a failure as soon as it is confirmed, in a result of its own, before it is shrunk and explained.
    announce: Callable[[Result], None] | None = None
    most_faults: int = 6  # that one search explains
    seconds_to_explain: float = field(default_factory=lambda: SECONDS_TO_EXPLAIN)  # for one fault
    share_to_explain: float = 0.4  # of a budget's time that is left, for one fault

    @classmethod
    def of(
        cls,
        operators: Registry,
        profile: str,
        seed: int,
        known: PathLike | None,
        cases_dir: PathLike | None,
        earlier: Iterable[Result] = (),
    ) -> "Options":
        """Reads the options as a user gives them. Raises `UsageError` or `FileError`."""
        entries, folder = (
            load_known_failures(known, operators) if known else (),
            None if cases_dir is None else Path(cases_dir),
        )
        return cls(
            profile_named(profile), seed, entries, folder, True, (*found_in(earlier), *saved_in(folder))
        )
