"""Merges the shards of a run into the run that was not split."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from lodcheck.reports.compare.columns import Source, distinct, grouped
from lodcheck.reports.model.conditions import listed
from lodcheck.reports.model.files import FileError
from lodcheck.reports.model.run import Result, Run, gravity

# A sort key that puts one backend's results in the order in which a run lists them.
Order = Callable[[Result], Any]
_MOST_NAMED = 10


def merge_shards(sources: Sequence[Source], order: Order) -> list[Source]:
    """`sources`, with each run's shards replaced by one. Raises `FileError` if they do not fit."""
    merged = []
    for group in grouped(sources, _run_identity).values():
        if not group[0].run.shard:
            merged += group
        elif len({source.run.shard for source in group}) == len(group):
            merged.append(_merged(group, order))
        else:  # perhaps the same backend at several versions, or several runs of it
            versions = grouped(group, lambda source: repr((source.run.backends, _extent(source.run))))
            merged += [_merged(shards, order) for shards in versions.values()]
    return merged


def _run_identity(source: Source) -> object:
    run = source.run
    if not run.shard:
        return id(source)
    names = frozenset(backend.name for backend in run.backends)
    # Another release of lodcheck may deal the checks out differently.
    return run.shard.split("/")[1], run.seed, run.profile, run.versions.get("lodcheck"), names


def _merged(shards: list[Source], order: Order) -> Source:
    shards = sorted(shards, key=lambda source: int(str(source.run.shard).split("/")[0]))
    _refuse_repeats(shards)
    _refuse_strangers(shards)
    runs = [source.run for source in shards]
    first, count = runs[0], int(str(runs[0].shard).split("/")[1])
    results = [result for run in runs for result in run.results]
    names = distinct([*(backend.name for backend in first.backends), *(result.backend for result in results)])
    given = {run.shard for run in runs}
    missing = [f"{number}/{count}" for number in range(1, count + 1) if f"{number}/{count}" not in given]
    if len(missing) > _MOST_NAMED:
        missing[_MOST_NAMED:] = [f"{len(missing) - _MOST_NAMED:,} more"]
    notes = [f"Missing shard{'s' * (len(missing) > 1)}: {listed(missing, 'and')}."] if missing else []
    notes += [f"Shard {s.run.shard} ({s.name}) was interrupted." for s in shards if not s.run.complete]
    backends = []
    for name, seen in grouped((b for run in runs for b in run.backends), lambda b: b.name).items():
        info = _joined([backend.info for backend in seen])
        precision = _joined([backend.precision for backend in seen])
        backends.append(replace(seen[0], info=info, precision=precision))
        if any(backend != seen[0] for backend in seen):
            notes.append(f"The shards differ in what {name} says of itself.")
    selections = [run.selection for run in runs if run.selection]
    whole = replace(
        first,
        results=sorted(results, key=lambda result: (names.index(result.backend), order(result))),
        backends=backends,
        strict=any(run.strict for run in runs),
        fail_on=max((run.fail_on for run in runs), key=gravity),
        complete=not missing and all(run.complete for run in runs),
        shard=None,
        selection=first.selection
        and replace(first.selection, named=distinct(axis for s in selections for axis in s.named)),
        created=min(run.created for run in runs),
        seconds=round(sum(run.seconds for run in runs), 2),
        versions=_joined([run.versions for run in runs]),
        machine=_joined([run.machine for run in runs]),
    )
    others = f" and {len(shards) - 1} more" if shards[1:] else ""
    return Source(shards[0].name + others, whole, notes)


def _extent(run: Run) -> dict[str, str]:
    """What decides which checks there are to deal out, in words."""
    lists = run.selection.by_axis if run.selection else {}
    extent = {f"--{axis}": ", ".join(names) for axis, names in lists.items()}
    return extent | {f"the dtypes of {backend.name}": ", ".join(backend.dtypes) for backend in run.backends}


def _refuse_strangers(shards: list[Source]) -> None:
    """Together they would pass for a whole run, though some of its checks are in none of them."""
    first = shards[0]
    for other in shards[1:]:
        ours, theirs = _extent(first.run), _extent(other.run)
        for key in ours | theirs:
            if ours.get(key) != theirs.get(key):
                raise FileError(
                    f"{first.name} and {other.name} are shards of different runs. They differ in {key}: "
                    f"{ours.get(key, 'not recorded')} against {theirs.get(key, 'not recorded')}"
                )


def _refuse_repeats(shards: list[Source]) -> None:
    """Choosing between two copies could hide a failure."""
    for shard, copies in grouped(shards, lambda source: source.run.shard).items():
        if len(copies) > 1:
            raise FileError(f"shard {shard} is repeated: it is in {listed((c.name for c in copies), 'and')}")
    holders: dict[tuple[str, ...], str] = {}
    for source in shards:
        for result in source.run.results:
            task = (result.backend, result.op, result.dtype, result.check)
            if task in holders:
                raise FileError(
                    f"{holders[task]} and {source.name} are not shards of one run: both hold {' '.join(task)}"
                )
            holders[task] = source.name


def _joined(facts: list[dict[str, str]]) -> dict[str, str]:
    """Machines may differ: every value is kept."""
    keys = distinct(key for each in facts for key in each)
    return {key: " / ".join(distinct(each[key] for each in facts if key in each)) for key in keys}
