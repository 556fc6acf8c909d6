"""A whole conformance run."""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import Any

from lodcheck.backends.interface import backend_name
from lodcheck.conformance.cases.domain import Limits
from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.checks import CHECKS, HUGE
from lodcheck.conformance.errors import UsageError
from lodcheck.conformance.execution.description import Description
from lodcheck.conformance.execution.isolation import DEFAULT_MEMORY, DEFAULT_TIMEOUT
from lodcheck.conformance.operators.declaration import EDGES, Operator
from lodcheck.conformance.operators.registry import Registry, load_registry, several
from lodcheck.conformance.running import machine
from lodcheck.conformance.running.budget import openings, portions
from lodcheck.conformance.running.huge_cells import huge_cells
from lodcheck.conformance.running.options import Options, severity_named
from lodcheck.conformance.running.ordering import leaders_of
from lodcheck.conformance.running.parallel import Job, Pool, Searcher
from lodcheck.conformance.running.selection import Names, cells_of, is_optional, selection_of, shard_filter
from lodcheck.conformance.search.planning import Cell
from lodcheck.reports.compare.columns import grouped
from lodcheck.reports.model.conditions import Value
from lodcheck.reports.model.files import PathLike
from lodcheck.reports.model.run import FAILING, BackendInfo, Result, Run, Selection

DEFAULT_CASES_DIR = "lodcheck-results/cases"
MOST_DEFAULT_JOBS = 8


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
    huge: bool = False,
    budget: float | None = None,
    few_shapes: bool | None = None,
    worker_memory: float = DEFAULT_MEMORY,
    found: Callable[[Result], None] | None = None,
    fail_on: str = "precision",
    explain_seconds: float | None = None,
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
        huge: Add the check of that name, a batch of more than 2^31 values.
        budget: Seconds for the whole run. All searches take turns, and each result says how far it came.
        few_shapes: Draw many cases on each of a few shapes, for a backend that compiles. By default that is noticed.
        worker_memory: Gigabytes, beyond which a backend's process is replaced between two calls.
        found: Called with a failure as soon as it is confirmed, before it is shrunk and explained.
        fail_on: The mildest severity that fails the run: "major", "edge" or "precision". All are reported.
        explain_seconds: For shrinking and explaining one finding; by default 15.

    On Ctrl-C it returns the results so far, with `complete` False. Raises `UsageError`, `BackendError` or
    `FileError` if the run cannot start or go on; the error's `partial_run`, if any, has the results so far.
    """
    given = list(backends) if isinstance(backends, list | tuple) else [backends]
    named = {backend_name(b): b for b in (os.fspath(b) if isinstance(b, os.PathLike) else b for b in given)}
    if not named or (len(named) < len(given) and not all(isinstance(each, str) for each in given)):
        raise UsageError("give at least one backend, and give each object a __name__ of its own")
    if not timeout > 0 or (jobs is not None and jobs < 1):
        raise UsageError(f"timeout and jobs must be positive; they are {timeout} and {jobs}")
    if not worker_memory > 0 or not (budget is None or 0 < budget < math.inf):
        raise UsageError(
            f"budget and worker_memory must be positive numbers; they are {budget} and {worker_memory}"
        )
    ops, started = several(ops), time.monotonic()
    operators = load_registry(define, ops)
    selection = selection_of(operators, ops, dtypes, checks, huge)
    if budget and HUGE.name in selection.checks:
        raise UsageError("the check huge takes minutes for one case, and so does not go with a budget")
    cells, in_shard = cells_of(operators, selection), shard_filter(shard)
    options = Options.of(operators, profile, seed, known_failures, cases_dir, earlier)
    if explain_seconds is not None:
        if not explain_seconds >= 0:
            raise UsageError(f"explain_seconds must not be negative; it is {explain_seconds}")
        options = replace(options, seconds_to_explain=explain_seconds)
    outcome = replace(new_run(selection, seed, options.profile.name, strict, shard), budget=budget)
    outcome.fail_on = severity_named(fail_on)
    searcher = Searcher(
        list(named.values()), operators, options, timeout, in_process, few_shapes, worker_memory
    )
    local = (
        in_process or not operators.is_portable or not all(isinstance(each, str) for each in named.values())
    )
    size = 1 if local else min(jobs or min(machine.cores(), MOST_DEFAULT_JOBS), len(cells) * len(named))

    names, results = list(named), dict[Job, Result]()
    plan: list[Job] = []
    described: dict[int, Description] = {}
    try:
        with closing(searcher if size == 1 else Pool(searcher, size)) as workers:
            if found:
                workers.tell(found)
            # Every backend is loaded before any is checked, so that a mistyped name costs no time.
            loading = [(number, None) for number in range(len(names))]
            described |= {
                job[0]: reply for job, reply in workers.map(loading * size if len(names) == 1 else loading)
            }
            for number, name in enumerate(names):
                outcome.backends.append(backend_info(operators, name, described[number]))
                wanted = DTYPES if "dtype" in selection.named else described[number].dtypes
                large = huge_cells(cells, operators, described[number], options, wanted is DTYPES)
                own = [c for c in cells if c in large or (c.check != HUGE.name and c.dtype in wanted)]
                plan += [(number, cell) for cell in own if in_shard(cell)]
            try:
                done = (
                    _within(workers, size, plan, operators, started + budget)
                    if budget
                    else _one_by_one(workers, plan, operators)
                )
                for job, result in done:
                    results[job] = result
                    if progress:
                        progress(result, len(plan))
            except (KeyboardInterrupt, Exception):
                results |= workers.unfinished()
                raise
    except KeyboardInterrupt:
        outcome.complete = False
    except Exception as error:
        outcome.complete = False
        vars(error)["partial_run"] = outcome
        raise
    finally:
        for (number, _), result in results.items():
            result.optional = is_optional(result.op, selection, described[number])
        kept = results if outcome.complete else _telling(results, described)
        outcome.results = [kept[job] for job in plan if job in kept]
        outcome.seconds = round(time.monotonic() - started, 2)
    return outcome


def _one_by_one(
    workers: Searcher | Pool, plan: list[Job], operators: Registry
) -> Iterator[tuple[Job, Result]]:
    alone = [job for job in plan if isinstance(job[1], Cell) and job[1].check == HUGE.name]
    together = sorted((j for j in plan if j not in alone), key=lambda j: _longest_first(operators, j))
    leaders: dict[Job, list[Job]] = {}
    by_backend: dict[int, list[Cell]] = {}
    for number, jobs in grouped(plan, lambda job: job[0]).items():
        cells = by_backend[number] = [job[1] for job in jobs if isinstance(job[1], Cell) and job not in alone]
        leaders |= {
            (number, cell): [(number, each) for each in own] for cell, own in leaders_of(cells).items()
        }
    # A fault that shows at one row must not wait for another check's hundreds of cases.
    opened = workers.map((number, each) for number, cells in by_backend.items() for each in openings(cells))
    failing = {
        job: result for _, results in opened for job, result in results.items() if result.status in FAILING
    }
    together.sort(key=lambda job: (job[0], job not in failing))
    leaders |= {job: [] for job in failing}
    for job, result in chain(workers.map(together, leaders), *(workers.map([job]) for job in alone)):
        # A fault that strikes by chance may not show again, and has still been seen.
        yield job, result if result.findings else failing.get(job, result)


def _within(
    workers: Searcher | Pool, size: int, plan: list[Job], operators: Registry, deadline: float
) -> Iterator[tuple[Job, Result]]:
    """Does the plan before a deadline. Each backend gets an equal share of the time that is left."""
    by_backend = grouped(plan, lambda job: job[0])
    for done, (number, jobs) in enumerate(by_backend.items()):
        now, cells = time.monotonic(), [cell for _, cell in jobs if isinstance(cell, Cell)]
        own = portions(cells, operators, size, now + (deadline - now) / (len(by_backend) - done))
        for _, results in workers.map((number, portion) for portion in own):
            yield from results.items()


def _telling(results: dict[Job, Result], described: dict[int, Description]) -> dict[Job, Result]:
    """The results worth keeping of a run cut short.

    An operator whose only finished checks are those it lacks would read as unsupported.
    """
    tried = {(job[0], r.op) for job, r in results.items() if r.status != "unsupported"}
    return {
        job: result
        for job, result in results.items()
        if (job[0], result.op) in tried or result.op not in described[job[0]].operators
    }


def selected_cells(operators: Registry, ops: Any, dtypes: Names, checks: Names) -> list[Cell]:
    return cells_of(operators, selection_of(operators, ops, dtypes, checks))


def new_run(
    selection: Selection, seed: int, profile: str, strict: bool = False, shard: str | None = None
) -> Run:
    return Run(
        results=[],
        seed=seed,
        profile=profile,
        strict=strict,
        shard=shard,
        created=machine.now(),
        versions=machine.versions("lodcheck", "numpy", "hypothesis"),
        machine=machine.hardware(),
        selection=selection,
    )


def _longest_first(operators: Registry, job: Job) -> tuple[int, float]:
    number, cell = job
    assert isinstance(cell, Cell)
    return number, -operators[cell.op].effort * CHECKS[cell.check].effort


def backend_info(operators: Registry, name: str, description: Description) -> BackendInfo:
    info = BackendInfo(name, description.info, list(description.dtypes), {}, description.precision)
    info.unknown, info.conventions = description.unknown, dict(description.conventions)
    for op, support in description.operators.items():
        limits, backward = (_narrowing(operators[op], x) for x in (support.limits, support.backward_limits))
        if further := {axis: values for axis, values in backward.items() if values != limits.get(axis)}:
            info.backward_supports[op] = further
        if support.dtypes != description.dtypes:
            limits["dtype"] = list(support.dtypes)
        if limits:
            info.supports[op] = limits
        if support.form.name != "lod":
            info.batches[op] = support.form.name
    return info


def _narrowing(operator: Operator, limits: Limits) -> dict[str, list[Value]]:
    """The limits that rule out a value which the search would draw."""
    return {
        axis: list(values)
        if len(values) <= len(EDGES)
        else [value for value in values if value in operator.axes.get(axis, values)] or list(values[:8])
        for axis, values in limits.items()
        if not set(values) >= set(operator.axes.get(axis, (True,)))
    }
