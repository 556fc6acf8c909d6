"""Prints how many planted faults a budget catches in a kernel that is slow on each new shape."""

import random
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from calibration.faults import FAULTS, PlantedFault
from calibration.tiled.faults import FAULTS as TILED
from lodcheck.conformance import run

# Its operator waits on a process's first call with new shapes, dtypes or attributes.
_SLOW_ON_NEW_SHAPES = """
import functools as _functools, time as _time

def _slow(function, name, seen=set()):
    def shape(value):
        if isinstance(value, dict):
            return sorted((key, shape(each)) for key, each in value.items())
        if hasattr(value, "lod"):
            return shape(value.data), len(value.lengths)
        return (value.shape, str(value.dtype)) if hasattr(value, "shape") else value

    @_functools.wraps(function)
    def call(*args, **kwargs):
        if (key := repr((name, [*map(shape, args)], shape(kwargs)))) not in seen:
            seen.add(key)
            _time.sleep({delay})
        return function(*args, **kwargs)

    return call

for _name in ("{op}", "{op}_grad", "{op}_vjp"):
    if _name in globals():
        globals()[_name] = _slow(globals()[_name], "{op}")
"""


def attempt(fault: PlantedFault, budget: float, delay: float, jobs: int) -> tuple[bool, float]:
    """Whether it was caught in the planted pass, and the run's seconds."""
    slow = replace(fault, edits=(*fault.edits, "", _SLOW_ON_NEW_SHAPES.format(op=fault.op, delay=delay)))
    with tempfile.TemporaryDirectory() as folder:
        started = time.monotonic()
        done = run(slow.write(Path(folder)), ops=fault.op, budget=budget, jobs=jobs, cases_dir=None)
    findings = [finding for result in done.results for finding in result.findings]
    return any(finding.phase == fault.phase for finding in findings), time.monotonic() - started


@click.command(help=__doc__)
@click.option("--sample", default=30, show_default=True, type=click.IntRange(1))
@click.option("--seed", default=0, show_default=True, help="Of the sample.")
@click.option("--budget", default=60.0, show_default=True)
@click.option("--delay", default=0.5, show_default=True, help="Seconds for each new shape.")
@click.option("--jobs", default=2, show_default=True, type=click.IntRange(1), help="For each run.")
@click.option(
    "--at-once", default=1, show_default=True, type=click.IntRange(1), help="Runs; they mostly wait."
)
def main(sample: int, seed: int, budget: float, delay: float, jobs: int, at_once: int) -> None:
    faults, outcomes = random.Random(seed).sample([*FAULTS, *TILED], sample), []
    with ProcessPoolExecutor(at_once) as pool:
        done = pool.map(partial(attempt, budget=budget, delay=delay, jobs=jobs), faults)
        for fault, (caught, seconds) in zip(faults, done, strict=True):
            click.echo(
                f"{'caught' if caught else 'MISSED'} in a run of {seconds:.0f} s: {fault.op}, {fault.name}"
            )
            outcomes.append((caught, seconds))
    count, longest = sum(caught for caught, _ in outcomes), max(seconds for _, seconds in outcomes)
    click.echo(f"{count} of {sample} caught. The longest run took {longest:.0f} s.")
    sys.exit(0 if count >= 0.8 * sample else 1)


if __name__ == "__main__":
    main()
