"""Runs STAGES, or all of them, and writes their figures into the README and docs/how-it-works/calibration.md.

A stage that has run on this commit is not run again, and one that has not is written as "not measured".
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from calibration.figures.commit import measured_commit
from calibration.figures.measuring import measure, save, saved
from calibration.figures.pages import write_figures
from calibration.figures.printed import Unreadable
from calibration.figures.stages import STAGES, Stage
from lodcheck import reference
from lodcheck.reports import FileError

ROOT = Path(__file__).resolve().parents[2]


def calibrate(root: Path, out: Path, stages: Sequence[Stage], chosen: Sequence[str], again: bool) -> bool:
    """Whether every chosen stage has its figures. The pages are written after each, so an interruption loses one."""
    commit, is_whole = measured_commit(root), True
    folder = out / commit

    def write() -> None:
        write_figures(root, commit, {each.name: kept for each in stages if (kept := saved(each, folder))})

    write()
    for stage in (each for each in stages if each.name in chosen and (again or not saved(each, folder))):
        click.echo(f"{stage.name}: python -m {stage.command}")
        try:
            measurement = measure(stage, root, folder)
        except Unreadable as error:
            click.echo(f"{stage.name}: NO FIGURES, since {error}. See {folder / stage.name}.log")
            is_whole = False
            continue
        if measured_commit(root) != commit:
            raise click.UsageError(f"The commit changed while {stage.name} ran, so its figures are dropped.")
        save(measurement, stage, folder)
        write()
        click.echo(f"{stage.name}: {measurement.seconds:.0f} s")
    return is_whole


def rehearse(stage: Stage, folder: Path) -> bool:
    try:
        measurement = measure(stage, ROOT, folder, is_tiny=True)
    except Unreadable as error:
        click.echo(f"{stage.name}: NO FIGURES, since {error}. See {folder / stage.name}.log")
        return False
    click.echo(f"{stage.name}, {measurement.seconds:.0f} s: {' / '.join(measurement.figures.values())}")
    return True


@click.command(
    help=__doc__,
    epilog="\b\nThe stages, in the order in which they run:\n"
    + "\n".join(f"  {stage.name:20}python -m {stage.command}" for stage in STAGES),
)
@click.argument("names", metavar="[STAGES]...", nargs=-1, type=click.Choice([each.name for each in STAGES]))
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="lodcheck-results/calibration",
    show_default=True,
    help="For each commit's outputs and logs.",
)
@click.option("--again", is_flag=True, help="Also run those that have run on this commit.")
@click.option("--only-write", is_flag=True, help="Run nothing.")
@click.option("--rehearse", "is_rehearsal", is_flag=True, help="Run a tiny part of each, and write no page.")
def main(names: tuple[str, ...], out: Path, again: bool, only_write: bool, is_rehearsal: bool) -> None:
    if not Path(reference.__file__).resolve().is_relative_to(ROOT):
        raise click.UsageError(f"This Python has the lodcheck of {reference.__file__}, not that of {ROOT}.")
    chosen = [each for each in STAGES if not only_write and (each.name in names or not names)]
    try:
        if is_rehearsal:
            sys.exit(False in [rehearse(stage, out / "rehearsal") for stage in chosen])
        sys.exit(not calibrate(ROOT, out, STAGES, [each.name for each in chosen], again))
    except (OSError, FileError) as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
