"""Prints how many of a sample of mechanical mutants the standard profile catches, and each one that it does not."""

import sys
import tomllib
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
from tabulate import tabulate

from calibration.mutation.cuda_changes import cuda_mutants
from calibration.mutation.mutant import Mutant
from calibration.mutation.python_changes import python_mutants
from calibration.mutation.trying import SURVIVED, UNUSABLE, outcome_of
from lodcheck.backends import numpy_backend
from lodcheck.backends.cupy_backend.sources import KERNEL_FOLDER

LEAST_CAUGHT = 0.98
HARMLESS = Path(__file__).with_name("harmless.toml")
_FATES = ("caught", "missed", "harmless", UNUSABLE)


def sample(python: int, cuda: int, seed: int) -> list[Mutant]:
    def lowest(mutants: Iterable[Mutant], count: int) -> list[Mutant]:
        distinct = {mutant.name: mutant for mutant in mutants}.values()
        return sorted(distinct, key=lambda mutant: mutant.rank(seed))[:count]

    modules = sorted(Path(numpy_backend.__file__).parent.glob("[!_]*.py"))
    # The emulator has a platform header of its own.
    kernels = [file for file in sorted(KERNEL_FOLDER.glob("*.cu*")) if file.stem != "platform"]
    return [
        *lowest((mutant for file in modules for mutant in python_mutants(file)), python),
        *lowest((mutant for file in kernels for mutant in cuda_mutants(file)), cuda),
    ]


@click.command(help=__doc__)
@click.option("--python", default=240, show_default=True, help="Mutants of the numpy backend.")
@click.option(
    "--cuda", default=80, show_default=True, help="Mutants of the CUDA kernels, run in the emulator."
)
@click.option("--seed", default=0, show_default=True, help="Of the sample.")
@click.option("--only", multiple=True, metavar="NAME", help="Only this mutant of the sample. Repeatable.")
@click.option("--jobs", default=2, show_default=True, type=click.IntRange(1))
@click.option("--profile", default="standard", show_default=True, type=click.Choice(["quick", "standard"]))
def main(python: int, cuda: int, seed: int, only: tuple[str, ...], jobs: int, profile: str) -> None:
    mutants = [mutant for mutant in sample(python, cuda, seed) if not only or mutant.name in only]
    harmless = {name for each in tomllib.loads(HARMLESS.read_text())["harmless"] for name in each["mutants"]}
    counts = Counter[tuple[str, str]]()
    with ProcessPoolExecutor(jobs) as pool:
        # To survive takes a whole run, so those that cannot be wrong are not run.
        running = {m: pool.submit(outcome_of, m, profile) for m in mutants if m.name not in harmless}
        for mutant in mutants:
            outcome = running[mutant].result() if mutant in running else "harmless"
            fate = "missed" if outcome == SURVIVED else outcome if outcome in _FATES else "caught"
            counts.update(
                (each, fate) for each in ("numpy" if mutant.file.suffix == ".py" else "CUDA", "All")
            )
            click.echo(f"{mutant.name}, line {mutant.line}: {fate}{f' by {outcome}' * (fate == 'caught')}")
            click.echo(f"    {mutant.old}\n    {mutant.new}")
    rows = [[each, *(counts[each, fate] for fate in _FATES)] for each in ("numpy", "CUDA", "All")]
    click.echo("\n" + tabulate(rows, ["Backend", *map(str.capitalize, _FATES)], "github"))
    caught, missed = counts["All", "caught"], counts["All", "missed"]
    sys.exit(0 if caught and caught >= LEAST_CAUGHT * (caught + missed) else 1)


if __name__ == "__main__":
    main()
