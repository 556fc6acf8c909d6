"""A whole conformance run."""

import os
import re
import time
import zlib
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any

from lodcheck.backends.interface import backend_name
from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.checks import CHECKS
from lodcheck.conformance.errors import UsageError, chosen
from lodcheck.conformance.execution.description import Description
from lodcheck.conformance.execution.isolation import DEFAULT_TIMEOUT
from lodcheck.conformance.operators.registry import Registry, load_registry, several
from lodcheck.conformance.running import machine
from lodcheck.conformance.running.cells import Options
from lodcheck.conformance.running.parallel import Job, Pool, Searcher
from lodcheck.conformance.search.planning import Cell
from lodcheck.reports.model.files import PathLike
from lodcheck.reports.model.run import BackendInfo, Result, Run

DEFAULT_CASES_DIR = "lodcheck-results/cases"
MOST_DEFAULT_JOBS = 8
Names = str | Iterable[str] | None


def run(
    backends: Any,
    *,
    ops: Any = None,
    dtypes: Names = None,
    checks: Names = None,
    profile: str = "standard",
    seed: int = 0,
    jobs: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    strict: bool = False,
    in_process: bool = False,
    known_failures: PathLike | None = None,
    shard: str | None = None,
    cases_dir: PathLike | None = DEFAULT_CASES_DIR,
    progress: Callable[[Result, int], None] | None = None,
    earlier: Iterable[Result] = (),
    define: Any = None,
) -> Run:
    """Check one backend, or a list of them, as `lodcheck run` does. `Run.exit_status` is 0 if they conform.

    Args:
        backends: Names or paths, as for `lodcheck.backends.load`. A module or an object is run in this process.
        ops, dtypes, checks: What to check. By default everything, in the dtypes that each backend declares.
        timeout: Seconds that one call of the backend may take.
        known_failures: A known-failures file.
        shard: "2/4" does the second quarter of the run.
        cases_dir: Where failing cases are saved, and found again by the next run; None does neither.
        progress: Called with each finished result and the number of results to come in all.
        earlier: Results of an earlier run, such as a baseline's. Their failing cases run first.
        define: Operators of your own: a file, a module, a definition, or a list of these. `ops` takes
            definitions too. Only with paths and names of modules can several searches run at a time.

    On Ctrl-C it returns the results so far, with `complete` False. Raises `UsageError`, `BackendError` or
    `FileError` if the run cannot start.
    """
    given = list(backends) if isinstance(backends, list | tuple) else [backends]
    named = {backend_name(b): b for b in (os.fspath(b) if isinstance(b, os.PathLike) else b for b in given)}
    if not named or (len(named) < len(given) and not all(isinstance(each, str) for each in given)):
        raise UsageError("give at least one backend, and give each object a __name__ of its own")
    if not timeout > 0 or (jobs is not None and jobs < 1):
        raise UsageError(f"timeout and jobs must be positive; they are {timeout} and {jobs}")
    ops = several(ops)
    operators = load_registry(define, ops)
    cells, in_shard = selected_cells(operators, ops, dtypes, checks), _shard_filter(shard)
    options = Options.of(operators, profile, seed, known_failures, cases_dir, earlier)
    outcome, started = new_run(seed, options.profile.name, strict, shard), time.monotonic()
    searcher = Searcher(list(named.values()), operators, options, timeout, in_process)
    local = (
        in_process or not operators.is_portable or not all(isinstance(each, str) for each in named.values())
    )
    size = 1 if local else min(jobs or min(machine.cores(), MOST_DEFAULT_JOBS), len(cells) * len(named))

    names, results = list(named), dict[Job, Result]()
    plan: list[Job] = []
    try:
        with closing(searcher if size == 1 else Pool(searcher, size)) as workers:
            # Every backend is loaded before any is checked, so that a mistyped name costs no time.
            loading = [(number, None) for number in range(len(names))]
            described = {
                job[0]: reply for job, reply in workers.map(loading * size if len(names) == 1 else loading)
            }
            for number, name in enumerate(names):
                outcome.backends.append(_backend_info(operators, name, described[number]))
                wanted = DTYPES if dtypes else described[number].dtypes
                plan += [(number, cell) for cell in cells if cell.dtype in wanted and in_shard(cell)]
            for job, result in workers.map(sorted(plan, key=lambda job: _longest_first(operators, job))):
                results[job] = result
                if progress:
                    progress(result, len(plan))
    except KeyboardInterrupt:
        outcome.complete = False
    outcome.results = [results[job] for job in plan if job in results]
    outcome.seconds = round(time.monotonic() - started, 2)
    return outcome


def selected_cells(operators: Registry, ops: Any, dtypes: Names, checks: Names) -> list[Cell]:
    chosen_dtypes, chosen_checks = chosen("dtype", dtypes, DTYPES), chosen("check", checks, CHECKS)
    cells = [
        Cell(op, dtype, check)
        for op in operators.selected(ops)
        for dtype in chosen_dtypes
        for check in chosen_checks
        if dtype in CHECKS[check].dtypes and CHECKS[check].applies_to(operators[op])
    ]
    if not cells:
        raise UsageError(f"{', '.join(chosen_checks)} does not apply to the chosen operators and dtypes")
    return cells


def new_run(seed: int, profile: str, strict: bool = False, shard: str | None = None) -> Run:
    return Run(
        results=[],
        seed=seed,
        profile=profile,
        strict=strict,
        shard=shard,
        created=machine.now(),
        versions=machine.versions("lodcheck", "numpy", "hypothesis"),
        machine=machine.hardware(),
    )


def _shard_filter(shard: str | None) -> Callable[[Cell], bool]:
    """A cell's shard depends on nothing but its own name, so that machines cannot disagree about it."""
    if shard is None:
        return lambda cell: True
    match = re.fullmatch(r"([1-9]\d{0,5})/([1-9]\d{0,5})", shard)
    if not match or int(match[1]) > int(match[2]):
        raise UsageError(f"shard is {shard!r}; expected I/N with I from 1 to N, such as 2/4")
    places = [(dtype, check) for dtype in DTYPES for check in CHECKS]

    def in_shard(cell: Cell) -> bool:
        # An operator's cells are dealt out in turn, from a start that its name decides.
        place = zlib.crc32(cell.op.encode()) + places.index((cell.dtype, cell.check))
        return place % int(match[2]) == int(match[1]) - 1

    return in_shard


def _longest_first(operators: Registry, job: Job) -> tuple[int, float]:
    number, cell = job
    assert cell is not None
    return number, -operators[cell.op].effort * CHECKS[cell.check].effort


def _backend_info(operators: Registry, name: str, description: Description) -> BackendInfo:
    supports = {}
    for op, support in description.operators.items():
        axes = operators[op].axes
        limits = {
            axis: [value for value in values if value in axes.get(axis, values)] or list(values[:8])
            for axis, values in support.limits.items()
            if not set(values) >= set(axes.get(axis, (True,)))
        }
        if support.dtypes != description.dtypes:
            limits["dtype"] = list(support.dtypes)
        if limits:
            supports[op] = limits
    return BackendInfo(name, description.info, list(description.dtypes), supports, description.precision)
